# Runs a command that starts with COHORT_PYTHON as a test, with the build tree's package. Unless
# NEEDS_TENSORFLOW is given, TensorFlow is hidden from it.
function(cohort_python_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test NEEDS_TENSORFLOW "" "COMMAND;ENVIRONMENT")
  if(COHORT_SANITIZE)
    return() # Python cannot load such a library
  endif()
  set(path ${PROJECT_BINARY_DIR}/python)
  if(NOT test_NEEDS_TENSORFLOW)
    string(APPEND path :${PROJECT_SOURCE_DIR}/tests/python/without_tensorflow)
  endif()
  if(COHORT_PYTHON)
    add_test(NAME ${name} COMMAND ${test_COMMAND})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo 'COHORT_PYTHON is not set'; exit 77")
  endif()
  set(environment PYTHONPATH=${path} ${cohort_mpi_environment} ${test_ENVIRONMENT})
  set_tests_properties(${name} PROPERTIES LABELS python SKIP_RETURN_CODE 77 TIMEOUT 900
                       ENVIRONMENT "${environment}")
endfunction()

# Each test_NAME.py is the test python_NAME.
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*/test_(.*)\\.py$" "python_\\1" name ${script})
  file(STRINGS ${script} imports REGEX "^import (tensorflow|keras_hub)")
  if(imports)
    set(imports NEEDS_TENSORFLOW)
  endif()
  cohort_python_test(${name} ${imports}
                     ENVIRONMENT "${cohort_quick_xla}" COHORT_HAS_XLA=$<BOOL:${cohort_has_pjrt}>
                     COMMAND ${COHORT_PYTHON} -m pytest -q -p no:cacheprovider ${script})
endforeach()
