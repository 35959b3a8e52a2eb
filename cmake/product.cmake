# What users get: the shared library, the plugins beside it, and the command.
#
# The build folder's stage/ is laid out like the wheel, and works wherever it is copied:
#   stage/fusible/     the libraries and the Python package (PYTHONPATH=stage)
#   stage/bin/fusible  the command
include(GNUInstallDirs)
set(FUSIBLE_STAGE ${PROJECT_BINARY_DIR}/stage)
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR fusible)
  set(CMAKE_INSTALL_BINDIR fusible/bin)
endif()

file(GLOB public_headers CONFIGURE_DEPENDS include/fusible/*.h)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
add_library(fusible SHARED ${public_headers})
add_library(fusible::fusible ALIAS fusible)
target_compile_features(fusible PUBLIC cxx_std_20)
target_include_directories(fusible PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(fusible PRIVATE fusible_core)
target_link_options(fusible PRIVATE LINKER:--version-script=${exports})
set_target_properties(fusible PROPERTIES
  LINKER_LANGUAGE CXX
  LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,fusible_core,fusible_base"
  LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${FUSIBLE_STAGE}/fusible)
install(TARGETS fusible EXPORT fusible INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

foreach(plugin fusible_cuda fusible_onnxruntime)
  if(TARGET ${plugin})
    set_target_properties(${plugin} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${FUSIBLE_STAGE}/fusible)
    add_dependencies(fusible ${plugin})
    install(TARGETS ${plugin} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endforeach()

if(NOT SKBUILD)
  install(DIRECTORY include/fusible TYPE INCLUDE)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(fusible-config-version.cmake COMPATIBILITY SameMinorVersion)
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/fusible)
  install(FILES ${PROJECT_BINARY_DIR}/fusible-config-version.cmake DESTINATION ${package})
  install(EXPORT fusible NAMESPACE fusible:: FILE fusible-config.cmake DESTINATION ${package})
endif()

# The core opens the plugin from its own folder, so a program that links it statically needs the plugin there too.
function(link_plugin_beside program)
  if(TARGET fusible_cuda)
    get_target_property(folder ${program} BINARY_DIR)
    file(RELATIVE_PATH plugin ${folder} ${FUSIBLE_STAGE}/fusible/libfusible_cuda.so)
    file(CREATE_LINK ${plugin} ${folder}/libfusible_cuda.so SYMBOLIC)
    add_dependencies(${program} fusible_cuda)
  endif()
endfunction()
