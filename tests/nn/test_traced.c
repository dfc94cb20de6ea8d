/* Traced parts: layers of the user's own in a file, a file of version 1, and damaged programs. */
#include "checks.h"
#include "scratch.h"

#include <stdio.h>

static coh_status build(coh_layer *layer, const coh_spec *inputs, void *user) {
    (void)user;
    const int64_t width = inputs[0].shape.dims[2];
    coh_layer_add_weight(layer, "filter", COH_SHAPE(3, width, width), .regularizer.l2 = 0.01,
                         .constraint = {COH_MAX_NORM, .max_value = 0.5});
    return coh_layer_add_weight(layer, "mean", COH_SHAPE(width), .initializer = COH_ZEROS,
                                .trainable = false);
}

/* It has state, noise, a penalty, a stopped gradient and numbers that depend on the length. */
static void call(coh_context *context, const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)user;
    const coh_tensor mean = coh_context_weight(context, "mean");
    coh_tensor x = coh_conv(inputs[0], coh_context_weight(context, "filter"), .padding = COH_SAME);
    if (coh_context_is_training(context)) {
        coh_assign(mean, coh_all_mean(coh_stop_gradient(x), COH_AXES(0, 1)));
        x = coh_add(x, coh_random_normal(coh_context_random_key(context), coh_shape_of(x), 0, 0.1));
    }
    x = coh_mul(coh_softmax(coh_sub(x, mean), 1), coh_stop_gradient(coh_tanh(x)));
    x = coh_pad(coh_slice(x, 1, 1, coh_dim(x, 1) - 1), 1, 0, 2, 0);
    x = coh_concatenate((coh_tensor[]){x, coh_sort(inputs[0], -1)}, 2, -1);
    outputs[0] = coh_mean(coh_matmul_transposed(x, x, true, false), COH_AXES(1));
    coh_context_add_loss(context, coh_square(outputs[0]));
}

static coh_tensor rows(coh_shape shape) {
    return coh_random_normal(coh_random_key(1), shape, 0, 1);
}

static coh_tensor train(coh_model *model, int64_t length) {
    const coh_tensor x = rows(COH_SHAPE(7, length, 2));
    coh_fit(model, coh_batch(coh_dataset_from(x, rows(COH_SHAPE(7, 1))), 4), .epochs = 2,
            .verbose = false);
    return coh_model_call(model, x);
}

static void a_custom_layer_trains_on_from_its_file(void **state) {
    (void)state;
    coh_strategy_enter(coh_mirrored_strategy(.replicas = 3));
    coh_model *model = coh_sequential(coh_input(COH_ANY, 2), coh_dense(2),
                                      coh_custom_layer(call, build), coh_dense(1));
    coh_compile(model, .optimizer = coh_sgd(0.1, .global_clipnorm = 1),
                .loss = coh_mean_squared_error());
    coh_model_save(model, "first.keras");
    coh_model_save(coh_model_load("first.keras"), "second.keras");
    coh_model *loaded = coh_model_load("second.keras");
    assert_string_equal(coh_error_message(), "");
    assert_near(train(loaded, 5), train(model, 5), 1e-5);
    assert_near(train(loaded, 30), train(model, 30), 1e-5);
    for (int i = 0; i < coh_model_weights(model).count; i++)
        assert_near(coh_model_weights(loaded).items[i], coh_model_weights(model).items[i], 1e-5);
}

static void unrolled(coh_context *context, const coh_tensor *inputs, coh_tensor *outputs,
                     void *user) {
    (void)context, (void)user;
    outputs[0] = inputs[0];
    for (int64_t i = 0; i < coh_dim(inputs[0], 1); i++)
        outputs[0] = coh_sin(outputs[0]);
}

static void a_layer_whose_ops_depend_on_a_length_is_refused(void **state) {
    (void)state;
    coh_model_save(coh_sequential(coh_input(COH_ANY), coh_custom_layer(unrolled)), "m.keras");
    assert_error(COH_ERROR_UNSUPPORTED, "m.keras", "open length", "coh_model_save_weights");
}

