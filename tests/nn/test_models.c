/* Sequential and functional models, through the public API. */
#include "checks.h"

#include "nn/layer.h"
#include "nn/model/model.h"

#include <stdlib.h>

static coh_tensor rows(coh_shape shape) {
    return coh_random_uniform(coh_random_key(7), shape, -1, 1);
}

static coh_tensor weight_of(coh_layer *layer, int index) {
    const coh_weights weights = coh_layer_weights(layer);
    assert_in_range(index, 0, weights.count - 1);
    return coh_read(weights.items[index]);
}

static bool differ(coh_tensor a, coh_tensor b) {
    return coh_item(coh_any(coh_not_equal(a, b), COH_ALL_AXES)) != 0;
}

static void assert_output_shape(coh_model *model, int output, const char *text) {
    const coh_spec spec = coh_model_output_spec(model, output);
    assert_no_error();
    assert_string_equal(describe_shape(&spec.shape).text, text);
}

static void assert_summary(coh_model *model, const char *expected) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    assert_int_equal(coh_model_summary(model, stream), COH_OK);
    fclose(stream);
    assert_string_equal(text, expected);
    free(text);
}

static coh_model *small_cnn(void) {
    return coh_sequential(coh_input(8, 8, 1), coh_rescaling(1.0 / 255),
                          coh_conv2d(4, 3, .activation = COH_RELU), coh_max_pooling2d(),
                          coh_flatten(), coh_dropout(0.5), coh_dense(30, COH_TANH), coh_dense(2));
}

TEST(a_chain_computes_its_formula) {
    coh_model *model = small_cnn();
    const coh_weights weights = coh_model_weights(model);
    assert_int_equal(weights.count, 6);
    const coh_tensor *w = weights.items;
    for (int i = 1; i < 6; i += 2)
        coh_assign(w[i], rows(coh_shape_of(w[i])));
    const coh_tensor x = coh_mul(rows(COH_SHAPE(5, 8, 8, 1)), coh_scalar(255));
    coh_tensor y = coh_relu(coh_add(coh_conv(coh_div(x, coh_scalar(255)), w[0]), w[1]));
    y = coh_reshape(coh_max_pool(y), COH_SHAPE(5, 36));
    y = coh_add(coh_matmul(coh_tanh(coh_add(coh_matmul(y, w[2]), w[3])), w[4]), w[5]);
    assert_near(coh_model_call(model, x), y, 1e-5);
}

TEST(the_summary_lists_layers_in_order) {
    coh_model *model = small_cnn();
    coh_layer_set_trainable(coh_model_find_layer(model, "conv2d"), false);
    assert_int_equal(coh_model_parameter_count(model), 1212);
    assert_summary(model, "Model: \"sequential\"\n"
                          "Layer (type)                   Output Shape      Param #\n"
                          "--------------------------------------------------------\n"
                          "rescaling (Rescaling)          (None, 8, 8, 1)         0\n"
                          "conv2d (Conv2D)                (None, 6, 6, 4)        40\n"
                          "max_pooling2d (MaxPooling2D)   (None, 3, 3, 4)         0\n"
                          "flatten (Flatten)              (None, 36)              0\n"
                          "dropout (Dropout)              (None, 36)              0\n"
                          "dense (Dense)                  (None, 30)          1,110\n"
                          "dense_1 (Dense)                (None, 2)              62\n"
                          "--------------------------------------------------------\n"
                          "Total params: 1,212 (4.7 KiB)\n"
                          "Trainable params: 1,172 (4.6 KiB)\n"
                          "Non-trainable params: 40 (160 bytes)\n");
}

