/* The course of fit: epochs, steps, callbacks, history and changes of settings. */
#include "train/fixtures.h"

static double loss_of_epoch(const coh_model *model, int epoch) {
    return coh_logs_get(coh_history(model, epoch), "loss");
}

TEST(a_model_learns) {
    coh_model *model = picture_model(1, false);
    coh_fit(model, coh_batch(coh_shuffle(pictures(600), 100), 30), .epochs = 8,
            .validation_data = coh_batch(pictures(200), 64));
    assert_true(coh_logs_get(coh_history(model, -1), "val_accuracy") > 0.8);
}

TEST(an_epochs_loss_weighs_batches_before_their_updates) {
    coh_model *model = line_model(1, 0.25);
    coh_fit(model, coh_batch(counting(3), 2));
    /* The rows 0 and 1 take the weight to 0.75 before the row 2 meets it. */
    assert_about(loss_of_epoch(model, 0), (0 + 1 + 1.5 * 1.5) / 3, 1e-7);
}

TEST(only_weighted_metrics_see_weights) {
    coh_model *model = line_model(2, 0);
    coh_recompile(model, .metrics = "mae", .weighted_metrics = "mae");
    const coh_tensor x = FLOATS(COH_SHAPE(2), 1, 3), y = coh_zeros_like(x);
    const coh_logs *logs =
        coh_test_on_batch(model, &x, &y, .sample_weight = INTS(COH_SHAPE(2), 3, 1));
    assert_about(coh_logs_get(logs, "loss"), 6, 0);
    assert_about(coh_logs_get(logs, "mae"), 2, 0);
    assert_about(coh_logs_get(logs, "weighted_mae"), 1.5, 0);
}

TEST(epochs_of_set_length_carry_on_through_the_data) {
    coh_dataset *sources[] = {coh_batch(counting(5), 1), coh_batch(coh_repeat(counting(5)), 1)};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        coh_model *model = line_model(1, 0);
        coh_fit(model, sources[i], .epochs = 3, .steps_per_epoch = 2);
        assert_about(loss_of_epoch(model, 0), (0 + 1) / 2.0, 0);
        assert_about(loss_of_epoch(model, 1), (4 + 9) / 2.0, 0);
        assert_about(loss_of_epoch(model, 2), (16 + 0) / 2.0, 0);
    }
}

TEST(validation_takes_the_same_batches_each_time) {
    coh_model *model = line_model(1, 0);
    coh_dataset *held_out = coh_batch(coh_repeat(coh_shuffle(counting(50), 50)), 3);
    coh_fit(model, coh_batch(counting(2), 2), .epochs = 4, .validation_data = held_out,
            .validation_steps = 2, .validation_freq = 2);
    const double wanted = coh_logs_get(coh_evaluate(model, coh_take(held_out, 2)), "loss");
    assert_int_equal(coh_logs_count(coh_history(model, 0)), 1);
    assert_true(coh_logs_get(coh_history(model, 1), "val_loss") == wanted);
    assert_true(coh_logs_get(coh_history(model, 3), "val_loss") == wanted);
}

TEST(two_fits_equal_one_of_their_epochs) {
    coh_dataset *data = coh_batch(coh_shuffle(pictures(30), 30), 8);
    coh_model *whole = picture_model(2, false), *parts = picture_model(2, false);
    coh_fit(whole, data, .epochs = 3);
    coh_fit(parts, data);
    coh_fit(parts, data, .initial_epoch = 1, .epochs = 3);
    assert_int_equal(coh_history_count(parts), 2);
    assert_same_bits(flat_weights(parts), flat_weights(whole));
}

typedef struct diary {
    char text[512];
    int64_t stop_at;
    int released;
} diary;

static coh_status note(void *user, const char *what, int64_t number) {
    diary *self = user;
    const size_t used = strlen(self->text);
    snprintf(self->text + used, sizeof self->text - used, "%s%lld ", what, (long long)number);
    return COH_OK;
}

#define NOTING(name, what, number)                     \
    static coh_status name(coh_run *run, void *user) { \
        return note(user, what, number);               \
    }
NOTING(note_begin, "begin", coh_run_epoch_count(run))
NOTING(note_end, "end", coh_run_global_step(run))
NOTING(note_epoch, "epoch", coh_run_epoch(run))
NOTING(note_logs, "logs", coh_logs_count(coh_run_logs(run)))
NOTING(note_test, "test", coh_run_step_count(run))
NOTING(note_before, "<", coh_run_step(run))

static coh_status note_after(coh_run *run, void *user) {
    note(user, ">", coh_run_step(run));
    return coh_run_global_step(run) == ((diary *)user)->stop_at ? COH_END : COH_OK;
}

static void count_release(void *user) {
    ((diary *)user)->released++;
}

static coh_callback *diarist(diary *notes) {
    return coh_callback(.user = notes, .release = count_release, .on_train_begin = note_begin,
                        .on_train_end = note_end, .on_epoch_begin = note_epoch,
                        .on_epoch_end = note_logs, .on_test_begin = note_test,
                        .on_train_batch_begin = note_before, .on_train_batch_end = note_after,
                        .on_predict_batch_end = note_after);
}

