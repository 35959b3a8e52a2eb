# The execution provider for ONNX Runtime. It needs only headers, and runs in their release and any later one.
find_path(FUSIBLE_ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session
          DOC "The folder with the headers of ONNX Runtime 1.24 or later")
if(NOT FUSIBLE_ONNXRUNTIME_INCLUDE)
  message(STATUS "No headers of ONNX Runtime (FUSIBLE_ONNXRUNTIME_INCLUDE): its provider will not be built")
  return()
endif()

file(GLOB provider_sources CONFIGURE_DEPENDS src/onnxruntime/*.cpp)
add_library(fusible_onnxruntime MODULE ${provider_sources})
target_include_directories(fusible_onnxruntime SYSTEM PRIVATE ${FUSIBLE_ONNXRUNTIME_INCLUDE})
target_link_libraries(fusible_onnxruntime PRIVATE fusible_core)
# The CPU's threads outlive a session, so their code must stay when the host closes the library.
target_link_options(fusible_onnxruntime PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:-z,nodelete)