TEST(names_and_weights_come_from_places_not_from_creation_order) {
    coh_layer *first = coh_dense(3), *second = coh_dense(3);
    coh_model *forwards = coh_sequential(coh_input(3), first, second);
    coh_layer *late = coh_dense(3), *early = coh_dense(3);
    coh_model *backwards = coh_sequential(coh_input(3), early, late);
    assert_string_equal(coh_layer_name(early), "dense");
    assert_string_equal(coh_layer_name(late), "dense_1");
    assert_string_equal(coh_variable_name(coh_model_weights(backwards).items[2]), "dense_1/kernel");
    assert_same_bits(weight_of(first, 0), weight_of(early, 0));
    assert_same_bits(weight_of(second, 0), weight_of(late, 0));
    assert_true(differ(weight_of(first, 0), weight_of(second, 0)));

    coh_set_seed(1);
    coh_model *other = coh_sequential(coh_input(3), coh_dense(3), coh_dense(3));
    coh_set_seed(0);
    assert_true(differ(weight_of(coh_as_layer(other), 0), weight_of(coh_as_layer(forwards), 0)));
}

TEST(default_names_avoid_given_ones) {
    coh_model *model = coh_sequential(coh_input(3), coh_dense(3), coh_dense(3, .name = "dense"));
    assert_string_equal(coh_layer_name(coh_model_layer(model, 0)), "dense_1");
    assert_string_equal(coh_model_output_name(model, 0), "dense");
    assert_null(coh_sequential(coh_input(3), coh_dense(3, .name = "a"), coh_dense(3, .name = "a")));
    assert_error(COH_ERROR_ARGUMENT, "two layers are named 'a'");
}

TEST(class_names_become_keras_paths) {
    static const layer_class types[] = {
        {.name = "PReLU"}, {.name = "Conv2DTranspose"}, {.name = "LSTM"}, {.name = "SimpleRNN"}};
    static const char *const paths[] = {"p_re_lu", "conv2d_transpose", "lstm", "simple_rnn"};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        assert_string_equal(layer_blank(&types[i])->snake_class, paths[i]);
}

TEST(inputs_are_cast_and_may_lack_or_add_a_last_axis) {
    coh_model *model = small_cnn();
    const coh_tensor bytes =
        coh_cast(coh_random_integers(coh_random_key(1), COH_SHAPE(2, 8, 8), 0, 256), COH_UINT8);
    const coh_tensor exact = coh_expand_dims(coh_cast(bytes, COH_FLOAT32), -1);
    assert_same_bits(coh_model_call(model, bytes), coh_model_call(model, exact));
    assert_same_bits(coh_model_call(model, coh_expand_dims(exact, -1)),
                     coh_model_call(model, exact));
    assert_int_equal(coh_dim(coh_model_call(model, coh_slice(exact, 0, 0, 0)), 0), 0);
    assert_false(coh_is_valid(coh_model_call(model, rows(COH_SHAPE(2, 9, 8)))));
    assert_error(COH_ERROR_SHAPE, "input 'input_layer' of model 'sequential' needs the shape "
                                  "(None, 8, 8, 1), but was given (2, 9, 8)");
}

TEST(open_extents_stay_open) {
    coh_model *model =
        coh_sequential(coh_input(COH_ANY, 6, 2), coh_conv2d(3, {3, 2}, .strides = 2), coh_dense(5));
    const coh_shape shape = coh_model_output_spec(model, 0).shape;
    assert_true(shape_equal(&shape, &COH_SHAPE(COH_BATCH, COH_ANY, 3, 5)));
    assert_int_equal(coh_dim(coh_model_call(model, rows(COH_SHAPE(1, 11, 6, 2))), 1), 5);
    assert_null(coh_sequential(coh_input(COH_ANY, 2), coh_flatten(), coh_dense(1)));
    assert_error(COH_ERROR_SHAPE, "layer 'dense' (Dense) on (None, None): axis -1 of the input "
                                  "needs a fixed length");
}

