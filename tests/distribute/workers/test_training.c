/* fit, evaluate, predict and custom loops on several workers give what one process gives. */
/* Processes: 2 4 */
#include "distribute/workers/models.h"

#include <stdlib.h>
#include <unistd.h>

enum { REPLICAS = 8 };

static coh_strategy *all_workers(void) {
    return coh_multi_worker_strategy(.replicas = REPLICAS, .timeout = 60);
}

static coh_strategy *one_process(void) {
    return coh_mirrored_strategy(.replicas = REPLICAS);
}

static void fit_classifier(coh_model *model, coh_dataset *data) {
    assert_ok(coh_fit(model, data, .epochs = 3, .validation_data = coh_batch(labelled(11), 4)));
}

static void assert_same_training(coh_model *actual, coh_model *expected) {
    assert_same_state(actual, expected);
    assert_int_equal(coh_history_count(actual), coh_history_count(expected));
    for (int epoch = 0; epoch < coh_history_count(expected); epoch++)
        assert_same_logs(coh_history(actual, epoch), coh_history(expected, epoch));
}

static void centre(const coh_tensor *batch, coh_tensor *outputs, void *user) {
    (void)user;
    outputs[0] = coh_sub(batch[0], coh_mean(batch[0], COH_AXES(0)));
}

static void halve(const coh_tensor *row, coh_tensor *outputs, void *user) {
    (void)user;
    outputs[0] = coh_mul(row[0], coh_scalar(0.5));
}

/* The last batch has 3 rows, and one of the maps needs the whole of a batch. */
TEST(fit_has_the_history_and_bits_of_one_process) {
    coh_dataset *batches = coh_batch(coh_map(coh_shuffle(labelled(43), 43), halve), 20);
    coh_dataset *kinds[] = {batches, coh_map(batches, centre)};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        coh_model *shared = classifier(all_workers(), 40), *alone = classifier(one_process(), 40);
        fit_classifier(shared, kinds[i]);
        fit_classifier(alone, kinds[i]);
        assert_same_training(shared, alone);
    }
}

/* Some with more kinds of state, then each by name. NULL past the last. */
static coh_optimizer *optimizer_at(int index) {
    coh_optimizer *others[] = {
        coh_adam(.use_ema = true, .ema_overwrite_frequency = 4, .amsgrad = true),
        coh_sgd(.momentum = 0.5, .gradient_accumulation_steps = 2, .clipnorm = 0.1),
        coh_rmsprop(.centered = true, .global_clipnorm = 0.1)};
    if (index < (int)COUNT_OF(others))
        return others[index];
    const char *name = coh_optimizer_name_at(index - (int)COUNT_OF(others));
    return name ? coh_optimizer_named(name) : NULL;
}

/* The weights are large enough to be sharded. */
TEST(every_optimizer_keeps_the_state_of_one_process) {
    coh_strategy *strategies[] = {all_workers(), one_process()};
    for (int kind = 0; optimizer_at(kind); kind++) {
        coh_model *models[2];
        for (int i = 0; i < 2; i++) {
            models[i] = classifier(strategies[i], 400);
            coh_recompile(models[i], .optimizer = optimizer_at(kind));
            fit_classifier(models[i], coh_batch(labelled(19), 8));
        }
        assert_same_training(models[0], models[1]);
    }
}

static coh_dataset *own_shard(coh_input_context *context, void *rows) {
    return coh_batch(coh_shard(rows, coh_shard_count(context), coh_shard_index(context)),
                     coh_per_replica_batch_size(context, 19));
}

TEST(dataset_functions_do_not_depend_on_the_workers) {
    coh_dataset *rows = coh_shuffle(labelled(43), 43);
    coh_strategy *strategies[] = {all_workers(), one_process()};
    coh_model *models[2];
    for (int i = 0; i < 2; i++) {
        models[i] = classifier(strategies[i], 9);
        fit_classifier(models[i],
                       coh_distribute_datasets_from_function(strategies[i], own_shard, rows));
    }
    assert_same_training(models[0], models[1]);
}

