/* A finished model is never thrown away, whatever happens to the run's other outputs. */
#include "shell.h"

#define TRAIN "cohort train net.keras --data rows.npz "
#define SCORE(model) "cohort evaluate " model " --data rows.npz --json"
/* Stops a run after its first epoch, does `action`, and lets it go on. The run's history is a pipe
 * that holds less than its epochs write, so it cannot have finished by then. */
#define MIDWAY(flags, action)                                                       \
    "rm -f pipe; mkfifo pipe; " TRAIN "--epochs 1500 --quiet --history pipe " flags \
    " & job=$!; { read -r line; " action "; cat >/dev/null; } <pipe; wait $job"

static void without_output_each_run_gets_a_new_file(void **state) {
    (void)state;
    shell_run(0, TRAIN "--output named.keras && " TRAIN "--quiet");
    assert_contains(shell_err, "Saved net-trained.keras\n");
    shell_run(0, TRAIN "--epochs 2 --quiet");
    assert_string_equal(shell_err, "Saved net-trained-2.keras\n");
    shell_run(0, "test \"$(" SCORE("named.keras") ")\" = \"$(" SCORE("net-trained.keras") ")\"");
    shell_run(0, TRAIN "--no-output && ! test -e net-trained-3.keras");
    shell_run(0, "cohort train mlp --data mnist && cohort summary mlp-trained.keras");
    assert_refused(2, TRAIN "--no-output --output a.keras", "either");
}

static void a_model_whose_folder_has_gone_is_kept_elsewhere(void **state) {
    (void)state;
    shell_run(1, "mkdir gone; " MIDWAY("--output gone/mine.keras", "rmdir gone"));
    assert_contains(shell_err, "Saved mine-trained.keras\n");
    assert_contains(shell_err, "gone/mine.keras");
    shell_run(0, SCORE("mine-trained.keras"));

    shell_run(0, "top=$PWD; mkdir spare here; cd here; rmdir ../here; TMPDIR=$top/spare cohort "
                 "train \"$top/net.keras\" --data \"$top/rows.npz\" >/dev/null && "
                 "stat -c %%a \"$top/spare/net-trained.keras\"");
    assert_string_equal(shell_out, "600\n");
}

static void a_best_model_that_cannot_be_saved_does_not_end_training(void **state) {
    (void)state;
    shell_run(1, "mkdir full; " MIDWAY(
                     "--save-best full/best.keras --output last.keras",
                     "until test -e full/best.keras; do sleep 0.01; done; mv full away"));
    assert_contains(shell_err, "warning: training goes on");
    assert_contains(shell_err, "error: the best model, of epoch");
    shell_run(0, SCORE("last.keras") " && " SCORE("away/best.keras"));
}

static void closed_streams_neither_end_training_nor_reach_a_file(void **state) {
    (void)state;
    shell_run(0, TRAIN "--epochs 2000 --output piped.keras 2>&1 | head -1; test -s piped.keras");
    shell_run(0, TRAIN "--epochs 3 --history h.jsonl --csv-log c.csv --output a.keras 2>&- <&- "
                       ">/dev/null && cat h.jsonl c.csv");
    assert_int_equal(count_lines(shell_out), 3 + 4);
    shell_run(1, TRAIN "--history h.jsonl --output b.keras >&-");
    shell_run(0, SCORE("b.keras") " >/dev/null && cat h.jsonl");
    assert_int_equal(count_lines(shell_out), 1);
}

static void two_runs_cannot_share_a_log(void **state) {
    (void)state;
    shell_run(0, TRAIN "--epochs 2000000000 --quiet --history s.jsonl --csv-log s.csv & job=$!; "
                       "until [ -s s.csv ] || ! kill -0 $job; do sleep 0.01; done; " TRAIN
                       "--history ./s.jsonl; first=$?; " TRAIN "--csv-log s.csv; second=$?; "
                       "kill -9 $job; wait; echo $first $second; head -1 s.jsonl");
    assert_int_equal(count_of(shell_err, "another run is writing"), 2);
    assert_contains(shell_out, "1 1\n{\"epoch\": 1,");
    shell_run(0,
              TRAIN "--no-output --history s.jsonl --csv-log s.csv >/dev/null; cat s.jsonl s.csv");
    assert_int_equal(count_lines(shell_out), 1 + 2);
}

static void a_run_that_fails_early_leaves_no_empty_files(void **state) {
    (void)state;
    shell_run(1, "cohort train net.keras --data mnist --history n.jsonl --csv-log n.csv");
    shell_run(0, "! test -e n.jsonl && ! test -e n.csv");
}

static void data_converts_on_any_rank(void **state) {
    (void)state;
    shell_run(0, "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=3 cohort data convert rows.npz "
                 "--output third && SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=2 cohort data info third");
    assert_contains(shell_out, "23 rows");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_output_each_run_gets_a_new_file),
        cmocka_unit_test(a_model_whose_folder_has_gone_is_kept_elsewhere),
        cmocka_unit_test(a_best_model_that_cannot_be_saved_does_not_end_training),
        cmocka_unit_test(closed_streams_neither_end_training_nor_reach_a_file),
        cmocka_unit_test(two_runs_cannot_share_a_log),
        cmocka_unit_test(a_run_that_fails_early_leaves_no_empty_files),
        cmocka_unit_test(data_converts_on_any_rank),
    };
    return cmocka_run_group_tests(tests, shell_enter, scratch_leave);
}
