/* Workers on another back end than their servers'. */
#include "harness.h"

static coh_status count_rows(task *self, coh_strategy *strategy) {
    (void)self;
    coh_model *model = counting_model();
    TRY(coh_fit(model, counting_data(NULL, true), .epochs = 3));
    return coh_is_chief(strategy) ? check_counts(model, 3) : COH_OK;
}

TEST(a_worker_and_the_chief_may_use_devices) {
    const roster cluster = roster_of(1, 1, 2, 0);
    task tasks[MOST_TASKS];
    run_all(&cluster, (task){count_rows, .devices = "xla-cpu", .replicas = 2}, tasks);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(a_worker_and_the_chief_may_use_devices)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