TEST(workers_start_from_the_chiefs_weights_and_seed) {
    coh_strategy *strategy = all_workers();
    coh_set_seed(coh_worker_index(strategy));
    coh_model *shared = classifier(strategy, 9);
    coh_set_seed(0);
    coh_model *alone = classifier(one_process(), 9);
    fit_classifier(shared, coh_batch(labelled(20), 8));
    fit_classifier(alone, coh_batch(labelled(20), 8));
    assert_same_training(shared, alone);
}

TEST(three_rows_on_eight_replicas_make_their_whole_update) {
    coh_model *model = line_model(all_workers(), coh_sgd(.learning_rate = 0.125));
    assert_ok(coh_fit(model, coh_batch(towards_zero(FLOATS(COH_SHAPE(3), 1, 2, 1)), 8)));
    assert_float_equal(coh_logs_get(coh_history(model, 0), "loss"), 2, 1e-6);
    assert_float_equal(slope(model), 1 - 0.125 * 4, 1e-6);
}

TEST(workers_with_five_and_three_batches_use_all_eight) {
    coh_strategy *strategy = all_workers();
    const int worker = coh_worker_index(strategy), rows = worker == 0 ? 10 : worker == 1 ? 6 : 0;
    const coh_tensor own = numbers(10 * worker, rows);
    coh_dataset *data = coh_distribute_local_dataset(strategy, coh_batch(towards_zero(own), 2));
    assert_int_equal(coh_dataset_cardinality(data), 5);
    coh_model *model = line_model(strategy, coh_sgd(.learning_rate = 0));
    coh_recompile(model, .metrics = "mae", .steps_per_execution = 2);
    assert_ok(coh_fit(model, data));
    assert_int_equal(steps_taken(model), 5);
    assert_true(coh_logs_get(coh_history(model, 0), "mae") == 7.5); /* the mean of 0 to 15 */
    assert_same_bits(coh_predict(model, data), own);
}

TEST(evaluate_counts_each_row_once) {
    coh_model *model = line_model(all_workers(), NULL);
    coh_recompile(model, .metrics = "binary_accuracy");
    coh_dataset *rows = towards_zero(FLOATS(COH_SHAPE(10), 0, 1, 0, 0, 1, 0, 0, 0, 0, 1));
    for (int batch = 1; batch <= 10; batch += 3)
        assert_true(coh_logs_get(coh_evaluate(model, coh_batch(rows, batch)), "binary_accuracy") ==
                    0.7);
}

TEST(every_worker_gets_all_predictions_in_order) {
    coh_model *model = line_model(all_workers(), NULL);
    const coh_tensor x = numbers(0, 23);
    assert_same_bits(coh_predict(model, coh_batch(towards_zero(x), 10)), x);
    coh_tensor at_once;
    coh_predict_on_batch(model, &x, &at_once);
    assert_same_bits(at_once, x);
}

static void average_loss(const coh_tensor *losses, coh_tensor *part, void *user) {
    (void)user;
    *part = coh_compute_average_loss(*losses);
}

TEST(each_row_weighs_the_same_however_uneven_the_workers) {
    coh_strategy *strategy = coh_multi_worker_strategy();
    const int worker = coh_worker_index(strategy);
    const coh_tensor losses = coh_strategy_split_local(
        strategy, worker == 0 ? FLOATS(COH_SHAPE(1), 4)
                              : coh_zeros(COH_FLOAT32, COH_SHAPE(worker == 1 ? 3 : 0)));
    coh_tensor parts;
    coh_strategy_run(strategy, coh_trace(average_loss, .inputs = 1, .outputs = 1), &losses, &parts);
    assert_prints(coh_strategy_reduce(strategy, COH_REDUCE_SUM, parts), "1 float32 ()");
}

TEST(the_sum_of_the_gradients_is_clipped) {
    coh_strategy *strategy = coh_multi_worker_strategy();
    coh_optimizer *optimizers[] = {coh_sgd(.learning_rate = 0.5, .clipvalue = 1),
                                   coh_sgd(.learning_rate = 0.5, .clipnorm = 1),
                                   coh_sgd(.learning_rate = 0.5, .global_clipnorm = 1)};
    /* The first two workers' gradients are +3 and -1. */
    const coh_tensor x = FLOATS(COH_SHAPE(2), 1, 1), y = FLOATS(COH_SHAPE(2), -2, 2);
    for (size_t i = 0; i < COUNT_OF(optimizers); i++) {
        coh_model *model = line_model(strategy, optimizers[i]);
        assert_ok(coh_train_on_batch(model, &x, &y));
        assert_float_equal(slope(model), 1 - 0.5 * 1, 1e-6);
    }
}

