/* Activations as layers. */
#include "nn/activation.h"
#include "nn/formulas.h"
#include "nn/layers/lists.h"

#include <cohort/layers.h>

DEFINE_OPTIONS(activation, .trainable = true);
DEFINE_OPTIONS(relu, COH_RELU_DEFAULTS);
DEFINE_OPTIONS(leaky_relu, COH_LEAKY_RELU_DEFAULTS);
DEFINE_OPTIONS(elu, COH_ELU_DEFAULTS);
DEFINE_OPTIONS(softmax, COH_SOFTMAX_DEFAULTS);

static coh_status expect_not_negative(const char *option, double value) {
    if (value >= 0)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "%s must be at least 0, not %g", option, value);
}

static void map_activation(coh_layer *self, config *c) {
    activation_map(self, c, "activation", &((coh_activation_options *)self->options)->activation);
}

static coh_status build_activation(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    return activation_build(self, ((coh_activation_options *)self->options)->activation, inputs);
}

static void call_activation(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                            coh_tensor *outputs) {
    const coh_activation activation = ((const coh_activation_options *)self->options)->activation;
    const coh_dtype dtype = self->is_float64 ? COH_FLOAT64 : COH_FLOAT32;
    outputs[0] = activation == COH_LINEAR
                     ? inputs[0]
                     : activation_apply(context, activation, coh_cast(inputs[0], dtype));
}

static void map_relu(coh_layer *self, config *c) {
    coh_relu_options *options = self->options;
    config_optional_number(c, "max_value", &options->max_value, INFINITY);
    config_number(c, "negative_slope", &options->negative_slope);
    config_number(c, "threshold", &options->threshold);
}

static coh_status prepare_relu(coh_layer *self) {
    const coh_relu_options *options = self->options;
    TRY(expect_not_negative("max_value", options->max_value));
    TRY(expect_not_negative("negative_slope", options->negative_slope));
    return expect_not_negative("threshold", options->threshold);
}

static coh_tensor rectify(coh_tensor x, double negative_slope, double max_value, double threshold) {
    if (negative_slope != 0 && threshold == 0 && isinf(max_value))
        return activation_leaky_relu(x, negative_slope);
    coh_tensor y;
    if (threshold == 0 && max_value == 6) {
        y = coh_activate(COH_RELU6, x);
    } else {
        y = threshold == 0 ? coh_relu(x)
                           : coh_where(coh_greater(x, coh_scalar(threshold)), x, coh_scalar(0));
        if (!isinf(max_value))
            y = coh_clip(y, coh_scalar(0), coh_scalar(max_value));
    }
    if (negative_slope == 0)
        return y;
    const coh_tensor below = coh_relu(coh_sub(coh_scalar(threshold), x));
    return coh_sub(y, coh_mul(below, coh_scalar(negative_slope)));
}

static void call_relu(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                      coh_tensor *outputs) {
    (void)context;
    const coh_relu_options *options = self->options;
    outputs[0] =
        rectify(inputs[0], options->negative_slope, options->max_value, options->threshold);
}

static void map_leaky_relu(coh_layer *self, config *c) {
    config_number(c, "negative_slope", &((coh_leaky_relu_options *)self->options)->negative_slope);
}

static coh_status prepare_leaky_relu(coh_layer *self) {
    const coh_leaky_relu_options *options = self->options;
    return expect_not_negative("negative_slope", options->negative_slope);
}

static void call_leaky_relu(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                            coh_tensor *outputs) {
    (void)context;
    const coh_leaky_relu_options *options = self->options;
    outputs[0] = activation_leaky_relu(inputs[0], options->negative_slope);
}

static void map_elu(coh_layer *self, config *c) {
    config_number(c, "alpha", &((coh_elu_options *)self->options)->alpha);
}

static void call_elu(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                     coh_tensor *outputs) {
    (void)context;
    outputs[0] = activation_elu(inputs[0], ((const coh_elu_options *)self->options)->alpha);
}

static void map_softmax(coh_layer *self, config *c) {
    list_map(c, "axis", ((coh_softmax_options *)self->options)->axis);
}

static coh_status prepare_softmax(coh_layer *self) {
    if (list_length(((const coh_softmax_options *)self->options)->axis) == 0)
        return coh_fail(COH_ERROR_ARGUMENT, "it needs an axis beside the batch axis");
    return COH_OK;
}

static void call_softmax(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)context;
    const coh_softmax_options *options = self->options;
    unsigned axes = 0;
    if (list_resolve_axes(coh_rank(inputs[0]), options->axis, &axes) != COH_OK)
        return;
    /* As in Keras, this mask lines up with the last axes. */
    const coh_tensor mask = coh_mask_of(inputs[0]);
    const coh_tensor x = mask.id ? coh_where(mask, inputs[0], coh_scalar(-1e9)) : inputs[0];
    const coh_tensor y = softmax_over(x, kept_axes(axes));
    outputs[0] = mask.id ? coh_where(mask, y, coh_scalar(0)) : y;
}

#define WITH_DEFAULTS(NAME, KIND, DEFAULTS)                                                       \
    .name = (NAME), .size = sizeof(coh_##KIND##_options),                                         \
    .defaults = &(const coh_##KIND##_options){DEFAULTS}, .float_inputs = true, .map = map_##KIND, \
    .call = call_##KIND

static const layer_class classes[] = {
    {.name = "Activation",
     .takes_float64 = true,
     .mask_rule = MASK_KEPT,
     .size = sizeof(coh_activation_options),
     .map = map_activation,
     .build = build_activation,
     .call = call_activation},
    {WITH_DEFAULTS("ReLU", relu, COH_RELU_DEFAULTS), .mask_rule = MASK_KEPT,
     .prepare = prepare_relu},
    {WITH_DEFAULTS("LeakyReLU", leaky_relu, COH_LEAKY_RELU_DEFAULTS), .mask_rule = MASK_KEPT,
     .prepare = prepare_leaky_relu},
    {WITH_DEFAULTS("ELU", elu, COH_ELU_DEFAULTS), .mask_rule = MASK_KEPT},
    {WITH_DEFAULTS("Softmax", softmax, COH_SOFTMAX_DEFAULTS), .takes_mask = true,
     .mask_rule = MASK_KEPT, .prepare = prepare_softmax},
    /* keras.activations.relu on a symbolic tensor */
    {WITH_DEFAULTS("ReLU", relu, COH_RELU_DEFAULTS), .module = "keras.src.activations.activations"},
};
DEFINE_LAYER_FAMILY(activation_layers, classes);
DEFINE_LAYER(activation_layer, activation, classes[0]);
DEFINE_LAYER(relu_layer, relu, classes[1]);
DEFINE_LAYER(leaky_relu_layer, leaky_relu, classes[2]);
DEFINE_LAYER(elu_layer, elu, classes[3]);
DEFINE_LAYER(softmax_layer, softmax, classes[4]);
