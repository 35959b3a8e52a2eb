# NVRTC compiles the .cuh files at run time, so their text goes into the library.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src/kernels src/kernels/*.cuh)
set(cases "")
foreach(name ${kernel_files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/kernels/${name})
  file(READ src/kernels/${name} text)
  string(APPEND cases "  if (path == \"${name}\") return R\"cuh(${text})cuh\";\n")
endforeach()
file(CONFIGURE OUTPUT kernel_files.cpp @ONLY CONTENT [[
#include "kernels/common/embedded.h"

#include "base/error.h"

std::string_view fusible::kernel_file(std::string_view path) {
@cases@  bug(path);
}
]])
target_sources(fusible_core PRIVATE ${PROJECT_BINARY_DIR}/kernel_files.cpp)
