find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 2.12 CONFIG REQUIRED)

nanobind_add_module(fusible_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN fusible
                    src/buffer.cpp src/definition.cpp src/direct.cpp src/dlpack.cpp src/module.cpp src/numpy.cpp
                    src/reports.cpp)
target_link_libraries(fusible_python PRIVATE fusible fusible_base)
set_target_properties(fusible_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${FUSIBLE_STAGE}/fusible
  INSTALL_RPATH $ORIGIN)
if(SKBUILD)
  install(TARGETS fusible_python LIBRARY DESTINATION fusible)
endif()

add_custom_target(fusible_package
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/fusible ${FUSIBLE_STAGE}/fusible)
# So that PyTorch finds the backend of torch.compile with the stage on PYTHONPATH, as it does in an installed package.
set(stage_metadata ${FUSIBLE_STAGE}/fusible-${PROJECT_VERSION}.dist-info)
file(WRITE ${stage_metadata}/METADATA "Metadata-Version: 2.1\nName: fusible\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${stage_metadata}/entry_points.txt "[torch_dynamo_backends]\nfusible = fusible._torch.backend:compile_graph\n")
add_dependencies(fusible_python fusible_package)
