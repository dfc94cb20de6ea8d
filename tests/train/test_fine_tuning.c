/* Freezing and unfreezing layers, and outputs that do not suit their loss. */
#include "checks.h"
#include "scratch.h"

static coh_dataset *rows(int classes) {
    const coh_tensor x = coh_random_normal(coh_random_key(1), COH_SHAPE(16, 3), 0, 1);
    return coh_batch(
        coh_dataset_from(x, coh_random_integers(coh_random_key(2), COH_SHAPE(16), 0, classes)), 8);
}

static coh_model *with_base(void) {
    coh_layer *parts[] = {coh_dense(4, .name = "block1_a"), coh_batch_normalization(.name = "norm"),
                          coh_dense(4, .name = "block2_a"), coh_dense(4, .name = "block2_b")};
    coh_model *base = coh_sequential_with(coh_input(3), parts, COUNT_OF(parts),
                                          COH_OPTIONS(coh_model_options, .name = "base"));
    coh_model *model =
        coh_sequential(coh_input(3), coh_as_layer(base), coh_dense(3, COH_SOFTMAX, .name = "head"));
    coh_compile(model, .optimizer = coh_adam(), .loss = coh_sparse_categorical_crossentropy());
    return model;
}

/* The layers that have a trainable weight. */
static const char *trained(coh_model *model) {
    static char names[128];
    const coh_weights weights = coh_model_trainable_weights(model);
    *names = '\0';
    for (int i = 0, used = 0; i < weights.count; i += 2) {
        const char *name = coh_variable_name(weights.items[i]);
        used += snprintf(names + used, sizeof names - used, "%.*s ", (int)strcspn(name, "/"), name);
    }
    return names;
}

TEST(layers_are_chosen_by_name_class_or_slice) {
    const char *const cases[][2] = {
        {"all", "block1_a norm block2_a block2_b head "},
        {"head, block2_*", "block2_a block2_b head "},
        {"base/*_a", "block1_a block2_a "},
        {"BatchNormalization", "norm "},
        {"-1:", "head "},
        {":head", "block1_a norm block2_a block2_b "},
        {"base/1:-1", "norm block2_a "},
        {"base/block2*:", "block2_a block2_b "},
    };
    coh_model *model = with_base();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        coh_model_set_trainable(model, "all", false);
        coh_model_set_trainable(model, cases[i][0], true);
        assert_string_equal(trained(model), cases[i][1]);
    }
    assert_true(coh_layer_is_trainable(coh_model_layer(model, 0)));
    coh_model_set_trainable(model, "all,haed", false);
    assert_error(COH_ERROR_ARGUMENT, "'haed' matches no layer", "base, head");
    assert_string_equal(trained(model), "block2_a block2_b ");
}

TEST(the_optimizer_follows_freezing_and_unfreezing) {
    coh_model *model = with_base();
    const coh_tensor first = coh_model_weights(model).items[0], before = coh_read(first);
    coh_model_set_trainable(model, "base", false);
    coh_fit(model, rows(3), .epochs = 3);
    assert_same_bits(first, before);

    coh_model_set_trainable(model, "base", true);
    coh_fit(model, rows(3));
    assert_int_equal(coh_optimizer_iterations(coh_model_optimizer(model)), 2);
    assert_true(element(first, 0) != element(before, 0));

    /* A file has the state of the weights that are trainable in it. */
    coh_model_set_trainable(model, "block1_a", false);
    coh_model_save(model, "model.keras");
    coh_model *loaded = coh_model_load("model.keras");
    coh_fit(model, rows(3));
    coh_fit(loaded, rows(3));
    assert_int_equal(coh_optimizer_iterations(coh_model_optimizer(loaded)), 4);
    assert_same_bits(coh_model_weights(loaded).items[6], coh_model_weights(model).items[6]);
}

TEST(weights_that_are_not_finite_are_never_saved) {
    coh_model *model = with_base();
    coh_fit(model, rows(3));
    const coh_tensor slot = coh_optimizer_variable(coh_model_optimizer(model), 3);
    coh_assign(slot, coh_full(COH_FLOAT32, coh_shape_of(slot), INFINITY));
    coh_model_save(model, "model.keras");
    assert_int_equal(coh_optimizer_iterations(coh_model_optimizer(coh_model_load("model.keras"))),
                     0);

    coh_assign(coh_model_weights(model).items[5], FLOATS(COH_SHAPE(4), 1, 1, NAN, 1));
    coh_model_save(model, "model.keras");
    assert_error(COH_ERROR_NUMERIC, "norm/moving_variance", "not finite");
    coh_model_save_weights(model, "model.weights.h5");
    assert_error(COH_ERROR_NUMERIC, "not finite");
    assert_true(isfinite(element(coh_model_weights(coh_model_load("model.keras")).items[5], 2)));
}

static coh_status fit_checked(const char *loss, coh_layer *head, coh_layer *last) {
    coh_model *model = coh_sequential(coh_input(3), head, last);
    coh_compile(model, .loss = coh_loss_named(loss));
    return coh_check_outputs(model) == COH_OK ? coh_fit(model, rows(2)) : coh_error_status();
}

TEST(outputs_that_are_no_probabilities_fail_a_checked_step) {
    const char *sparse = "sparse_categorical_crossentropy";
    fit_checked(sparse, coh_dense(2), coh_identity());
    assert_error(COH_ERROR_ARGUMENT, "needs probabilities", "--from-logits");
    fit_checked("bce", coh_dense(1, COH_TANH), coh_identity());
    assert_error(COH_ERROR_ARGUMENT, "needs probabilities");
    fit_checked(sparse, coh_dense(2, COH_SOFTMAX), coh_rescaling(.offset = -1));
    assert_error(COH_ERROR_ARGUMENT, "needs probabilities");
    fit_checked(sparse, coh_dense(1, COH_SIGMOID), coh_identity());
    assert_error(COH_ERROR_ARGUMENT, "has one class");
    fit_checked("bce", coh_identity(), coh_dense(1, COH_SOFTMAX));
    assert_error(COH_ERROR_ARGUMENT, "always 1");

    fit_checked("bce", coh_dense(1, COH_HARD_SIGMOID), coh_identity());
    fit_checked("bce", coh_dense(1), coh_relu_layer(1));
    fit_checked(sparse, coh_dense(2, COH_SOFTMAX), coh_dropout(0.5));
    coh_model *tagger =
        coh_sequential(coh_input(4, 3), coh_time_distributed(coh_dense(3, COH_SOFTMAX)));
    coh_compile(tagger, .loss = coh_loss_named(sparse));
    assert_null(coh_compile_warning(tagger));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(layers_are_chosen_by_name_class_or_slice),
        scratch_test(the_optimizer_follows_freezing_and_unfreezing),
        scratch_test(weights_that_are_not_finite_are_never_saved),
        SCOPED(outputs_that_are_no_probabilities_fail_a_checked_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
