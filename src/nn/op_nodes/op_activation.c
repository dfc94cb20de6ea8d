/* The activations of keras.ops, with their parameters. */
#include "nn/activation.h"
#include "nn/formulas.h"
#include "nn/op_nodes/op_node.h"

#include <cohort/decoder.h>

#include <math.h>

static coh_tensor float_operand(const coh_context *context) {
    return coh_cast(op_node_operand(context, 0), COH_FLOAT32);
}

/* The class's variant is the coh_activation. */
static void call_plain(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)inputs;
    outputs[0] = coh_activate((coh_activation)self->type->variant, float_operand(context));
}

typedef struct tuned {
    coh_tensor (*apply)(coh_tensor x, double parameter);
    const char *key;
    double parameter;
} tuned;

static void map_tuned(coh_layer *self, config *c) {
    tuned *op = self->options;
    config_number(c, op->key, &op->parameter);
}

static void call_tuned(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)inputs;
    const tuned *op = self->options;
    outputs[0] = op->apply(float_operand(context), op->parameter);
}

static coh_tensor celu(coh_tensor x, double alpha) {
    const coh_tensor positive = coh_greater(x, coh_scalar(0));
    const coh_tensor scaled = coh_div(coh_where(positive, coh_scalar(0), x), coh_scalar(alpha));
    return coh_where(positive, x, coh_mul(coh_expm1(scaled), coh_scalar(alpha)));
}

static void map_gelu(coh_layer *self, config *c) {
    config_bool(c, "approximate", self->options);
}

static void call_gelu(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                      coh_tensor *outputs) {
    (void)inputs;
    const coh_tensor x = float_operand(context);
    outputs[0] = *(const bool *)self->options ? coh_gelu_tanh(x) : coh_gelu(x);
}

typedef struct threshold {
    double threshold, default_value;
} threshold;

static void map_threshold(coh_layer *self, config *c) {
    threshold *op = self->options;
    config_number(c, "threshold", &op->threshold);
    config_number(c, "default_value", &op->default_value);
}

static void call_threshold(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    (void)inputs;
    const threshold *op = self->options;
    const coh_tensor x = float_operand(context);
    outputs[0] =
        coh_where(coh_greater(x, coh_scalar(op->threshold)), x, coh_scalar(op->default_value));
}

static void map_along(coh_layer *self, config *c) {
    coh_axes *axes = self->options;
    op_node_map_axes(c, "axis", axes);
    if (axes->count < 1 || (axes->count > 1 && self->type->variant != COH_SOFTMAX))
        config_refuse_value(c, "axis");
}

/* The class's variant is the coh_activation. */
static void call_along(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)inputs;
    const coh_axes *axes = self->options;
    const coh_activation activation = (coh_activation)self->type->variant;
    const coh_tensor x = float_operand(context);
    for (int i = 0; i < axes->count; i++)
        if (op_node_expect_row_axis(x, axes->axes[i]) != COH_OK)
            return;
    const int axis = axes->axes[0];
    outputs[0] =
        activation == COH_SOFTMAX
            ? softmax_over(x, *axes)
            : coh_move_axis(coh_activate(activation, coh_move_axis(x, axis, -1)), -1, axis);
}

#define PLAIN(NAME, ACTIVATION)                                                    \
    {                                                                              \
        .name = (NAME), .module = NN, .variant = (ACTIVATION), OP_PARAMETERS("x"), \
        .call = call_plain                                                         \
    }
#define WITH_OPTIONS(NAME, KIND, TYPE, ...) \
    OP_NODE(NAME, NN, TYPE, __VA_ARGS__), OP_PARAMETERS("x"), .map = map_##KIND, .call = call_##KIND
#define TUNED(NAME, ...) \
    { WITH_OPTIONS(NAME, tuned, tuned, __VA_ARGS__) }
#define ALONG(NAME, ACTIVATION) \
    { WITH_OPTIONS(NAME, along, coh_axes, .count = 1, .axes = {-1}), .variant = (ACTIVATION) }

static const layer_class classes[] = {
    PLAIN("HardSigmoid", COH_HARD_SIGMOID),
    PLAIN("HardSilu", COH_HARD_SILU),
    PLAIN("HardTanh", COH_HARD_TANH),
    PLAIN("LogSigmoid", COH_LOG_SIGMOID),
    PLAIN("Relu", COH_RELU),
    PLAIN("Relu6", COH_RELU6),
    PLAIN("Selu", COH_SELU),
    PLAIN("Sigmoid", COH_SIGMOID),
    PLAIN("Silu", COH_SILU),
    PLAIN("Softplus", COH_SOFTPLUS),
    PLAIN("Softsign", COH_SOFTSIGN),
    PLAIN("SparsePlus", COH_SPARSE_PLUS),
    PLAIN("SparseSigmoid", COH_SPARSE_SIGMOID),
    PLAIN("TanhShrink", COH_TANH_SHRINK),
    TUNED("Celu", celu, "alpha", 1),
    TUNED("Elu", activation_elu, "alpha", 1),
    TUNED("HardShrink", activation_hard_shrink, "threshold", 0.5),
    TUNED("LeakyRelu", activation_leaky_relu, "negative_slope", 0.2),
    TUNED("SoftShrink", activation_soft_shrink, "threshold", 0.5),
    TUNED("Squareplus", activation_squareplus, "b", 4),
    ALONG("Glu", COH_GLU),
    ALONG("LogSoftmax", COH_LOG_SOFTMAX),
    ALONG("Softmax", COH_SOFTMAX),
    ALONG("Sparsemax", COH_SPARSEMAX),
    {WITH_OPTIONS("Gelu", gelu, bool, true)},
    {WITH_OPTIONS("Threshold", threshold, threshold, 0, 0)},
};
DEFINE_LAYER_FAMILY(op_activation, classes);
