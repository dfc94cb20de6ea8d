/* Bad settings and bad data. */
#include "train/fixtures.h"

#define assert_fails(call, status, text) (assert_false(call), assert_error(status, text))
#define assert_status(call, status, text) \
    do {                                  \
        assert_int_equal(call, status);   \
        assert_error(status, text);       \
    } while (0)

static coh_dataset *labelled(coh_tensor labels) {
    const coh_tensor x = coh_ones(COH_FLOAT32, COH_SHAPE(coh_dim(labels, 0), SIDE, SIDE, 1));
    return coh_batch(coh_dataset_from(x, labels), 2);
}

TEST(a_label_that_is_no_class_is_named) {
    const struct {
        coh_tensor labels;
        const char *message;
    } cases[] = {
        {INTS(COH_SHAPE(4), 0, 1, 2, 3), "epoch 1, step 2: label 3 is not one of the 3 classes"},
        {INTS(COH_SHAPE(2), -1, 0), "label -1 is"},
        {FLOATS(COH_SHAPE(2), 0, 1.5), "label 1.5 is"},
        {FLOATS(COH_SHAPE(2), NAN, 0), "from 0 to 2"},
        {coh_full(COH_UINT8, COH_SHAPE(2), 255), "label 255 is"},
        {coh_full(COH_INT64, COH_SHAPE(2), 4294967296.0), "label 4294967296 is"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (int replicas = 1; replicas <= 3; replicas++)
            assert_status(
                coh_fit(picture_model(replicas, replicas == 1), labelled(cases[i].labels)),
                COH_ERROR_DATA, cases[i].message);

    coh_model *model = picture_model(1, false);
    assert_fails(coh_evaluate(model, labelled(cases[0].labels)), COH_ERROR_DATA, "step 2: label 3");
    assert_status(
        coh_fit(model, coh_batch(pictures(2), 2), .validation_data = labelled(cases[1].labels)),
        COH_ERROR_DATA, "epoch 1, validation step 1: label -1");
}

TEST(a_loss_that_is_not_finite_leaves_the_weights_alone) {
    const coh_tensor x = FLOATS(COH_SHAPE(2), 1, NAN);
    for (int eager = 0; eager < 2; eager++) {
        coh_model *model = line_model(1, 0.25);
        coh_recompile(model, .run_eagerly = eager);
        assert_status(coh_fit(model, coh_batch(coh_dataset_from(x, coh_zeros_like(x)), 1)),
                      COH_ERROR_NUMERIC, "epoch 1, step 2: the loss has become nan");
        assert_about(coh_item(first_weight(model)), 0.5, 0);
        assert_int_equal(coh_optimizer_iterations(coh_model_optimizer(model)), 1);
    }
}

TEST(a_validation_or_evaluation_loss_that_is_not_finite_is_an_error) {
    const coh_tensor x = FLOATS(COH_SHAPE(2), 1, NAN), huge = FLOATS(COH_SHAPE(2), 1.5e19, 1.5e19);
    coh_dataset *bad = coh_batch(coh_dataset_from(x, coh_zeros_like(x)), 1);
    assert_fails(coh_evaluate(line_model(1, 0.25), bad), COH_ERROR_NUMERIC,
                 "step 2: the loss is nan");
    assert_status(coh_fit(line_model(1, 0.01), coh_batch(counting(4), 2), .validation_data = bad),
                  COH_ERROR_NUMERIC, "epoch 1, validation step 2: the loss is nan");
    assert_fails(coh_evaluate(line_model(1, 0.25),
                              coh_batch(coh_dataset_from(huge, coh_zeros_like(huge)), 1)),
                 COH_ERROR_NUMERIC, "too large to add up");
    assert_int_equal(coh_fit(line_model(1, 1e38), coh_batch(counting(9), 9),
                             .validation_data = coh_batch(counting(4), 2),
                             .callbacks = COH_CALLBACKS(coh_terminate_on_nan())),
                     COH_OK);
}

TEST(a_last_update_that_overflows_is_noticed) {
    assert_status(coh_fit(line_model(1, 1e38), coh_batch(counting(9), 9)), COH_ERROR_NUMERIC,
                  "not finite");
}

TEST(data_that_cannot_serve_is_refused) {
    coh_model *model = line_model(1, 0.1);
    coh_dataset *good = coh_batch(counting(4), 2), *endless = coh_repeat(good);
    coh_dataset *empty = coh_batch(counting(1), 2, .drop_remainder = true);
    assert_status(coh_fit(model, empty), COH_ERROR_DATA, "is empty");
    assert_status(coh_fit(model, good, .validation_data = empty), COH_ERROR_DATA, "is empty");
    assert_status(coh_fit(model, counting(4)), COH_ERROR_ARGUMENT, "not batched");
    assert_status(coh_fit(model, endless), COH_ERROR_ARGUMENT, "steps_per_epoch must be set");
    assert_status(coh_fit(model, good, .validation_data = endless), COH_ERROR_ARGUMENT,
                  "validation_steps must be set");
    assert_fails(coh_evaluate(model, endless), COH_ERROR_ARGUMENT, "steps must be set");
    assert_fails(coh_is_valid(coh_predict(model, endless)), COH_ERROR_ARGUMENT, "endless");
    assert_status(coh_fit(model, coh_batch(coh_dataset_from_inputs(coh_range(4)), 2)),
                  COH_ERROR_DATA, "target");
    assert_int_equal(coh_optimizer_iterations(coh_model_optimizer(model)), 0);
}

TEST(targets_of_the_wrong_shape_are_described) {
    coh_model *model = picture_model(2, false);
    coh_dataset *one_hot = labelled(coh_zeros(COH_FLOAT32, COH_SHAPE(2, CLASSES)));
    coh_dataset *good = coh_batch(pictures(2), 2);
    assert_status(coh_fit(model, one_hot), COH_ERROR_SHAPE, "one-hot targets need");
    assert_status(coh_fit(model, good, .validation_data = one_hot), COH_ERROR_SHAPE, "validating");
    assert_int_equal(coh_optimizer_iterations(coh_model_optimizer(model)), 0);

    coh_recompile(model, .loss = coh_mean_squared_error());
    assert_status(coh_fit(model, good), COH_ERROR_SHAPE,
                  "loss mean_squared_error: targets of shape (batch) do not fit predictions of "
                  "shape (batch, 3)");
    coh_recompile(model, .metrics = "sparse_categorical_accuracy");
    assert_status(coh_fit(model, one_hot), COH_ERROR_SHAPE, "metric sparse_categorical_accuracy");
}

TEST(single_batches_must_line_up) {
    coh_model *model = line_model(2, 0.1);
    const coh_tensor two = FLOATS(COH_SHAPE(2), 1, 2), none = coh_zeros(COH_FLOAT32, COH_SHAPE(0));
    const coh_tensor three = FLOATS(COH_SHAPE(3), 1, 2, 3);
    assert_fails(coh_train_on_batch(model, &two, &three), COH_ERROR_SHAPE, "has 3 rows");
    assert_fails(coh_train_on_batch(model, &none, &none), COH_ERROR_SHAPE, "no rows");
    assert_fails(coh_train_on_batch(model, &two, NULL), COH_ERROR_ARGUMENT, "targets");
    assert_fails(coh_train_on_batch(model, &two, &two,
                                    .sample_weight = coh_ones(COH_FLOAT32, COH_SHAPE(2, 2))),
                 COH_ERROR_SHAPE, "sample weights of shape (batch, 2)");
}

TEST(settings_out_of_range_are_refused) {
    const coh_status wrong = COH_ERROR_ARGUMENT;
    assert_fails(coh_adam(.learning_rate = -1), wrong, "learning_rate");
    assert_fails(coh_adam(.learning_rate = NAN), wrong, "learning_rate");
    assert_fails(coh_adam(.beta_1 = 1), wrong, "beta_1");
    assert_fails(coh_sgd(.clipnorm = 1, .clipvalue = 1), wrong, "only one");
    assert_fails(coh_sgd(.schedule = coh_cosine_decay(0.1, 0)), wrong, "CosineDecay");
    assert_fails(coh_piecewise_constant_decay((int64_t[]){5, 2}, (double[]){1, 1, 1}, 2), wrong,
                 "rising");
    assert_fails(coh_huber(.delta = 0), wrong, "delta");
    assert_fails(coh_binary_crossentropy(.ignore_class = 0), wrong, "ignore_class");
    assert_fails(coh_auc(.num_thresholds = 1), wrong, "num_thresholds");
    assert_fails(coh_precision(.threshold = 2), wrong, "threshold");
    assert_fails(coh_top_k_categorical_accuracy(.k = 0), wrong, "k must");
    assert_fails(coh_optimizer_named("adma"), wrong, "'adma'; the names are sgd, ");
    assert_fails(coh_loss_named("latch"), wrong, "'latch'");
}

TEST(a_failed_compile_changes_nothing) {
    coh_model *model = line_model(2, 0.1);
    const coh_loss *loss = coh_model_loss(model, 0);
    const coh_status wrong = COH_ERROR_ARGUMENT;
    assert_status(coh_compile(model, .loss = coh_huber(), .metrics = "mae,f7"), wrong, "'f7'");
    assert_status(coh_compile(model, .optimizer = coh_sgd(.momentum = 2)), wrong, "momentum");
    assert_status(coh_recompile(model, .from_logits = true), wrong, "needs a cross-entropy");
    assert_status(coh_recompile(model, .run_eagerly = true), wrong, "one replica");
    assert_status(coh_recompile(model, .metric_list = COH_METRICS(coh_mean_metric())), wrong,
                  "takes values");
    assert_status(coh_compile_output(model, "other"), wrong, "no output 'other'");
    assert_ptr_equal(coh_model_loss(model, 0), loss);
}

static coh_status fail_hook(coh_run *run, void *user) {
    (void)run, (void)user;
    return coh_fail(COH_ERROR_IO, "the disk is full");
}

static coh_status fit_again(coh_run *run, void *data) {
    return coh_fit(coh_run_model(run), data);
}

TEST(calls_at_the_wrong_time_fail) {
    coh_model *model = coh_sequential(coh_input(1), coh_dense(1));
    coh_dataset *data = coh_batch(counting(4), 2);
    const coh_status wrong = COH_ERROR_ARGUMENT;
    assert_ok(coh_predict(model, data));
    assert_status(coh_fit(model, data), wrong, "not compiled");
    coh_compile(model);
    assert_status(coh_fit(model, data), wrong, "without a loss");
    coh_recompile(model, .loss = coh_huber());
    assert_fails(coh_history(model, 0), wrong, "0 epochs");
    assert_fails(!isnan(coh_logs_get(coh_evaluate(model, data), "mae")), wrong, "only: loss");
    assert_status(coh_fit(model, data, .validation_data = coh_batch(data, 0)), wrong, "batch");
    assert_status(
        coh_fit(model, data, .callbacks = COH_CALLBACKS(coh_callback(.on_epoch_end = fail_hook))),
        COH_ERROR_IO, "the disk is full");
    coh_callback *nested = coh_callback(.on_epoch_end = fit_again, .user = data);
    assert_status(coh_fit(model, data, .callbacks = COH_CALLBACKS(nested)), wrong, "being fitted");
    assert_status(coh_fit(NULL, data), wrong, "the model");
    assert_ok(coh_fit(model, data));
}

TEST(an_optimizer_serves_the_variables_of_its_first_step) {
    coh_optimizer *adam = coh_adam();
    const coh_tensor one = coh_scalar(1), pair = FLOATS(COH_SHAPE(2), 1, 2);
    const coh_tensor first = coh_variable(one, .name = "a"),
                     second = coh_variable(one, .name = "b");
    assert_status(coh_apply_gradients(adam, &one, &one, 1), COH_ERROR_ARGUMENT,
                  "not a float32 variable");
    assert_status(coh_apply_gradients(adam, &pair, &first, 1), COH_ERROR_SHAPE, "gradient of 'a'");
    assert_status(coh_apply_gradients(adam, &one, &second, 1), COH_ERROR_ARGUMENT,
                  "no state for 'b'");
    assert_int_equal(coh_optimizer_iterations(adam), 0);
}

static coh_tensor reduce_too_far(coh_tensor targets, coh_tensor predictions, void *user) {
    (void)user;
    return coh_mean(coh_sub(targets, predictions), COH_ALL_AXES);
}

TEST(a_custom_loss_must_keep_the_rows) {
    coh_model *model = line_model(2, 0.1);
    coh_recompile(model, .loss = coh_custom_loss(reduce_too_far, .name = "mine"));
    assert_status(coh_fit(model, coh_batch(counting(4), 2)), COH_ERROR_SHAPE,
                  "loss mine: the function must give a value for each row");
}

TEST(a_value_without_a_name_is_the_first_option) {
    assert_true(coh_optimizer_learning_rate(coh_sgd(0.5)) == 0.5);
    assert_true(coh_optimizer_learning_rate(coh_adamw(0.25, .beta_1 = 0.5)) == 0.25);
    coh_model *model = line_model(1, 0);
    assert_ok(coh_fit(model, coh_batch(counting(2), 1), 3));
    assert_int_equal(coh_history_count(model), 3);
}

TEST(an_index_outside_a_list_gives_null) {
    assert_null(coh_model_loss(line_model(1, 0.1), 1));
    assert_error(COH_ERROR_ARGUMENT, "output");
    assert_null(coh_loss_name_at(INT32_MIN));
    assert_null(coh_metric_name_at(INT32_MIN));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_label_that_is_no_class_is_named),
        SCOPED(a_loss_that_is_not_finite_leaves_the_weights_alone),
        SCOPED(a_validation_or_evaluation_loss_that_is_not_finite_is_an_error),
        SCOPED(a_last_update_that_overflows_is_noticed),
        SCOPED(data_that_cannot_serve_is_refused),
        SCOPED(targets_of_the_wrong_shape_are_described),
        SCOPED(single_batches_must_line_up),
        SCOPED(settings_out_of_range_are_refused),
        SCOPED(a_failed_compile_changes_nothing),
        SCOPED(calls_at_the_wrong_time_fail),
        SCOPED(an_optimizer_serves_the_variables_of_its_first_step),
        SCOPED(a_custom_loss_must_keep_the_rows),
        SCOPED(a_value_without_a_name_is_the_first_option),
        SCOPED(an_index_outside_a_list_gives_null),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