TEST(bad_layers_and_shapes_name_the_layer) {
    assert_null(coh_sequential(coh_input(4), coh_dense(0), coh_dense(1)));
    assert_error(COH_ERROR_ARGUMENT, "Dense: units must be at least 1, not 0");
    assert_null(coh_dropout(1.5, .name = "d"));
    assert_error(COH_ERROR_ARGUMENT, "layer 'd' (Dropout): rate must be from 0 to 1");
    assert_null(coh_conv2d(4, 3, .strides = 2, .dilation_rate = 2));
    assert_error(COH_ERROR_ARGUMENT, "cannot both be above 1");
    assert_null(coh_input(3, 0, 2));
    assert_error(COH_ERROR_ARGUMENT, "each extent must be at least 1");
    assert_null(coh_sequential(coh_input(28, 28), coh_conv2d(4, 3)));
    assert_error(COH_ERROR_SHAPE, "layer 'conv2d' (Conv2D) on (None, 28, 28): the input needs 4");
    assert_null(coh_sequential(coh_input(2, 2, 1), coh_conv2d(4, 3)));
    assert_error(COH_ERROR_SHAPE, "layer 'conv2d' (Conv2D) on (None, 2, 2, 1)");

    coh_layer *twice = coh_dense(5);
    assert_null(coh_sequential(coh_input(4), twice, twice));
    assert_non_null(strstr(coh_error_message(), "(4, 5)"));
    assert_error(COH_ERROR_SHAPE, "layer 'dense' (Dense) on (None, 5)");
    coh_layer *filters = coh_conv2d(4, 1);
    assert_null(coh_sequential(coh_input(3, 3, 2), filters, filters));
    assert_error(COH_ERROR_SHAPE, "it was built for 2 channels");
}

TEST(a_model_too_large_for_memory_is_an_error) {
    assert_null(coh_sequential(coh_input(3000000), coh_dense(3000000)));
    assert_error(COH_ERROR_MEMORY, "its kernel (3000000, 3000000): out of memory");
}

TEST(a_layer_survives_a_model_that_failed) {
    coh_layer *layer = coh_conv2d(2, 3, .groups = 2);
    assert_null(coh_sequential(coh_input(5, 5, 3), layer));
    assert_error(COH_ERROR_SHAPE, "3 channels cannot form 2 equal groups");
    assert_int_equal(coh_layer_weights(layer).count, 0);
    assert_output_shape(coh_sequential(coh_input(5, 5, 4), layer), 0, "(batch, 3, 3, 2)");
}

TEST(graphs_share_layers_and_have_several_ends) {
    coh_symbol *left = coh_input(3, .name = "left"), *right = coh_input(3, .name = "right");
    coh_layer *shared = coh_dense(2, .name = "shared");
    coh_symbol *head = coh_apply(coh_dense(1), coh_apply(shared, right));
    coh_model *model = coh_functional(COH_SYMBOLS(left, right),
                                      COH_SYMBOLS(coh_apply(shared, left), head), .name = "pair");
    assert_string_equal(coh_model_input_name(model, 1), "right");
    assert_string_equal(coh_model_output_name(model, 1), "dense");
    assert_summary(model, "Model: \"pair\"\n"
                          "Layer (type)         Output Shape   Param #   Connected to\n"
                          "----------------------------------------------------------\n"
                          "left (InputLayer)    (None, 3)            0   -\n"
                          "right (InputLayer)   (None, 3)            0   -\n"
                          "shared (Dense)       (None, 2)            8   left, right\n"
                          "dense (Dense)        (None, 1)            3   shared\n"
                          "----------------------------------------------------------\n"
                          "Total params: 11 (44 bytes)\n"
                          "Trainable params: 11 (44 bytes)\n"
                          "Non-trainable params: 0 (0 bytes)\n");
    const coh_tensor inputs[] = {rows(COH_SHAPE(4, 3)), coh_neg(rows(COH_SHAPE(4, 3)))};
    coh_tensor outputs[2];
    assert_int_equal(coh_model_call_many(model, inputs, outputs), COH_OK);
    const coh_tensor *w = coh_model_weights(model).items;
    assert_near(outputs[0], coh_matmul(inputs[0], w[0]), 1e-6);
    assert_near(outputs[1], coh_matmul(coh_matmul(inputs[1], w[0]), w[2]), 1e-6);

    coh_model_call(model, inputs[0]);
    assert_error(COH_ERROR_ARGUMENT, "use coh_model_call_many");
    assert_null(coh_functional(COH_SYMBOLS(left), COH_SYMBOLS(head)));
    assert_error(COH_ERROR_ARGUMENT, "the input 'right' (None, 3) is needed for an output");
    assert_null(coh_functional(COH_SYMBOLS(right, right), COH_SYMBOLS(head)));
    assert_error(COH_ERROR_ARGUMENT, "more than once");
    assert_null(coh_functional(COH_SYMBOLS(head), COH_SYMBOLS(head)));
    assert_error(COH_ERROR_ARGUMENT, "not from coh_input");
    assert_null(coh_apply(shared, left, right));
    assert_error(COH_ERROR_ARGUMENT, "layer 'shared' (Dense) takes 1 input, not 2");
}