/* Of 3 rows, some workers get none. */
TEST(batch_norm_has_the_same_statistics_everywhere) {
    coh_strategy *strategies[] = {all_workers(), one_process(), coh_default_strategy()};
    coh_model *models[3];
    for (int i = 0; i < 3; i++) {
        coh_strategy_enter(strategies[i]);
        models[i] = coh_sequential(coh_input(5), coh_dense(4), coh_batch_normalization(),
                                   coh_dense(3, COH_SOFTMAX));
        coh_strategy_exit(strategies[i]);
        coh_compile(models[i], .optimizer = coh_sgd(),
                    .loss = coh_sparse_categorical_crossentropy());
        fit_classifier(models[i], coh_batch(labelled(3), 8));
    }
    assert_same_training(models[0], models[1]);
    const coh_weights shared = coh_model_weights(models[0]), one = coh_model_weights(models[2]);
    for (int i = 0; i < one.count; i++)
        assert_near(shared.items[i], one.items[i], 1e-5);
}

/* The id comes once on each of two workers. Squared apart, they would move it by sqrt(2). */
TEST(an_id_that_comes_twice_has_its_gradients_summed_first) {
    coh_strategy *strategy = coh_multi_worker_strategy();
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(coh_input(.dtype = COH_INT32), coh_embedding(2, 1));
    coh_strategy_exit(strategy);
    const coh_tensor table = coh_model_weights(model).items[0], ids = INTS(COH_SHAPE(2), 1, 1);
    coh_assign(table, FLOATS(COH_SHAPE(2, 1), 5, 5));
    coh_compile(model, .loss = coh_mean_absolute_error(),
                .optimizer = coh_adagrad(.learning_rate = 1, .initial_accumulator_value = 0));
    assert_ok(coh_train_on_batch(model, &ids, &ids));
    assert_near(table, FLOATS(COH_SHAPE(2, 1), 5, 4), 1e-6);
}

static void drop(const coh_tensor *x, coh_tensor *y, void *model) {
    *y = coh_model_call(model, *x, .training = true);
}

TEST(dropout_has_a_mask_for_each_row_of_the_global_batch) {
    coh_strategy *strategy = all_workers();
    coh_model *shared = coh_sequential(coh_input(64), coh_dropout(0.5));
    coh_model *alone = coh_sequential(coh_input(64), coh_dropout(0.5));
    const coh_tensor ones = coh_full(COH_FLOAT32, COH_SHAPE(REPLICAS, 64), 1);
    coh_tensor masks = coh_strategy_split(strategy, ones);
    coh_strategy_run(strategy, coh_trace(drop, .inputs = 1, .outputs = 1, .user = shared),
                     (coh_tensor[]){masks}, &masks);
    masks = coh_strategy_gather(strategy, masks, 0);
    assert_same_bits(masks, coh_model_call(alone, ones, .training = true));
    const float *rows = coh_data(masks);
    for (size_t row = 1; row < REPLICAS; row++)
        assert_memory_not_equal(rows, rows + 64 * row, 64 * sizeof *rows);
}

TEST(executions_that_do_not_divide_the_epoch_add_no_step) {
    for (int per_execution = 8; per_execution <= 50; per_execution += 42) {
        coh_model *model = line_model(all_workers(), coh_sgd(.learning_rate = 0));
        coh_recompile(model, .steps_per_execution = per_execution);
        assert_ok(coh_fit(model, coh_batch(towards_zero(numbers(0, 7)), 3), .steps_per_epoch = 20));
        assert_int_equal(steps_taken(model), 20);
    }
}

