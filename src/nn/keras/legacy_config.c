#include "nn/keras/legacy_config.h"

#include "nn/keras/layer_json.h"
#include "nn/keras/values.h"

#include <string.h>

#define OP_MODULE "keras.src.ops.numpy"

/* Options of the classes whose names contain `part`. */
static const struct {
    const char *part, *key, *new_key; /* no new key: it changes no result, and is dropped */
} options[] = {
    {"InputLayer", "batch_input_shape", "batch_shape"},
    {"", "batch_input_shape", NULL},
    {"", "input_dtype", NULL},
    {"", "rng_type", NULL},
    {"Embedding", "input_length", NULL},
    {"LeakyReLU", "alpha", "negative_slope"},
    {"ThresholdedReLU", "theta", "threshold"},
    {"BatchNormalization", "fused", NULL},
    {"SpatialDropout", "noise_shape", NULL},
    {"MultiHeadAttention", "query_shape", NULL},
    {"MultiHeadAttention", "key_shape", NULL},
    {"MultiHeadAttention", "value_shape", NULL},
    {"MultiHeadAttention", "softmax_robust_masking", NULL},
    {"Softmax", "robust_masking", NULL},
    {"", "lr", "learning_rate"},
    {"", "jit_compile", NULL},
    {"", "is_legacy_optimizer", NULL},
    {"Nadam", "schedule_decay", NULL},
};

/* Keras 2's separable and depthwise convolutions inherited these, and ignored them. */
static const char *const inherited[] = {"groups", "kernel_initializer", "kernel_regularizer",
                                        "kernel_constraint"};

static const struct {
    const char *old, *new;
} classes[] = {{"Model", "Functional"},
               {"ThresholdedReLU", "ReLU"},
               {"SyncBatchNormalization", "BatchNormalization"},
               {"Policy", "DTypePolicy"},
               {"LossScaleOptimizerV3", "LossScaleOptimizer"}};

/* TensorFlow's functions between layers, without their modules, and the ops that do the same. */
static const struct {
    const char *old, *new;
} functions[] = {
    {"add", "Add"},
    {"bias_add", "Add"},
    {"subtract", "Subtract"},
    {"multiply", "Multiply"},
    {"truediv", "TrueDivide"},
    {"divide", "TrueDivide"},
    {"pow", "Power"},
    {"maximum", "Maximum"},
    {"minimum", "Minimum"},
    {"matmul", "Matmul"},
    {"getitem", "GetItem"},
    {"negative", "Negative"},
    {"abs", "Abs"},
    {"square", "Square"},
    {"sqrt", "Sqrt"},
    {"exp", "Exp"},
    {"log", "Log"},
    {"tanh", "Tanh"},
    {"sigmoid", "Sigmoid"},
    {"relu", "Relu"},
    {"relu6", "Relu6"},
    {"silu", "Silu"},
    {"softplus", "Softplus"},
    {"softmax", "Softmax"},
    {"cast", "Cast"},
    {"clip_by_value", "Clip"},
    {"reduce_mean", "Mean"},
    {"reduce_sum", "Sum"},
    {"reduce_max", "Max"},
    {"reduce_min", "Min"},
    {"reshape", "Reshape"},
    {"squeeze", "Squeeze"},
    {"expand_dims", "ExpandDims"},
    {"stack", "Stack"},
    {"concat", "Concatenate"},
    {"transpose", "Transpose"},
};

/* Their keywords. One without an option is the second operand. */
static const struct {
    const char *key, *option;
} function_keywords[] = {
    {"y", NULL},
    {"b", NULL},
    {"bias", NULL},
    {"slice_spec", NULL},
    {"axis", "axis"},
    {"keepdims", "keepdims"},
    {"shape", "newshape"},
    {"perm", "axes"},
    {"dtype", "dtype"},
    {"clip_value_min", "x_min"},
    {"clip_value_max", "x_max"},
};

static bool is(json_object *map, const char *key, const char *text) {
    const char *value = json_member_text(map, key);
    return value && strcmp(value, text) == 0;
}

static bool is_map(json_object *value) {
    return json_object_is_type(value, json_type_object);
}

static void remove_key(json_object *map, const char *key) {
    if (is_map(map))
        json_object_object_del(map, key);
}

