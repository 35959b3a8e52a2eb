find_package(CLI11 2.1 REQUIRED)
set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)
find_library(MINIZIP_LIBRARY libminizip.a REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fusible_command ${sources})
target_link_libraries(fusible_command PRIVATE fusible fusible_base CLI11::CLI11 ${MINIZIP_LIBRARY} ZLIB::ZLIB)
file(RELATIVE_PATH to_library /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_target_properties(fusible_command PROPERTIES
  OUTPUT_NAME fusible
  RUNTIME_OUTPUT_DIRECTORY ${FUSIBLE_STAGE}/fusible/bin
  INSTALL_RPATH $ORIGIN/${to_library})
install(TARGETS fusible_command)

file(MAKE_DIRECTORY ${FUSIBLE_STAGE}/bin)
file(CREATE_LINK ../fusible/bin/fusible ${FUSIBLE_STAGE}/bin/fusible SYMBOLIC)
