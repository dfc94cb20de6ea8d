/* Compile settings from and to Keras's JSON, and optimizer state. */
#include "nn/keras/values.h"
#include "train/fixtures.h"
#include "train/saving.h"

static coh_model *compiled_from(const char *text) {
    coh_model *model = coh_sequential(coh_input(1), coh_dense(1, .name = "y"));
    json_object *json = json_tokener_parse(text);
    assert_non_null(json);
    assert_ok(training_from_json(model, json));
    json_object_put(json);
    return model;
}

/* A model compiled with what `model` would save. */
static coh_model *compiled_like(const coh_model *model) {
    json_object *json;
    assert_ok(training_to_json(model, &json));
    coh_model *copy = compiled_from(json_object_to_json_string(json));
    json_object_put(json);
    return copy;
}

static void assert_refused(coh_model *model, const char *const *names) {
    assert_int_equal(coh_fit(model, coh_batch(counting(2), 2)), COH_ERROR_UNSUPPORTED);
    for (; names[1]; names++)
        assert_non_null(strstr(coh_error_message(), *names));
    assert_error(COH_ERROR_UNSUPPORTED, *names);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

TEST(unsupported_settings_stop_only_what_needs_them) {
    coh_model *model = compiled_from("{'optimizer': {'class_name': 'Tiger', 'config': {}},"
                                     " 'loss': 'latch', 'metrics': ['mae', 'f9_score']}");
    coh_dataset *data = coh_batch(counting(2), 2);
    assert_ok(coh_predict(model, data));
    assert_refused(model, NAMES("Tiger", "latch", "f9_score"));
    assert_refused(compiled_like(model), NAMES("Tiger", "latch", "f9_score"));

    coh_recompile(model, .loss = coh_huber(), .metrics = "");
    assert_ok(coh_evaluate(model, data));
    assert_refused(model, NAMES("Tiger"));
    coh_recompile(model, .optimizer = coh_sgd());
    assert_ok(coh_fit(model, data));
}

TEST(no_option_is_ignored) {
    const char *const cases[][2] = {
        {"{'loss': 'mse', 'optimizer': {'class_name': 'Adam', 'config': {'warp': 1}}}", "warp"},
        {"{'loss': 'mse', 'optimizer': {'class_name': 'SGD', 'config': {'learning_rate':"
         " {'class_name': 'Mine', 'module': null, 'config': {}}}}}",
         "Mine"},
        {"{'loss': {'class_name': 'Huber', 'config': {'reduction': 'none'}}}", "none"},
        {"{'loss': {'class_name': 'Huber', 'config': {'reduction': null}}}", "reduction"},
        {"{'loss': {'class_name': 'Huber', 'module': 'mine', 'config': {}}}", "custom loss Huber"},
        {"{'loss': ['mse', 'mae']}", "mae"},
        {"{'loss': {'z': 'mse'}}", "\"z\""},
        {"{'loss': 'mse', 'loss_weights': [1, 2]}", "1, 2"},
        {"{'loss': 'mse', 'metrics': [{'class_name': 'Recall', 'config': {'warp': [0, 1]}}]}",
         "warp"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(compiled_from(cases[i][0]), NAMES(cases[i][1]));
}

TEST(a_loss_scale_is_unwrapped) {
    coh_model *model = compiled_from(
        "{'optimizer': {'class_name': 'LossScaleOptimizer', 'config': {'inner_optimizer':"
        " {'class_name': 'Adagrad', 'config': {'learning_rate': 0.5}}}}}");
    assert_string_equal(coh_optimizer_name(coh_model_optimizer(model)), "adagrad");
    assert_about(coh_optimizer_learning_rate(coh_model_optimizer(model)), 0.5, 0);
}

static coh_tensor difference(coh_tensor targets, coh_tensor predictions, void *user) {
    (void)user;
    return coh_sub(targets, predictions);
}

TEST(a_custom_loss_is_saved_by_name_and_never_taken_for_another) {
    coh_model *model = line_model(1, 0.1);
    coh_recompile(model, .loss = coh_custom_loss(difference, .name = "mse"));
    assert_refused(compiled_like(model), NAMES("custom loss mse"));
}

TEST(optimizer_state_must_fit_the_weights) {
    coh_model *model = compiled_from("{'optimizer': 'adagrad', 'loss': {'y': 'mse'}}");
    coh_tensor values[] = {coh_scalar(5), coh_scalar(0.25), FLOATS(COH_SHAPE(1, 1), 2),
                           FLOATS(COH_SHAPE(1), 3)};
    coh_optimizer *optimizer = coh_model_optimizer(model);
    assert_ok(training_restore_optimizer(model, values, 3));
    assert_int_equal(coh_optimizer_iterations(optimizer), 0);

    assert_ok(training_restore_optimizer(model, values, 4));
    coh_recompile(model, .loss = coh_huber());
    assert_ptr_equal(coh_model_optimizer(model), optimizer);
    assert_int_equal(coh_optimizer_iterations(optimizer), 5);
    assert_same_bits(coh_optimizer_variable(optimizer, 3), values[3]);

    values[2] = values[3];
    assert_ok(training_restore_optimizer(model, values, 4));
    assert_int_equal(coh_optimizer_iterations(optimizer), 0);
    assert_int_equal(coh_optimizer_variable_count(optimizer), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(unsupported_settings_stop_only_what_needs_them),
        SCOPED(no_option_is_ignored),
        SCOPED(a_loss_scale_is_unwrapped),
        SCOPED(a_custom_loss_is_saved_by_name_and_never_taken_for_another),
        SCOPED(optimizer_state_must_fit_the_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
