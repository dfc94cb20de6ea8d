/* summary, predict, bench and devices. */
#include "shell.h"

#include <math.h>

static void built_in_models_have_their_parameter_counts(void **state) {
    (void)state;
    shell_run(0, "cohort summary mlp");
    assert_contains(shell_out, "101,770"); /* 785 * 128 + 129 * 10 */
    assert_contains(shell_out, "Rescaling");
    shell_run(0, "cohort summary small-cnn");
    assert_contains(shell_out, "34,826"); /* 10 * 32 + 289 * 64 + 1601 * 10 */
    shell_run(0, "cohort summary guide-cnn");
    assert_contains(shell_out, "38,375,818");
    assert_string_equal(shell_err, "");
}

static void predictions_are_the_same_in_each_format(void **state) {
    (void)state;
    shell_run(0, "for kind in npy npz csv; do cohort predict net.keras --data rows.npz "
                 "--batch-size 10 --output scores.$kind || exit; done");
    assert_string_equal(shell_out, "");
    coh_model *model = coh_model_load("net.keras");
    const coh_tensor want = coh_predict(model, coh_batch(coh_load("rows.npz", NULL), 10));
    const coh_tensor saved[] = {coh_load_npy("scores.npy"),
                                coh_load_npz("scores.npz", coh_model_output_name(model, 0))};
    const float *values = coh_data(want);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(coh_dim(saved[i], 0), 23);
        assert_int_equal(coh_dim(saved[i], 1), 3);
        assert_memory_equal(coh_data(saved[i]), values, sizeof(float) * 23 * 3);
    }
    char *table = read_whole("scores.csv"), *next = table;
    assert_int_equal(count_lines(table), 23);
    for (int i = 0; i < 23 * 3; i++, next++)
        assert_true(strtof(next, &next) == values[i]);
    free(table);
}

static void bench_prints_one_line_of_measurements(void **state) {
    (void)state;
    shell_run(0, "cohort bench --model mlp --steps 8 --steps-per-execution 4 --threads 1");
    assert_int_equal(count_lines(shell_out), 1);
    assert_contains(shell_out, "{\"peer\": \"cohort\", \"version\": \"" COH_VERSION
                               "\", \"model\": \"mlp\", \"precision\": \"f32\", \"batch\": 32, "
                               "\"threads\": 1, \"steps_per_execution\": 4, ");
    assert_true(json_number(shell_out, 0, "median_step_ms") > 0);
    assert_true(json_number(shell_out, 0, "first_step_s") >= 0);
    assert_true(json_number(shell_out, 0, "peak_rss_mb") > 0);
    /* Random labels cannot be learnt from batches that come once. */
    assert_true(fabs(json_number(shell_out, 0, "loss") - log(10)) < 0.2);
}

static void bench_really_trains_a_model_from_a_file(void **state) {
    (void)state;
    shell_run(0, "cp net.json 'a \"b\".json' && cohort bench --model 'a \"b\".json' --steps 1 "
                 "--batch-size 1");
    const double untrained = json_number(shell_out, 0, "loss");
    shell_run(0, "cohort bench --model net.json --steps 400 --batch-size 1 --learning-rate 0.02");
    assert_true(json_number(shell_out, 0, "loss") < 0.75 * untrained);
    shell_run(0, "cohort bench --model net.keras --steps 2 --loss mse --metrics mae --replicas 3");
    assert_true(json_number(shell_out, 0, "replicas") == 3);
}

static void devices_shows_the_one_process(void **state) {
    (void)state;
    shell_run(0, "COHORT_ISA=baseline cohort devices --threads 3");
    assert_contains(shell_out, "/job:worker/replica:0/task:0/device:CPU:0\n");
    assert_contains(shell_out, "baseline\n");
    assert_contains(shell_out, "1 replica, 1 process, 3 threads\n");
    shell_run(0, "cohort devices --json --replicas 8");
    assert_true(json_number(shell_out, 0, "/topology/replicas") == 8);
    assert_true(json_number(shell_out, 0, "/workers/0/threads") == coh_threads());
    assert_refused(1, "COHORT_ISA=abacus cohort devices", "COHORT_ISA");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(built_in_models_have_their_parameter_counts),
        cmocka_unit_test(predictions_are_the_same_in_each_format),
        cmocka_unit_test(bench_prints_one_line_of_measurements),
        cmocka_unit_test(bench_really_trains_a_model_from_a_file),
        cmocka_unit_test(devices_shows_the_one_process),
    };
    return cmocka_run_group_tests(tests, shell_enter, scratch_leave);
}