static coh_layer *tower(void) {
    return coh_as_layer(coh_sequential(coh_input(3), coh_dense(3)));
}

TEST(nested_twins_differ_but_used_weights_stay) {
    coh_layer *a = tower(), *b = tower(), *used = tower();
    const coh_tensor before = weight_of(used, 0);
    coh_model *model = coh_sequential(coh_input(3), a, b, used);
    assert_true(differ(weight_of(a, 0), weight_of(b, 0)));
    assert_same_bits(weight_of(used, 0), before);
    assert_ptr_equal(coh_model_find_layer(model, "sequential_1"), b);

    coh_layer_set_trainable(b, false);
    const coh_weights trainable = coh_model_trainable_weights(model);
    assert_int_equal(trainable.count, 4);
    assert_int_equal(trainable.items[2].id, coh_layer_weights(used).items[0].id);
}

TEST(a_model_outlives_its_scope_when_kept) {
    const coh_scope scope = coh_scope_begin();
    coh_model *model = coh_keep(coh_sequential(
        coh_input(2), coh_rescaling(.scales = FLOATS(COH_SHAPE(2), 2, 3), .offset = 1)));
    coh_scope_end(scope);
    assert_same_bits(coh_model_call(model, FLOATS(COH_SHAPE(1, 2), 1, 1)),
                     FLOATS(COH_SHAPE(1, 2), 3, 4));
    coh_release(model);
}

static void training_step(const coh_tensor *inputs, coh_tensor *outputs, void *model) {
    outputs[0] = coh_model_call(model, inputs[0], .training = true, .penalty = &outputs[1]);
}

/* The results of the second training call, gathered over the replicas. */
static void second_call(coh_model *model, int replicas, coh_tensor x, coh_tensor results[2]) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = replicas);
    coh_function *step = coh_trace(training_step, .inputs = 1, .outputs = 2, .user = model);
    const coh_tensor shares = coh_strategy_split(strategy, x);
    for (int call = 0; call < 2; call++)
        coh_strategy_run(strategy, step, &shares, results);
    results[0] = coh_strategy_gather(strategy, results[0], 0);
    results[1] = coh_strategy_reduce(strategy, COH_REDUCE_SUM, results[1]);
}

static coh_model *dropper(void) {
    return coh_sequential(coh_input(2000), coh_dropout(0.25));
}

TEST(dropout_drops_only_in_training_and_anew_each_time) {
    coh_model *model = dropper();
    const coh_tensor ones = coh_ones(COH_FLOAT32, COH_SHAPE(5, 2000));
    assert_same_bits(coh_model_call(model, ones), ones);
    const coh_tensor first = coh_model_call(model, ones, .training = true);
    const coh_tensor second = coh_model_call(model, ones, .training = true);
    assert_true(differ(first, second));
    assert_true(differ(coh_slice(first, 0, 0, 1), coh_slice(first, 0, 1, 2)));
    assert_near(coh_max(first, COH_ALL_AXES), coh_scalar(4.0 / 3), 1e-6);
    assert_near(coh_mean(coh_sign(first), COH_ALL_AXES), coh_scalar(0.75), 0.02);
    for (int replicas = 1; replicas < 9; replicas += 3) {
        coh_tensor results[2];
        second_call(dropper(), replicas, ones, results);
        assert_same_bits(results[0], second);
    }
}

