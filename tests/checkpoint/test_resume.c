/* A fit that is broken off anywhere goes on to the bits of an unbroken one. */
#include "checkpoint/jobs.h"

#include "checkpoint/checkpoints.h"

#include <signal.h>

/* Thousands of saves would spend most of their time waiting for the disk. */
int fsync(int fd) {
    (void)fd;
    return 0;
}

typedef struct variant {
    int64_t per_execution, steps_per_epoch, every_steps, memory_budget;
    bool records, elaborate;
} variant;

/* Its state is the sequence of all hooks, so one that is lost or repeated shows. */
typedef struct diary {
    uint64_t hash;
} diary;

static coh_status note(coh_run *run, void *user, int event) {
    diary *self = user;
    self->hash = random_fold(self->hash, (uint64_t)(coh_run_global_step(run) * 8 + event));
    return COH_OK;
}

static coh_status note_epoch_begin(coh_run *run, void *user) {
    return note(run, user, 0);
}

static coh_status note_epoch_end(coh_run *run, void *user) {
    return note(run, user, 1);
}

static coh_status note_batch_begin(coh_run *run, void *user) {
    return note(run, user, 2);
}

static coh_status note_batch_end(coh_run *run, void *user) {
    return note(run, user, 3);
}

static double decay(int64_t epoch, double rate, void *user) {
    (void)user;
    return epoch ? rate * 0.9 : rate;
}

static coh_model *run_variant(variant how, const char *path, coh_callback *breaker, diary *seen) {
    coh_model *model = job_model(
        coh_mirrored_strategy(.replicas = 3), 5,
        how.elaborate ? coh_adam(.use_ema = true, .gradient_accumulation_steps = 3, .amsgrad = true)
                      : coh_sgd(.momentum = 0.9));
    coh_recompile(model, .steps_per_execution = how.per_execution);
    *seen = (diary){0};
    coh_callback *writer =
        coh_callback(.user = seen, .state = &seen->hash, .state_size = sizeof seen->hash,
                     .on_epoch_begin = note_epoch_begin, .on_epoch_end = note_epoch_end,
                     .on_train_batch_begin = note_batch_begin,
                     .on_train_batch_end = note_batch_end);
    coh_fit(model, how.records ? record_batches(BATCH) : job_batches(), .epochs = 3,
            .steps_per_epoch = how.steps_per_epoch,
            .validation_data = coh_batch(job_rows(20), BATCH),
            .callbacks = COH_CALLBACKS(writer, coh_learning_rate_scheduler(decay), breaker),
            .checkpoints = path ? coh_checkpoints_in(path, .every_steps = how.every_steps,
                                                     .memory_budget = how.memory_budget)
                                : NULL);
    return model;
}

TEST(a_crash_after_any_step_changes_no_bit) {
    static const variant variants[] = {{1, 0, 1, -1, false, false},
                                       {1, 0, 0, 0, true, true},
                                       {3, 0, 2, -1, true, false},
                                       {4, 10, 3, 0, false, true},
                                       {1, 5, 1, -1, true, false}};
    write_records(ROWS);
    for (size_t v = 0; v < COUNT_OF(variants); v++) {
        diary whole, resumed;
        coh_model *unbroken = run_variant(variants[v], NULL, coh_callback(), &whole);
        const int64_t steps = coh_logs_step(coh_history(unbroken, -1));
        for (int64_t step = 1; step <= steps; step++) {
            const coh_scope scope = coh_scope_begin();
            char path[32];
            snprintf(path, sizeof path, "run-%zu-%d", v, (int)step);
            run_variant(variants[v], path, crash_after(step), &resumed);
            assert_error(COH_ERROR_IO, "crash");
            assert_same_run(run_variant(variants[v], path, coh_callback(), &resumed), unbroken);
            assert_true(resumed.hash == whole.hash);
            coh_scope_end(scope);
        }
    }
}

static coh_status interrupt_now(coh_run *run, void *user) {
    (void)run, (void)user;
    coh_interrupt();
    return COH_OK;
}

TEST(a_fit_that_is_interrupted_again_and_again_gets_there) {
    const variant how = {.per_execution = 4, .records = true, .memory_budget = -1};
    write_records(ROWS);
    diary whole, resumed;
    coh_model *unbroken = run_variant(how, NULL, coh_callback(), &whole), *model = NULL;
    int interrupts = 0;
    for (;; interrupts++) {
        model =
            run_variant(how, "run", coh_callback(.on_train_batch_begin = interrupt_now), &resumed);
        coh_interrupt_clear();
        if (coh_error_status() == COH_OK)
            break;
        assert_error(COH_ERROR_INTERRUPTED, "interrupted after step", "saved in run/checkpoint-");
        assert_true(interrupts < 21);
    }
    assert_true(interrupts >= 5);
    assert_same_run(model, unbroken);
    assert_true(resumed.hash == whole.hash);
}

