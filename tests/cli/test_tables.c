/* Splits, class weights, windows and predictions, from the command. */
#include "shell.h"

#include <math.h>
#include <sys/resource.h>
#include <sys/wait.h>

static void write_table(const char *path, int rows, const char *rare) {
    FILE *table = fopen(path, "w");
    fputs("id,a,b,c,d,e,kind\n", table);
    for (int i = 0; i < rows; i++)
        fprintf(table, "k%d,%d.5,%d,1,%d,0,%s\n", i, i % 3, i % 2, i % 7, i % 4 ? "fig" : rare);
    fclose(table);
}

static int enter(void **state) {
    if (shell_enter(state) != 0)
        return -1;
    write_table("rows.csv", 40, "plum");
    shell_run(0, "mkdir set && cp rows.csv set/train.csv");
    return 0;
}

#define TRAIN "cohort train net.keras --label kind --ignore id --output m.keras "

static void the_test_split_chooses_nothing(void **state) {
    (void)state;
    write_table("set/test.csv", 12, "plum");
    /* A picture among the tables does not make this a folder of images. */
    shell_run(0, "echo P2 1 1 9 9 >set/plot.pgm; " TRAIN "--data set");
    assert_contains(shell_err, "on 40 rows");
    assert_contains(shell_err, "is fed by \"a\", \"b\", \"c\", \"d\", \"e\"");
    assert_contains(shell_out, "val_loss");
    static const char *const flags[] = {"--early-stopping 1", "--reduce-on-plateau 1",
                                        "--save-best b.keras"};
    for (int i = 0; i < 3; i++) {
        shell_run(0, TRAIN "--data set %s", flags[i]);
        assert_contains(shell_err, "on 32 rows");
    }
    shell_run(0, "cohort train auto --data set --label kind --epochs 1 --no-output");
    assert_contains(shell_err, "on 32 rows");
    shell_run(0, "cp set/test.csv set/val.csv && " TRAIN
                 "--data set --early-stopping 1 && rm set/val.csv");
    assert_contains(shell_err, "on 40 rows");
}

static void test_rows_without_labels_are_not_validated_on(void **state) {
    (void)state;
    static const char *const edits[] = {"s/,[a-z]*$//", "2,$s/[a-z]*$//", "2,$s/[a-z]*$/-1/"};
    for (int i = 0; i < 3; i++) {
        shell_run(0, "sed '%s' rows.csv >set/test.csv && " TRAIN "--data set", edits[i]);
        assert_contains(shell_err, "has no labels");
        assert_lacks(shell_out, "val_loss");
    }
    shell_run(0, "cohort predict m.keras --data set --output p.csv && cat p.csv");
    assert_contains(shell_out, "row,class,probability\n1,");
}

static void arrays_are_validated_on_unless_their_labels_are_withheld(void **state) {
    (void)state;
    shell_run(0, TRAIN "--data rows.csv");
    for (int32_t label = -1; label <= 0; label++) {
        const coh_tensor x = coh_ones(COH_FLOAT32, COH_SHAPE(1, 5));
        const coh_tensor arrays[] = {x, coh_zeros(COH_INT32, COH_SHAPE(1)), x,
                                     coh_ints(COH_SHAPE(1), &label)};
        coh_save_npz("parts.npz", ((const char *[]){"x_train", "y_train", "x_test", "y_test"}),
                     arrays, 4);
        shell_run(0, "cohort train m.keras --data parts.npz --no-output");
        assert_int_equal(count_of(shell_out, "val_loss"), label == 0);
    }
}

static void a_prediction_that_is_nan_names_no_class(void **state) {
    (void)state;
    coh_save_npy("nan.npy", coh_floats(COH_SHAPE(1, 1), &(float){NAN}));
    coh_model_save(coh_sequential(coh_input(1), coh_dense(2, COH_SOFTMAX)), "one.keras");
    shell_run(0, "cohort train one.keras --data rows.csv --label kind --ignore id,b,c,d,e --loss "
                 "sparse_categorical_crossentropy --output one.keras && "
                 "cohort predict one.keras --data nan.npy --output p.csv && cat p.csv");
    assert_contains(shell_out, "\n1,,nan\n");
}

static void an_unknown_validation_label_stops_the_run_before_it_starts(void **state) {
    (void)state;
    write_table("other.csv", 12, "kiwi");
    assert_refused(1, TRAIN "--data rows.csv --validation-data other.csv", "line 2, column 7");
    assert_lacks(shell_err, "Training");
    const coh_tensor arrays[] = {coh_ones(COH_FLOAT32, COH_SHAPE(1, 5)),
                                 coh_ints(COH_SHAPE(1), &(int32_t){3})};
    coh_save_npz("other.npz", ((const char *[]){"x", "y"}), arrays, 2);
    assert_refused(1, "cohort train net.keras --data rows.npz --validation-data other.npz",
                   "label 3");
    assert_lacks(shell_err, "Training");
}

