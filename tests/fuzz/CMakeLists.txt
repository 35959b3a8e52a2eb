# The parsers under libFuzzer, ASan and UBSan; scripts/fuzz builds this with clang. What they never reach, such as the
# passes and the back ends, comes from an ordinary build.
cmake_minimum_required(VERSION 3.25)
project(fusible_fuzz LANGUAGES CXX)
set(FUSIBLE_BUILD "" CACHE PATH "The folder of an ordinary build")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(root ${PROJECT_SOURCE_DIR}/../..)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(GTest REQUIRED)

add_compile_options(-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
                    -fno-sanitize=vptr -D_GLIBCXX_ASSERTIONS -Wno-deprecated-declarations)
add_link_options(-fsanitize=address,undefined)

set(patterns base/* ir/* ops/* onnx/* onnx/families/* engine/file cli/np? cli/text
             report/format report/html report/json report/rows report/saved_profiles report/tensorrt_names report/text
             report/profile)
list(TRANSFORM patterns REPLACE ".+" "${root}/src/\\0.cpp")
file(GLOB parsers CONFIGURE_DEPENDS ${patterns})
add_library(parsers OBJECT ${parsers})
target_include_directories(parsers PUBLIC ${root}/include ${root}/src ${root}/tests/cpp)
target_link_libraries(parsers PUBLIC ${FUSIBLE_BUILD}/libfusible_core.a
                      Eigen3::Eigen minizip z)

foreach(parser onnx engine npy npz shapes profile)
  add_executable(fuzz_${parser} ${parser}.cpp)
  target_link_libraries(fuzz_${parser} PRIVATE parsers -fsanitize=fuzzer)
endforeach()

add_executable(parser_tests ${root}/tests/cpp/engine/file_test.cpp ${root}/tests/cpp/ir/text_test.cpp)
target_compile_options(parser_tests PRIVATE -O0 -fno-sanitize=fuzzer-no-link)
target_link_libraries(parser_tests PRIVATE parsers GTest::gtest_main GTest::gmock)
