/* The files and their folder: damage, failed writes, locks, and what may be deleted. */
#include "checkpoint/jobs.h"

#include "checkpoint/format.h"

#include <signal.h>
#include <sys/wait.h>
#include <zlib.h>

#define FIRST "run/checkpoint-000001-step-1.safetensors"
#define SECOND "run/checkpoint-000002-step-2.safetensors"

/* The second takes two blocks, and the third two pieces and five blocks. */
enum { SMALL = 3, MEDIUM = 270001, LARGE = 1100001 };

/* These tests are about the calls that fail, and would spend their time waiting for the disk. */
int fsync(int fd) {
    (void)fd;
    return 0;
}

static coh_tensor values_at(int64_t step, int64_t count) {
    static float values[LARGE];
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(i + step);
    return coh_floats(COH_SHAPE(count), values);
}

/* Resumes, and saves the steps up to `last`. Gives the step that it resumed from, or -1. */
static int64_t advance_to(int64_t last, int64_t count, int64_t memory_budget) {
    const coh_scope scope = coh_scope_begin();
    coh_checkpoints *saved = coh_checkpoints_in("run", .keep = 2, .memory_budget = memory_budget);
    const coh_tensor variable = coh_variable(values_at(0, count));
    coh_checkpoints_add_variable(saved, "v", variable);
    int64_t first = -1;
    coh_status status = coh_checkpoints_restore(saved, &first);
    if (status == COH_OK)
        assert_int_equal(memcmp(coh_data(coh_read(variable)), coh_data(values_at(first, count)),
                                count * sizeof(float)),
                         0);
    for (int64_t step = first + 1; status == COH_OK && step <= last; step++) {
        coh_assign(variable, values_at(step, count));
        status = coh_checkpoints_save(saved, step);
        coh_assign_add(variable, coh_scalar(0.5)); /* while the write may be under way */
    }
    if (status == COH_OK)
        coh_checkpoints_wait(saved);
    coh_scope_end(scope);
    return first;
}

static char *bytes_of(const char *path, size_t *size) {
    char *bytes = (char *)scope_adopt_text(file_read(path, SIZE_MAX / 2, size));
    assert_no_error();
    return bytes;
}

static void assert_passed_over(const char *bytes, size_t size, int64_t count) {
    write_file(SECOND, bytes, size);
    const char *said = listen_to_notices();
    assert_int_equal(advance_to(0, count, -1), 1);
    assert_mentions(said, "warning: " SECOND " is damaged");
}

TEST(any_changed_byte_and_any_cut_is_found) {
    advance_to(2, SMALL, -1);
    size_t size = 0;
    char *bytes = bytes_of(SECOND, &size);
    for (size_t i = 0; i < size; i++) {
        assert_passed_over(bytes, i, SMALL);
        bytes[i] = (char)(bytes[i] ^ 1 << i % 8);
        assert_passed_over(bytes, size, SMALL);
        bytes[i] = (char)(bytes[i] ^ 1 << i % 8);
    }
    assert_passed_over(bytes, size + 1, SMALL);
}

TEST(damage_late_in_a_large_file_leaves_no_mixture) {
    advance_to(2, LARGE, 0);
    size_t size = 0;
    char *bytes = bytes_of(SECOND, &size);
    bytes[size - 1000] ^= 1;
    assert_passed_over(bytes, size, LARGE);
    /* It is neither deleted nor counted among those to keep. */
    advance_to(4, LARGE, -1);
    assert_string_equal(saved_steps("run"), "4 3 2");
    assert_int_equal(access(SECOND, F_OK), 0);
}

TEST(with_none_readable_it_stops_and_deletes_nothing) {
    advance_to(2, SMALL, -1);
    write_file(FIRST, "", 0);
    write_file(SECOND, "rubbish, but long enough", 24);
    assert_int_equal(advance_to(5, SMALL, -1), -1);
    assert_error(COH_ERROR_DATA, "every checkpoint in run is damaged");
    assert_string_equal(saved_steps("run"), "2 1");
}

