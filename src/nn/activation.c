#include "nn/activation.h"

#include "nn/keras/layer_json.h"
#include "tensor/tensor.h"

#include <cohort/decoder.h>

#include <math.h>
#include <string.h>

static coh_tensor times(coh_tensor x, double factor) {
    return coh_mul(x, coh_scalar(factor));
}

static coh_tensor plus(coh_tensor x, double term) {
    return coh_add(x, coh_scalar(term));
}

static coh_tensor linear(coh_tensor x) {
    return x;
}

static coh_tensor softmax(coh_tensor x) {
    return coh_softmax(x, -1);
}

static coh_tensor log_softmax(coh_tensor x) {
    return coh_log_softmax(x, -1);
}

/* The branch that is not taken sees zero, so that it cannot overflow and spoil the gradient. */
coh_tensor activation_elu(coh_tensor x, double alpha) {
    const coh_tensor positive = coh_greater(x, coh_scalar(0));
    const coh_tensor curve = coh_expm1(coh_where(positive, coh_scalar(0), x));
    return coh_where(positive, x, alpha == 1 ? curve : times(curve, alpha));
}

static coh_tensor elu(coh_tensor x) {
    return activation_elu(x, 1);
}

static coh_tensor selu(coh_tensor x) {
    return times(activation_elu(x, 1.6732632423543772), 1.0507009873554805);
}

static coh_tensor glu(coh_tensor x) {
    const int64_t length = coh_dim(x, -1);
    if (length % 2)
        return FAIL_TENSOR(COH_ERROR_SHAPE, "glu needs a last axis of even length, not %lld",
                           (long long)length);
    return coh_mul(coh_slice(x, -1, 0, length / 2),
                   coh_sigmoid(coh_slice(x, -1, length / 2, length)));
}

static coh_tensor relu6(coh_tensor x) {
    return coh_where(coh_greater_equal(x, coh_scalar(6)), coh_scalar(6), coh_relu(x));
}

coh_tensor activation_leaky_relu(coh_tensor x, double slope) {
    return coh_where(coh_greater(x, coh_scalar(0)), x, times(x, slope));
}

static coh_tensor leaky_relu(coh_tensor x) {
    return activation_leaky_relu(x, 0.2);
}

coh_tensor activation_hard_shrink(coh_tensor x, double threshold) {
    return coh_where(coh_greater(coh_abs(x), coh_scalar(threshold)), x, coh_scalar(0));
}

static coh_tensor hard_shrink(coh_tensor x) {
    return activation_hard_shrink(x, 0.5);
}

coh_tensor activation_soft_shrink(coh_tensor x, double threshold) {
    return coh_sub(x, coh_clip(x, coh_scalar(-threshold), coh_scalar(threshold)));
}

static coh_tensor soft_shrink(coh_tensor x) {
    return activation_soft_shrink(x, 0.5);
}

static coh_tensor hard_sigmoid(coh_tensor x) {
    return coh_div(relu6(plus(x, 3)), coh_scalar(6));
}

static coh_tensor hard_silu(coh_tensor x) {
    return coh_mul(x, hard_sigmoid(x));
}

static coh_tensor hard_tanh(coh_tensor x) {
    return coh_clip(x, coh_scalar(-1), coh_scalar(1));
}

static coh_tensor log_sigmoid(coh_tensor x) {
    return coh_neg(coh_softplus(coh_neg(x)));
}

static coh_tensor mish(coh_tensor x) {
    return coh_mul(x, coh_tanh(coh_softplus(x)));
}

static coh_tensor silu(coh_tensor x) {
    return coh_mul(x, coh_sigmoid(x));
}

static coh_tensor softsign(coh_tensor x) {
    return coh_div(x, plus(coh_abs(x), 1));
}

static coh_tensor sparse_sigmoid(coh_tensor x) {
    return times(plus(hard_tanh(x), 1), 0.5);
}

static coh_tensor sparse_plus(coh_tensor x) {
    return coh_where(coh_less(x, coh_scalar(1)), coh_square(sparse_sigmoid(x)), x);
}

/* The threshold is the greatest (sum - 1) / k over the k largest elements. Comparing all pairs
 * finds those sums without a sort. */
static coh_tensor sparsemax(coh_tensor x) {
    const coh_tensor others = coh_expand_dims(x, -2);
    const coh_tensor chosen =
        coh_cast(coh_greater_equal(others, coh_expand_dims(x, -1)), COH_FLOAT32);
    const coh_tensor sums = coh_sum(coh_mul(chosen, others), COH_AXES(-1));
    const coh_tensor thresholds = coh_div(plus(sums, -1), coh_sum(chosen, COH_AXES(-1)));
    return coh_relu(coh_sub(x, coh_max(thresholds, COH_KEPT_AXES(-1))));
}

coh_tensor activation_squareplus(coh_tensor x, double b) {
    return times(coh_add(x, coh_sqrt(plus(coh_square(x), b))), 0.5);
}

static coh_tensor squareplus(coh_tensor x) {
    return activation_squareplus(x, 4);
}

static coh_tensor tanh_shrink(coh_tensor x) {
    return coh_sub(x, coh_tanh(x));
}

