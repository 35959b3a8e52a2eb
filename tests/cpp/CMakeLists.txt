find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(fusible_tests ${test_sources})
# Tests spend their time compiling, not running.
target_compile_options(fusible_tests PRIVATE -O0)
target_include_directories(fusible_tests PRIVATE .)
target_link_libraries(fusible_tests PRIVATE fusible_core GTest::gtest_main GTest::gmock rapidcheck)
find_program(FUSIBLE_NVDISASM nvdisasm HINTS ${FUSIBLE_CUDA_ROOT}/bin)
set_source_files_properties(kernels/machine_code.cpp PROPERTIES COMPILE_DEFINITIONS FUSIBLE_NVDISASM="${FUSIBLE_NVDISASM}")
add_test(NAME fusible_tests COMMAND fusible_tests)