static void classes_are_weighed_by_name_or_balanced(void **state) {
    (void)state;
    static const char *const weights[] = {"balanced", "fig=0.666666666666667,plum=2", "none"};
    for (int i = 0; i < 3; i++)
        shell_run(0, TRAIN "--data rows.csv --class-weight %s --history %d.jsonl", weights[i], i);
    shell_run(0, "cmp 0.jsonl 1.jsonl && ! cmp 0.jsonl 2.jsonl");
    shell_run(0, "cohort train net.keras --data rows.npz --class-weight 2:5 --no-output");
    assert_refused(2, TRAIN "--data rows.csv --class-weight kiwi=2", "no class 'kiwi'");
    assert_refused(2, TRAIN "--data rows.csv --class-weight plum=-1", "spam=5");
}

static void predictions_have_their_rows_numbers_and_ids(void **state) {
    (void)state;
    shell_run(0, TRAIN "--data rows.csv && printf 'id,a,b,c,d,e\\nNA,1,1,1,1,1\\n,,,,,\\n"
                       "1234567890123456789,2,2,2,2,2\\n' >new.csv");
    shell_run(
        0, "cohort predict m.keras --data new.csv --id id --output p.csv && cut -d, -f1,2 p.csv");
    assert_string_equal(shell_out, "row,id\n1,NA\n3,1234567890123456789\n");
    assert_contains(shell_err, "1 empty row (line 3)");
    assert_refused(1, "cohort predict m.keras --data new.csv --id key --output p.csv", "--id");
    assert_refused(2, "cohort predict m.keras --data new.csv --id id --output p.npy", ".csv");
}

static double wave(int row) {
    return 50 + 10 * sin(row / 3.0);
}

static void a_series_is_forecast_from_windows(void **state) {
    (void)state;
    FILE *table = fopen("wave.csv", "w");
    fputs("level\n", table);
    for (int i = 0; i < 300; i++)
        fprintf(table, "%.3f\n", wave(i));
    fclose(table);
    shell_run(0, "cohort train auto --data wave.csv --label level --window 6 --horizon 2 --epochs "
                 "30 --output w.keras");
    assert_contains(shell_err, "Holding out the last 20%");
    shell_run(0, "cohort predict w.keras --data wave.csv --output w.csv && tail -1 w.csv");
    assert_contains(shell_out, "300,");
    assert_float_equal(strtod(shell_out + 4, NULL), wave(301), 1);

    /* A model that always says 0 scores the mean of the held-out labels. */
    coh_model *model = coh_sequential(coh_input(2, 1), coh_flatten(),
                                      coh_dense(1, .kernel_initializer = {COH_ZEROS}));
    coh_compile(model, .loss = coh_mean_absolute_error(), .optimizer = coh_sgd(.learning_rate = 0));
    coh_model_save(model, "zero.keras");
    shell_run(
        0, "(echo label; seq 12) >count.csv && cohort train zero.keras --data count.csv --window 2 "
           "--validation-split 0.2 --history h.jsonl --no-output >/dev/null && cat h.jsonl");
    assert_true(json_number(shell_out, 0, "val_loss") == 11.5);
}

/* In KiB. */
static long memory_to_predict(int rows, const char *output) {
    coh_save_npy("x.npy", coh_ones(COH_FLOAT32, COH_SHAPE(rows, 1)));
    const pid_t child = fork();
    if (!child) {
        setenv("ASAN_OPTIONS", "quarantine_size_mb=1:detect_leaks=0", 1);
        execl(BUILD_DIR "/cohort", "cohort", "predict", "wide.keras", "--data", "x.npy", "--quiet",
              "--output", output, NULL);
        _exit(127);
    }
    int status = 1;
    struct rusage usage;
    assert_true(wait4(child, &status, 0, &usage) == child && status == 0);
    return usage.ru_maxrss;
}

static void predict_takes_no_more_memory_for_more_rows(void **state) {
    (void)state;
    coh_model_save(coh_sequential(coh_input(1), coh_dense(1000, COH_SOFTMAX)), "wide.keras");
    static const char *const outputs[] = {"y.npy", "y.npz"};
    const long few = memory_to_predict(2000, "y.npz");
    /* All predictions would take 80 MB. */
    for (int i = 0; i < 2; i++)
        assert_true(memory_to_predict(20000, outputs[i]) < few + 20000);
    assert_int_equal(coh_dim(coh_load_npy("y.npy"), 0), 20000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_test_split_chooses_nothing),
        cmocka_unit_test(test_rows_without_labels_are_not_validated_on),
        cmocka_unit_test(arrays_are_validated_on_unless_their_labels_are_withheld),
        cmocka_unit_test(a_prediction_that_is_nan_names_no_class),
        cmocka_unit_test(an_unknown_validation_label_stops_the_run_before_it_starts),
        cmocka_unit_test(classes_are_weighed_by_name_or_balanced),
        cmocka_unit_test(predictions_have_their_rows_numbers_and_ids),
        cmocka_unit_test(a_series_is_forecast_from_windows),
        cmocka_unit_test(predict_takes_no_more_memory_for_more_rows),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