TEST(each_call_of_a_shared_dropout_has_its_own_mask) {
    coh_symbol *x = coh_input(50, 4);
    coh_layer *dropout = coh_dropout(0.5, .noise_shape = COH_SHAPE(COH_ANY, COH_ANY, 1));
    coh_model *model =
        coh_functional(COH_SYMBOLS(x), COH_SYMBOLS(coh_apply(dropout, x), coh_apply(dropout, x)));
    assert_string_equal(coh_model_output_name(model, 1), "dropout_1");
    const coh_tensor ones = coh_ones(COH_FLOAT32, COH_SHAPE(2, 50, 4));
    coh_tensor y[2];
    coh_model_call_many(model, &ones, y, .training = true);
    assert_true(differ(y[0], y[1]));
    assert_same_bits(coh_min(y[0], COH_AXES(2)), coh_max(y[0], COH_AXES(2)));
    assert_null(coh_sequential(x, coh_dropout(0.5, .noise_shape = COH_SHAPE(COH_ANY, 3, 1))));
    assert_error(COH_ERROR_SHAPE, "noise_shape (None, 3, 1) does not fit");
}

TEST(penalties_count_once_on_any_number_of_replicas) {
    coh_layer *layer = coh_dense(2, .kernel_initializer = {COH_CONSTANT, .value = -2},
                                 .bias_initializer = COH_ONES, .kernel_regularizer = {0.5, 0.25},
                                 .bias_regularizer.l2 = 3, .activity_regularizer.l1 = 0.1);
    coh_model *model = coh_sequential(coh_input(1), layer);
    const coh_tensor x = FLOATS(COH_SHAPE(3, 1), 1, 2, 3);
    const double weights = 0.5 * 4 + 0.25 * 8 + 3 * 2, activity = 0.1 * 2 * (1 + 3 + 5) / 3;
    coh_tensor results[2];
    for (int replicas = 1; replicas < 9; replicas *= 2) {
        second_call(model, replicas, x, results);
        assert_near(results[1], coh_scalar(weights + activity), 1e-6);
    }
    coh_model_call(model, x, .penalty = &results[1], .skip_weight_penalties = true);
    assert_near(results[1], coh_scalar(activity), 1e-6);
    coh_layer_set_trainable(layer, false);
    coh_model_call(model, x, .penalty = &results[1]);
    assert_near(results[1], coh_scalar(activity), 1e-6);
}

TEST(a_loss_finds_the_logits_behind_a_nested_softmax) {
    coh_layer *head = coh_as_layer(coh_sequential(
        coh_input(2), coh_dense(2, COH_SOFTMAX, .kernel_initializer = COH_IDENTITY)));
    coh_model *model = coh_sequential(coh_input(2), head);
    assert_int_equal(model_output_activation(model, 0), COH_SOFTMAX);
    assert_int_equal(model_output_activation(small_cnn(), 0), COH_LINEAR);
    coh_compile(model, .loss = coh_sparse_categorical_crossentropy());
    const coh_tensor x = FLOATS(COH_SHAPE(1, 2), 30, 0), label = INTS(COH_SHAPE(1), 1);
    assert_float_equal(coh_logs_get(coh_test_on_batch(model, &x, &label), "loss"), 30, 1e-5);
}

TEST(depth_has_a_limit_that_the_stack_can_bear) {
    coh_layer *layer = coh_flatten();
    coh_symbol *x = coh_input(2), *y = x;
    for (int i = 0; i < 8192; i++)
        y = coh_apply(layer, y);
    assert_output_shape(coh_functional(COH_SYMBOLS(x), COH_SYMBOLS(y)), 0, "(batch, 2)");
    assert_null(coh_apply(layer, y));
    assert_error(COH_ERROR_UNSUPPORTED, "at most 8192 layers deep");
}