/* Does nothing for a null. */
static void share(json_object *map, const char *key, json_object *value) {
    if (value)
        json_put(map, key, json_object_get(value));
}

static void rename_key(json_object *map, const char *key, const char *new_key) {
    if (new_key)
        share(map, new_key, json_member(map, key));
    remove_key(map, key);
}

/* These two makers consume the value. */
static json_object *map_of(const char *key, json_object *value) {
    json_object *map = json_object_new_object();
    return json_unless_failed(map, json_put(map, key, value));
}

static json_object *list_of(json_object *value) {
    json_object *list = json_object_new_array();
    return json_unless_failed(list, json_append(list, value));
}

/* Graphs */

/* The first operand of 1 - x is ["_CONSTANT_VALUE", -1, 1, keywords]. */
static bool is_constant(json_object *value) {
    const char *name = json_text(json_item(value, 0));
    return name && strcmp(name, "_CONSTANT_VALUE") == 0;
}

/* A tensor is [layer, call, output], and among a call's inputs has the call's keywords after it. */
static bool is_reference(json_object *value) {
    return !is_constant(value) && json_text(json_item(value, 0)) && json_length(value) <= 4 &&
           json_object_is_type(json_item(value, 1), json_type_int) &&
           json_object_is_type(json_item(value, 2), json_type_int);
}

typedef struct graph {
    /* Some versions count a nested model's calls from 1 and others from 0. Every saved call is
     * used, so the lowest number by which a layer is named stands for its first call. */
    json_object *first_calls, *functionals;
    json_object *keywords; /* of the call that is being rewritten */
} graph;

static void find_first_calls(graph *self, json_object *value) {
    if (is_reference(value)) {
        const char *name = json_text(json_item(value, 0));
        json_object *known = json_member(self->first_calls, name), *call = json_item(value, 1);
        if (!known || json_object_get_int(call) < json_object_get_int(known))
            share(self->first_calls, name, call);
    }
    for (size_t i = 0; i < json_length(value); i++)
        find_first_calls(self, json_item(value, i));
    for (struct lh_entry *entry = json_entries(value); entry; entry = lh_entry_next(entry))
        find_first_calls(self, lh_entry_v(entry));
}

static json_object *renumber(const graph *self, json_object *reference, int first) {
    json_object *name = json_item(reference, 0);
    const int64_t call = (int64_t)json_object_get_int(json_item(reference, 1)) + first -
                         json_object_get_int(json_member(self->first_calls, json_text(name)));
    json_object *triple = list_of(json_object_get(name));
    json_append(triple, json_object_new_int64(call));
    return json_unless_failed(triple,
                              json_append(triple, json_object_get(json_item(reference, 2))));
}

static json_object *rewrite_port(json_object *reference, void *user) {
    const graph *self = user;
    const char *name = json_text(json_item(reference, 0));
    return renumber(self, reference, json_member(self->functionals, name) != NULL);
}

static bool is_slice(json_object *value) {
    return is_map(value) && json_object_object_get_ex(value, "step", NULL);
}

static bool is_argument(json_object *value) {
    return is_reference(value) || is_constant(value) || is_slice(value);
}

static json_object *rewrite_argument(json_object *value, void *user) {
    graph *self = user;
    if (is_slice(value))
        return value_with_tag("__slice__", json_object_get(value));
    self->keywords = self->keywords ? self->keywords : json_item(value, 3);
    if (is_constant(value))
        return json_item(value, 2) ? json_object_get(json_item(value, 2))
                                   : FAIL_NULL(COH_ERROR_DATA, "a constant has no value");
    return value_with_tag("__keras_tensor__", map_of("keras_history", renumber(self, value, 0)));
}

/* An op keeps its options in its config, which can serve only one call. */
static void move_keywords(json_object *layer, json_object *keywords, json_object *positional) {
    json_object *fields = json_member(layer, "config");
    const bool has_one_call = json_length(json_member(layer, "inbound_nodes")) == 1;
    remove_key(fields, "trainable");
    remove_key(fields, "dtype");
    for (size_t i = 0; i < COUNT_OF(function_keywords); i++) {
        const char *key = function_keywords[i].key, *option = function_keywords[i].option;
        json_object *value = json_member(keywords, key);
        if (!value || (option && !(has_one_call && is_map(fields))))
            continue;
        if (option)
            share(fields, option, value);
        else
            json_append(positional, json_object_get(value));
        remove_key(keywords, key);
    }
    if (is(keywords, "data_format", "NHWC"))
        remove_key(keywords, "data_format");
    remove_key(keywords, "conjugate");
    remove_key(keywords, "name");
}