TEST(an_interrupt_does_not_wait_for_validation) {
    const variant how = {.per_execution = 1, .records = true, .memory_budget = -1};
    write_records(ROWS);
    diary whole, resumed;
    coh_model *unbroken = run_variant(how, NULL, coh_callback(), &whole);
    coh_model *model =
        run_variant(how, "run", coh_callback(.on_test_begin = interrupt_now), &resumed);
    assert_error(COH_ERROR_INTERRUPTED, "after step 7");
    assert_int_equal(coh_history_count(model), 0);
    run_variant(how, "run", coh_callback(), &resumed);
    assert_error(COH_ERROR_INTERRUPTED, "before step 8");
    coh_interrupt_clear();
    assert_same_run(run_variant(how, "run", coh_callback(), &resumed), unbroken);
    assert_true(resumed.hash == whole.hash);
}

TEST(only_those_who_ask_get_signal_handlers) {
    assert_ok(coh_fit(small_model(), job_batches(), .checkpoints = coh_checkpoints_in("run")));
    struct sigaction action;
    sigaction(SIGTERM, NULL, &action);
    assert_true(action.sa_handler == SIG_DFL);
    assert_ok(coh_interrupt_on_signals());
    raise(SIGUSR1);
    coh_fit(small_model(), job_batches(), .epochs = 2, .checkpoints = coh_checkpoints_in("run"));
    assert_error(COH_ERROR_INTERRUPTED, "by SIGUSR1");
    coh_interrupt_clear();
    signal(SIGTERM, SIG_DFL);
    signal(SIGINT, SIG_DFL);
}

static coh_model *fit_for(int epochs, coh_model *model, coh_checkpoints *saved) {
    coh_fit(model, job_batches(), .epochs = epochs, .checkpoints = saved);
    return model;
}

TEST(more_epochs_simply_continue) {
    fit_for(2, small_model(), coh_checkpoints_in("run"));
    const char *said = listen_to_notices();
    coh_model *unbroken = fit_for(5, small_model(), NULL);
    assert_same_run(fit_for(5, small_model(), coh_checkpoints_in("run")), unbroken);
    assert_string_equal(said,
                        "resuming from run/checkpoint-000002-step-14.safetensors, after step 14\n");
    assert_string_equal(saved_steps("run"), "35 28 21");
    assert_same_run(fit_for(5, small_model(), coh_checkpoints_in("run")), unbroken);
    assert_mentions(said, "has ended after epoch 5");
    assert_string_equal(saved_steps("run"), "35 28 21");
}

static void pass_on(const coh_tensor *in, coh_tensor *out, void *user) {
    (void)user;
    out[0] = in[0];
}

TEST(stages_that_leave_the_order_alone_may_come_and_go) {
    fit_for(1, small_model(), coh_checkpoints_in("run"));
    coh_model *model = small_model();
    coh_dataset *data = coh_batch(coh_shuffle(coh_map(job_rows(ROWS), pass_on), 20), BATCH);
    coh_fit(model, coh_prefetch(data), .epochs = 2, .checkpoints = coh_checkpoints_in("run"));
    assert_same_run(model, fit_for(2, small_model(), NULL));
}

static coh_tensor not_finite(coh_tensor targets, coh_tensor predictions, void *value) {
    (void)targets;
    return coh_add(coh_sum(predictions, COH_AXES(1)), coh_scalar(*(const double *)value));
}

TEST(results_that_are_not_finite_stay_in_the_history) {
    static double values[] = {NAN, INFINITY, -INFINITY};
    coh_model *models[2];
    for (int start = 0; start < 2; start++) {
        models[start] = small_model();
        coh_recompile(models[start],
                      .metric_list = COH_METRICS(
                          coh_custom_metric(not_finite, .user = &values[0], .name = "a"),
                          coh_custom_metric(not_finite, .user = &values[1], .name = "b"),
                          coh_custom_metric(not_finite, .user = &values[2], .name = "c\xe9")));
        assert_ok(fit_for(1 + start, models[start], coh_checkpoints_in("run")));
    }
    const coh_logs *before = coh_history(models[0], 0), *after = coh_history(models[1], 0);
    for (int i = 1; i <= 3; i++) {
        const double value = coh_logs_value(before, i);
        assert_false(isfinite(value));
        assert_true(isnan(value) ? isnan(coh_logs_value(after, i))
                                 : value == coh_logs_value(after, i));
    }
}

