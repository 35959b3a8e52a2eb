# A project of its own, as yours would be: cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(fusible_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(fusible 0.1 REQUIRED)
endif()

add_executable(example_lstm lstm.cpp)
target_link_libraries(example_lstm PRIVATE fusible::fusible)

add_executable(example_lstm_c lstm.c)
target_link_libraries(example_lstm_c PRIVATE fusible::fusible)

if(FUSIBLE_PYTHON)
  # The Python example exports the file that the C++ one reads.
  add_test(NAME example_python COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/lstm.py)
  add_test(NAME example_cpp COMMAND example_lstm)
  set_tests_properties(example_python PROPERTIES FIXTURES_SETUP lstm ENVIRONMENT PYTHONPATH=${FUSIBLE_STAGE})
  set_tests_properties(example_cpp PROPERTIES FIXTURES_REQUIRED lstm)
endif()
