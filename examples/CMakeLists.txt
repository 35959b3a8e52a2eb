# In a project of your own, `find_package(fusible REQUIRED)` gives the same target.
add_executable(example_lstm lstm.cpp)
target_link_libraries(example_lstm PRIVATE fusible::fusible)

if(FUSIBLE_PYTHON)
  # The Python example exports the file that the C++ one reads.
  add_test(NAME example_python COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/lstm.py)
  add_test(NAME example_cpp COMMAND example_lstm)
  set_tests_properties(example_python PROPERTIES FIXTURES_SETUP lstm ENVIRONMENT PYTHONPATH=${FUSIBLE_STAGE})
  set_tests_properties(example_cpp PROPERTIES FIXTURES_REQUIRED lstm)
endif()
