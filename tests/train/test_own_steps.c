/* Steps of the user's own, groups of weights, copies, float64 and L-BFGS. */
#include "checks.h"
#include "scratch.h"

static coh_dataset *line(coh_dtype dtype) {
    const coh_tensor x = coh_random_uniform(coh_random_key(1), COH_SHAPE(12, 3), -1, 1);
    const coh_tensor y = coh_matmul(x, FLOATS(COH_SHAPE(3, 1), 1, 2, 3));
    return coh_batch(coh_dataset_from(coh_cast(x, dtype), coh_cast(y, dtype)), 5);
}

static coh_model *network(void) {
    return coh_sequential(coh_input(3), coh_dense(4, COH_TANH), coh_dense(1));
}

static void assert_weights_near(coh_model *actual, coh_model *expected, double tolerance) {
    const coh_weights got = coh_model_weights(actual), wanted = coh_model_weights(expected);
    assert_int_equal(got.count, wanted.count);
    for (int i = 0; i < got.count; i++)
        assert_near(got.items[i], wanted.items[i], tolerance);
}

static coh_tensor squared_error(const coh_step_data *data, void *user) {
    (void)user;
    coh_tape *tape = coh_tape_begin();
    const coh_tensor y = coh_model_call(data->model, data->inputs[0], data->training);
    const coh_tensor loss = coh_compute_average_loss(coh_square(coh_sub(y, data->targets[0])));
    if (data->training)
        coh_minimize(data->optimizer, tape, loss, coh_model_trainable_weights(data->model));
    data->predictions[0] = y;
    return loss;
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(fit_takes_a_step_of_ones_own_and_resumes_it) {
    coh_model *plain = network();
    coh_compile(plain, coh_adam(0.05), coh_mean_squared_error(), .metrics = "mae");
    coh_fit(plain, line(COH_FLOAT32), 3, .validation_data = line(COH_FLOAT32));
    int releases = 0;
    for (int epochs = 2; epochs <= 3; epochs++) {
        const coh_scope scope = coh_scope_begin();
        coh_strategy *two = coh_mirrored_strategy(.replicas = 2);
        coh_strategy_enter(two);
        coh_model *model = network();
        coh_strategy_exit(two);
        coh_compile(model, coh_adam(0.05), .metrics = "mae");
        coh_compile_steps(model, squared_error, squared_error, &releases, count_release);
        coh_fit(model, line(COH_FLOAT32), epochs, .validation_data = line(COH_FLOAT32),
                .checkpoints = coh_checkpoints_in("run"));
        assert_no_error();
        static const char *const names[] = {"loss", "mae", "val_loss", "val_mae"};
        for (size_t i = 0; i < COUNT_OF(names); i++)
            assert_float_equal(coh_logs_get(coh_history(model, -1), names[i]),
                               coh_logs_get(coh_history(plain, epochs - 1), names[i]), 1e-4);
        if (epochs == 3)
            assert_weights_near(model, plain, 1e-5);
        coh_scope_end(scope);
    }
    assert_int_equal(releases, 2);
}

static coh_tensor without_predictions(const coh_step_data *data, void *user) {
    (void)user;
    return coh_compute_average_loss(data->inputs[0]);
}

TEST(a_step_needs_targets_and_predictions_only_for_metrics) {
    coh_model *model = network();
    coh_compile_steps(model, .train = without_predictions);
    coh_fit(model, coh_batch(coh_dataset_from_inputs(FLOATS(COH_SHAPE(1, 3), 1, 2, 6)), 1));
    assert_true(coh_logs_get(coh_history(model, 0), "loss") == 3);
    coh_evaluate(model, line(COH_FLOAT32));
    assert_error(COH_ERROR_ARGUMENT, "without a loss");
    coh_recompile(model, .metrics = "mae");
    coh_fit(model, line(COH_FLOAT32));
    assert_error(COH_ERROR_ARGUMENT, "must set predictions[0], for 'mae'");
}

TEST(groups_have_their_own_rate_and_decay_under_one_clipping) {
    coh_tensor w[3];
    for (int i = 0; i < 3; i++)
        w[i] = coh_variable(coh_scalar(10), .name = "w");
    coh_optimizer *sgd = coh_sgd(0.5, .weight_decay = 0.1, .global_clipnorm = 3.5);
    coh_optimizer_add_group(sgd, COH_WEIGHTS(w[1]), .rate_factor = 0.1);
    coh_optimizer_add_group(sgd, COH_WEIGHTS(w[2]), .learning_rate = 2, .weight_decay = 0);
    coh_optimizer_add_group(sgd, COH_WEIGHTS(w[0], w[1]), .rate_factor = 0);
    assert_error(COH_ERROR_ARGUMENT, "'w' has a group");
    /* The gradients' norm is 7, so each is halved. */
    coh_optimizer_apply(sgd, COH_WEIGHTS(coh_scalar(2), coh_scalar(3), coh_scalar(6)),
                        (coh_weights){3, w});
    assert_near(coh_stack(w, 3, 0), FLOATS(COH_SHAPE(3), 9, 9.875F, 4), 1e-6);
    coh_optimizer_add_group(sgd, COH_WEIGHTS(w[0]));
    assert_error(COH_ERROR_ARGUMENT, "before the first step");
}

TEST(a_group_decays_all_rows_of_an_embedding) {
    coh_model *model =
        coh_sequential(coh_input(1), coh_embedding(2, 1, .embeddings_initializer = COH_ONES));
    coh_optimizer *sgd = coh_sgd(0.5);
    coh_optimizer_add_group(sgd, coh_model_weights(model), .weight_decay = 1);
    coh_compile(model, sgd, coh_mean_squared_error());
    const coh_tensor id = FLOATS(COH_SHAPE(1, 1), 0), y = FLOATS(COH_SHAPE(1, 1, 1), 0);
    coh_train_on_batch(model, &id, &y);
    assert_near(coh_model_weights(model).items[0], FLOATS(COH_SHAPE(2, 1), -0.5F, 0.5F), 1e-6);
}

TEST(a_clone_has_weights_of_its_own_to_average) {
    coh_model *model = network();
    const coh_weights weights = coh_model_weights(model);
    coh_assign(weights.items[3], FLOATS(COH_SHAPE(1), 2));
    coh_model *clone = coh_model_clone(model);
    assert_weights_near(clone, model, 0);
    coh_assign(weights.items[3], FLOATS(COH_SHAPE(1), 6));
    coh_average_weights(coh_model_weights(clone), weights, 0.25);
    assert_true(coh_item(coh_model_weights(clone).items[3]) == 3);
    coh_model *other = coh_sequential(coh_input(3), coh_dense(4), coh_dense(2));
    coh_copy_weights(coh_model_weights(other), weights);
    assert_error(COH_ERROR_SHAPE, "weight 2, 'dense_1/kernel'");
}

TEST(dense_networks_train_and_are_saved_in_float64) {
    coh_model *models[2];
    for (int i = 0; i < 2; i++)
        models[i] = coh_sequential(coh_input(3, .dtype = COH_FLOAT64), coh_dense(4),
                                   coh_activation_layer(COH_TANH), coh_dense(1));
    coh_model *single = network();
    coh_compile(single, coh_adam(0.05), coh_mean_squared_error());
    coh_copy_weights(COH_WEIGHTS(coh_model_weights(single).items[2]),
                     COH_WEIGHTS(coh_cast(coh_model_weights(models[0]).items[2], COH_FLOAT32)));
    coh_compile(models[0], coh_adam(0.05), coh_mean_squared_error());
    coh_fit(single, line(COH_FLOAT32), 2);
    coh_fit(models[0], line(COH_FLOAT64), 2, .checkpoints = coh_checkpoints_in("run"));
    assert_int_equal(coh_model_output_spec(models[0], 0).dtype, COH_FLOAT64);
    assert_near(coh_model_weights(models[0]).items[0],
                coh_cast(coh_model_weights(single).items[0], COH_FLOAT64), 1e-4);
    coh_model_save_weights(models[0], "a.weights.h5");
    coh_model_load_weights(models[1], "a.weights.h5");
    assert_weights_near(models[1], models[0], 0);
}

static void rosenbrock(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)inputs;
    const coh_tensor *w = user, valley = coh_square(coh_sub(w[1], coh_square(w[0])));
    outputs[0] =
        coh_add(coh_square(coh_sub(w[0], coh_scalar(1))), coh_mul(valley, coh_scalar(100)));
}

