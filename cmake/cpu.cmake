# The CPU back end's hot loops. fusible_core has a copy for the compiler's default instruction set; x86-64 gets two more,
# and one is picked at run time.

# Each copy renames Eigen's namespace and inlines the rest, or the linker would merge the copies' functions.
function(add_simd_kernels name)
  add_library(fusible_${name} OBJECT src/cpu/simd/kernels.cpp)
  target_link_libraries(fusible_${name} PRIVATE fusible_headers)
  target_compile_definitions(fusible_${name} PRIVATE FUSIBLE_SIMD=${name} Eigen=Eigen_${name})
  target_compile_options(fusible_${name} PRIVATE ${ARGN})
  target_sources(fusible_core PRIVATE $<TARGET_OBJECTS:fusible_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_simd_kernels(avx2 -mavx2 -mfma -mf16c)
  # g++ 12 warns about its own AVX-512 header.
  add_simd_kernels(avx512 -mavx512f -mavx512dq -mfma -mf16c -Wno-uninitialized
                   $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()

# These loops are written to be unrolled and vectorised. Neither flag changes a result.
set_source_files_properties(src/cpu/simd/kernels.cpp src/cpu/arithmetic.cpp src/cpu/strided.cpp
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
