/* Processes: 3 */
#include "backend/not_finite.h"

TEST(an_overflow_in_one_shard_stops_all_workers_at_that_step) {
    expect_overflows(coh_multi_worker_strategy(.replicas = 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(an_overflow_in_one_shard_stops_all_workers_at_that_step)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
