foreach(replicas 1 8)
  set(name conformance_replicas_${replicas})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check "${COHORT_PYTHON}"
                                $<TARGET_FILE:cohort_command> ${replicas})
  set_tests_properties(${name} PROPERTIES LABELS python SKIP_RETURN_CODE 77)
endforeach()