TEST(a_later_version_is_refused_and_not_taken_for_damage) {
    advance_to(2, SMALL, -1);
    size_t size = 0;
    char *bytes = bytes_of(SECOND, &size);
    strstr(bytes + 8, "\"version\":\"1\"")[strlen("\"version\":\"")] = '7';
    const size_t table = size - 2 * sizeof(uint32_t), data = table - SMALL * sizeof(float);
    memcpy(bytes + table, &(uint32_t){(uint32_t)crc32(0, (Bytef *)bytes, (uInt)data)}, 4);
    write_file(SECOND, bytes, size);
    advance_to(5, SMALL, -1);
    assert_error(COH_ERROR_UNSUPPORTED, SECOND, "format version 7");
}

TEST(failing_each_write_sync_and_rename_leaves_a_checkpoint) {
    for (int mode = 0; mode < 4; mode++) {
        int64_t newest = 0;
        for (int successes = 0;; successes++) {
            newest = advance_to(0, MEDIUM, -1);
            advance_to(newest + 1, MEDIUM, -1);
            assert_no_error();
            file_faults_start(successes, mode & 1);
            advance_to(newest + 2, MEDIUM, mode & 2 ? 0 : -1);
            if (!file_faults_stop()) {
                assert_no_error();
                assert_true(successes > 6);
                break;
            }
            assert_error(COH_ERROR_IO, "run", "No space left");
            assert_in_range(advance_to(0, MEDIUM, -1), newest + 1, newest + 2);
            assert_no_error();
        }
    }
    file_names leftovers = {0};
    assert_ok(file_glob("run/.cohort-*", &leftovers));
    assert_int_equal(leftovers.count, 0);
}

TEST(a_failed_write_behind_the_training_fails_the_fit) {
    assert_ok(coh_fit(small_model(), job_batches(), .checkpoints = coh_checkpoints_in("run")));
    file_faults_start(2, true);
    coh_fit(small_model(), job_batches(), .epochs = 2, .checkpoints = coh_checkpoints_in("run"));
    assert_true(file_faults_stop());
    assert_error(COH_ERROR_IO, "saving a checkpoint", "No space left");
    assert_string_equal(saved_steps("run"), "7");
}

TEST(only_our_own_files_are_deleted) {
    static const char *const theirs[] = {"run/notes.txt",
                                         "run/checkpoint-000000-step-0.safetensors",
                                         "run/.cohort-1-1.tmp", "run/checkpoint-best.safetensors"};
    advance_to(1, SMALL, -1);
    size_t size = 0;
    const char *bytes = bytes_of(FIRST, &size);
    for (size_t i = 0; i < COUNT_OF(theirs); i++)
        write_file(theirs[i], i < 3 ? "someone else's" : bytes, i < 3 ? 14 : size);
    write_file("run/.cohort-1-2.tmp", bytes, size / 2);
    assert_ok(advance_to(6, SMALL, -1));
    assert_string_equal(saved_steps("run"), "6 5 0");
    for (size_t i = 0; i < COUNT_OF(theirs); i++)
        assert_int_equal(access(theirs[i], F_OK), 0);
    assert_int_not_equal(access("run/.cohort-1-2.tmp", F_OK), 0);
}

TEST(a_live_run_keeps_others_out_but_a_killed_one_does_not) {
    advance_to(1, SMALL, -1);
    int ready[2];
    assert_int_equal(pipe(ready), 0);
    const pid_t child = fork();
    if (child == 0) {
        const char locked =
            (char)(coh_checkpoints_restore(coh_checkpoints_in("run"), NULL) == COH_OK);
        if (write(ready[1], &locked, 1) == 1)
            sleep(60);
        _exit(1);
    }
    char locked = 0;
    assert_true(read(ready[0], &locked, 1) == 1 && locked);
    advance_to(2, SMALL, -1);
    assert_error(COH_ERROR_IO, "run is locked", "another run");

    coh_checkpoints *reader = coh_checkpoints_in("run", .read_only = true);
    int64_t step = 0;
    assert_ok(coh_checkpoints_restore(reader, &step));
    assert_int_equal(step, 1);
    coh_checkpoints_save(reader, 2);
    assert_error(COH_ERROR_ARGUMENT, "reading only");

    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(advance_to(2, SMALL, -1), 1);
}

