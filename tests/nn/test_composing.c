/* Layers and models inside custom layers. */
#include "checks.h"
#include "scratch.h"

static void around_model(coh_context *c, const coh_tensor *in, coh_tensor *out, void *inner) {
    (void)c;
    out[0] = coh_add(in[0], coh_model_call(inner, in[0]));
}

static void around_layer(coh_context *c, const coh_tensor *in, coh_tensor *out, void *inner) {
    out[0] = coh_add(in[0], coh_layer_call(c, inner, in[0]));
}

static coh_layer *penalized(void) {
    return coh_dense(2, COH_TANH, .kernel_regularizer.l2 = 0.1);
}

static void around_new_layer(coh_context *c, const coh_tensor *in, coh_tensor *out, void *user) {
    (void)user;
    around_layer(c, in, out, penalized());
}

static coh_model *with_head(coh_layer *block) {
    return coh_sequential(coh_input(2), block, coh_dense(1));
}

static void train(coh_model *model) {
    const coh_tensor x = FLOATS(COH_SHAPE(2, 2), 1, 2, -1, 0.5F), y = FLOATS(COH_SHAPE(2, 1), 5, 1);
    coh_compile(model, coh_sgd(0.05), coh_mean_squared_error());
    coh_fit(model, coh_batch(coh_dataset_from(x, y), 2), .epochs = 3);
}

static void assert_same_weights(coh_model *actual, coh_model *expected, double tolerance) {
    const coh_weights got = coh_model_weights(actual), wanted = coh_model_weights(expected);
    assert_int_equal(got.count, wanted.count);
    for (int i = 0; i < got.count; i++)
        assert_near(got.items[i], wanted.items[i], tolerance);
}

static coh_layer *residual_block(int kind) {
    if (kind == 0)
        return coh_custom_layer(around_layer,
                                .user = coh_as_layer(coh_sequential(coh_input(2), penalized())));
    return coh_custom_layer(kind == 1 ? around_layer : around_new_layer, .user = penalized());
}

TEST(inner_weights_are_counted_trained_and_saved) {
    for (int kind = 0; kind < 3; kind++) {
        coh_symbol *x = coh_input(2);
        coh_symbol *sum = coh_apply(coh_add_layer(), x, coh_apply(penalized(), x));
        coh_model *plain =
            coh_functional(COH_SYMBOLS(x), COH_SYMBOLS(coh_apply(coh_dense(1), sum)));
        coh_model *model = with_head(residual_block(kind)),
                  *again = with_head(residual_block(kind));
        assert_int_equal(coh_model_parameter_count(model), 9);
        coh_copy_weights(coh_model_weights(plain), coh_model_weights(model));
        train(plain);
        train(model);
        assert_same_weights(model, plain, 1e-6);
        coh_model_save_weights(model, "a.weights.h5");
        coh_model_load_weights(again, "a.weights.h5");
        assert_same_weights(again, model, 0);
        coh_model_set_trainable(model, "custom_layer/*", false);
        assert_int_equal(coh_model_trainable_weights(model).count, 2);
    }
}

