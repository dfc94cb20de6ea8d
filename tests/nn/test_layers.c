/* What a comparison with Keras cannot show: errors, random masks, and replicas' own statistics. */
#include "checks.h"

static void assert_no_layer(const coh_layer *layer, const char *message) {
    assert_null(layer);
    assert_error(COH_ERROR_ARGUMENT, message);
}

TEST(bad_options_name_the_layer_and_the_option) {
    assert_no_layer(coh_conv1d(4, {3, 3}), "Conv1D: kernel_size has more than 1");
    assert_no_layer(coh_depthwise_conv2d(3, .depth_multiplier = 0), "depth_multiplier");
    assert_no_layer(coh_separable_conv1d(4, 3, .padding = COH_CAUSAL), "valid or same");
    assert_no_layer(coh_conv2d_transpose(4, 3, .strides = 2, .output_padding = 2, .name = "up"),
                    "layer 'up' (Conv2DTranspose): output_padding must be");
    assert_no_layer(coh_conv2d_transpose(4, 3, .strides = 2, .dilation_rate = 2), "both");
    assert_no_layer(coh_average_pooling1d(-2), "pool_size must be at least 1");
    assert_no_layer(coh_zero_padding2d(.before = {-1}), "negative");
    assert_no_layer(coh_cropping1d(.after = {1, 1}), "after has more than 1");
    assert_no_layer(coh_cropping1d(.data_format = COH_CHANNELS_FIRST), "no option data_format");
    assert_no_layer(coh_up_sampling1d(2, .interpolation = COH_BILINEAR), "interpolation");
    assert_no_layer(coh_reshape_layer(-1, -1), "at most one -1");
    assert_no_layer(coh_permute(1, 3), "each of 1 to 2 once");
    assert_no_layer(coh_spatial_dropout2d(1.5), "rate must be from 0 to 1");
    assert_no_layer(coh_batch_normalization(.momentum = 2), "momentum");
    assert_no_layer(coh_layer_normalization(.epsilon = -1), "epsilon");
    assert_no_layer(coh_group_normalization(0), "groups");
    assert_no_layer(coh_normalization(.mean = coh_scalar(1)), "both mean and variance");
    assert_no_layer(coh_embedding(10), "output_dim");
    assert_no_layer(coh_einsum_dense(), "needs an equation");
    assert_no_layer(coh_multi_head_attention(2), "key_dim");
    assert_no_layer(coh_relu_layer(-1), "max_value");
    assert_no_layer(coh_softmax_layer(0), "beside the batch axis");
}

static void assert_misfit(coh_layer *layer, coh_symbols inputs, const char *message) {
    coh_symbol *output = coh_apply_to(layer, inputs);
    assert_null(coh_functional_with(inputs, COH_SYMBOLS(output), NULL));
    assert_error(COH_ERROR_SHAPE, message);
}

TEST(bad_shapes_name_the_layer_and_its_inputs) {
    const coh_symbols x = COH_SYMBOLS(coh_input(4, 6));
    const coh_symbols pair = COH_SYMBOLS(coh_input(4, 6), coh_input(3, 5));
    assert_misfit(coh_global_max_pooling2d(), x,
                  "layer 'global_max_pooling2d' (GlobalMaxPooling2D) on (None, 4, 6): the input "
                  "needs 4 axes");
    assert_misfit(coh_reshape_layer(5, -1), x, "24 elements cannot take the shape (5, -1)");
    assert_misfit(coh_permute(1, 2, 3), x, "needs 4 axes");
    assert_misfit(coh_cropping1d(2), x, "leaves nothing");
    assert_misfit(coh_group_normalization(4), x, "6 features cannot form 4 equal groups");
    assert_misfit(coh_batch_normalization(0), x, "no axis 0 beside the batch axis");
    assert_misfit(coh_layer_normalization({2, -1}), x, "twice");
    assert_misfit(coh_einsum_dense("abc,cd->abd", {5, 2}), x, "differ along 'b'");
    assert_misfit(coh_einsum_dense("abc,cd->abd", {COH_ANY}), x, "needs 2 extents");
    assert_misfit(coh_einsum_dense("abc,cd->abd", {4, 2}, .bias_axes = "c"), x, "bias's 'c'");
    assert_misfit(coh_add_layer(), pair, "on (None, 4, 6), (None, 3, 5)");
    assert_misfit(coh_concatenate_layer(), pair, "cannot join");
    assert_misfit(coh_dot_layer(), pair, "lengths 6 and 5");
    assert_misfit(coh_multi_head_attention(2, 2, .attention_axes = -1), pair, "the last axis");
    assert_misfit(coh_batch_normalization(), COH_SYMBOLS(coh_input(COH_ANY)), "fixed length");
    assert_misfit(coh_multi_head_attention(2, 2),
                  COH_SYMBOLS(coh_input(4, 6), coh_input(3, 5), coh_input(3, 2), coh_input(4, 4)),
                  "a mask of shape (batch, 1, 4, 4) does not fit scores of shape (batch, 2, 4, 3)");
    assert_null(coh_apply(coh_subtract_layer(), x.items[0]));
    assert_error(COH_ERROR_ARGUMENT, "takes 2 inputs, not 1");
}

