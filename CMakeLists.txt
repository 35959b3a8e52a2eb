cmake_minimum_required(VERSION 3.25)
project(fusible VERSION 0.1.0 LANGUAGES CXX)

option(FUSIBLE_TESTS "Build the C++ tests and examples" OFF)
option(FUSIBLE_PYTHON "Build the Python package" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-restrict)

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)

# fmt's own source is compiled once, in base/fmt.cpp, so that the product needs no shared library for it.
add_library(fusible_headers INTERFACE)
target_include_directories(fusible_headers INTERFACE include src)
target_compile_definitions(fusible_headers INTERFACE FUSIBLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(fusible_headers INTERFACE Eigen3::Eigen nlohmann_json::nlohmann_json Threads::Threads)

# The command and the Python module use this beside the public interface.
file(GLOB base_sources CONFIGURE_DEPENDS src/base/*.cpp)
add_library(fusible_base STATIC ${base_sources})
target_link_libraries(fusible_base PUBLIC fusible_headers)

# Each folder depends only on those before it.
set(core_sources)
foreach(folder ir ops onnx passes kernels plan cpu cuda compile engine report)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  list(APPEND core_sources ${sources})
endforeach()
list(FILTER core_sources EXCLUDE REGEX "/src/cuda/plugin/")

add_library(fusible_core STATIC ${core_sources})
target_link_libraries(fusible_core PUBLIC fusible_base ${CMAKE_DL_LIBS})
include(cmake/cpu.cmake)
include(cmake/embed.cmake)
include(cmake/cuda.cmake)
include(cmake/onnxruntime.cmake)

include(cmake/product.cmake)
add_subdirectory(src/cli)
if(FUSIBLE_PYTHON)
  add_subdirectory(python)
endif()

if(FUSIBLE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  link_plugin_beside(fusible_tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