static void attending(coh_context *c, const coh_tensor *in, coh_tensor *out, void *user) {
    (void)user;
    const coh_tensor h = coh_reshape(in[0], COH_SHAPE(coh_dim(in[0], 0), 2, 1));
    const coh_tensor mixed = coh_layer_call(c, coh_multi_head_attention(1, 2), h, h);
    out[0] = coh_layer_call(c, coh_custom_layer(around_new_layer),
                            coh_reshape(mixed, coh_shape_of(in[0])));
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(a_clone_makes_its_own_inner_layers) {
    int releases = 0;
    const coh_scope outer = coh_scope_begin(), scope = coh_scope_begin();
    coh_layer *twice = coh_custom_layer(attending, .user = &releases, .release = count_release);
    coh_symbol *x = coh_input(2), *y = coh_apply(twice, coh_apply(twice, x));
    coh_model *model = coh_functional(
        COH_SYMBOLS(x), COH_SYMBOLS(coh_apply(coh_as_layer(with_head(residual_block(2))), y)));
    coh_layer_set_trainable(twice, false);
    coh_model *clone = coh_keep(coh_model_clone(model));
    assert_no_error();
    assert_same_weights(clone, model, 0);
    assert_int_equal(coh_model_trainable_weights(clone).count, 4);
    coh_layer_set_trainable(coh_as_layer(model), true);
    coh_layer_set_trainable(coh_as_layer(clone), true);
    coh_model *untrained = coh_model_clone(clone);
    train(clone);
    assert_same_weights(model, untrained, 0);
    train(model);
    assert_same_weights(clone, model, 0);
    coh_scope_end(scope);
    assert_int_equal(releases, 0);
    coh_release(clone);
    coh_scope_end(outer);
    assert_int_equal(releases, 1);
    for (int kind = 0; kind < 2; kind++) {
        assert_null(coh_model_clone(with_head(residual_block(kind))));
        assert_error(COH_ERROR_UNSUPPORTED, "made outside its callback");
    }
}

TEST(a_model_that_fit_would_not_train_must_be_frozen) {
    coh_model *inner = coh_sequential(coh_input(2), coh_dense(2));
    coh_model *model = with_head(coh_custom_layer(around_model, .user = inner));
    train(model);
    assert_error(COH_ERROR_ARGUMENT, "neither trained nor saved");
    train(coh_sequential(coh_input(2), coh_as_layer(inner), coh_as_layer(model)));
    coh_layer_set_trainable(coh_as_layer(inner), false);
    train(model);
    assert_int_equal(coh_model_parameter_count(model), 3);
}

static void varied(coh_context *c, const coh_tensor *in, coh_tensor *out, void *user) {
    (void)user;
    coh_layer *shared = coh_dense(2, .use_bias = false, .kernel_initializer = COH_ONES);
    coh_tensor x = coh_layer_call(c, shared, coh_layer_call(c, shared, in[0]));
    if (coh_context_is_training(c))
        x = coh_layer_call(c, coh_dense(2, .kernel_initializer = COH_ZEROS, .name = "extra"), x);
    out[0] = coh_layer_call(c, coh_dense(1, .kernel_initializer = {COH_CONSTANT, .value = 3}), x);
}

TEST(new_layers_keep_their_weights_from_call_to_call) {
    coh_model *model = coh_sequential(coh_input(2), coh_custom_layer(varied));
    assert_int_equal(coh_model_parameter_count(model), 4 + 3 + 6);
    const coh_tensor x = FLOATS(COH_SHAPE(1, 2), 1, 2);
    assert_true(coh_item(coh_model_call(model, x)) == 36);
    assert_true(coh_item(coh_model_call(model, x, .training = true)) == 0);
}

TEST(inner_layers_follow_the_mode) {
    coh_model *model =
        coh_sequential(coh_input(64), coh_custom_layer(around_layer, .user = coh_dropout(0.5)));
    const coh_tensor x = coh_ones(COH_FLOAT32, COH_SHAPE(1, 64));
    assert_same_bits(coh_model_call(model, x), coh_add(x, x));
    const coh_tensor dropped = coh_model_call(model, x, .training = true);
    assert_true(coh_item(coh_min(dropped, COH_ALL_AXES)) == 1);
    assert_true(coh_item(coh_max(dropped, COH_ALL_AXES)) == 3);
}

static void around_chosen(coh_context *c, const coh_tensor *in, coh_tensor *out, void *chosen) {
    around_layer(c, in, out, *(coh_layer **)chosen);
}

static void two_of_a_name(coh_context *c, const coh_tensor *in, coh_tensor *out, void *user) {
    (void)user;
    for (int i = 0; i < 2; i++)
        out[0] = coh_layer_call(c, coh_dense(2, .name = "twice"), in[0]);
}

TEST(mistakes_are_refused) {
    coh_layer *chosen = coh_dense(2);
    coh_model *model = with_head(coh_custom_layer(around_chosen, .user = &chosen));
    chosen = coh_dense(2);
    coh_model_call(model, FLOATS(COH_SHAPE(1, 2), 1, 2));
    assert_error(COH_ERROR_ARGUMENT, "was not called when the model was made");
    chosen = coh_custom_layer(around_chosen, .user = &chosen);
    assert_null(with_head(chosen));
    assert_error(COH_ERROR_UNSUPPORTED, "does one call itself");
    assert_null(with_head(coh_custom_layer(two_of_a_name)));
    assert_error(COH_ERROR_ARGUMENT, "two layers that are named 'twice'");
    assert_null(with_head(coh_custom_layer(around_layer, .user = coh_multi_head_attention(1, 2))));
    assert_error(COH_ERROR_ARGUMENT, "cannot take 1 input");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(inner_weights_are_counted_trained_and_saved),
        SCOPED(new_layers_keep_their_weights_from_call_to_call),
        SCOPED(a_model_that_fit_would_not_train_must_be_frozen),
        SCOPED(a_clone_makes_its_own_inner_layers),
        SCOPED(inner_layers_follow_the_mode),
        SCOPED(mistakes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