static coh_status build_gate(coh_layer *layer, const coh_spec *inputs, void *user) {
    (void)user;
    coh_layer_add_weight(layer, "shift", COH_SCALAR_SHAPE, .initializer = COH_ONES,
                         .trainable = false);
    return coh_layer_add_weight(layer, "gain", COH_SHAPE(inputs[0].shape.dims[1]),
                                .initializer = {COH_CONSTANT, .value = 2});
}

static void call_gate(coh_context *context, const coh_tensor *inputs, coh_tensor *outputs,
                      void *user) {
    (void)user;
    outputs[0] = coh_mul(inputs[0], coh_context_weight(context, "gain"));
    outputs[1] = coh_add(inputs[1], coh_context_weight(context, "shift"));
    coh_context_add_loss(context, inputs[1]);
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(a_custom_layer_has_weights_losses_and_gradients) {
    int released = 0;
    const coh_scope scope = coh_scope_begin();
    coh_layer *gate = coh_custom_layer(call_gate, build_gate, .inputs = 2, .outputs = 2,
                                       .user = &released, .release = count_release);
    coh_symbol *a = coh_input(2), *b = coh_input(1), *y = coh_apply(gate, a, b);
    coh_model *model = coh_functional(COH_SYMBOLS(a, b), COH_SYMBOLS(y, coh_symbol_output(y, 1)));
    assert_output_shape(model, 1, "(batch, 1)");
    const coh_weights trainable = coh_model_trainable_weights(model);
    assert_int_equal(trainable.count, 1);

    const coh_tensor inputs[] = {FLOATS(COH_SHAPE(2, 2), 1, 2, 3, 4),
                                 FLOATS(COH_SHAPE(2, 1), 5, 6)};
    coh_tensor outputs[2], penalty;
    coh_tape *tape = coh_tape_begin();
    coh_model_call_many(model, inputs, outputs, .penalty = &penalty);
    assert_same_bits(coh_gradient(tape, outputs[0], trainable.items[0]),
                     FLOATS(COH_SHAPE(2), 4, 6));
    assert_same_bits(outputs[1], FLOATS(COH_SHAPE(2, 1), 6, 7));
    assert_near(penalty, coh_scalar(5.5), 0);

    assert_non_null(coh_model_from_json(coh_model_to_json(model)));
    coh_layer_add_weight(gate, "late", COH_SHAPE(1));
    assert_error(COH_ERROR_ARGUMENT, "build callback");
    coh_scope_end(scope);
    assert_int_equal(released, 1);
    assert_null(coh_custom_layer(.user = &released, .release = count_release));
    assert_error(COH_ERROR_ARGUMENT, "the call is NULL");
    assert_int_equal(released, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_chain_computes_its_formula),
        SCOPED(the_summary_lists_layers_in_order),
        SCOPED(names_and_weights_come_from_places_not_from_creation_order),
        SCOPED(default_names_avoid_given_ones),
        SCOPED(class_names_become_keras_paths),
        SCOPED(inputs_are_cast_and_may_lack_or_add_a_last_axis),
        SCOPED(open_extents_stay_open),
        SCOPED(bad_layers_and_shapes_name_the_layer),
        SCOPED(a_model_too_large_for_memory_is_an_error),
        SCOPED(a_layer_survives_a_model_that_failed),
        SCOPED(graphs_share_layers_and_have_several_ends),
        SCOPED(nested_twins_differ_but_used_weights_stay),
        SCOPED(a_model_outlives_its_scope_when_kept),
        SCOPED(dropout_drops_only_in_training_and_anew_each_time),
        SCOPED(each_call_of_a_shared_dropout_has_its_own_mask),
        SCOPED(penalties_count_once_on_any_number_of_replicas),
        SCOPED(a_loss_finds_the_logits_behind_a_nested_softmax),
        SCOPED(depth_has_a_limit_that_the_stack_can_bear),
        SCOPED(a_custom_layer_has_weights_losses_and_gradients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
