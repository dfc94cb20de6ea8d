/* For the tests that start several processes. CTest sets the launcher up; see tests/CMakeLists.txt.
 */
#ifndef COHORT_TESTS_CLI_LAUNCH_H
#define COHORT_TESTS_CLI_LAUNCH_H

#include "shell.h"

/* Starts a command line. A job that hangs is ended, and so has the wrong status. */
#define MPIRUN "timeout 120 '" MPIEXEC "' "

/* shell_enter, for processes whose MPI leaks memory. */
static inline int launch_enter(void **state) {
    return shell_enter(state) || setenv("ASAN_OPTIONS", "exitcode=99:detect_leaks=0", 1);
}

#endif
