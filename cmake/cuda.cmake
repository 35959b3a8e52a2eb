# The CUDA plugin. It needs headers and libraries but no nvcc, so NVIDIA's wheels serve as well as a toolkit.
set(FUSIBLE_CUDA_ROOT /usr/local/cuda CACHE PATH "A CUDA 13 toolkit, or the nvidia/cu13 folder of NVIDIA's wheels")
set(in_root PATHS ${FUSIBLE_CUDA_ROOT} PATH_SUFFIXES lib64 lib NO_DEFAULT_PATH NO_CACHE)
find_library(nvrtc libnvrtc.so.13 ${in_root})
find_library(cudart libcudart_static.a ${in_root})
if(NOT nvrtc OR NOT cudart)
  message(WARNING "No CUDA 13 in ${FUSIBLE_CUDA_ROOT} (FUSIBLE_CUDA_ROOT): fusible will run on the CPU alone")
  return()
endif()

file(GLOB plugin_sources CONFIGURE_DEPENDS src/cuda/plugin/*.cpp)
add_library(fusible_cuda MODULE ${plugin_sources})
target_include_directories(fusible_cuda SYSTEM PRIVATE ${FUSIBLE_CUDA_ROOT}/include)
target_link_libraries(fusible_cuda PRIVATE fusible_core ${nvrtc} ${cudart} rt)
target_link_options(fusible_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
# Wheels beside the package come first, so that a process that also has PyTorch loads each library once.
set_target_properties(fusible_cuda PROPERTIES
  BUILD_RPATH "$ORIGIN/../nvidia/cu13/lib"
  INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib"
  INSTALL_RPATH_USE_LINK_PATH ON)