/* As if a run on another machine had got a lock of its own. */
TEST(a_run_that_the_lock_did_not_keep_out_takes_over) {
    coh_checkpoints *saved = coh_checkpoints_in("run");
    coh_checkpoints_save(saved, 1);
    assert_ok(coh_checkpoints_wait(saved));
    size_t size = 0;
    const char *first = bytes_of("run/.lock", &size);
    assert_int_equal(unlink("run/.lock"), 0);
    coh_checkpoints_save(saved, 2);
    assert_ok(coh_checkpoints_wait(saved));

    assert_ok(coh_checkpoints_restore(coh_checkpoints_in("run"), NULL));
    assert_string_not_equal(bytes_of("run/.lock", &size), first);
    coh_checkpoints_save(saved, 3);
    coh_checkpoints_wait(saved);
    assert_error(COH_ERROR_IO, "another run has taken over run");
    assert_string_equal(saved_steps("run"), "2 1");
}

static void save_with(coh_tensor variable, double value, coh_checkpoints *saved, int64_t step) {
    const coh_tensor before = coh_read(variable);
    coh_assign(variable, coh_full(COH_FLOAT32, coh_shape_of(variable), value));
    if (coh_checkpoints_save(saved, step) == COH_OK)
        coh_checkpoints_wait(saved);
    coh_assign(variable, before);
}

TEST(values_that_are_not_finite_are_not_saved) {
    for (int64_t budget = -1; budget <= 0; budget++) {
        const char *path = budget ? "behind" : "streamed";
        coh_model *model = small_model();
        const coh_weights weights = coh_model_trainable_weights(model);
        const coh_tensor least = coh_variable(coh_scalar(0));
        coh_checkpoints *saved = coh_checkpoints_in(path, .keep = 1, .memory_budget = budget);
        coh_checkpoints_add_model(saved, "model", model);
        coh_checkpoints_add_optimizer(saved, "adam", coh_model_optimizer(model), weights);
        coh_checkpoints_add_variable(saved, "least", least);
        assert_ok(save_with(least, INFINITY, saved, 1));
        save_with(least, NAN, saved, 2);
        assert_error(COH_ERROR_NUMERIC, "'least' has values that are not finite");
        save_with(weights.items[1], -INFINITY, saved, 3);
        assert_error(COH_ERROR_NUMERIC, "'model/dense/bias'");
        save_with(coh_optimizer_variable(coh_model_optimizer(model), 2), INFINITY, saved, 4);
        assert_error(COH_ERROR_NUMERIC, "'adam/0/slot_0'");
        assert_string_equal(saved_steps(path), "1");
    }
}

static coh_status fill_disk(coh_run *run, void *user) {
    (void)user;
    if (coh_run_epoch(run) == coh_run_epoch_count(run) - 1)
        file_faults_start(0, true);
    return COH_OK;
}

static coh_status note_end(coh_run *run, void *has_ended) {
    (void)run;
    *(bool *)has_ended = true;
    return COH_OK;
}