TEST(a_shared_normalization_does_not_broadcast_its_weights) {
    coh_layer *layers[] = {coh_batch_normalization(), coh_layer_normalization(),
                           coh_group_normalization(1)};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        assert_non_null(coh_sequential(coh_input(1), layers[i]));
        assert_misfit(layers[i], COH_SYMBOLS(coh_input(3)), "built for features of shape (1)");
    }
}

static void training_call(const coh_tensor *inputs, coh_tensor *outputs, void *model) {
    outputs[0] = coh_model_call(model, inputs[0], .training = true);
}

static coh_tensor train_on(int replicas, coh_model *model, coh_tensor x) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = replicas);
    const coh_tensor shares = coh_strategy_split(strategy, x);
    coh_tensor y;
    coh_strategy_run(strategy, coh_trace(training_call, 1, 1, model), &shares, &y);
    return coh_strategy_gather(strategy, y, 0);
}

TEST(an_id_out_of_range_names_the_layer_and_the_value) {
    coh_model *model = coh_sequential(coh_input(2), coh_embedding(7, 3, .name = "words"));
    assert_true(coh_is_valid(train_on(2, model, FLOATS(COH_SHAPE(2, 2), 0, 6, 6.5F, 1))));
    train_on(2, model, INTS(COH_SHAPE(2, 2), 0, 6, 7, 1));
    assert_error(COH_ERROR_DATA, "layer 'words' (Embedding) was given the id 7");
    coh_model_call(model, INTS(COH_SHAPE(1, 2), 0, -1));
    assert_error(COH_ERROR_DATA, "but its ids run from 0 to 6");
    train_on(1, model, FLOATS(COH_SHAPE(1, 2), 0, NAN));
    assert_error(COH_ERROR_DATA, "the id nan");
}

static coh_model *normalizer(bool per_replica) {
    return coh_sequential(coh_input(1), coh_batch_normalization(.momentum = 0.5, .epsilon = 1e-12,
                                                                .per_replica = per_replica));
}

static void assert_moving(coh_model *model, double mean, double variance) {
    const coh_weights weights = coh_model_weights(model);
    assert_near(weights.items[2], FLOATS(COH_SHAPE(1), mean), 1e-6);
    assert_near(weights.items[3], FLOATS(COH_SHAPE(1), variance), 1e-6);
}

TEST(batch_statistics_are_global_unless_asked_otherwise) {
    const coh_tensor x = FLOATS(COH_SHAPE(4, 1), 0, 2, 6, 12);
    const coh_tensor wanted = coh_div(coh_sub(x, coh_scalar(5)), coh_scalar(sqrt(21)));
    for (int replicas = 1; replicas < 8; replicas++) {
        coh_model *model = normalizer(false);
        assert_near(train_on(replicas, model, x), wanted, 1e-6);
        assert_moving(model, 2.5, 11);
    }
    coh_model *model = normalizer(true);
    assert_near(train_on(2, model, x), FLOATS(COH_SHAPE(4, 1), -1, 1, -1, 1), 1e-6);
    assert_moving(model, 2.5, 0.5 + (1 + 9) / 4.0);

    model = normalizer(true);
    assert_near(train_on(3, model, x), FLOATS(COH_SHAPE(4, 1), -1, 1, 0, 0), 1e-6);
    assert_moving(model, 2.5, 0.5 + 2 / 8.0);
    model = normalizer(true);
    assert_near(train_on(6, model, x), coh_zeros_like(x), 0);
    assert_moving(model, 2.5, 0.5);
}

