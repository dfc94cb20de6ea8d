/* Training across two hosts, over TCP. */
#include "launch.h"

enum { SKIPPED = 77 };

static bool lacks_hosts;

static void two_hosts_train_as_one_does(void **state) {
    (void)state;
    const char *job = "train mlp --data mnist --epochs 2 --replicas 8 --output a.keras --history";
    shell_run(0, "'%s/tests/cli/two-hosts' '%s' '%s/cohort' %s two.jsonl >report; echo $?",
              SOURCE_DIR, MPIEXEC, BUILD_DIR, job);
    const long status = strtol(shell_out, NULL, 10);
    lacks_hosts = status == SKIPPED;
    if (status != 0)
        fputs(shell_err, stderr);
    if (lacks_hosts)
        skip();
    assert_int_equal(status, 0);
    assert_contains(shell_err, "8 replicas, 2 processes on 2 hosts");
    shell_run(0, "tail -n 1 report");
    assert_true(json_number(shell_out, 0, "bytes") > 8 * 4 * 101770); /* the weights, 8 times */
    shell_run(0, "cohort %s one.jsonl && cmp one.jsonl two.jsonl", job);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_hosts_train_as_one_does)};
    const int failures = cmocka_run_group_tests(tests, launch_enter, scratch_leave);
    return lacks_hosts ? SKIPPED : failures;
}
