/* The same results for any number of threads and, to rounding, of replicas. */
#include "train/fixtures.h"

enum { EPOCHS = 3 };

/* Gives the whole history as one vector. The last batch has 3 rows. */
static coh_tensor train(coh_model *model) {
    coh_dataset *data = coh_batch(coh_shuffle(pictures(43), COH_SHUFFLE_ALL), 20);
    assert_ok(
        coh_fit(model, data, .epochs = EPOCHS, .validation_data = coh_batch(pictures(11), 4)));
    float history[EPOCHS][4];
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        for (int i = 0; i < 4; i++)
            history[epoch][i] = (float)coh_logs_value(coh_history(model, epoch), i);
    return coh_floats(COH_SHAPE(EPOCHS, 4), history[0]);
}

TEST(threads_change_no_bit) {
    for (int replicas = 1; replicas <= 8; replicas += 7) {
        coh_set_threads(1);
        coh_model *first = picture_model(replicas, false);
        const coh_tensor history = train(first);
        for (int threads = 2; threads <= 3; threads++) {
            coh_set_threads(threads);
            coh_model *other = picture_model(replicas, false);
            assert_same_bits(train(other), history);
            assert_same_bits(flat_weights(other), flat_weights(first));
        }
    }
}

TEST(replicas_agree_to_rounding) {
    coh_model *one = picture_model(1, false);
    const coh_tensor history = train(one);
    for (int replicas = 3; replicas <= 8; replicas += 5) {
        coh_model *several = picture_model(replicas, false);
        assert_near(train(several), history, 1e-5);
        assert_near(flat_weights(several), flat_weights(one), 1e-5);
    }
}

TEST(eager_steps_equal_traced_ones) {
    coh_model *traced = picture_model(1, false), *eager = picture_model(1, true);
    assert_near(train(eager), train(traced), 1e-6);
    assert_near(flat_weights(eager), flat_weights(traced), 1e-6);
}

TEST(three_rows_on_eight_replicas_make_their_whole_update) {
    coh_model *model = line_model(8, 0.1);
    const coh_tensor x = FLOATS(COH_SHAPE(3), 1, 2, 1), y = coh_zeros_like(x);
    assert_about(coh_logs_get(coh_train_on_batch(model, &x, &y), "loss"), 2, 1e-6);
    assert_about(coh_item(first_weight(model)), 1 - 0.1 * 4, 1e-6);
}

TEST(a_penalty_counts_once) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 5);
    coh_strategy_enter(strategy);
    coh_model *model =
        coh_sequential(coh_input(1), coh_dense(1, .use_bias = false, .kernel_regularizer.l2 = 0.5));
    coh_strategy_exit(strategy);
    coh_assign(first_weight(model), FLOATS(COH_SHAPE(1, 1), 2));
    coh_compile(model, .optimizer = coh_sgd(.learning_rate = 0.1), .loss = coh_huber());
    const coh_tensor zeros = coh_zeros(COH_FLOAT32, COH_SHAPE(3));
    assert_about(coh_logs_get(coh_test_on_batch(model, &zeros, &zeros), "loss"), 2, 1e-6);
    assert_about(coh_logs_get(coh_train_on_batch(model, &zeros, &zeros), "loss"), 2, 1e-6);
    assert_about(coh_item(first_weight(model)), 2 - 0.1 * 2, 1e-6);
}

TEST(evaluate_counts_each_row_once) {
    coh_model *model = line_model(4, 0);
    coh_recompile(model, .metrics = "binary_accuracy");
    const coh_tensor x = FLOATS(COH_SHAPE(10), 0, 1, 0, 0, 1, 0, 0, 0, 0, 1);
    const coh_logs *logs =
        coh_evaluate(model, coh_batch(coh_dataset_from(x, coh_zeros_like(x)), 7));
    assert_true(coh_logs_get(logs, "binary_accuracy") == 0.7);
}

TEST(predictions_keep_the_order_of_the_rows) {
    const coh_tensor rows = coh_reshape(coh_cast(coh_range(23), COH_FLOAT32), COH_SHAPE(23, 1));
    for (int replicas = 1; replicas <= 8; replicas += 7) {
        coh_model *model = line_model(replicas, 0);
        assert_same_bits(coh_predict(model, coh_batch(counting(23), 10)), rows);
        assert_same_bits(coh_predict(model, coh_batch(coh_repeat(counting(23)), 5), .steps = 2),
                         coh_slice(rows, 0, 0, 10));
        coh_tensor at_once;
        coh_predict_on_batch(model, &rows, &at_once);
        assert_same_bits(at_once, rows);
    }
}

typedef struct own_loop {
    coh_model *model;
    coh_metric *accuracy;
} own_loop;

static void own_step(const coh_tensor *batch, coh_tensor *outputs, void *user) {
    const own_loop *loop = user;
    const coh_weights weights = coh_model_trainable_weights(loop->model);
    coh_tensor penalty, gradients[8];
    coh_tape *tape = coh_tape_begin();
    const coh_tensor p =
        coh_model_call(loop->model, batch[0], .training = true, .penalty = &penalty);
    outputs[0] = coh_add(coh_loss_call(coh_model_loss(loop->model, 0), batch[1], p), penalty);
    coh_gradients(tape, outputs[0], weights.items, weights.count, gradients);
    coh_apply_gradients(coh_model_optimizer(loop->model), gradients, weights.items, weights.count);
    coh_metric_update(loop->accuracy, batch[1], p);
}

TEST(a_loop_of_ones_own_equals_fit) {
    coh_dataset *data = coh_batch(pictures(23), 10);
    coh_model *fitted = picture_model(3, false);
    coh_fit(fitted, data);

    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 3);
    own_loop loop = {picture_model(3, false), coh_sparse_categorical_accuracy()};
    coh_function *step = coh_trace(own_step, .inputs = 2, .outputs = 1, .user = &loop);
    coh_iterator *batches = coh_iterate(data);
    for (coh_tensor batch[2], loss; coh_next(batches, batch) == COH_OK;) {
        for (int i = 0; i < 2; i++)
            batch[i] = coh_strategy_split(strategy, batch[i]);
        assert_ok(coh_strategy_run(strategy, step, batch, &loss));
    }
    assert_near(flat_weights(loop.model), flat_weights(fitted), 1e-6);
    assert_true(coh_metric_result(loop.accuracy) ==
                coh_logs_get(coh_history(fitted, 0), "accuracy"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(threads_change_no_bit),
        SCOPED(replicas_agree_to_rounding),
        SCOPED(eager_steps_equal_traced_ones),
        SCOPED(three_rows_on_eight_replicas_make_their_whole_update),
        SCOPED(a_penalty_counts_once),
        SCOPED(evaluate_counts_each_row_once),
        SCOPED(predictions_keep_the_order_of_the_rows),
        SCOPED(a_loop_of_ones_own_equals_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