static json_object *rewrite_node(graph *self, json_object *layer, json_object *node) {
    const value_rewriter rewriter = {is_argument, rewrite_argument, self, NULL};
    json_object *inputs = NULL, *keywords = NULL;
    self->keywords = NULL;
    /* A call's one input is in a list, like several. */
    const bool is_single = json_length(node) == 1 && is_reference(json_item(node, 0));
    if (value_rewrite(is_single ? json_item(node, 0) : node, &rewriter, &inputs) != COH_OK)
        return NULL;
    if (!is_map(self->keywords))
        keywords = json_made(json_object_new_object());
    else
        value_rewrite(self->keywords, &rewriter, &keywords);
    json_object *fields = json_member(layer, "config"), *positional = list_of(inputs);
    const bool is_recurrent =
        json_member(fields, "return_state") || is(layer, "class_name", "Bidirectional");
    /* The initial state followed the sequence in one list. */
    if (positional && is_recurrent && json_length(inputs) > 1 &&
        json_put(keywords, "initial_state", json_object_get(inputs)) == COH_OK) {
        json_object_array_put_idx(positional, 0, json_object_get(json_item(inputs, 0)));
        json_object_array_del_idx(json_member(keywords, "initial_state"), 0, 1);
    }
    if (is(layer, "module", OP_MODULE))
        move_keywords(layer, keywords, positional);
    json_object *call = map_of("args", positional);
    return json_unless_failed(call, json_put(call, "kwargs", keywords));
}

static void rewrite_nodes(graph *self, json_object *layer) {
    json_object *nodes = json_member(layer, "inbound_nodes");
    for (size_t i = 0; i < json_length(nodes); i++) {
        json_object *node = json_item(nodes, i);
        json_object *call = node ? rewrite_node(self, layer, node) : NULL;
        if (call)
            json_object_array_put_idx(nodes, i, call);
    }
}

static void translate_graph(json_object *fields) {
    static const char *const ports[] = {"input_layers", "output_layers"};
    graph self = {json_made(json_object_new_object()), json_made(json_object_new_object()), NULL};
    json_object *layers = json_member(fields, "layers");
    for (size_t i = 0; i < json_length(layers); i++) {
        json_object *layer = json_item(layers, i);
        find_first_calls(&self, json_member(layer, "inbound_nodes"));
        if (is(layer, "class_name", "Functional") && json_member_text(layer, "name"))
            share(self.functionals, json_member_text(layer, "name"), layer);
    }
    for (size_t i = 0; i < COUNT_OF(ports); i++)
        find_first_calls(&self, json_member(fields, ports[i]));
    for (size_t i = 0; i < json_length(layers); i++)
        rewrite_nodes(&self, json_item(layers, i));
    for (size_t i = 0; i < COUNT_OF(ports); i++) {
        json_object *old = json_member(fields, ports[i]), *new = NULL;
        value_rewrite(json_length(old) == 1 ? json_item(old, 0) : old,
                      &(value_rewriter){is_reference, rewrite_port, &self, NULL}, &new);
        if (new)
            json_put(fields, ports[i], new);
    }
    json_object_put(self.first_calls);
    json_object_put(self.functionals);
}

/* Layers */

/* The config that has the input shape of a layer, a wrapper or a model. */
static json_object *find_input(json_object *layer) {
    json_object *fields = json_member(layer, "config");
    if (!fields || json_member(fields, "batch_input_shape"))
        return fields;
    if (json_member(fields, "layer"))
        return find_input(json_member(fields, "layer"));
    return find_input(json_item(is_map(fields) ? json_member(fields, "layers") : fields, 0));
}

