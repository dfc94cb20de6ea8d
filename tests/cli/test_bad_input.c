/* Files and values that are wrong give a message that names the cause, and lose nothing. */
#include "samples.h"
#include "shell.h"

static void a_shape_mismatch_names_both_shapes(void **state) {
    (void)state;
    assert_refused(1, "cohort train mlp --data rows.npz", "28, 28, 1)");
    assert_contains(shell_err, ", 5)");
    assert_contains(shell_err, "input_layer");
    assert_refused(1, "cohort predict net.keras --data mnist --output a.npy", "28, 28)");
    assert_refused(1, "cohort train mlp --data mnist --validation-data rows.npz", "rows.npz");
    assert_lacks(shell_err, "loss");
}

static void a_missing_file_is_named(void **state) {
    (void)state;
    assert_refused(1, "cohort train mlp --data nowhere", "nowhere");
    assert_refused(1, "cohort train mlp --data mnist --validation-data nowhere", "nowhere");
    assert_refused(1, "cohort summary nowhere.keras", "nowhere.keras");
    assert_refused(1, "mkdir bare && cohort train mlp --data bare", "bare");
    assert_refused(1, "cp -r mnist half && rm half/train-labels* && cohort train mlp --data half",
                   "labels");
    assert_refused(1, "cohort evaluate net.keras --data rows.npz --split test", "rows.npz");
}

static void a_cut_file_is_named(void **state) {
    (void)state;
    static const char *const names[] = {"train-images-idx3-ubyte", "t10k-labels-idx1-ubyte"};
    for (int i = 0; i < 2; i++) {
        shell_run(0, "rm -rf cut && cp -r mnist cut && truncate -s -3 cut/%s", names[i]);
        assert_refused(1, "cohort train mlp --data cut", names[i]);
        shell_run(0, "cp mnist/* cut && gzip cut/* && truncate -s -9 cut/%s.gz", names[i]);
        assert_refused(1, "cohort train mlp --data cut", names[i]);
    }
    assert_refused(1, "head -c 400 rows.npz >cut.npz; cohort train net.keras --data cut.npz",
                   "cut.npz");
    assert_refused(1, "head -c 900 net.keras >cut.keras; cohort summary cut.keras", "cut.keras");
    assert_refused(1, "head -c 90 net.json >cut.json; cohort summary cut.json", "cut.json");
    assert_refused(1, ": >blank.keras; cohort summary blank.keras", "blank.keras");
}

static void a_missing_array_is_named(void **state) {
    (void)state;
    const char *name = "x";
    const coh_tensor x = coh_load_npz("rows.npz", name);
    assert_int_equal(coh_save_npz("unlabelled.npz", &name, &x, 1), COH_OK);
    assert_refused(1, "cohort train net.keras --data unlabelled.npz", "unlabelled.npz");
    assert_contains(shell_err, "target");
    shell_run(0, "cohort predict net.keras --data unlabelled.npz --output a.npy");
}

static void a_label_outside_the_classes_is_an_error(void **state) {
    (void)state;
    write_rows("high.npz", 9, 1);
    assert_refused(1, "cohort train net.keras --data high.npz", "label 3");
    assert_refused(1, "cohort evaluate net.keras --data high.npz --replicas 4", "label 3");
    write_rows("low.npz", 9, -1);
    assert_refused(1, "cohort train net.keras --data low.npz", "label -1");
}

static void an_empty_dataset_is_an_error(void **state) {
    (void)state;
    write_rows("none.npz", 0, 0);
    write_images("blank", 0, 0);
    assert_refused(1, "cohort train net.keras --data none.npz", "empty");
    assert_refused(1, "cohort train net.keras --data none.npz --steps-per-epoch 3", "empty");
    assert_refused(1, "cohort train net.keras --data rows.npz --validation-data none.npz", "empty");
    assert_refused(1, "cohort evaluate net.keras --data none.npz", "empty");
    assert_refused(1, "cohort train mlp --data blank", "empty");
}

