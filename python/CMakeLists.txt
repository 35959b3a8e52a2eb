find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 2.12 CONFIG REQUIRED)

nanobind_add_module(fusible_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN fusible
                    src/buffer.cpp src/direct.cpp src/dlpack.cpp src/module.cpp src/reports.cpp)
target_link_libraries(fusible_python PRIVATE fusible fusible_base)
set_target_properties(fusible_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${FUSIBLE_STAGE}/fusible
  INSTALL_RPATH $ORIGIN)
if(SKBUILD)
  install(TARGETS fusible_python LIBRARY DESTINATION fusible)
endif()

file(GLOB package_files CONFIGURE_DEPENDS fusible/*.py fusible/*.pyi fusible/py.typed)
add_custom_target(fusible_package
  COMMAND ${CMAKE_COMMAND} -E make_directory ${FUSIBLE_STAGE}/fusible
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${package_files} ${FUSIBLE_STAGE}/fusible)
add_dependencies(fusible_python fusible_package)