/* A Sequential had no input layer, and at first its config was just the list of layers. */
static void translate_sequential(json_object *model) {
    if (json_length(json_member(model, "config")))
        json_put(model, "config", map_of("layers", json_object_get(json_member(model, "config"))));
    json_object *fields = json_member(model, "config"), *layers = json_member(fields, "layers");
    json_object *first = json_item(layers, 0), *input = find_input(first);
    json_object *shape =
        input ? json_member(input, "batch_input_shape") : json_member(fields, "build_input_shape");
    if (!first || !shape || is(first, "class_name", "InputLayer"))
        return;
    json_object *shaped = map_of("batch_input_shape", json_object_get(shape));
    json_object *all = list_of(value_with_tag("InputLayer", shaped));
    for (size_t i = 0; i < json_length(layers); i++)
        if (json_item(layers, i))
            json_append(all, json_object_get(json_item(layers, i)));
    json_put(fields, "layers", all);
}

static void translate_function(json_object *layer, json_object *fields) {
    const char *path = json_member_text(fields, "function");
    if (!path)
        return;
    const char *dot = strrchr(path, '.');
    /* Those of tf.sparse, tf.linalg and the like may share a name and compute something else. */
    static const char *const modules[] = {"", "math.", "nn.", "compat.v1.", "__operators__."};
    const char *name = dot ? dot + 1 : path;
    bool is_plain = strcmp(path, "linalg.matmul") == 0;
    for (size_t i = 0; i < COUNT_OF(modules); i++)
        is_plain |=
            strlen(modules[i]) == (size_t)(name - path) && !strncmp(path, modules[i], name - path);
    for (size_t i = 0; is_plain && i < COUNT_OF(functions); i++)
        if (strcmp(name, functions[i].old) == 0) {
            json_put_text(layer, "class_name", functions[i].new);
            json_put_text(layer, "module", OP_MODULE);
            remove_key(fields, "function");
            return;
        }
}

static void translate_layer(json_object *layer, json_object *fields, const char *class_name) {
    for (size_t i = 0; i < COUNT_OF(inherited); i++)
        if (json_member(fields, "depth_multiplier"))
            remove_key(fields, inherited[i]);
    if (strcmp(class_name, "BatchNormalization") == 0 &&
        json_length(json_member(fields, "axis")) == 1)
        share(fields, "axis", json_item(json_member(fields, "axis"), 0));
    if (strcmp(class_name, "GRU") == 0 && !json_member(fields, "reset_after"))
        json_put(fields, "reset_after", json_object_new_boolean(false));
    if (strcmp(class_name, "Embedding") == 0 && is(fields, "dtype", "int32"))
        remove_key(fields, "dtype");
    if (is(fields, "activation", "softmax_v2"))
        json_put_text(fields, "activation", "softmax");
    if (strstr(class_name, "OpLambda"))
        translate_function(layer, fields);
    if (json_member(fields, "trainable"))
        json_put(layer, KEEPS_MASK_KEY, json_object_new_boolean(true));
}

/* Initializers, optimizers, losses and metrics */

static void translate_setting(json_object *fields) {
    if (is(fields, "distribution", "normal"))
        json_put_text(fields, "distribution", "truncated_normal");
    if (is(fields, "reduction", "auto"))
        json_put_text(fields, "reduction", "sum_over_batch_size");
    if (json_member(fields, "reduction"))
        remove_key(fields, "fn");
    if (!json_member(fields, "name"))
        remove_key(fields, "dtype");
    /* The rate was divided by 1 + decay * step. */
    json_object *rate = json_member(fields, "learning_rate"), *decay = json_member(fields, "decay");
    if (json_is_number(rate) && json_object_get_double(decay) > 0) {
        json_object *schedule = map_of("initial_learning_rate", json_object_get(rate));
        json_put(schedule, "decay_steps", json_object_new_int(1));
        share(schedule, "decay_rate", decay);
        json_put(fields, "learning_rate", value_with_tag("InverseTimeDecay", schedule));
        decay = NULL;
    }
    if (rate && json_object_get_double(decay) == 0)
        remove_key(fields, "decay");
}

/* Once a model had been trained, the names among its metrics were saved as wrapped functions. */
static bool is_wrapped_metric(json_object *value) {
    return json_member_text(value_tagged(value, "MeanMetricWrapper"), "fn") != NULL;
}