/* Its first step lands where the logarithm is not finite. */
static void barrier(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const coh_tensor *w = user;
    outputs[0] = coh_sub(coh_mul(*w, inputs[0]), coh_log(*w));
}

TEST(lbfgs_finds_known_minima) {
    coh_tensor w[] = {coh_variable(coh_full(COH_FLOAT64, COH_SCALAR_SHAPE, -1.2)),
                      coh_variable(coh_full(COH_FLOAT64, COH_SCALAR_SHAPE, 1))};
    int64_t iterations = 0;
    coh_lbfgs(coh_trace(rosenbrock, .outputs = 1, .user = w), NULL, COH_WEIGHTS(w[0], w[1]),
              .history = 5, .iterations = &iterations);
    assert_near(coh_stack(w, 2, 0), coh_ones(COH_FLOAT64, COH_SHAPE(2)), 1e-9);
    assert_in_range(iterations, 10, 60);

    coh_tensor v = coh_variable(coh_scalar(0.5)), slope = coh_scalar(10);
    coh_function *loss = coh_trace(barrier, .inputs = 1, .outputs = 1, .user = &v);
    coh_lbfgs(loss, &slope, COH_WEIGHTS(v));
    assert_near(v, coh_scalar(0.1), 1e-3);
    coh_assign(v, coh_scalar(-1));
    coh_lbfgs(loss, &slope, COH_WEIGHTS(v));
    assert_error(COH_ERROR_NUMERIC, "not finite");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(fit_takes_a_step_of_ones_own_and_resumes_it),
        SCOPED(a_step_needs_targets_and_predictions_only_for_metrics),
        SCOPED(groups_have_their_own_rate_and_decay_under_one_clipping),
        SCOPED(a_group_decays_all_rows_of_an_embedding),
        SCOPED(a_clone_has_weights_of_its_own_to_average),
        scratch_test(dense_networks_train_and_are_saved_in_float64),
        SCOPED(lbfgs_finds_known_minima),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
