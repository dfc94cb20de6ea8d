/* Processes: 3 */
/* A worker that stalls or leaves is named, and the host's MPI is left in working order. */
#include "checks.h"

#include <mpi.h>

TEST(a_worker_that_has_left_is_named) {
    const coh_scope scope = coh_scope_begin();
    coh_strategy *strategy = coh_guest_strategy(MPI_Comm_c2f(MPI_COMM_WORLD));
    if (coh_worker_index(strategy) != 2) {
        coh_strategy_gather(strategy, coh_range(1), 0);
        assert_error(COH_ERROR_CLUSTER, "worker 2 is at its end");
        coh_workers_settle(strategy, COH_OK);
        assert_error(COH_ERROR_CLUSTER, "one has ended");
    }
    coh_scope_end(scope);
}

TEST(a_stalled_worker_is_named) {
    coh_strategy *strategy = coh_guest_strategy(MPI_Comm_c2f(MPI_COMM_WORLD), .timeout = 3);
    bool flag = false;
    if (coh_worker_index(strategy) != 1) {
        assert_int_equal(coh_workers_any(strategy, &flag), COH_ERROR_CLUSTER);
        assert_error(COH_ERROR_CLUSTER, "worker 1 has not answered");
    }
    MPI_Barrier(MPI_COMM_WORLD); /* where worker 1 has been all along */
    /* It finds the others' greetings for that call, and then no more. */
    coh_workers_any(strategy, &flag);
    assert_int_equal(coh_workers_any(strategy, &flag), COH_ERROR_CLUSTER);
    coh_error_clear();
}

int main(void) {
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    const struct CMUnitTest tests[] = {SCOPED(a_worker_that_has_left_is_named),
                                       SCOPED(a_stalled_worker_is_named)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