TEST(saves_come_when_they_are_asked_for) {
    coh_model *model = small_model();
    coh_recompile(model, .steps_per_execution = 50);
    fit_for(3, model, coh_checkpoints_in("steps", .every_steps = 5, .keep = 0));
    assert_string_equal(saved_steps("steps"), "21 20 15 10 5");
    fit_for(1, small_model(), coh_checkpoints_in("often", .every_seconds = 1e-9, .keep = 0));
    assert_string_equal(saved_steps("often"), "7 6 5 4 3 2 1");
    fit_for(3, small_model(), coh_checkpoints_in("seldom", .every_seconds = 1e6));
    assert_string_equal(saved_steps("seldom"), "21");
}

/* Gives how many checkpoints a step leaves that comes so long after the start. */
static int saves_after(double seconds, double every_seconds) {
    const coh_scope scope = coh_scope_begin();
    char path[64];
    snprintf(path, sizeof path, "after-%g-every-%g", seconds, every_seconds);
    coh_checkpoints *saved =
        coh_checkpoints_in(path, .every_steps = 1000, .every_seconds = every_seconds);
    assert_ok(coh_checkpoints_restore(saved, NULL));
    saved->saved_at -= seconds;
    assert_ok(coh_checkpoints_step(saved, 1));
    coh_scope_end(scope);
    return *saved_steps(path) != '\0';
}

TEST(a_timer_saves_unless_it_is_turned_off) {
    assert_int_equal(saves_after(100, 0), 0);
    assert_int_equal(saves_after(301, 0), 1);
    assert_int_equal(saves_after(301, 600), 0);
    assert_int_equal(saves_after(1e6, COH_NO_TIMER), 0);
    fit_for(2, small_model(), coh_checkpoints_in("run", .every_seconds = COH_NO_TIMER));
    assert_string_equal(saved_steps("run"), "14 7");
}

TEST(a_step_that_has_failed_is_not_saved) {
    coh_checkpoints *saved = coh_checkpoints_in("run", .every_steps = 1);
    assert_ok(coh_checkpoints_step(saved, 1));
    coh_fail(COH_ERROR_DATA, "a bad index");
    assert_int_equal(coh_checkpoints_step(saved, 2), COH_ERROR_DATA);
    assert_error(COH_ERROR_DATA, "a bad index");
    assert_ok(coh_checkpoints_wait(saved));
    assert_string_equal(saved_steps("run"), "1");
}

static void assert_refused(coh_model *model, coh_dataset *data, int64_t steps_per_epoch,
                           const char *difference) {
    const coh_tensor before = coh_read(coh_model_weights(model).items[0]);
    coh_fit(model, data, .epochs = 2, .steps_per_epoch = steps_per_epoch,
            .checkpoints = coh_checkpoints_in("run"));
    assert_error(coh_error_status(), "cannot resume from run/checkpoint-000001", difference);
    assert_same_bits(coh_model_weights(model).items[0], before);
    assert_string_equal(saved_steps("run"), "7");
}

TEST(another_run_is_refused_by_its_difference) {
    assert_ok(fit_for(1, small_model(), coh_checkpoints_in("run")));
    coh_strategy *two = coh_mirrored_strategy(.replicas = 2);
    assert_refused(job_model(two, 6, coh_adam()), job_batches(), 0,
                   "model, layer 'dense', units: it has 5, but this run has 6");
    assert_refused(job_model(two, 5, coh_sgd()), job_batches(), 0, "Adam, but this run has SGD");
    assert_refused(job_model(two, 5, coh_adam(.amsgrad = true)), job_batches(), 0,
                   "no 'optimizer/0/slot_2'");
    assert_refused(small_model(), coh_batch(coh_shuffle(job_rows(ROWS + 1), 20), BATCH), 0, "51");
    assert_refused(small_model(), coh_batch(coh_shuffle(job_rows(ROWS), 20), 9), 0, "batch(9");
    assert_refused(small_model(), coh_batch(job_rows(ROWS), BATCH), 0, "shuffle");
    assert_refused(small_model(), job_batches(), 4,
                   "steps_per_epoch: it has 0, but this run has 4");

    coh_model *other = coh_sequential(coh_input(FEATURES), coh_dense(5, COH_TANH), coh_dense(3));
    coh_compile(other, .optimizer = coh_adam(), .loss = coh_sparse_categorical_crossentropy());
    assert_refused(other, job_batches(), 0, "BatchNormalization 'batch_normalization', but this");
    other = small_model();
    coh_recompile(other, .loss = coh_sparse_categorical_crossentropy(.from_logits = true));
    assert_refused(other, job_batches(), 0, "from_logits");
    coh_set_seed(3);
    other = small_model();
    coh_set_seed(0);
    assert_refused(other, job_batches(), 0, "seed: it has 0, but this run has 3");
}

