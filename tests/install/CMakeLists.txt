if(COHORT_SANITIZE OR NOT COHORT_INSTALL OR NOT is_top_level)
  return()
endif()

add_test(NAME install_deb COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/from-deb ${PROJECT_BINARY_DIR})
add_test(NAME install_git COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/from-git)
add_test(NAME install_abi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-abi)
add_test(NAME install_pip COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/from-pip "${COHORT_PYTHON}")
set_tests_properties(install_deb install_git install_abi install_pip PROPERTIES SKIP_RETURN_CODE 77
                     ENVIRONMENT CC=${CMAKE_C_COMPILER})
# Each builds the library once more, so they should not start last.
set_tests_properties(install_git install_pip PROPERTIES COST 100)
set_tests_properties(install_pip PROPERTIES LABELS python)
