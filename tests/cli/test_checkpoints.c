/* The command's checkpoints and callbacks, in one process. */
#include "checkpoint/fixtures.h"
#include "shell.h"
#include "tiny_images.h"

#include <signal.h>

#define TRAIN "cohort train net.keras --data rows.npz --batch-size 4 --quiet "

TEST(more_epochs_end_with_the_files_of_an_unbroken_run) {
    shell_run(0, TRAIN "--epochs 5 --replicas 3 --output whole.keras --history whole.jsonl");
    shell_run(0, TRAIN "--epochs 2 --replicas 3 --checkpoint-dir a/b --history a.jsonl");
    for (int again = 0; again < 2; again++) {
        shell_run(
            0, "rm -f a.jsonl a.keras; " TRAIN "--epochs 5 --checkpoint-dir a/b --threads 1 "
               "--checkpoint-keep 2 --output a.keras --history a.jsonl && cmp a.jsonl whole.jsonl");
        assert_contains(shell_err, "resuming from a/b/checkpoint-");
        assert_lacks(shell_err, "rounding");
        assert_contains(shell_out, "loss");
        assert_same_run(coh_model_load("a.keras"), coh_model_load("whole.keras"));
    }
    assert_string_equal(saved_steps("a/b"), "30 24");
}

TEST(each_signal_saves_and_exits_with_75) {
    static const char *const signals[] = {"TERM", "HUP", "USR1", "INT"};
    signal(SIGHUP, SIG_DFL); /* the tests may run under nohup */
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        shell_run(75,
                  "rm -rf s; " TRAIN
                  "--epochs 1000000 --checkpoint-dir s --checkpoint-seconds 0.05" UNTIL_SAVED(
                      "s") "kill -%s $job; wait $job",
                  signals[i]);
        assert_contains(shell_err, signals[i]);
        assert_contains(shell_err, "run the same command");
        assert_lacks(shell_err, "error");
        const char *said = strstr(shell_err, "after step ") + strlen("after step ");
        assert_int_equal(strtol(said, NULL, 10), strtol(saved_steps("s"), NULL, 10));
    }
}

TEST(a_second_run_is_kept_out_of_the_folder_and_the_history) {
    shell_run(0, "echo old > kept.jsonl; " TRAIN
                 "--epochs 1000000 --checkpoint-dir l" UNTIL_SAVED("l") TRAIN
              "--checkpoint-dir l --history kept.jsonl; status=$?; kill -KILL $job; wait; "
              "test $status = 1 && grep -q old kept.jsonl && " TRAIN "--checkpoint-dir l");
    assert_contains(shell_err, "l is locked");
}

TEST(bad_checkpoints_are_told_of) {
    shell_run(0, TRAIN "--epochs 2 --checkpoint-dir d && truncate -s -1 d/*-step-12.safetensors");
    shell_run(0, TRAIN "--checkpoint-dir d");
    assert_contains(shell_err,
                    "cohort: warning: d/checkpoint-000002-step-12.safetensors is damaged");
    assert_refused(1, TRAIN "--checkpoint-dir d --batch-size 5", "batch(5");
    assert_refused(1, TRAIN "--checkpoint-dir d --rescale 2", "--rescale: it has none");
    assert_refused(1, "cohort train mlp --data mnist --checkpoint-dir d", "differs in model");
    assert_refused(1, "ulimit -f 2; " TRAIN "--epochs 3 --checkpoint-dir d", "File too large");
    assert_string_equal(saved_steps("d"), "12 6");
    assert_refused(1, "truncate -s 99 d/*-step-6.safetensors; " TRAIN "--checkpoint-dir d",
                   "every checkpoint in d is damaged");
    assert_refused(1, TRAIN "--checkpoint-dir rows.npz", "rows.npz");
}

TEST(flags_that_need_another_say_so) {
    assert_refused(2, TRAIN "--checkpoint-every 5", "needs --checkpoint-dir");
    assert_refused(2, TRAIN "--log-every 5", "needs --log-dir");
    assert_refused(2, TRAIN "--monitor loss", "needs --early-stopping");
    assert_refused(2, TRAIN "--save-best best.h5", ".keras");
    assert_refused(2, TRAIN "--csv-log rows.npz", "would overwrite the data");
    assert_refused(1, TRAIN "--early-stopping 2 --monitor f1", "only loss, accuracy");
}

TEST(the_callbacks_flags_take_effect) {
    shell_run(0,
              TRAIN "--epochs 500 --early-stopping 4 --reduce-on-plateau 2 --monitor accuracy "
                    "--save-best best.keras --csv-log log.csv --output end.keras && cat log.csv");
    assert_contains(shell_err, "stopping early");
    assert_contains(shell_err, "the learning rate is 0.01");
    assert_contains(shell_out, "epoch,accuracy,loss\n0,");
    assert_same_bits(coh_model_weights(coh_model_load("best.keras")).items[0],
                     coh_model_weights(coh_model_load("end.keras")).items[0]);
}