static coh_checkpoints *with_long_list(float last) {
    float means[150] = {[149] = last};
    const coh_tensor mean = coh_floats(COH_SHAPE(150), means);
    coh_checkpoints *saved = coh_checkpoints_in("run", .read_only = last != 1);
    coh_checkpoints_add_model(
        saved, "model",
        coh_sequential(
            coh_input(150),
            coh_normalization(.mean = mean, .variance = coh_ones(COH_FLOAT32, COH_SHAPE(150)))));
    coh_checkpoints_restore(saved, NULL);
    return saved;
}

TEST(a_layers_long_lists_are_compared_by_their_checksum) {
    const coh_scope scope = coh_scope_begin();
    assert_ok(coh_checkpoints_save(with_long_list(1), 1));
    coh_scope_end(scope);
    assert_ok(with_long_list(1));
    with_long_list(2);
    assert_error(COH_ERROR_ARGUMENT, "mean", "150 items with the checksum");
}

TEST(another_replica_count_goes_on_to_rounding_and_says_so) {
    fit_for(1, small_model(), coh_checkpoints_in("run"));
    assert_int_equal(coh_saved_replicas(coh_default_strategy(), "run"), 2);
    assert_int_equal(coh_saved_replicas(coh_default_strategy(), "nowhere"), 0);
    const char *said = listen_to_notices();
    coh_model *model =
        job_model(coh_mirrored_strategy(.replicas = 5), 5, coh_adam(.learning_rate = 0.01));
    fit_for(2, model, coh_checkpoints_in("run"));
    assert_mentions(said, "the replica count was 2 and is now 5, so the run goes on to rounding");
    assert_near(coh_model_weights(model).items[0],
                coh_model_weights(fit_for(2, small_model(), NULL)).items[0], 1e-4);
}

TEST(a_new_learning_rate_holds_from_the_resume_on) {
    coh_strategy *one = coh_default_strategy();
    for (int epochs = 2; epochs <= 4; epochs++) {
        const char *said = listen_to_notices();
        coh_model *model = job_model(
            one, 5, coh_sgd(.learning_rate = epochs == 2 ? 1 : 0.5, .momentum = epochs / 8.0));
        assert_ok(coh_fit(model, job_batches(), .epochs = epochs,
                          .callbacks = COH_CALLBACKS(coh_learning_rate_scheduler(decay)),
                          .checkpoints = coh_checkpoints_in("run")));
        const double wanted[] = {0.9, 0.5 * 0.9, 0.5 * 0.9 * 0.9};
        assert_true(fabs(coh_optimizer_learning_rate(coh_model_optimizer(model)) -
                         wanted[epochs - 2]) < 1e-6);
        assert_int_equal(strstr(said, "the new one holds") != NULL, epochs == 3);
        assert_int_equal(strstr(said, "optimizer, momentum was") != NULL, epochs > 2);
    }
}

static coh_status stop_in_second_epoch(coh_run *run, void *user) {
    (void)user;
    return coh_run_global_step(run) == EPOCH_STEPS + 2 ? COH_END : COH_OK;
}

TEST(a_run_that_a_callback_ended_stays_so_until_it_gets_more_epochs) {
    for (int start = 0; start < 3; start++) {
        coh_model *model = small_model();
        assert_ok(coh_fit(
            model, job_batches(), .epochs = start < 2 ? 3 : 4,
            .callbacks = COH_CALLBACKS(coh_callback(.on_train_batch_end = stop_in_second_epoch)),
            .checkpoints = coh_checkpoints_in("run")));
        assert_int_equal(coh_history_count(model), start < 2 ? 2 : 4);
    }
}

/* A custom loop */

typedef struct own_loop {
    coh_model *model;
    coh_optimizer *optimizer;
    coh_metric *mean;
    coh_tensor largest;
    int64_t passes;
} own_loop;