/* The numbers are those that the script beside the file printed. */
static void a_file_of_version_1_trains_as_keras_did(void **state) {
    (void)state;
    coh_model *model = coh_model_load(SOURCE_DIR "/tests/nn/fixtures/traced-1.keras");
    assert_string_equal(coh_error_message(), "");
    const coh_tensor x =
        coh_reshape(coh_sin(coh_cast(coh_range(30), COH_FLOAT32)), COH_SHAPE(3, 5, 2));
    const coh_tensor y = FLOATS(COH_SHAPE(3, 1), 1, 0, -1);
    assert_near(coh_model_call(model, x),
                FLOATS(COH_SHAPE(3, 1), 0.0032642635, -0.0026759333, -0.018231794), 1e-5);
    coh_fit(model, coh_batch(coh_dataset_from(x, y), 2), .epochs = 2, .verbose = false);
    assert_near(coh_model_call(model, x),
                FLOATS(COH_SHAPE(3, 1), 0.18334125, 0.022684589, 0.13325734), 1e-5);
}

static coh_model *with_ops(int version, int values, const char *ops) {
    char text[4096];
    snprintf(text, sizeof text,
             "{'class_name':'Sequential','config':{'layers':[{'class_name':'InputLayer','config':"
             "{'batch_shape':[null,2]}},{'module':'cohort','class_name':'Traced','config':{'name':"
             "'own','version':%d,'group':'own','inputs':1,'outputs':1,'programs':[{'inputs':[{"
             "'dtype':'float32','shape':[-1,2]}],'values':%d,'ops':[%s],'outputs':[%d,null],"
             "'masks':[null,null],'results':[null,null]}]}}]}}",
             version, values, ops, values - 1);
    for (char *at = text; *at; at++)
        *at = (char)(*at == '\'' ? '"' : *at);
    return coh_model_from_json(text);
}

static void damaged_programs_are_refused(void **state) {
    (void)state;
    assert_same_bits(coh_model_call(with_ops(1, 3, "['neg',[2],0]"), FLOATS(COH_SHAPE(1, 2), 1, 2)),
                     FLOATS(COH_SHAPE(1, 2), -1, -2));
    static const char *const damaged[][2] = {
        {"['model_save',[2],0]", "no op 'model_save'"},
        {"['neg',[2],2]", "argument 1 of neg"},
        {"['neg',[2],1]", "argument 1 of neg"},
        {"['neg',[3],0]", "the number 2"},
        {"['add',[2],0]", "wrong number"},
        {"['variable',[2],0]", "argument 1 of variable"},
        {"['reshape',[2],0,[['dim',0,8]]]", "argument 2 of reshape"},
        {"['tape_end',[],0]", "argument 1 of tape_end"},
        {"['tensor_from',[2],'float32',[2],'0000803f']", "4 bytes do not fill"},
    };
    for (size_t i = 0; i < sizeof damaged / sizeof *damaged; i++) {
        assert_null(with_ops(1, 3, damaged[i][0]));
        assert_error(COH_ERROR_DATA, "layer 'own'", damaged[i][1]);
    }
    assert_null(with_ops(1, 3, "['matmul',[2],0,0]"));
    assert_error(COH_ERROR_SHAPE, "layer 'own'", "cannot multiply");
    assert_null(with_ops(2, 3, "['neg',[2],0]"));
    assert_error(COH_ERROR_UNSUPPORTED, "version 2", "upgrade");

    char nested[2048] = "", inner[2048];
    for (int depth = 0; depth < 9; depth++) {
        snprintf(inner, sizeof inner, "%s", nested);
        snprintf(nested, sizeof nested,
                 "['cond',[],0,{'inputs':[],'outputs':[],'ops':[%.1800s]},"
                 "{'inputs':[],'outputs':[],'ops':[]}]",
                 inner);
    }
    assert_null(with_ops(1, 2, nested));
    assert_error(COH_ERROR_UNSUPPORTED, "at most 8 deep");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_layer_whose_ops_depend_on_a_length_is_refused),
        scratch_test(a_file_of_version_1_trains_as_keras_did),
        scratch_test(damaged_programs_are_refused),
        scratch_test(a_custom_layer_trains_on_from_its_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
