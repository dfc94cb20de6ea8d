file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(cohort_command ${sources})
# Linked statically, so that the command is one file. Only the public headers are in its reach.
target_link_libraries(cohort_command PRIVATE cohort_internal)
set_target_properties(cohort_command PROPERTIES OUTPUT_NAME cohort
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
cohort_strict(cohort_command)
