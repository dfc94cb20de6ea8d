/* What the comparisons with Keras cannot show: randomness, initial values, bits and errors. */
#include "checks.h"

#define S COH_SHAPE

static coh_tensor some_words(int64_t rows, int64_t steps) {
    return coh_random_integers(coh_random_key(5), S(rows, steps), 0, 4);
}

static coh_model *tagger(void) {
    return coh_sequential(
        coh_input(COH_ANY, .dtype = COH_INT32), coh_embedding(4, 6, .mask_zero = true),
        coh_gaussian_noise(0.1),
        coh_bidirectional(coh_lstm(24, .return_sequences = true, .dropout = 0.2)),
        coh_gru(5, .return_sequences = true, .dropout = 0.2, .recurrent_dropout = 0.3),
        coh_time_distributed(coh_dropout(0.2)), coh_dense(4, .kernel_constraint = COH_UNIT_NORM));
}

static coh_tensor trained_embedding(int replicas, int threads, bool eagerly) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = replicas);
    coh_set_threads(threads);
    coh_strategy_enter(strategy);
    coh_model *model = tagger();
    coh_compile(model, .optimizer = coh_sgd(.learning_rate = 0.5), .run_eagerly = eagerly,
                .loss = coh_sparse_categorical_crossentropy(.from_logits = true));
    coh_strategy_exit(strategy);
    const coh_tensor words = some_words(19, 9);
    coh_fit(model, coh_batch(coh_dataset_from(words, words), 16), .epochs = 2);
    return coh_read(coh_model_weights(model).items[0]);
}

TEST(training_with_dropout_is_the_same_however_it_is_shared) {
    const coh_tensor alone = trained_embedding(1, 1, false),
                     shared = trained_embedding(8, 1, false);
    assert_true(coh_item(coh_max(coh_abs(coh_sub(alone, coh_model_weights(tagger()).items[0])),
                                 COH_ALL_AXES)) > 0.01);
    assert_near(shared, alone, 1e-5);
    assert_near(trained_embedding(1, 1, true), alone, 1e-5);
    assert_same_bits(trained_embedding(8, 3, false), shared);
}

TEST(the_mask_reaches_the_output_and_padding_changes_nothing) {
    coh_model *model = tagger();
    const coh_tensor padded = coh_model_call(model, INTS(S(1, 5), 0, 1, 2, 3, 0));
    assert_prints(coh_cast(coh_mask_of(padded), COH_INT32), "[[0, 1, 1, 1, 0]] int32 (1, 5)");
    assert_near(coh_slice(padded, 1, 1, 4), coh_model_call(model, INTS(S(1, 3), 1, 2, 3)), 1e-6);
    assert_false(coh_mask_of(coh_neg(padded)).id);
}

/* With these weights the output is the input as dropout leaves it. */
TEST(dropout_is_the_same_at_every_step) {
    coh_model *model = coh_sequential(
        coh_input(3, 50),
        coh_simple_rnn(50, COH_LINEAR, .return_sequences = true, .dropout = 0.5,
                       .kernel_initializer = COH_IDENTITY, .recurrent_initializer = COH_ZEROS));
    const coh_tensor y =
        coh_model_call(model, coh_ones(COH_FLOAT32, S(40, 3, 50)), .training = true);
    assert_same_bits(coh_slice(y, 1, 0, 1), coh_slice(y, 1, 2, 3));
    assert_prints(coh_max(y, COH_ALL_AXES), "2 float32 ()");
    assert_near(coh_mean(y, COH_ALL_AXES), coh_scalar(1), 0.1);
}

TEST(noise_has_its_spread_in_training_only) {
    coh_model *model = coh_sequential(coh_input(100), coh_gaussian_noise(0.5));
    const coh_tensor x = coh_zeros(COH_FLOAT32, S(100, 100));
    assert_same_bits(coh_model_call(model, x), x);
    const coh_tensor noise = coh_model_call(model, x, .training = true);
    assert_near(coh_mean(coh_square(noise), COH_ALL_AXES), coh_scalar(0.25), 0.02);
}

TEST(the_forget_gate_starts_open) {
    const coh_weights weights = coh_model_weights(coh_sequential(coh_input(2, 3), coh_lstm(2)));
    assert_prints(weights.items[2], "[0, 0, 1, 1, 0, 0, 0, 0] float32 (8)");
    assert_near(coh_matmul_transposed(weights.items[1], weights.items[1], false, true),
                FLOATS(S(2, 2), 1, 0, 0, 1), 1e-6);
}

TEST(mean_iou_leaves_out_classes_that_never_come) {
    coh_metric *metric = coh_mean_iou(5, .ignore_class = 2);
    coh_metric_update(metric, INTS(S(6), 0, 0, 1, 1, 2, 9), INTS(S(6), 0, 1, 1, 1, 0, 0));
    assert_true(fabs(coh_metric_result(metric) - (1.0 / 2 + 2.0 / 3) / 2) < 1e-9);
    coh_metric_update(metric, INTS(S(1), 0), FLOATS(S(1, 2), 0.3F, 0.7F));
    assert_error(COH_ERROR_SHAPE, "set sparse_y_pred to false");
}

