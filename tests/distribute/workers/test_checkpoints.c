/* Processes: 3 */
/* Checkpoints on several workers. Each is in a folder of its own, as on hosts that share no file
 * system. */
#include "checkpoint/jobs.h"

enum { WIDE = 400 }; /* so that the optimizer's state is sharded */

static coh_strategy *everyone(void) {
    return coh_multi_worker_strategy(.replicas = 6);
}

static coh_model *fit_on(coh_strategy *strategy, const char *path, int64_t budget,
                         coh_callback *breaker) {
    coh_model *model = job_model(strategy, WIDE, coh_adam());
    coh_fit(model, job_batches(), .epochs = 3, .callbacks = COH_CALLBACKS(breaker),
            .checkpoints = coh_checkpoints_in(path, .every_steps = 4, .memory_budget = budget));
    return model;
}

static coh_model *fit_alone(const char *path, coh_callback *breaker) {
    return fit_on(coh_mirrored_strategy(.replicas = 6), path, -1, breaker);
}

TEST(the_file_is_the_same_from_any_number_of_processes) {
    coh_strategy *all = everyone();
    coh_model *alone = fit_alone("alone", coh_callback());
    for (int streams = 0; streams < 2; streams++) {
        const char *path = streams ? "streamed" : "behind";
        assert_same_run(fit_on(all, path, streams ? 0 : -1, coh_callback()), alone);
        assert_int_equal(access(path, F_OK) == 0, coh_is_chief(all));
        if (!coh_is_chief(all))
            continue;
        const char *name = "checkpoint-000006-step-21.safetensors";
        size_t size = 0, wanted_size = 0;
        const char *got =
            scope_adopt_text(file_read(scope_adopt_text(file_join(path, name)), 1 << 24, &size));
        const char *wanted = scope_adopt_text(
            file_read(scope_adopt_text(file_join("alone", name)), 1 << 24, &wanted_size));
        assert_true(got && wanted && size == wanted_size);
        assert_memory_equal(got, wanted, size);
    }
}

TEST(hosts_that_share_no_file_system_save_and_resume) {
    coh_strategy *all = everyone();
    coh_model *unbroken = fit_alone("whole", coh_callback());
    coh_model *model = fit_on(all, "run", -1, crash_after(13));
    assert_error(COH_ERROR_IO, "crash");
    if (coh_is_chief(all))
        assert_int_equal(truncate("run/checkpoint-000003-step-12.safetensors", 20000), 0);
    const char *said = listen_to_notices();
    assert_same_run(fit_on(all, "run", -1, coh_callback()), unbroken);
    assert_mentions(said, "is damaged");
    assert_mentions(said, "after step 8");

    /* Into a model whose state is sharded already. */
    assert_ok(coh_fit(model, job_batches(), .epochs = 3, .checkpoints = coh_checkpoints_in("run")));
    assert_same_run(model, unbroken);
}

static coh_status interrupt_when_due(coh_run *run, void *user) {
    (void)user;
    if (coh_run_global_step(run) == 2)
        coh_interrupt();
    return COH_OK;
}

TEST(one_workers_interrupt_stops_all_at_one_step) {
    coh_strategy *all = everyone();
    const bool is_last = coh_worker_index(all) == coh_worker_count(all) - 1;
    fit_on(all, "run", -1, coh_callback(.on_train_batch_end = is_last ? interrupt_when_due : NULL));
    const char *message = scope_adopt_text(memory_copy_text(coh_error_message()));
    assert_error(COH_ERROR_INTERRUPTED, "interrupted after step");
    coh_interrupt_clear();
    assert_ok(coh_workers_agree(all, "the message", message));
    assert_same_run(fit_on(all, "run", -1, coh_callback()), fit_alone("whole", coh_callback()));
}

