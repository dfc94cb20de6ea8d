set(COHORT_PYTHON "" CACHE STRING "A Python with Keras 3 and TensorFlow, for the comparisons")

# Each NAME.c is the program keras_NAME, the C side of a comparison.
file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(program IN LISTS programs)
  get_filename_component(name ${program} NAME_WE)
  add_executable(keras_${name} ${program})
  target_include_directories(keras_${name} PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(keras_${name} PRIVATE cohort_internal)
  set_target_properties(keras_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                        ${PROJECT_BINARY_DIR}/tests)
endforeach()

# Each test_NAME.py is the test keras_NAME.
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*/test_(.*)\\.py$" "keras_\\1" name ${script})
  if(COHORT_PYTHON)
    add_test(NAME ${name} COMMAND ${COHORT_PYTHON} ${script})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo 'COHORT_PYTHON is not set'; exit 77")
  endif()
  set_tests_properties(${name} PROPERTIES LABELS python SKIP_RETURN_CODE 77
                       ENVIRONMENT COHORT_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