TEST(callbacks_see_each_execution_and_no_step_is_added) {
    diary notes = {.stop_at = -1};
    const coh_scope scope = coh_scope_begin();
    coh_model *model = line_model(1, 0);
    coh_recompile(model, .steps_per_execution = 8);
    coh_fit(model, coh_batch(coh_repeat(counting(3)), 2), .steps_per_epoch = 20,
            .validation_data = coh_batch(counting(3), 2),
            .callbacks = COH_CALLBACKS(diarist(&notes)));
    assert_string_equal(notes.text, "begin1 epoch0 <0 >8 <8 >16 <16 >20 test2 logs2 end20 ");
    assert_int_equal(coh_optimizer_iterations(coh_model_optimizer(model)), 20);
    coh_scope_end(scope);
    assert_int_equal(notes.released, 1);
}

TEST(a_callback_stops_training_in_good_order) {
    static diary notes = {.stop_at = 3};
    coh_model *model = line_model(1, 0);
    coh_dataset *data = coh_batch(counting(4), 2);
    coh_callback *callback = diarist(&notes);
    assert_ok(coh_fit(model, data, .epochs = 9, .callbacks = COH_CALLBACKS(callback)));
    assert_ok(coh_predict(model, data, .callbacks = COH_CALLBACKS(callback)));
    assert_string_equal(notes.text,
                        "begin9 epoch0 <0 >1 <1 >2 logs1 epoch1 <0 >1 logs1 end3 >1 >2 ");
    assert_int_equal(coh_history_count(model), 2);
}

static coh_status meddle(coh_run *run, void *data) {
    coh_model *model = coh_run_model(run);
    coh_evaluate(model, data);
    coh_predict(model, data);
    return coh_recompile(model, .metrics = "mse");
}

TEST(a_callback_may_use_the_model_meanwhile) {
    coh_dataset *data = coh_batch(counting(5), 2);
    coh_model *plain = line_model(1, 0.01), *busy = line_model(1, 0.01);
    coh_callback *callback = coh_callback(.on_train_batch_end = meddle, .on_test_batch_end = meddle,
                                          .user = coh_batch(counting(9), 9));
    coh_fit(plain, data, .validation_data = data);
    coh_fit(busy, data, .validation_data = data, .callbacks = COH_CALLBACKS(callback));
    for (int i = 0; i < 2; i++)
        assert_true(coh_logs_value(coh_history(busy, 0), i) ==
                    coh_logs_value(coh_history(plain, 0), i));
}

static coh_status halt_learning(coh_run *run, void *user) {
    (void)user;
    return coh_optimizer_set_learning_rate(coh_model_optimizer(coh_run_model(run)), 0);
}

TEST(a_new_rate_holds_from_the_next_step) {
    coh_optimizer *optimizers[] = {coh_sgd(.learning_rate = 0.25),
                                   coh_sgd(.schedule = coh_exponential_decay(0.25, 1, 1))};
    const coh_tensor x = FLOATS(COH_SHAPE(2), 1, 1);
    for (size_t i = 0; i < COUNT_OF(optimizers); i++) {
        coh_model *model = line_model(1, 0);
        coh_recompile(model, .optimizer = optimizers[i]);
        coh_fit(model, coh_batch(coh_dataset_from(x, coh_zeros_like(x)), 1),
                .callbacks = COH_CALLBACKS(coh_callback(.on_train_batch_end = halt_learning)));
        assert_about(coh_item(first_weight(model)), 0.5, 0);
    }
}

static coh_tensor cubed_error(coh_tensor targets, coh_tensor predictions, void *traces) {
    const coh_tensor error = coh_abs(coh_sub(predictions, targets));
    ++*(int *)traces;
    return coh_mean(coh_mul(error, coh_square(error)), COH_AXES(-1));
}

TEST(losses_and_metrics_of_ones_own_are_traced_once) {
    int traces = 0;
    coh_model *model = line_model(3, 0.01);
    coh_recompile(model, .loss = coh_custom_loss(cubed_error, .user = &traces),
                  .metric_list = COH_METRICS(
                      coh_custom_metric(cubed_error, .user = &traces, .name = "cubed")));
    coh_fit(model, coh_batch(counting(3), 3));
    assert_about(loss_of_epoch(model, 0), 3, 1e-6);
    assert_about(coh_logs_get(coh_history(model, 0), "cubed"), 3, 1e-6);
    assert_about(coh_item(first_weight(model)), 1 - 0.01 * 9, 1e-6);
    coh_fit(model, coh_batch(counting(5), 3), .epochs = 2);
    assert_int_equal(traces, 2);
}