TEST(the_chiefs_failure_to_write_reaches_all) {
    coh_strategy *all = everyone();
    coh_model *unbroken = fit_alone("whole", coh_callback());
    for (int successes = 0; successes < 80; successes += 7) {
        if (coh_is_chief(all))
            file_faults_start(successes, false);
        fit_on(all, "run", successes % 2 ? 0 : -1, crash_after(20));
        file_faults_stop();
        assert_error(COH_ERROR_IO, strstr(coh_error_message(), "crash") ? "" : "No space left");
    }
    assert_same_run(fit_on(all, "run", -1, coh_callback()), unbroken);
}

/* A table that no process holds */

enum { TABLE_ROWS = 400003, TABLE_WIDTH = 7 };

typedef struct shard {
    int64_t first, next, end;
    bool fails;
} shard;

static coh_status pass_range(shard *self, int64_t first, int64_t count) {
    assert_int_equal(first, self->next);
    self->next += count;
    return self->fails && self->next == self->end ? coh_fail(COH_ERROR_IO, "the shard is gone")
                                                  : COH_OK;
}

static coh_status give(int64_t first, int64_t count, void *values, void *user) {
    for (int64_t i = 0; i < count; i++)
        ((int32_t *)values)[i] = (int32_t)(first + i);
    return pass_range(user, first, count);
}

static coh_status take(int64_t first, int64_t count, void *values, void *user) {
    for (int64_t i = 0; i < count; i++)
        if (((int32_t *)values)[i] != first + i)
            fail_msg("element %lld is wrong", (long long)(first + i));
    return pass_range(user, first, count);
}

/* The last `shards` workers have the rows. */
static void use_table(coh_strategy *all, int shards, bool saves, bool fails) {
    const int64_t index = coh_worker_count(all) - 1 - coh_worker_index(all);
    shard own = {.fails = fails && index == 0};
    if (index < shards) {
        own.first = own.next = TABLE_ROWS * index / shards * TABLE_WIDTH;
        own.end = TABLE_ROWS * (index + 1) / shards * TABLE_WIDTH;
    }
    const coh_scope scope = coh_scope_begin();
    coh_checkpoints *saved = coh_checkpoints_in("run", .strategy = all, .memory_budget = 0);
    const coh_spec spec = {COH_INT32, COH_SHAPE(TABLE_ROWS, TABLE_WIDTH)};
    coh_checkpoints_add_ranges(saved, "table", spec, .first = own.first,
                               .count = own.end - own.first, .save = give, .restore = take,
                               .user = &own);
    if ((saves ? coh_checkpoints_save(saved, 1) : coh_checkpoints_restore(saved, NULL)) == COH_OK)
        assert_int_equal(own.next, own.end);
    coh_scope_end(scope);
}

TEST(a_table_saved_in_two_shards_loads_in_three) {
    coh_strategy *all = everyone();
    use_table(all, 0, true, false);
    assert_error(COH_ERROR_ARGUMENT, "no worker has element 0 of 'table'");
    use_table(all, 2, true, true);
    assert_error(COH_ERROR_IO, "the shard is gone");
    assert_ok(use_table(all, 2, true, false));
    assert_ok(use_table(all, 3, false, false));
    use_table(all, 3, false, true);
    assert_error(COH_ERROR_IO, "the shard is gone");

    coh_checkpoints *saved = coh_checkpoints_in("run", .strategy = all);
    const coh_tensor whole = coh_variable(coh_zeros(COH_INT32, COH_SHAPE(TABLE_ROWS, TABLE_WIDTH)));
    if (coh_worker_index(all) == 1)
        coh_checkpoints_add_variable(saved, "table", whole);
    assert_ok(coh_checkpoints_restore(saved, NULL));
    if (coh_worker_index(all) == 1)
        take(0, coh_size(whole), (void *)coh_data(whole), &(shard){0});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_file_is_the_same_from_any_number_of_processes),
        scratch_test(hosts_that_share_no_file_system_save_and_resume),
        scratch_test(one_workers_interrupt_stops_all_at_one_step),
        scratch_test(the_chiefs_failure_to_write_reaches_all),
        scratch_test(a_table_saved_in_two_shards_loads_in_three),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
