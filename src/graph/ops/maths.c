/* Functions of one float. */
#include "graph/logits.h"
#include "graph/ops/elementwise.h"

#include <cohort/decoder.h>

#include <math.h>

/* Defines coh_NAME and its gradient, an expression in the input x, the result y and the upstream
 * gradient g. One that needs only y lets the back end forget x. */
#define DEFINE_FUNCTION(name, kind, gradient)                                              \
    static coh_tensor name##_gradient(const op_record *applied, int input, coh_tensor g) { \
        const coh_tensor x = applied->inputs[input], y = applied->result;                  \
        (void)x, (void)y;                                                                  \
        return gradient;                                                                   \
    }                                                                                      \
    DEFINE_UNARY(name, kind, FLOATS_ONLY, name##_gradient)

DEFINE_FUNCTION(sqrt, OP_SQRT, coh_div(coh_mul(g, coh_scalar(0.5)), y))
DEFINE_FUNCTION(exp, OP_EXP, coh_mul(g, y))
DEFINE_FUNCTION(expm1, OP_EXPM1, coh_mul(g, coh_add(y, coh_scalar(1))))
DEFINE_FUNCTION(log, OP_LOG, coh_div(g, x))
DEFINE_FUNCTION(log1p, OP_LOG1P, coh_div(g, coh_add(x, coh_scalar(1))))
DEFINE_FUNCTION(sin, OP_SIN, coh_mul(g, coh_cos(x)))
DEFINE_FUNCTION(cos, OP_COS, coh_neg(coh_mul(g, coh_sin(x))))
DEFINE_FUNCTION(tanh, OP_TANH, coh_mul(g, coh_sub(coh_scalar(1), coh_square(y))))
DEFINE_FUNCTION(erf, OP_ERF,
                coh_mul(g, coh_mul(coh_exp(coh_neg(coh_square(x))), coh_scalar(M_2_SQRTPI))))

static coh_tensor gelu_curvature(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor square = coh_square(applied->inputs[input]);
    const coh_tensor density =
        coh_mul(coh_exp(coh_mul(square, coh_scalar(-0.5))), coh_scalar(M_2_SQRTPI * M_SQRT1_2 / 2));
    return coh_mul(upstream, coh_mul(density, coh_sub(coh_scalar(2), square)));
}

/* Composed of erf, GELU would keep a third array for the backward pass and need two more loops. */
static const op_type gelu_slope_op = {OP_GELU_SLOPE, "gelu_slope", gelu_curvature};
DEFINE_FUNCTION(gelu, OP_GELU, coh_mul(g, apply_unary(&gelu_slope_op, FLOATS_ONLY, x)))
DEFINE_FUNCTION(relu, OP_RELU, coh_where(coh_greater(y, coh_scalar(0)), g, coh_scalar(0)))

DEFINE_UNARY(floor, OP_FLOOR, FLOATS_ONLY, NULL)

coh_tensor coh_ceil(coh_tensor x) {
    return OP_NAMED("ceil", coh_neg(coh_floor(coh_neg(x))));
}

DEFINE_UNARY(round, OP_ROUND, FLOATS_ONLY, NULL)

coh_tensor coh_rsqrt(coh_tensor x) {
    return OP_NAMED("rsqrt", coh_div(coh_scalar(1), coh_sqrt(x)));
}

/* max(x, 0) + log(1 + exp(-|x|)). Both terms pick their side by one comparison, so that the
 * derivatives are right at 0 too. */
static coh_tensor softplus(coh_tensor x) {
    const coh_tensor zero = coh_scalar(0), positive = coh_greater(x, zero);
    return coh_add(coh_where(positive, x, zero),
                   coh_log1p(coh_exp(coh_where(positive, coh_neg(x), x))));
}

coh_tensor coh_softplus(coh_tensor x) {
    return OP_NAMED("softplus", softplus(x));
}

static coh_tensor remember_logits(coh_tensor probabilities, coh_tensor logits, int axis) {
    tensor *result = tensor_get(probabilities);
    if (result) {
        result->logits = coh_object_keep(tensor_get(logits));
        result->logits_axis = axis;
    }
    return probabilities;
}

coh_tensor logits_behind(coh_tensor probabilities, int axis) {
    const tensor *result = tensor_get(probabilities);
    return tensor_handle(result && result->logits_axis == axis ? result->logits : NULL);
}

static coh_tensor sigmoid_gradient(const op_record *applied, int input, coh_tensor upstream) {
    (void)input;
    return coh_mul(upstream, coh_mul(applied->result, coh_sub(coh_scalar(1), applied->result)));
}

static const op_type sigmoid_op = {OP_SIGMOID, "sigmoid", sigmoid_gradient};

coh_tensor coh_sigmoid(coh_tensor x) {
    x = coh_read(x);
    return remember_logits(apply_unary(&sigmoid_op, FLOATS_ONLY, x), x, LOGITS_OF_SIGMOID);
}

static coh_tensor below_maximum(coh_tensor x, int axis) {
    x = coh_cast(x, dtype_widened(coh_dtype_of(x)));
    return coh_sub(x, coh_stop_gradient(coh_max(x, COH_KEPT_AXES(axis))));
}

static coh_tensor softmax(coh_tensor x, int axis) {
    x = coh_read(x);
    const coh_tensor weights = coh_exp(below_maximum(x, axis));
    const coh_tensor shares = coh_div(weights, coh_sum(weights, COH_KEPT_AXES(axis)));
    return remember_logits(coh_cast(shares, coh_dtype_of(x)), x,
                           axis < 0 ? axis + coh_rank(x) : axis);
}

coh_tensor coh_softmax(coh_tensor x, int axis) {
    return OP_NAMED("softmax", softmax(x, axis));
}

static coh_tensor log_softmax(coh_tensor x, int axis) {
    const coh_tensor shifted = below_maximum(x, axis);
    return coh_cast(coh_sub(shifted, coh_log(coh_sum(coh_exp(shifted), COH_KEPT_AXES(axis)))),
                    coh_dtype_of(x));
}

coh_tensor coh_log_softmax(coh_tensor x, int axis) {
    return OP_NAMED("log_softmax", log_softmax(x, axis));
}