static void apply_to_states(coh_layer *layer, int count, int64_t width) {
    coh_symbol *inputs[] = {coh_input(4, 3), coh_input(width), coh_input(width)};
    const coh_symbols all = {1 + count, inputs};
    coh_functional(all, COH_SYMBOLS(coh_apply_to(layer, all)));
}

TEST(attention_takes_a_mask_off_for_one_call_only) {
    coh_symbol *x = coh_input(3, 2);
    coh_model *model = coh_functional(COH_SYMBOLS(x),
                                      COH_SYMBOLS(coh_apply(coh_multi_head_attention(1, 2), x, x)));
    const coh_tensor plain = coh_random_normal(coh_random_key(1), S(1, 3, 2), 0, 1);
    const coh_tensor masked = coh_with_mask(plain, INTS(S(1, 3), 1, 1, 0));
    const coh_tensor first = coh_model_call(model, masked);
    assert_true(coh_mask_of(masked).id);
    assert_same_bits(coh_model_call(model, masked), first);
    assert_true(element(coh_model_call(model, plain), 0) != element(first, 0));
}

TEST(a_stateful_layer_goes_on_where_it_stopped) {
    coh_model *model =
        coh_sequential(coh_input(COH_ANY, 3, .batch_size = 2), coh_lstm(4, .stateful = true));
    const coh_tensor x = coh_random_normal(coh_random_key(1), S(2, 6, 3), 0, 1);
    const coh_tensor whole = coh_model_call(model, x);
    coh_model_reset_states(model);
    coh_model_call(model, coh_slice(x, 1, 0, 2));
    assert_near(coh_model_call(model, coh_slice(x, 1, 2, 6)), whole, 1e-6);
    assert_int_equal(coh_model_weights(model).count, 3);
    coh_sequential(coh_input(2, 3), coh_gru(4, .stateful = true));
    assert_error(COH_ERROR_SHAPE, "needs a batch_size");
}

TEST(stochastic_depth_drops_whole_rows) {
    coh_model *model = coh_sequential(coh_input(2, 3), coh_stochastic_depth(0.25));
    const coh_tensor y =
        coh_model_call(model, coh_ones(COH_FLOAT32, S(4000, 2, 3)), .training = true);
    assert_same_bits(coh_min(y, COH_AXES(1, 2)), coh_max(y, COH_AXES(1, 2)));
    assert_near(coh_mean(y, COH_ALL_AXES), coh_scalar(1), 0.03);
    assert_near(coh_max(y, COH_ALL_AXES), coh_scalar(4.0 / 3), 1e-6);
}

TEST(mistakes_are_named) {
    coh_sequential(coh_input(4), coh_lstm(2, .name = "reader"));
    assert_error(COH_ERROR_SHAPE, "layer 'reader' (LSTM) on (None, 4): the input needs 3 axes");
    apply_to_states(coh_lstm(2), 1, 2);
    assert_error(COH_ERROR_ARGUMENT, "2 initial states or none, not 1");
    apply_to_states(coh_gru(2), 1, 5);
    assert_error(COH_ERROR_SHAPE, "an initial state needs the shape (batch, 2)");
    coh_sequential(coh_input(4, 3), coh_gru(4, COH_GLU));
    assert_error(COH_ERROR_SHAPE, "GRU");
    coh_sequential(coh_input(4, 3), coh_simple_rnn(2, COH_SPARSEMAX));
    assert_error(COH_ERROR_UNSUPPORTED, "in a recurrent step");
    coh_bidirectional(coh_dense(2));
    assert_error(COH_ERROR_UNSUPPORTED, "not Dense");
    coh_bidirectional(coh_gru(2), .backward_layer = coh_gru(2));
    assert_error(COH_ERROR_ARGUMENT, "differ in go_backwards");
    coh_time_distributed(NULL);
    assert_error(COH_ERROR_ARGUMENT, "inner layer");
    coh_sequential(coh_input(4),
                   coh_dense(2, .bias_constraint = {COH_MAX_NORM, .axis = COH_AXES(1)}));
    assert_error(COH_ERROR_SHAPE, "the constraint");
    coh_sequential(coh_input(2, 5, 5, 1), coh_conv3d(1, 3));
    assert_error(COH_ERROR_SHAPE, "a window of depth 3 does not fit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(training_with_dropout_is_the_same_however_it_is_shared),
        SCOPED(the_mask_reaches_the_output_and_padding_changes_nothing),
        SCOPED(dropout_is_the_same_at_every_step),
        SCOPED(noise_has_its_spread_in_training_only),
        SCOPED(the_forget_gate_starts_open),
        SCOPED(mean_iou_leaves_out_classes_that_never_come),
        SCOPED(attention_takes_a_mask_off_for_one_call_only),
        SCOPED(a_stateful_layer_goes_on_where_it_stopped),
        SCOPED(stochastic_depth_drops_whole_rows),
        SCOPED(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
