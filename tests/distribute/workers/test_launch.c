/* Processes: 2 */
#include "checks.h"

#include <stdlib.h>

TEST(a_launcher_that_mpi_does_not_understand_is_refused_every_time) {
    setenv("OMPI_COMM_WORLD_SIZE", "3", 1);
    for (int attempt = 0; attempt < 2; attempt++) {
        assert_null(coh_multi_worker_strategy());
        assert_error(COH_ERROR_CLUSTER, "the launcher started 3 processes, but MPI sees 2");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_launcher_that_mpi_does_not_understand_is_refused_every_time)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