TEST(each_output_has_its_loss_weight_and_metrics) {
    coh_symbol *x = coh_input(1);
    coh_model *model = coh_functional(
        COH_SYMBOLS(x), COH_SYMBOLS(coh_apply(coh_rescaling(2, .name = "twice"), x),
                                    coh_apply(coh_rescaling(3, .name = "thrice"), x)));
    coh_compile(model, .loss = coh_mean_absolute_error());
    coh_compile_output(model, "thrice", .loss = coh_mean_squared_error(), .loss_weight = 0.5,
                       .metrics = "mae");
    const coh_tensor one = FLOATS(COH_SHAPE(1), 1);
    const coh_column columns[] = {{COH_ROLE_TARGET, "thrice", FLOATS(COH_SHAPE(1), -1)},
                                  {COH_ROLE_INPUT, NULL, one},
                                  {COH_ROLE_TARGET, "twice", one}};
    coh_dataset *data = coh_batch(coh_dataset_from_columns(columns, 3), 1);
    const coh_logs *logs = coh_evaluate(model, data);
    assert_int_equal(coh_logs_count(logs), 4);
    assert_about(coh_logs_get(logs, "loss"), 1 + 0.5 * 16, 0);
    assert_about(coh_logs_get(logs, "twice_loss"), 1, 0);
    assert_about(coh_logs_get(logs, "thrice_loss"), 16, 0);
    assert_about(coh_logs_get(logs, "thrice_mae"), 4, 0);

    coh_tensor outputs[2];
    coh_predict_many(model, data, outputs);
    assert_about(coh_item(outputs[0]), 2, 0);
    assert_about(coh_item(outputs[1]), 3, 0);
}

TEST(freezing_takes_effect_without_compiling) {
    coh_model *model = picture_model(1, false);
    coh_dataset *data = coh_batch(pictures(8), 8);
    coh_fit(model, data);
    const coh_tensor before = coh_read(first_weight(model));
    coh_layer_set_trainable(coh_model_layer(model, 0), false);
    coh_fit(model, data);
    assert_same_bits(first_weight(model), before);
}

TEST(doubtful_settings_draw_a_warning) {
    coh_model *linear = coh_sequential(coh_input(2), coh_dense(3, .name = "scores"));
    assert_null(coh_compile_warning(linear));
    coh_compile(linear, .loss = coh_loss_named("categorical_crossentropy"));
    assert_non_null(strstr(coh_compile_warning(linear), "'scores'"));
    coh_recompile(linear, .from_logits = true);
    assert_null(coh_compile_warning(linear));

    coh_model *soft = picture_model(1, false);
    assert_null(coh_compile_warning(soft));
    coh_recompile(soft, .from_logits = true);
    assert_non_null(strstr(coh_compile_warning(soft), "expect logits"));

    coh_layer *decoder =
        coh_as_layer(coh_sequential(coh_input(2), coh_dense(4, COH_SIGMOID), coh_flatten()));
    coh_model *reshaped = coh_sequential(coh_input(2), decoder, coh_flatten());
    coh_compile(reshaped, .loss = coh_binary_crossentropy());
    assert_null(coh_compile_warning(reshaped));
    coh_model *mixed = coh_sequential(coh_input(2), decoder, coh_dense(1), coh_flatten());
    coh_compile(mixed, .loss = coh_binary_crossentropy());
    assert_non_null(coh_compile_warning(mixed));
}

typedef struct taken_rows {
    coh_tensor all;
    int64_t rows, fails_at;
} taken_rows;

static coh_status take_rows(const coh_tensor *outputs, void *user) {
    taken_rows *self = user;
    const int64_t first = self->rows;
    self->rows += coh_dim(outputs[0], 0);
    assert_in_range(self->rows - first, 1, 8);
    assert_same_bits(outputs[0], coh_slice(self->all, 0, first, self->rows));
    return self->rows == self->fails_at ? coh_fail(COH_ERROR_IO, "the disk is full") : COH_OK;
}

TEST(predictions_can_be_taken_batch_by_batch) {
    coh_model *model = picture_model(3, false);
    coh_dataset *data = coh_batch(pictures(26), 8);
    taken_rows taken = {.all = coh_predict(model, data)};
    assert_ok(coh_predict_each(model, data, take_rows, &taken));
    assert_int_equal(taken.rows, 26);
    taken = (taken_rows){taken.all, .fails_at = 16};
    assert_int_equal(coh_predict_each(model, data, take_rows, &taken), COH_ERROR_IO);
    assert_error(COH_ERROR_IO, "the disk is full");
    assert_int_equal(taken.rows, 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_model_learns),
        SCOPED(an_epochs_loss_weighs_batches_before_their_updates),
        SCOPED(only_weighted_metrics_see_weights),
        SCOPED(epochs_of_set_length_carry_on_through_the_data),
        SCOPED(validation_takes_the_same_batches_each_time),
        SCOPED(two_fits_equal_one_of_their_epochs),
        SCOPED(callbacks_see_each_execution_and_no_step_is_added),
        SCOPED(a_callback_stops_training_in_good_order),
        SCOPED(a_callback_may_use_the_model_meanwhile),
        SCOPED(a_new_rate_holds_from_the_next_step),
        SCOPED(losses_and_metrics_of_ones_own_are_traced_once),
        SCOPED(each_output_has_its_loss_weight_and_metrics),
        SCOPED(freezing_takes_effect_without_compiling),
        SCOPED(doubtful_settings_draw_a_warning),
        SCOPED(predictions_can_be_taken_batch_by_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
