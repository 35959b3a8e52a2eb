# Puts the text of the files in `folder` that match the patterns into the library, behind the function `getter`.
function(embed_files getter header folder)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${folder} ${ARGN})
  set(cases "")
  foreach(name ${names})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${name})
    file(READ ${folder}/${name} text)
    string(APPEND cases "  if (path == \"${name}\") return R\"embedded(${text})embedded\";\n")
  endforeach()
  file(CONFIGURE OUTPUT ${getter}s.cpp @ONLY CONTENT [[
#include "@header@"

#include "base/error.h"

std::string_view fusible::@getter@(std::string_view path) {
@cases@  bug(path);
}
]])
  target_sources(fusible_core PRIVATE ${PROJECT_BINARY_DIR}/${getter}s.cpp)
endfunction()

# NVRTC compiles these at run time.
embed_files(kernel_file kernels/common/embedded.h src/kernels *.cuh)
embed_files(page_file report/page/embedded.h src/report/page *.css *.html *.js)