static void own_step(const coh_tensor *batch, coh_tensor *outputs, void *user) {
    (void)outputs;
    own_loop *self = user;
    const coh_weights weights = coh_model_trainable_weights(self->model);
    coh_tensor gradients[8];
    coh_tape *tape = coh_tape_begin();
    const coh_tensor squares = coh_square(coh_model_call(self->model, batch[0], .training = true));
    const coh_tensor loss = coh_compute_average_loss(coh_sum(squares, COH_AXES(1)));
    coh_tape_end(tape);
    coh_gradients(tape, loss, weights.items, weights.count, gradients);
    coh_apply_gradients(self->optimizer, gradients, weights.items, weights.count);
    coh_metric_add(self->mean, squares);
    coh_assign(self->largest, coh_maximum(self->largest, coh_all_reduce(COH_REDUCE_SUM, loss)));
}

static own_loop loop_until(int64_t steps, const char *path) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 2);
    own_loop self = {job_model(strategy, 5, coh_sgd()), coh_rmsprop(), coh_mean_metric(),
                     coh_variable(coh_scalar(0)), 0};
    coh_iterator *batches = coh_iterate(coh_distribute_dataset(strategy, job_batches()));
    coh_function *function = coh_trace(own_step, .inputs = 2, .user = &self);
    coh_checkpoints *saved = coh_checkpoints_in(path, .every_steps = 4);
    coh_checkpoints_add_model(saved, "net", self.model);
    coh_checkpoints_add_optimizer(saved, "rule", self.optimizer,
                                  coh_model_trainable_weights(self.model));
    coh_checkpoints_add_metric(saved, "mean", self.mean);
    coh_checkpoints_add_variable(saved, "largest", self.largest);
    coh_checkpoints_add_bytes(saved, "passes", &self.passes, sizeof self.passes);
    coh_checkpoints_add_iterator(saved, "data", batches);
    int64_t step = -1;
    assert_ok(coh_checkpoints_restore(saved, &step));
    while (step < steps) {
        coh_tensor batch[2];
        if (coh_next(batches, batch) == COH_END) {
            coh_iterator_restart(batches, ++self.passes);
            continue;
        }
        coh_strategy_run(strategy, function, batch, NULL);
        assert_ok(coh_checkpoints_step(saved, ++step));
    }
    assert_ok(coh_checkpoints_wait(saved));
    return self;
}

TEST(a_custom_loop_resumes_exactly) {
    const coh_scope first = coh_scope_begin();
    loop_until(13, "run");
    coh_scope_end(first);
    assert_string_equal(saved_steps("run"), "12 8 4");
    const own_loop resumed = loop_until(24, "run"), unbroken = loop_until(24, "other");
    assert_same_run(resumed.model, unbroken.model);
    assert_same_bits(resumed.largest, unbroken.largest);
    assert_true(coh_metric_result(resumed.mean) == coh_metric_result(unbroken.mean));
    assert_int_equal(resumed.passes, 3);
}

TEST(a_saved_setting_can_be_read_before_the_run_is_set_up) {
    coh_strategy *alone = coh_default_strategy();
    assert_null(coh_saved_setting(alone, "run", "order"));
    coh_checkpoints *saved = coh_checkpoints_in("run");
    coh_checkpoints_add_setting(saved, "order", "by size");
    assert_ok(fit_for(1, small_model(), saved));
    assert_string_equal(coh_saved_setting(alone, "run", "order"), "by size");
    assert_string_equal(coh_saved_setting(alone, "run", "colour"), "");
    assert_no_error();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_crash_after_any_step_changes_no_bit),
        scratch_test(a_fit_that_is_interrupted_again_and_again_gets_there),
        scratch_test(an_interrupt_does_not_wait_for_validation),
        scratch_test(only_those_who_ask_get_signal_handlers),
        scratch_test(more_epochs_simply_continue),
        scratch_test(stages_that_leave_the_order_alone_may_come_and_go),
        scratch_test(results_that_are_not_finite_stay_in_the_history),
        scratch_test(saves_come_when_they_are_asked_for),
        scratch_test(a_timer_saves_unless_it_is_turned_off),
        scratch_test(a_step_that_has_failed_is_not_saved),
        scratch_test(another_run_is_refused_by_its_difference),
        scratch_test(a_layers_long_lists_are_compared_by_their_checksum),
        scratch_test(another_replica_count_goes_on_to_rounding_and_says_so),
        scratch_test(a_new_learning_rate_holds_from_the_resume_on),
        scratch_test(a_run_that_a_callback_ended_stays_so_until_it_gets_more_epochs),
        scratch_test(a_custom_loop_resumes_exactly),
        scratch_test(a_saved_setting_can_be_read_before_the_run_is_set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