TEST(a_fit_whose_last_checkpoint_fails_still_finishes_its_model) {
    coh_model *models[2];
    for (int i = 0; i < 2; i++)
        models[i] = job_model(coh_default_strategy(), 5, coh_adam(.use_ema = true));
    assert_ok(coh_fit(models[0], job_batches(), .epochs = 2));
    bool has_ended = false;
    coh_fit(models[1], job_batches(), .epochs = 2,
            .checkpoints = coh_checkpoints_in("run", .memory_budget = 0),
            .callbacks = COH_CALLBACKS(coh_callback(.on_epoch_end = fill_disk,
                                                    .on_train_end = note_end, .user = &has_ended)));
    assert_true(file_faults_stop());
    assert_error(COH_ERROR_IO, "saving a checkpoint", "No space left");
    assert_true(has_ended);
    assert_same_run(models[1], models[0]);
}

/* What a save has to encode must not grow with the history, or a run takes quadratic time. */
TEST(a_long_history_stays_out_of_the_header) {
    size_t header_bytes[2];
    for (int i = 0; i < 2; i++) {
        coh_model *model = small_model();
        coh_checkpoints *saved = coh_checkpoints_in("run");
        assert_ok(coh_fit(model, coh_batch(job_rows(BATCH), BATCH), .epochs = i ? 300 : 100,
                          .validation_data = coh_batch(job_rows(BATCH), BATCH),
                          .validation_freq = 3, .checkpoints = saved));
        assert_int_equal(coh_history_count(model), i ? 300 : 100);
        assert_string_equal(coh_logs_name(coh_history(model, 98), 3), "val_accuracy");
        header_bytes[i] = format_reader_open(coh_checkpoints_latest(saved))->start_size;
    }
    assert_in_range(header_bytes[1], header_bytes[0], header_bytes[0] + 32);
}

TEST(mistakes_in_use_are_named) {
    advance_to(1, SMALL, -1);
    coh_checkpoints *saved = coh_checkpoints_in("run");
    coh_checkpoints_save(saved, 0);
    assert_error(COH_ERROR_ARGUMENT, "restore from them first");
    coh_checkpoints_add_variable(saved, "v", coh_scalar(1));
    assert_error(COH_ERROR_ARGUMENT, "not a variable");
    assert_ok(coh_checkpoints_add_variable(saved, "v", coh_variable(values_at(0, SMALL + 1))));
    coh_checkpoints_add_setting(saved, "v", "again");
    assert_error(COH_ERROR_ARGUMENT, "already have a part named 'v'");
    coh_checkpoints_restore(saved, NULL);
    assert_error(COH_ERROR_ARGUMENT, "its 'v' is float32 (3", "this run's is float32 (4");
    coh_checkpoints_add_ranges(saved, "t", ((coh_spec){COH_FLOAT32, COH_SHAPE(4, 2)}), .first = 9);
    assert_error(COH_ERROR_ARGUMENT, "no range");
    coh_checkpoints_in("run", .keep = -1);
    assert_error(COH_ERROR_ARGUMENT, "negative");
    coh_checkpoints_restore(coh_checkpoints_in(FIRST), NULL);
    assert_error(COH_ERROR_IO, FIRST);
    coh_checkpoints_step(NULL, 1);
    assert_error(COH_ERROR_ARGUMENT, "the checkpoints");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_live_run_keeps_others_out_but_a_killed_one_does_not),
        scratch_test(any_changed_byte_and_any_cut_is_found),
        scratch_test(damage_late_in_a_large_file_leaves_no_mixture),
        scratch_test(with_none_readable_it_stops_and_deletes_nothing),
        scratch_test(a_later_version_is_refused_and_not_taken_for_damage),
        scratch_test(failing_each_write_sync_and_rename_leaves_a_checkpoint),
        scratch_test(a_failed_write_behind_the_training_fails_the_fit),
        scratch_test(only_our_own_files_are_deleted),
        scratch_test(a_run_that_the_lock_did_not_keep_out_takes_over),
        scratch_test(values_that_are_not_finite_are_not_saved),
        scratch_test(a_fit_whose_last_checkpoint_fails_still_finishes_its_model),
        scratch_test(a_long_history_stays_out_of_the_header),
        scratch_test(mistakes_in_use_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