TEST(a_frozen_batch_normalization_uses_its_moving_statistics) {
    coh_model *model = normalizer(false);
    coh_layer_set_trainable(coh_as_layer(model), false);
    const coh_tensor x = FLOATS(COH_SHAPE(2, 1), 3, 5);
    assert_near(train_on(2, model, x), x, 1e-6);
    assert_moving(model, 0, 1);
}

TEST(spatial_dropout_drops_whole_channels) {
    const coh_tensor ones = coh_ones(COH_FLOAT32, COH_SHAPE(20, 20, 20, 20));
    for (int first = 0; first < 2; first++) {
        coh_model *model = coh_sequential(coh_input(20, 20, 20),
                                          coh_spatial_dropout2d(0.25, (coh_data_format)first));
        assert_same_bits(coh_model_call(model, ones), ones);
        const coh_tensor y = train_on(3, model, ones);
        const coh_axes plane = COH_AXES(1 + first, 2 + first);
        assert_same_bits(coh_min(y, plane), coh_max(y, plane));
        assert_near(coh_max(y, COH_ALL_AXES), coh_scalar(4.0 / 3), 1e-6);
        assert_near(coh_mean(coh_sign(y), COH_ALL_AXES), coh_scalar(0.75), 0.07);
    }
}

/* With one key, each score is 1, and so each output is 0 or 2. */
static coh_model *attention_dropper(void) {
    coh_symbol *x = coh_input(1, 1);
    coh_layer *layer = coh_multi_head_attention(1, 1, .dropout = 0.5, .use_bias = false,
                                                .kernel_initializer = COH_ONES);
    return coh_functional(COH_SYMBOLS(x), COH_SYMBOLS(coh_apply(layer, x, x)));
}

TEST(attention_drops_the_same_scores_on_any_number_of_replicas) {
    const coh_tensor ones = coh_ones(COH_FLOAT32, COH_SHAPE(1000, 1, 1));
    assert_same_bits(coh_model_call(attention_dropper(), ones), ones);
    const coh_tensor y = train_on(1, attention_dropper(), ones);
    assert_same_bits(coh_abs(coh_sub(y, ones)), ones);
    assert_near(coh_mean(y, COH_ALL_AXES), coh_scalar(1), 0.1);
    assert_same_bits(train_on(7, attention_dropper(), ones), y);
}

TEST(attention_kernels_start_with_the_fans_of_their_equations) {
    coh_symbol *x = coh_input(3, 50);
    coh_layer *layer = coh_multi_head_attention(5, 20, .kernel_initializer = COH_LECUN_UNIFORM);
    coh_functional(COH_SYMBOLS(x), COH_SYMBOLS(coh_apply(layer, x, x)));
    const coh_weights weights = coh_layer_weights(layer);
    assert_int_equal(weights.count, 8);
    assert_near(coh_max(weights.items[0], COH_ALL_AXES), coh_scalar(sqrt(3.0 / 50)), 1e-3);
    assert_near(coh_max(weights.items[6], COH_ALL_AXES), coh_scalar(sqrt(3.0 / 100)), 1e-3);
}

/* TensorFlow has no answer here; these are the values of Keras on JAX. */
TEST(a_transposed_convolution_takes_an_even_kernel_with_output_padding) {
    coh_model *model = coh_sequential(
        coh_input(3, 1),
        coh_conv1d_transpose(1, 4, .strides = 2, .padding = COH_SAME, .output_padding = 0));
    coh_assign(coh_model_weights(model).items[0], FLOATS(COH_SHAPE(4, 1, 1), 1, 2, 3, 4));
    assert_same_bits(coh_model_call(model, FLOATS(COH_SHAPE(1, 3, 1), 1, 10, 100)),
                     FLOATS(COH_SHAPE(1, 4, 1), 13, 24, 130, 240));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(bad_options_name_the_layer_and_the_option),
        SCOPED(bad_shapes_name_the_layer_and_its_inputs),
        SCOPED(a_shared_normalization_does_not_broadcast_its_weights),
        SCOPED(an_id_out_of_range_names_the_layer_and_the_value),
        SCOPED(batch_statistics_are_global_unless_asked_otherwise),
        SCOPED(a_frozen_batch_normalization_uses_its_moving_statistics),
        SCOPED(spatial_dropout_drops_whole_channels),
        SCOPED(attention_drops_the_same_scores_on_any_number_of_replicas),
        SCOPED(attention_kernels_start_with_the_fans_of_their_equations),
        SCOPED(a_transposed_convolution_takes_an_even_kernel_with_output_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
