/* Layers that join their inputs, and Identity, which has nothing to join. */
#include "nn/formulas.h"
#include "nn/layer.h"

#include <cohort/layers.h>

#include <limits.h>

DEFINE_OPTIONS(layer, .trainable = true);
DEFINE_OPTIONS(concatenate, COH_CONCATENATE_DEFAULTS);
DEFINE_OPTIONS(dot, COH_DOT_DEFAULTS);

typedef struct merging {
    coh_layer_options options;
    coh_tensor (*join)(coh_tensor a, coh_tensor b);
} merging;

static void call_merging(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    const merging *layer = self->options;
    const coh_tensor *parts = promote_tensors(inputs, context->input_count);
    int rank = 0;
    for (int i = 0; parts && i < context->input_count; i++)
        rank = coh_rank(parts[i]) > rank ? coh_rank(parts[i]) : rank;
    for (int i = 0; parts && i < context->input_count; i++) {
        coh_tensor x = parts[i];
        for (int own = coh_rank(x); own > 0 && own < rank; own++)
            x = coh_expand_dims(x, 1);
        outputs[0] = i ? layer->join(outputs[0], x) : x;
    }
}

static void call_average(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    call_merging(self, context, inputs, outputs);
    outputs[0] = coh_div(coh_cast(outputs[0], COH_FLOAT32), coh_scalar(context->input_count));
}

static void map_concatenate(coh_layer *self, config *c) {
    config_int(c, "axis", &((coh_concatenate_options *)self->options)->axis);
}

static void call_concatenate(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                             coh_tensor *outputs) {
    int axis = ((const coh_concatenate_options *)self->options)->axis;
    if (layer_resolve_axis(coh_rank(inputs[0]), &axis) == COH_OK)
        outputs[0] = coh_concatenate(promote_tensors(inputs, context->input_count),
                                     context->input_count, axis);
}

static void map_dot(coh_layer *self, config *c) {
    coh_dot_options *options = self->options;
    config_ints(c, "axes", options->axes, 2);
    if (options->axes[1] == 0 && config_take(c, "axes"))
        config_refuse_value(c, "axes");
    config_bool(c, "normalize", &options->normalize);
}

static coh_status prepare_dot(coh_layer *self) {
    int *axes = ((coh_dot_options *)self->options)->axes;
    axes[1] = axes[1] ? axes[1] : axes[0];
    return COH_OK;
}

static void call_dot(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                     coh_tensor *outputs) {
    (void)context;
    const coh_dot_options *options = self->options;
    /* 'y' is the batch axis, and 'z' the one that is summed. */
    char terms[2][COH_MAX_RANK + 1] = {"y", "y"}, result[2 * COH_MAX_RANK] = "y";
    coh_tensor operands[2];
    int64_t lengths[2];
    int result_rank = 1;
    for (int i = 0; i < 2; i++) {
        int summed = options->axes[i];
        if (layer_resolve_axis(coh_rank(inputs[i]), &summed) != COH_OK)
            return;
        for (int axis = 1; axis < coh_rank(inputs[i]); axis++) {
            terms[i][axis] = (char)(axis == summed ? 'z' : 'a' + result_rank);
            if (axis != summed)
                result[result_rank++] = terms[i][axis];
        }
        operands[i] = options->normalize ? unit_length(inputs[i], COH_AXES(summed), KERAS_EPSILON)
                                         : inputs[i];
        lengths[i] = coh_dim(inputs[i], summed);
    }
    if (lengths[0] != lengths[1]) {
        coh_fail(COH_ERROR_SHAPE, "the axes to multiply have the lengths %lld and %lld",
                 (long long)lengths[0], (long long)lengths[1]);
        return;
    }
    char equation[sizeof terms + sizeof result + 4];
    snprintf(equation, sizeof equation, "%s,%s->%s", terms[0], terms[1], result);
    const coh_tensor product = coh_einsum(equation, operands, 2);
    outputs[0] = result_rank == 1 ? coh_expand_dims(product, 1) : product;
}

#define MERGING(NAME, JOIN, CALL)                                                          \
    .name = (NAME), .size = sizeof(merging), .defaults = &(const merging){.join = (JOIN)}, \
    .takes_list = true, .call = (CALL)

static const layer_class classes[] = {
    {MERGING("Add", coh_add, call_merging), .max_inputs = INT_MAX},
    {MERGING("Subtract", coh_sub, call_merging), .min_inputs = 2},
    {MERGING("Multiply", coh_mul, call_merging), .max_inputs = INT_MAX},
    {MERGING("Average", coh_add, call_average), .max_inputs = INT_MAX},
    {MERGING("Maximum", coh_maximum, call_merging), .max_inputs = INT_MAX},
    {MERGING("Minimum", coh_minimum, call_merging), .max_inputs = INT_MAX},
    {.name = "Concatenate",
     .size = sizeof(coh_concatenate_options),
     .defaults = &(const coh_concatenate_options){COH_CONCATENATE_DEFAULTS},
     .max_inputs = INT_MAX,
     .takes_list = true,
     .map = map_concatenate,
     .call = call_concatenate},
    {.name = "Dot",
     .size = sizeof(coh_dot_options),
     .defaults = &(const coh_dot_options){COH_DOT_DEFAULTS},
     .min_inputs = 2,
     .takes_list = true,
     .float_inputs = true,
     .map = map_dot,
     .prepare = prepare_dot,
     .call = call_dot},
    {.name = "Identity", .size = sizeof(merging), .call = call_merging},
};
DEFINE_LAYER_FAMILY(merging, classes);
DEFINE_LAYER(add_layer, layer, classes[0]);
DEFINE_LAYER(subtract_layer, layer, classes[1]);
DEFINE_LAYER(multiply_layer, layer, classes[2]);
DEFINE_LAYER(average_layer, layer, classes[3]);
DEFINE_LAYER(maximum_layer, layer, classes[4]);
DEFINE_LAYER(minimum_layer, layer, classes[5]);
DEFINE_LAYER(concatenate_layer, concatenate, classes[6]);
DEFINE_LAYER(dot_layer, dot, classes[7]);
DEFINE_LAYER(identity, layer, classes[8]);