static void a_failed_run_leaves_old_outputs_alone(void **state) {
    (void)state;
    shell_run(0, "mkdir old && echo model >old/a.keras && echo history >old/a.jsonl && "
                 "echo scores >old/a.npy");
    assert_refused(1,
                   "cohort train net.keras --data rows.npz --batch-size 2 --learning-rate 1e30 "
                   "--output old/a.keras --history old/a.jsonl",
                   "loss");
    assert_true(strcasestr(shell_err, "nan") || strstr(shell_err, "inf"));
    assert_refused(1, "ulimit -f 8; cohort train mlp --data mnist --output old/a.keras", "a.keras");
    assert_refused(1, "cohort predict mlp --data rows.npz --output old/a.npy", "rows.npz");
    shell_run(0, "ls -A old && cat old/*");
    assert_string_equal(shell_out, "a.jsonl\na.keras\na.npy\nhistory\nmodel\nscores\n");
}

static void what_does_not_fit_the_memory_is_an_error(void **state) {
    (void)state;
    shell_run(0, "sed -E 's/\"units\": ?(17|3)\\b/\"units\": 3000000/g' net.json >huge.json");
    assert_refused(1, "cohort train huge.json --data rows.npz --loss mse", "memory");
    assert_refused(1, "cohort bench --model mlp --steps 1 --batch-size 2000000000", "memory");
}

static void unsupported_layers_are_all_named_at_once(void **state) {
    (void)state;
    shell_run(0, "sed 's/\"Flatten\"/\"Lambda\"/; s/\"Dropout\"/\"Mystery\"/' net.json >odd.json");
    assert_refused(1, "cohort summary odd.json", "Lambda");
    assert_contains(shell_err, "Mystery");
}

static void outputs_are_checked_before_training(void **state) {
    (void)state;
    assert_refused(1, "cohort train mlp --data mnist --output absent/a.keras", "absent/a.keras");
    assert_lacks(shell_err, "loss");
    assert_refused(1, "mkdir logs && cohort train mlp --data mnist --history logs", "logs");
    assert_lacks(shell_err, "loss");
    assert_refused(1, "cohort predict mlp --data mnist --output absent/a.npy", "absent/a.npy");
}

static void an_output_never_replaces_an_input(void **state) {
    (void)state;
    assert_refused(2, "cohort predict net.keras --data rows.npz --output ./rows.npz", "the data");
    assert_refused(2, "cohort train net.keras --data rows.npz --history net.keras", "the model");
    assert_refused(2, "cohort train mlp --data mnist --output b.keras --history b.keras",
                   "the trained model");
}

static void a_full_disk_is_reported_and_the_model_still_saved(void **state) {
    (void)state;
    assert_refused(1, "cohort evaluate net.keras --data rows.npz >/dev/full", "standard output");
    shell_run(1, "cohort train net.keras --data rows.npz --history /dev/full --output c.keras");
    assert_contains(shell_err, "cannot write /dev/full");
    shell_run(0, "cohort summary c.keras");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shape_mismatch_names_both_shapes),
        cmocka_unit_test(a_missing_file_is_named),
        cmocka_unit_test(a_cut_file_is_named),
        cmocka_unit_test(a_missing_array_is_named),
        cmocka_unit_test(a_label_outside_the_classes_is_an_error),
        cmocka_unit_test(an_empty_dataset_is_an_error),
        cmocka_unit_test(a_failed_run_leaves_old_outputs_alone),
        cmocka_unit_test(what_does_not_fit_the_memory_is_an_error),
        cmocka_unit_test(unsupported_layers_are_all_named_at_once),
        cmocka_unit_test(outputs_are_checked_before_training),
        cmocka_unit_test(an_output_never_replaces_an_input),
        cmocka_unit_test(a_full_disk_is_reported_and_the_model_still_saved),
    };
    return cmocka_run_group_tests(tests, shell_enter, scratch_leave);
}