static void write_fixture_data(void) {
    enum { COUNT = 40, WIDTH = 5 };
    FILE *table = fopen("t.csv", "w");
    assert_non_null(table);
    fputs("a,b,c,d,e,y\n", table);
    float x[COUNT * WIDTH];
    int32_t y[COUNT];
    for (int i = 0; i < COUNT * WIDTH; i++) {
        x[i] = (float)(i * i % 17) / 8;
        fprintf(table, "%g,", x[i]);
        if (i % WIDTH == WIDTH - 1)
            fprintf(table, "%d\n", y[i / WIDTH] = i % 3);
    }
    fclose(table);
    const coh_tensor arrays[] = {coh_floats(COH_SHAPE(COUNT, WIDTH), x),
                                 coh_ints(COH_SHAPE(COUNT), y)};
    const char *const names[] = {"x", "y"};
    coh_save_npz("t.npz", names, arrays, 2);
    for (int i = 0; i < 4; i++)
        assert_ok(coh_save_tfrecords(
            scope_adopt_text(memory_format("t-%d.tfrecord", i)),
            coh_encode_examples(coh_shard(coh_dataset_from(arrays[0], arrays[1]), 4, i))));
    const coh_tensor parts[] = {coh_slice(arrays[0], 0, 0, 32), coh_slice(arrays[1], 0, 0, 32),
                                coh_slice(arrays[0], 0, 32, 40), coh_slice(arrays[1], 0, 32, 40)};
    const char *const part_names[] = {"x_train", "y_train", "x_test", "y_test"};
    assert_ok(coh_save_npz("parts.npz", part_names, parts, 4));
}

#define FIXTURE_JOB "train net.keras --batch-size 4 --quiet --replicas 2 --epochs 2 "

/* Only the release itself can write these: COHORT_RELEASED names its command. */
static void make_fixtures(const char *name, const char *last, const char *data) {
    shell_run(0,
              "rm -rf new; \"$COHORT_RELEASED\" " FIXTURE_JOB "%s --checkpoint-dir new "
              "--checkpoint-every 5 --checkpoint-keep 9 && mv $(ls new/* | tail -n 1) last",
              data);
    if (fixture_is_to_be_made(name))
        fixture_keep(name, "new/*-step-5.safetensors");
    fixture_keep(last, "last");
}

/* Each run has two checkpoints of version 0.1: that of step 5, and its last. The first must lead to
 * the second, which takes that version's order of rows and its held-out rows. */
TEST(runs_of_version_0_1_resume_as_they_would_have) {
    static const char *const runs[][2] = {
        {"version-1-command-csv", "--data t.csv --label y --validation-split 0.2"},
        {"version-1-command-ordered", "--data t.csv --label y --validation-split 0.2 --no-shuffle"},
        {"version-1-command-arrays", "--data t.npz"},
        {"version-1-command-parts", "--data parts.npz --early-stopping 5"},
        {"version-1-command-shards", "--data 't-?.tfrecord' --label y"},
        {"version-1-command-dealt", "--data 't-?.tfrecord' --label y --shard-by-files"}};
    write_fixture_data();
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        const char *name = runs[i][0], *data = runs[i][1];
        const char *last = scope_adopt_text(memory_format("%s-last", name));
        if (fixture_is_to_be_made(last))
            make_fixtures(name, last, data);
        fixture_lay_out(last);
        shell_run(0,
                  "cohort " FIXTURE_JOB
                  "%s --checkpoint-dir %s --output whole.keras --history whole.jsonl",
                  data, last);
        assert_contains(shell_err, "nothing to train");
        fixture_lay_out(name);
        /* The second start finds a checkpoint of this version, which must still be of an old run.
         */
        shell_run(0, "cohort " FIXTURE_JOB "%s --checkpoint-dir %s --epochs 1 --no-output", data,
                  name);
        assert_contains(shell_err, "after step 5");
        shell_run(0,
                  "cohort " FIXTURE_JOB "%s --checkpoint-dir %s --output resumed.keras --history "
                  "resumed.jsonl && cat whole.jsonl resumed.jsonl >both",
                  data, name);
        assert_near_run(coh_model_load("resumed.keras"), coh_model_load("whole.keras"), 1e-5);
        char *both = read_whole("both");
        const char *result = strstr(both, "val_loss") ? "val_loss" : "loss";
        assert_true(fabs(json_number(both, 1, result) - json_number(both, 3, result)) < 1e-5);
        free(both);
    }
}