TEST(validation_takes_the_same_batches_each_epoch) {
    coh_model *model = line_model(all_workers(), coh_sgd(.learning_rate = 0));
    coh_recompile(model, .metrics = "mae", .steps_per_execution = 2);
    coh_dataset *endless = coh_batch(coh_repeat(towards_zero(numbers(0, 50))), 5);
    assert_ok(coh_fit(model, endless, .epochs = 3, .steps_per_epoch = 1, .validation_data = endless,
                      .validation_steps = 3));
    for (int epoch = 0; epoch < 3; epoch++) /* the mean of 0 to 14 */
        assert_true(coh_logs_get(coh_history(model, epoch), "val_mae") == 7);
}

static coh_status stop_at_step_six(coh_run *run, void *user) {
    (void)user;
    return coh_run_global_step(run) == 6 ? COH_END : COH_OK;
}

TEST(a_callback_on_any_one_worker_stops_all_at_one_step) {
    coh_strategy *strategy = all_workers();
    coh_callback *callbacks[] = {coh_callback(.on_train_batch_end = stop_at_step_six),
                                 coh_callback(.on_epoch_end = stop_at_step_six)};
    for (int worker = 0; worker < coh_worker_count(strategy); worker++) {
        coh_model *model = line_model(strategy, coh_sgd(.learning_rate = 0));
        const coh_callbacks own = {worker == coh_worker_index(strategy), &callbacks[worker % 2]};
        assert_ok(coh_fit(model, coh_batch(towards_zero(numbers(0, 9)), 3), .epochs = 9,
                          .callbacks = own));
        assert_int_equal(steps_taken(model), 6);
        assert_int_equal(coh_history_count(model), 2);
    }
}

static coh_status halt_learning(coh_run *run, void *user) {
    (void)user;
    return coh_optimizer_set_learning_rate(coh_model_optimizer(coh_run_model(run)), 0);
}

TEST(a_rate_that_the_chief_sets_holds_for_all) {
    coh_strategy *strategy = all_workers();
    coh_model *model = line_model(strategy, coh_sgd(.learning_rate = 0.25));
    coh_callback *callback = coh_callback(.on_epoch_end = halt_learning);
    coh_dataset *data = coh_batch(towards_zero(numbers(1, 1)), 1);
    coh_fit(model, data, .callbacks = (coh_callbacks){coh_is_chief(strategy), &callback});
    assert_ok(coh_fit(model, data));
    assert_true(slope(model) == 0.5);
}

typedef struct own_loop {
    coh_model *model;
    coh_metric *accuracy;
    coh_function *step;
    coh_iterator *batches;
} own_loop;

static void own_step(const coh_tensor *batch, coh_tensor *outputs, void *user) {
    (void)outputs;
    const own_loop *loop = user;
    const coh_weights weights = coh_model_trainable_weights(loop->model);
    coh_tensor gradients[4];
    coh_tape *tape = coh_tape_begin();
    const coh_tensor p = coh_model_call(loop->model, batch[0], .training = true);
    const coh_tensor loss = coh_loss_call(coh_model_loss(loop->model, 0), batch[1], p);
    coh_gradients(tape, loss, weights.items, weights.count, gradients);
    coh_apply_gradients(coh_model_optimizer(loop->model), gradients, weights.items, weights.count);
    coh_metric_update(loop->accuracy, batch[1], p);
}

static void own_steps(const coh_tensor *count, coh_tensor *outputs, void *user) {
    (void)outputs;
    const own_loop *loop = user;
    coh_loop(loop->step, loop->batches, *count);
}

TEST(a_traced_loop_of_ones_own_equals_fit) {
    coh_strategy *strategy = all_workers();
    coh_dataset *data = coh_batch(coh_shuffle(labelled(43), 43), 10);
    coh_model *fitted = classifier(one_process(), 9);
    coh_fit(fitted, data, .epochs = 2);

    own_loop loop = {classifier(strategy, 9), coh_sparse_categorical_accuracy(),
                     coh_trace(own_step, .inputs = 2, .user = &loop),
                     coh_iterate(coh_distribute_dataset(strategy, data))};
    coh_function *many = coh_trace(own_steps, .inputs = 1, .user = &loop);
    const coh_tensor three = INTS(COH_SCALAR_SHAPE, 3);
    for (int epoch = 0; epoch < 2; epoch++) {
        coh_iterator_restart(loop.batches, epoch);
        coh_metric_reset(loop.accuracy);
        assert_int_equal(coh_call(many, &three, NULL), COH_OK);
        assert_int_equal(coh_call(many, &three, NULL), COH_END);
        assert_int_equal(coh_iterator_steps_done(loop.batches), 2);
        assert_true(coh_metric_result(loop.accuracy) ==
                    coh_logs_get(coh_history(fitted, epoch), "accuracy"));
    }
    assert_same_state(loop.model, fitted);
}

