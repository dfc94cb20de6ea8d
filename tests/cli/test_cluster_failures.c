/* Whatever goes wrong on one process ends them all, and is said once. */
#include "distribute/strategy.h"
#include "launch.h"

#define TRAIN "cohort train net.keras --data rows.npz --output never.keras"

static void assert_all_end(int status, const char *job, const char *cause) {
    shell_run(status, MPIRUN "%s", job);
    if (count_of(shell_err, "cohort: error: ") != 1)
        fail_msg("`%s` did not give one error:\n%s", job, shell_err);
    assert_contains(strstr(shell_err, "cohort: error: "), cause);
    assert_lacks(shell_err, "Epoch");
    assert_lacks(shell_out, "loss");
    assert_int_equal(access("never.keras", F_OK), -1);
}

/* The last of three workers gets further flags. */
#define ONE_WITH(flags) "-n 2 " TRAIN " : -n 1 " TRAIN " " flags

static void a_disagreement_is_named_before_the_first_step(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {ONE_WITH("--batch-size 16"), "disagree on the batch size"},
        {ONE_WITH("--replicas 4"), "the replica count: worker 0 has 3, but worker 2 has 4"},
        {ONE_WITH("--epochs 2"), "epochs: worker 0 has 1, but worker 2 has 2"},
        {ONE_WITH("--rescale 1/2"), "--rescale: worker 0 has none, but worker 2 has 0.5"},
        {"-n 1 cohort train mlp --data mnist : -n 1 cohort train small-cnn --data mnist",
         "the model: worker 0 has 'mlp', but worker 1 has 'small-cnn'"},
        {"-n 1 " TRAIN " : -n 1 cohort evaluate net.keras --data rows.npz",
         "the command: worker 0 has train, but worker 1 has evaluate"},
        {"-n 1 " TRAIN " : -n 1 cohort train net.keras --data rows.npz", "disagree on --output"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_all_end(1, cases[i][0], cases[i][1]);
}

static void other_data_or_starting_weights_are_named(void **state) {
    (void)state;
    shell_run(
        0, "cohort train net.keras --data rows.npz --output other.keras --quiet && "
           "printf 'a,b,c,d,e,label\\n1,2,3,4,5,ant\\n2,3,4,5,6,bee\\n3,4,5,6,7,cat\\n' >t.csv && "
           "sed s/ant/fly/ t.csv >fly.csv && sed s/a,b/b,a/ t.csv >ba.csv && "
           "sed s/,7/,8/ t.csv >8.csv");
#define WITH_TABLE(name) "-n 1 " TRAIN " --data t.csv : -n 1 " TRAIN " --data " name
    assert_all_end(1, WITH_TABLE("fly.csv"), "ant, bee, cat, but worker 1 has bee, cat, fly");
    assert_all_end(1, WITH_TABLE("ba.csv"), "a, b, c, d, e, label, but worker 1 has b, a, c");
    assert_all_end(1, WITH_TABLE("8.csv"), "the content of the data");
    assert_all_end(1,
                   "-n 1 " TRAIN " --optimizer adam : -n 1 cohort train other.keras --data "
                   "rows.npz --optimizer adam --output never.keras",
                   "the starting weights: worker 1 has loaded others");
}

static void other_instructions_draw_a_notice(void **state) {
    (void)state;
    if (!worker_has_bf16())
        skip();
    shell_run(0, MPIRUN "-n 1 cohort devices : -n 1 env COHORT_ISA=avx2 cohort devices");
    assert_contains(shell_err, "worker 0 uses avx512 and worker 1 uses avx2");
    shell_run(0, MPIRUN "-n 1 cohort devices : -n 1 env COHORT_ISA=avx512-no-bf16 cohort devices");
    assert_contains(shell_err, "worker 0 has bf16 instructions and worker 1 has none");
}

static void another_version_is_named(void **state) {
    (void)state;
    char other[] = COH_VERSION;
    other[0] = 'X';
    shell_run(0, "LC_ALL=C sed 's/%s\\x00/%s\\x00/g' '%s/cohort' >other && chmod +x other",
              COH_VERSION, other, BUILD_DIR);
    assert_all_end(1, "-n 2 cohort devices : -n 1 ./other devices",
                   "version of cohort: worker 0 has " COH_VERSION ", but worker 2 has X");
}

static void more_processes_than_replicas_is_an_error(void **state) {
    (void)state;
    assert_all_end(1, "-n 3 " TRAIN " --replicas 2", "3 processes but only 2 replicas");
}

static void wrong_usage_on_any_process_is_wrong_usage(void **state) {
    (void)state;
    assert_all_end(2, "-n 3 " TRAIN " --epoch 2", "error: unknown flag '--epoch'");
    assert_all_end(2, ONE_WITH("--epoch 2"), "worker 2: unknown flag '--epoch'");
    assert_all_end(2, ONE_WITH("--optimizer adma"), "worker 2: unknown optimizer");
    assert_all_end(2, ONE_WITH("--validation-steps 1"), "worker 2: --validation-steps needs");
    assert_all_end(2, "-n 3 " TRAIN " --history rows.npz", "would overwrite the data");
}

static void a_file_that_one_process_lacks_ends_all(void **state) {
    (void)state;
    assert_all_end(1, ONE_WITH("--data gone.npz"), "gone.npz");
    assert_contains(shell_err, "error: worker 2: ");
    assert_all_end(1,
                   "-n 1 cohort evaluate gone.keras --data rows.npz : "
                   "-n 2 cohort evaluate net.keras --data rows.npz",
                   "gone.keras");
    assert_all_end(1, "-n 3 " TRAIN " --history nowhere/a.jsonl", "nowhere");
}

static void a_bad_label_in_one_share_ends_all(void **state) {
    (void)state;
    const char *const names[] = {"x", "y"};
    const coh_tensor arrays[] = {coh_zeros(COH_FLOAT32, COH_SHAPE(6, 5)),
                                 coh_ints(COH_SHAPE(6), (int32_t[]){0, 1, 2, 0, 1, 77})};
    assert_int_equal(coh_save_npz("bad.npz", names, arrays, 2), COH_OK);
    assert_all_end(1, "-n 3 " TRAIN " --data bad.npz --no-shuffle", "77");
    assert_contains(shell_err, "worker 2: ");
}

/* Sends a signal to one of two workers once they train. The worker writes down its own id. */
static void signal_in_training(int worker, const char *signal) {
    const char *job = TRAIN " --epochs 2000000000 --timeout 3 --history live.jsonl";
    const char *victim = "sh -c 'echo $$ >victim; exec \"$@\"' sh";
    shell_run(0,
              "rm -f live.jsonl victim; " MPIRUN "-n 1 %s %s --quiet : -n 1 %s %s --quiet & "
              "job=$!; while [ ! -s live.jsonl ] && kill -0 $job; do sleep 0.05; done; "
              "kill -%s $(cat victim); wait $job; echo status $?",
              worker == 0 ? victim : "", job, worker == 1 ? victim : "", job, signal);
    assert_lacks(shell_out, "status 0\n");
    assert_lacks(shell_out, "status 124\n"); /* that of a job that had to be ended */
}

static void a_stalled_worker_is_named(void **state) {
    (void)state;
    signal_in_training(1, "STOP");
    assert_contains(shell_err, "worker 1 has not answered worker 0 for 3 seconds");
    signal_in_training(0, "STOP");
    assert_contains(shell_err, "worker 0 has not answered worker 1 for 3 seconds");
}

static void a_worker_that_dies_ends_the_job(void **state) {
    (void)state;
    signal_in_training(1, "KILL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_disagreement_is_named_before_the_first_step),
        cmocka_unit_test(other_data_or_starting_weights_are_named),
        cmocka_unit_test(other_instructions_draw_a_notice),
        cmocka_unit_test(another_version_is_named),
        cmocka_unit_test(more_processes_than_replicas_is_an_error),
        cmocka_unit_test(wrong_usage_on_any_process_is_wrong_usage),
        cmocka_unit_test(a_file_that_one_process_lacks_ends_all),
        cmocka_unit_test(a_bad_label_in_one_share_ends_all),
        cmocka_unit_test(a_stalled_worker_is_named),
        cmocka_unit_test(a_worker_that_dies_ends_the_job),
    };
    return cmocka_run_group_tests(tests, launch_enter, scratch_leave);
}