/* That version passed over the PGM files, and the PNG files without an ending. */
TEST(a_run_of_version_0_1_keeps_the_images_that_it_began_with) {
#ifdef COHORT_HAS_IMAGES
    const file_bytes png = make_png(), jpeg = make_jpeg(false);
    write_file("png", png.data, png.size);
    write_file("jpeg", jpeg.data, jpeg.size);
    shell_run(0, "mkdir -p pics/a pics/b; for i in 1 2 3 4 5 6; do cp png pics/a/$i.png; "
                 "cp jpeg pics/b/$i.jpg; cp png pics/b/$i; echo P2 1 1 9 $i >pics/a/$i.pgm; done");
    assert_ok(coh_model_save(coh_sequential(coh_input(2, 2, 1), coh_flatten(), coh_dense(2)),
                             "eye.keras"));
#define IMAGE_JOB                                                                       \
    "train eye.keras --data pics --loss sparse_categorical_crossentropy --from-logits " \
    "--batch-size 4 --replicas 1 --quiet --history pics.jsonl --output pics.keras "
    const char *name = "version-1-command-images";
    if (fixture_is_to_be_made(name)) {
        shell_run(0, "\"$COHORT_RELEASED\" " IMAGE_JOB "--checkpoint-dir pictured");
        fixture_keep(name, "pictured/*.safetensors");
    }
    fixture_lay_out(name);
    for (int epochs = 2; epochs <= 3; epochs++) {
        shell_run(0,
                  "cohort " IMAGE_JOB "--checkpoint-dir %s --epochs %d >/dev/null; cat pics.jsonl",
                  name, epochs);
        assert_contains(shell_err, "resuming");
        assert_true(json_number(shell_out, epochs - 1, "step") == 3 * epochs);
    }
    assert_int_equal(coh_dataset_cardinality(coh_image_folder("pics", .old_defaults = true)), 12);
    assert_int_equal(coh_dataset_cardinality(coh_image_folder("pics")), 24);
    /* A new run's own folders are no classes. */
    for (int epochs = 1; epochs <= 2; epochs++)
        shell_run(0, "cohort " IMAGE_JOB "--checkpoint-dir pics/run --log-dir pics/0 --epochs %d",
                  epochs);
    assert_contains(shell_err, "after step 6");
#else
    skip();
#endif
}

TEST(fine_tuning_goes_on_from_its_own_output) {
    coh_model *model = coh_sequential(coh_input(5), coh_dense(5, .name = "base"), coh_dense(5),
                                      coh_dense(3, COH_SOFTMAX));
    coh_compile(model, .optimizer = coh_adam(), .loss = coh_sparse_categorical_crossentropy());
    assert_ok(coh_model_save(model, "deep.keras"));
#define TUNE(from) "cohort train " from " --data rows.npz --quiet --freeze base "
    shell_run(0, "cohort train deep.keras --data rows.npz --output deep.keras");
    shell_run(0, TUNE("deep.keras") "--epochs 4 --output whole.keras");
    shell_run(0, TUNE("deep.keras") "--epochs 1 --checkpoint-dir tuned --no-output");
    shell_run(0, TUNE("deep.keras") "--epochs 2 --checkpoint-dir tuned --output tuned.keras");
    shell_run(0, TUNE("tuned.keras") "--epochs 3 --checkpoint-dir tuned --no-output");
    shell_run(0, TUNE("deep.keras") "--epochs 4 --checkpoint-dir tuned --output tuned.keras");
    assert_same_run(coh_model_load("tuned.keras"), coh_model_load("whole.keras"));
}

TEST(a_run_knows_its_data_and_its_model_wherever_they_are) {
    write_fixture_data();
    shell_run(0, "cp net.keras own.keras; cp t.csv own.csv; sed 's/,2$/,1/' t.csv >labels.csv; "
                 "sed 1s/a,b/b,a/ t.csv >swapped.csv");
#define OWN(model, data) \
    "cohort train " model " --data " data " --label y --quiet --checkpoint-dir own "
    shell_run(0, OWN("own.keras", "own.csv") "--epochs 2 --output own.keras");
    shell_run(
        0, "mv own.csv moved.csv; " OWN("own.keras", "moved.csv") "--epochs 3 --output own.keras");
    assert_contains(shell_err, "after step 4");
    shell_run(0, OWN("net.keras", "t.csv") "--epochs 4 --no-output");
    assert_refused(1, OWN("net.keras", "labels.csv"), "differs in data");
    assert_refused(1, OWN("net.keras", "swapped.csv"), "a, b, c, d, e, y, but this run has b, a");
    shell_run(0, TRAIN "--output other.keras");
    assert_refused(1, OWN("other.keras", "t.csv"), "started from other weights");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_epochs_end_with_the_files_of_an_unbroken_run),
        cmocka_unit_test(each_signal_saves_and_exits_with_75),
        cmocka_unit_test(a_second_run_is_kept_out_of_the_folder_and_the_history),
        cmocka_unit_test(runs_of_version_0_1_resume_as_they_would_have),
        cmocka_unit_test(a_run_of_version_0_1_keeps_the_images_that_it_began_with),
        cmocka_unit_test(fine_tuning_goes_on_from_its_own_output),
        cmocka_unit_test(a_run_knows_its_data_and_its_model_wherever_they_are),
        cmocka_unit_test(bad_checkpoints_are_told_of),
        cmocka_unit_test(flags_that_need_another_say_so),
        cmocka_unit_test(the_callbacks_flags_take_effect),
    };
    return cmocka_run_group_tests(tests, shell_enter, scratch_leave);
}
