# These programs run the command, the examples and the compiler, and need to know where they are.
get_directory_property(compile_flags COMPILE_OPTIONS)
list(JOIN compile_flags " " compile_flags)
set(definitions BUILD_DIR="${PROJECT_BINARY_DIR}" SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                COMPILER="${CMAKE_C_COMPILER} ${compile_flags}" MPIEXEC="${MPIEXEC_EXECUTABLE}")

file(GLOB programs test_*.c)
foreach(program IN LISTS programs)
  string(REGEX REPLACE ".*/test_(.*)\\.c$" "cli_\\1" name ${program})
  if(TARGET ${name})
    target_compile_definitions(${name} PRIVATE ${definitions})
    add_dependencies(${name} cohort_command)
  endif()
endforeach()
add_dependencies(cli_examples examples)
if(cohort_has_mpi)
  add_dependencies(cli_cluster_examples examples)
endif()