TEST(only_the_chief_writes_the_whole_state) {
    coh_strategy *strategy = all_workers();
    coh_model *model = classifier(strategy, 400);
    coh_fit(model, coh_batch(labelled(20), 8));
    char folder[] = "/tmp/cohort-test-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/model.keras", folder);
    assert_ok(coh_model_save(model, path));
    coh_model *alone = classifier(one_process(), 400);
    coh_fit(alone, coh_batch(labelled(20), 8));
    if (coh_is_chief(strategy))
        assert_same_state(coh_model_load(path), alone);
    assert_int_equal(remove(path) == 0, coh_is_chief(strategy));
    assert_int_equal(rmdir(folder), 0);

    assert_int_equal(coh_model_save(model, path), COH_ERROR_IO);
    assert_error(COH_ERROR_IO, "model.keras");
    assert_int_equal(coh_model_save_weights(model, path), COH_ERROR_IO);
    assert_error(COH_ERROR_IO, "model.keras");
}

TEST(workers_carry_on_from_the_file_of_one_process) {
    coh_dataset *data = coh_batch(labelled(20), 8);
    coh_model *alone = classifier(one_process(), 400);
    coh_fit(alone, data);
    char path[] = "/tmp/cohort-test-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    coh_model_save(alone, path);
    coh_strategy *strategy = all_workers();
    coh_strategy_enter(strategy);
    coh_model *shared = coh_model_load(path);
    coh_strategy_exit(strategy);
    remove(path);
    fit_classifier(shared, data);
    fit_classifier(alone, data);
    assert_same_training(shared, alone);
}

TEST(only_the_chief_shows_progress) {
    coh_strategy *strategy = all_workers();
    coh_model *model = line_model(strategy, NULL);
    coh_recompile(model, .steps_per_execution = 4);
    coh_dataset *data = coh_batch(towards_zero(numbers(0, 9)), 1);
    FILE *captured = tmpfile();
    assert_non_null(captured);
    const int original = dup(STDERR_FILENO);
    dup2(fileno(captured), STDERR_FILENO);
    coh_fit(model, data, .verbose = true);
    coh_evaluate(model, data, .verbose = true);
    dup2(original, STDERR_FILENO);
    close(original);
    assert_int_equal(lseek(fileno(captured), 0, SEEK_END) > 0, coh_is_chief(strategy));
    fclose(captured);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(fit_has_the_history_and_bits_of_one_process),
        SCOPED(every_optimizer_keeps_the_state_of_one_process),
        SCOPED(dataset_functions_do_not_depend_on_the_workers),
        SCOPED(workers_start_from_the_chiefs_weights_and_seed),
        SCOPED(three_rows_on_eight_replicas_make_their_whole_update),
        SCOPED(workers_with_five_and_three_batches_use_all_eight),
        SCOPED(evaluate_counts_each_row_once),
        SCOPED(every_worker_gets_all_predictions_in_order),
        SCOPED(each_row_weighs_the_same_however_uneven_the_workers),
        SCOPED(the_sum_of_the_gradients_is_clipped),
        SCOPED(batch_norm_has_the_same_statistics_everywhere),
        SCOPED(an_id_that_comes_twice_has_its_gradients_summed_first),
        SCOPED(dropout_has_a_mask_for_each_row_of_the_global_batch),
        SCOPED(executions_that_do_not_divide_the_epoch_add_no_step),
        SCOPED(validation_takes_the_same_batches_each_epoch),
        SCOPED(a_callback_on_any_one_worker_stops_all_at_one_step),
        SCOPED(a_rate_that_the_chief_sets_holds_for_all),
        SCOPED(a_traced_loop_of_ones_own_equals_fit),
        SCOPED(only_the_chief_writes_the_whole_state),
        SCOPED(workers_carry_on_from_the_file_of_one_process),
        SCOPED(only_the_chief_shows_progress),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