static const struct {
    const char *name;
    coh_tensor (*apply)(coh_tensor x);
    const char *alias;
} activations[] = {
    [COH_LINEAR] = {"linear", linear, NULL},
    [COH_RELU] = {"relu", coh_relu, NULL},
    [COH_SIGMOID] = {"sigmoid", coh_sigmoid, NULL},
    [COH_SOFTMAX] = {"softmax", softmax, NULL},
    [COH_TANH] = {"tanh", coh_tanh, NULL},
    [COH_CELU] = {"celu", elu, NULL},
    [COH_ELU] = {"elu", elu, NULL},
    [COH_EXPONENTIAL] = {"exponential", coh_exp, NULL},
    [COH_GELU] = {"gelu", coh_gelu, NULL},
    [COH_GLU] = {"glu", glu, NULL},
    [COH_HARD_SHRINK] = {"hard_shrink", hard_shrink, NULL},
    [COH_HARD_SIGMOID] = {"hard_sigmoid", hard_sigmoid, NULL},
    [COH_HARD_SILU] = {"hard_silu", hard_silu, "hard_swish"},
    [COH_HARD_TANH] = {"hard_tanh", hard_tanh, NULL},
    [COH_LEAKY_RELU] = {"leaky_relu", leaky_relu, NULL},
    [COH_LOG_SIGMOID] = {"log_sigmoid", log_sigmoid, NULL},
    [COH_LOG_SOFTMAX] = {"log_softmax", log_softmax, NULL},
    [COH_MISH] = {"mish", mish, NULL},
    [COH_RELU6] = {"relu6", relu6, NULL},
    [COH_SELU] = {"selu", selu, NULL},
    [COH_SILU] = {"silu", silu, "swish"},
    [COH_SOFT_SHRINK] = {"soft_shrink", soft_shrink, NULL},
    [COH_SOFTPLUS] = {"softplus", coh_softplus, NULL},
    [COH_SOFTSIGN] = {"softsign", softsign, NULL},
    [COH_SPARSE_PLUS] = {"sparse_plus", sparse_plus, NULL},
    [COH_SPARSE_SIGMOID] = {"sparse_sigmoid", sparse_sigmoid, NULL},
    [COH_SPARSEMAX] = {"sparsemax", sparsemax, NULL},
    [COH_SQUAREPLUS] = {"squareplus", squareplus, NULL},
    [COH_TANH_SHRINK] = {"tanh_shrink", tanh_shrink, NULL},
};

/* From here up, a value is the index of a sublayer. */
enum { FIRST_SUBLAYER = 1000 };

static coh_layer *activation_layer(const coh_layer *self, coh_activation activation) {
    const size_t index = (unsigned)activation - FIRST_SUBLAYER;
    return index < self->sublayers.count ? self->sublayers.items[index].layer : NULL;
}

static coh_status check_activation(coh_activation activation) {
    if ((unsigned)activation < COUNT_OF(activations))
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "%d is no activation", activation);
}

coh_tensor coh_activate(coh_activation activation, coh_tensor x) {
    if (check_activation(activation) != COH_OK || !tensor_get(x))
        return INVALID_TENSOR;
    return activations[activation].apply(x);
}

/* False for a name that Keras's activations do not have. */
static bool activation_named(const char *name, coh_activation *activation) {
    for (size_t i = 0; i < COUNT_OF(activations); i++)
        if (strcmp(name, activations[i].name) == 0 ||
            (activations[i].alias && strcmp(name, activations[i].alias) == 0)) {
            *activation = (coh_activation)i;
            return true;
        }
    return false;
}

static void write_activation(const coh_layer *self, config *c, const char *key,
                             coh_activation activation) {
    coh_layer *inner = activation_layer(self, activation);
    if (inner)
        config_put(c, key, layer_to_json(c->session, inner, coh_layer_name(inner)));
    else if (check_activation(activation) == COH_OK)
        config_put(c, key, json_object_new_string(activations[activation].name));
}

void activation_map(coh_layer *self, config *c, const char *key, coh_activation *activation) {
    if (c->writing)
        write_activation(self, c, key, *activation);
    config_object opened;
    if (!config_take_object(c, key, "an activation", &opened))
        return;
    if (opened.config) {
        const size_t index = self->sublayers.count;
        coh_layer *inner = layer_from_json(c->session, json_member(c->json, key));
        if (inner && layer_add_sublayer(self, key, inner) == COH_OK)
            *activation = (coh_activation)(FIRST_SUBLAYER + index);
    } else if (opened.is_custom || !activation_named(opened.class_name, activation)) {
        config_refuse(c, "activation %s", opened.class_name);
    }
}

coh_status activation_build(coh_layer *self, coh_activation activation, const coh_spec *input) {
    coh_layer *inner = activation_layer(self, activation);
    if (!inner)
        return check_activation(activation);
    if (inner->min_inputs != 1 || inner->outputs != 1 || inner->type->module)
        return coh_fail(COH_ERROR_DATA, "%s cannot serve as an activation", inner->type->name);
    return layer_build(inner, input, 1);
}

coh_tensor activation_apply(coh_context *context, coh_activation activation, coh_tensor x) {
    coh_tensor y = INVALID_TENSOR;
    const coh_layer *inner = activation_layer(context->layer, activation);
    if (inner)
        layer_call_sublayer(context, inner, &x, 1, &y);
    else
        y = coh_activate(activation, x);
    return y;
}
