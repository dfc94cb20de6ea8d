/* The C side of test_model_files.py: model_files ACTION MODEL OUTPUT [DATA].
 *
 * MODEL is a file, or the name of a model that is built here. DATA is an .npz with an array for
 * each input under its name, and for each output under "y_" and its name. */
#include "base/random.h"

#include <cohort/cohort.h>

#include <stdlib.h>
#include <string.h>

enum { MAX_PORTS = 64 };

static coh_model *build_chain(void) {
    coh_layer *twice = coh_dense(5, COH_SELU);
    coh_model *model = coh_sequential(
        coh_input(9, 8, 2, .dtype = COH_UINT8), coh_rescaling(1.0 / 128, -1),
        coh_conv2d(4, {3, 2}, .strides = 2, .padding = COH_SAME, .groups = 2,
                   .activation = COH_GELU, .kernel_initializer = COH_HE_NORMAL),
        coh_max_pooling2d(2, .strides = 1), coh_flatten(), coh_dropout(0, .seed = 5),
        coh_dense(5, COH_TANH, .kernel_regularizer = {0.01, 0.02}, .activity_regularizer.l2 = 0.1,
                  .bias_initializer = {COH_RANDOM_NORMAL, .stddev = 0.3}),
        twice, twice, coh_dense(3, .use_bias = false, .kernel_initializer = COH_ORTHOGONAL));
    coh_compile(model, .optimizer = coh_adam(.learning_rate = 0.01),
                .loss = coh_mean_squared_error());
    return model;
}

/* All weights have one shape, so only their values can tell if the order is Keras's. */
static coh_model *build_graph(void) {
    coh_layer *shared = coh_dense(4, COH_TANH), *everywhere = coh_dense(4, COH_SOFTSIGN);
    coh_symbol *inner = coh_input(4), *hidden = coh_apply(everywhere, inner);
    coh_layer *fork = coh_as_layer(
        coh_functional(COH_SYMBOLS(inner), COH_SYMBOLS(coh_apply(coh_dense(4), hidden), hidden)));
    coh_layer *frozen = coh_as_layer(coh_sequential(coh_input(4), coh_dense(4), coh_dense(4)));
    coh_layer_set_trainable(frozen, false);
    coh_layer *chain = coh_as_layer(coh_sequential(
        coh_input(4), coh_as_layer(coh_sequential(coh_input(4), everywhere, frozen)), shared));

    coh_symbol *a = coh_input(4, .name = "a"), *b = coh_input(4, .name = "b");
    coh_symbol *once = coh_apply(fork, coh_apply(shared, a));
    coh_symbol *twice = coh_apply(fork, coh_apply(frozen, coh_symbol_output(once, 1)));
    coh_symbol *side = coh_apply(coh_dense(4), coh_apply(shared, coh_apply(coh_dense(4), b)));
    coh_model *model = coh_functional(COH_SYMBOLS(a, b, coh_input(4, .name = "unused")),
                                      COH_SYMBOLS(side, twice, coh_apply(everywhere, side),
                                                  coh_apply(coh_dense(4), coh_apply(chain, once))));
    coh_compile(model, .optimizer = coh_rmsprop(.learning_rate = 0.01, .momentum = 0.5),
                .loss = coh_mean_squared_error());
    return model;
}

static coh_model *build_random(uint64_t seed) {
    enum { INPUTS = 2, LAYERS = 8, CALLS = 14, OUTPUTS = 4 };
    coh_layer *layers[LAYERS];
    coh_symbol *symbols[INPUTS + CALLS] = {coh_input(3), coh_input(3)}, *outputs[OUTPUTS];
    uint64_t thrown = 0;
    for (int i = 0; i < LAYERS; i++)
        layers[i] = coh_dense(3, COH_TANH);
    for (int i = INPUTS; i < INPUTS + CALLS; i++) {
        coh_layer *layer = layers[random_below(seed, thrown++, LAYERS)];
        symbols[i] = coh_apply(layer, symbols[i - 1 - random_below(seed, thrown++, i < 4 ? i : 4)]);
    }
    for (int i = 0; i < OUTPUTS; i++)
        outputs[i] = coh_apply(coh_dense(3), symbols[INPUTS + CALLS - 1 - 2 * i]);
    return coh_functional_with((coh_symbols){INPUTS, symbols}, (coh_symbols){OUTPUTS, outputs},
                               NULL);
}

static coh_model *find_model(const char *source) {
    if (strncmp(source, "random-", strlen("random-")) == 0)
        return build_random(strtoull(source + strlen("random-"), NULL, 10));
    if (strcmp(source, "chain") == 0)
        return build_chain();
    return strcmp(source, "graph") == 0 ? build_graph() : coh_model_load(source);
}

static void read_inputs(coh_model *model, const char *data, coh_tensor *inputs) {
    for (int i = 0; i < coh_model_input_count(model); i++)
        inputs[i] = coh_load_npz(data, coh_model_input_name(model, i));
}

static void call(coh_model *model, const char *data, const char *path, bool training) {
    coh_tensor inputs[MAX_PORTS], outputs[MAX_PORTS + 1];
    const char *names[MAX_PORTS + 1];
    const int count = coh_model_output_count(model);
    read_inputs(model, data, inputs);
    coh_model_call_many(model, inputs, outputs, .training = training, .penalty = &outputs[count]);
    for (int i = 0; i < count; i++)
        names[i] = coh_model_output_name(model, i);
    names[count] = "penalty";
    coh_save_npz(path, names, outputs, count + 1);
}

static void step(coh_model *model, const char *data) {
    coh_tensor inputs[MAX_PORTS], targets[MAX_PORTS];
    read_inputs(model, data, inputs);
    for (int i = 0; i < coh_model_output_count(model); i++) {
        char name[128];
        snprintf(name, sizeof name, "y_%s", coh_model_output_name(model, i));
        targets[i] = coh_load_npz(data, name);
    }
    printf("%.9g\n", coh_logs_get(coh_train_on_batch(model, inputs, targets), "loss"));
}

static void print_notice(const char *message, void *user) {
    (void)user;
    fprintf(stderr, "notice: %s\n", message);
}

int main(int argc, char **argv) {
    if (argc < 4)
        return 2;
    const char *action = argv[1], *source = argv[2], *path = argv[3], *data = argv[4];
    const coh_scope scope = coh_scope_begin();
    coh_set_notice_handler(print_notice, NULL);
    coh_model *model = find_model(source);
    if (strcmp(action, "predict") == 0 || strcmp(action, "train-call") == 0) {
        call(model, data, path, strcmp(action, "train-call") == 0);
    } else if (strcmp(action, "save-weights") == 0) {
        coh_model_save_weights(model, path);
    } else {
        if (strcmp(action, "step") == 0)
            step(model, data);
        else if (strcmp(action, "load-weights") == 0)
            coh_model_load_weights(model, data);
        if (coh_error_status() == COH_OK)
            coh_model_save(model, path);
    }
    coh_scope_end(scope);
    fputs(coh_error_message(), stderr);
    return coh_error_status() != COH_OK;
}