static json_object *name_metric(json_object *value, void *user) {
    (void)user;
    static const char *const short_names[] = {"accuracy", "acc", "mae", "mse", "mape", "msle"};
    json_object *fields = json_member(value, "config");
    bool is_short = false;
    for (size_t i = 0; i < COUNT_OF(short_names); i++)
        is_short |= is(fields, "name", short_names[i]);
    return json_object_get(json_member(fields, is_short ? "name" : "fn"));
}

static void name_metrics(json_object *settings, const char *key) {
    json_object *named = NULL;
    value_rewrite(json_member(settings, key),
                  &(value_rewriter){is_wrapped_metric, name_metric, NULL, NULL}, &named);
    if (named)
        json_put(settings, key, named);
}

/* Keras 2's optimizers called themselves custom, and tf_keras sometimes names its own modules. */
static void translate_name(json_object *saved, json_object *fields) {
    const char *module = json_member_text(saved, "module");
    if (module && (!strncmp(module, "tf_keras", 8) || !strncmp(module, "keras.", 6)))
        remove_key(saved, "module");
    const char *name = json_member_text(saved, "class_name");
    if (json_member(fields, "is_legacy_optimizer") && !strncmp(name, "Custom>", 7))
        json_put_text(saved, "class_name", name + 7);
    if (json_member(fields, "is_legacy_optimizer") && !json_member(saved, "module"))
        remove_key(saved, "registered_name");
}

static void translate_keras_2(json_object *saved, json_object *fields) {
    translate_name(saved, fields);
    const char *name = json_member_text(saved, "class_name");
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (strstr(name, options[i].part))
            rename_key(fields, options[i].key, options[i].new_key);
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (is(saved, "class_name", classes[i].old))
            json_put_text(saved, "class_name", classes[i].new);
    if (is(saved, "class_name", "Functional"))
        translate_graph(fields);
    else if (json_member(fields, "trainable") || is(saved, "class_name", "InputLayer"))
        translate_layer(saved, fields, json_member_text(saved, "class_name"));
    else
        translate_setting(fields);
}

/* Keras 3 allows no slash in a layer's name, and DenseNet and MobileNetV3 had them. */
static void replace_slashes(json_object *value) {
    const bool is_layer = json_member(value, "inbound_nodes") || json_member(value, "trainable") ||
                          json_member(value, "batch_input_shape");
    json_object *name = is_layer              ? json_member(value, "name")
                        : is_reference(value) ? json_item(value, 0)
                                              : NULL;
    if (!json_text(name) || !strchr(json_text(name), '/'))
        return;
    char *text = memory_copy_text(json_text(name));
    for (char *slash = text; slash && (slash = strchr(slash, '/'));)
        *slash = '_';
    if (text && !json_object_set_string(name, text))
        json_made(NULL);
    memory_free(text);
}

static void translate(json_object *value, bool is_keras_2) {
    if (is_keras_2)
        replace_slashes(value);
    if (is_keras_2 && is(value, "class_name", "Sequential"))
        translate_sequential(value);
    for (size_t i = 0; i < json_length(value); i++)
        translate(json_item(value, i), is_keras_2);
    for (struct lh_entry *entry = json_entries(value); entry; entry = lh_entry_next(entry))
        translate(lh_entry_v(entry), is_keras_2);
    if (!json_member_text(value, "class_name"))
        return;
    json_object *fields = json_member(value, "config");
    if (json_member(value, "items")) {
        json_put_text(value, "class_name", "__tuple__");
        json_put(value, "config", map_of("value", json_object_get(json_member(value, "items"))));
        remove_key(value, "items");
    } else if (is(value, "class_name", "__ellipsis__")) {
        json_put(value, "config", json_object_new_object());
    } else if (is_keras_2 && is_map(fields)) {
        translate_keras_2(value, fields);
    } else if (json_length(json_member(value, "inbound_nodes")) &&
               !json_member(fields, "trainable") && !json_member(fields, "layers")) {
        /* The file names no modules, and only an op cannot be frozen. */
        json_put_text(value, "module", OP_MODULE);
    }
}

coh_status legacy_config_translate(json_object *model, bool is_keras_2) {
    const error_mark mark = error_mark_now();
    json_object *settings = json_member(model, "compile_config");
    rename_key(settings, "optimizer_config", "optimizer");
    name_metrics(settings, "metrics");
    name_metrics(settings, "weighted_metrics");
    translate(model, is_keras_2);
    return error_since(mark);
}
