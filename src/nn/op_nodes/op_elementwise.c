/* Arithmetic, comparisons and casts. */
#include "nn/formulas.h"
#include "nn/op_nodes/op_node.h"

#include <math.h>

typedef struct unary {
    coh_tensor (*apply)(coh_tensor x);
    coh_dtype operand; /* what it is cast to, if anything */
} unary;

static coh_tensor cast_if_set(coh_tensor x, coh_dtype dtype) {
    return dtype ? coh_cast(x, dtype) : x;
}

static void call_unary(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)inputs;
    const unary *op = self->options;
    outputs[0] = op->apply(cast_if_set(op_node_operand(context, 0), op->operand));
}

static coh_tensor copy(coh_tensor x) {
    return x;
}

static coh_tensor reciprocal(coh_tensor x) {
    return coh_div(coh_scalar(1), x);
}

static coh_tensor exp_base_2(coh_tensor x) {
    return coh_pow(coh_scalar(2), x);
}

static coh_tensor log_base_2(coh_tensor x) {
    return coh_div(coh_log(x), coh_scalar(M_LN2));
}

static coh_tensor log_base_10(coh_tensor x) {
    return coh_div(coh_log(x), coh_scalar(M_LN10));
}

static coh_tensor tangent(coh_tensor x) {
    return coh_div(coh_sin(x), coh_cos(x));
}

static coh_tensor is_infinite(coh_tensor x) {
    return coh_equal(coh_abs(x), coh_scalar(INFINITY));
}

typedef struct binary {
    coh_tensor (*apply)(coh_tensor a, coh_tensor b);
    coh_dtype operands; /* what they are cast to; by default their promoted type */
} binary;

static void call_binary(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                        coh_tensor *outputs) {
    (void)inputs;
    const binary *op = self->options;
    coh_tensor operands[2];
    op_node_operands(context, 0, 2, operands);
    const coh_tensor a = cast_if_set(operands[0], op->operands);
    const coh_tensor b = cast_if_set(operands[1], op->operands);
    outputs[0] = op_node_unless_pairing_rows(op->apply(a, b));
}

static coh_tensor divide_no_nan(coh_tensor a, coh_tensor b) {
    const coh_tensor is_zero = coh_equal(b, coh_scalar(0));
    return coh_where(is_zero, coh_scalar(0), coh_div(a, coh_where(is_zero, coh_scalar(1), b)));
}

static coh_tensor whole_power(coh_tensor x, int64_t exponent) {
    if (exponent <= 1)
        return exponent ? x : coh_ones_like(x);
    const coh_tensor even = coh_square(whole_power(x, exponent / 2));
    return exponent % 2 ? coh_mul(even, x) : even;
}

/* Multiplying is exact for integers, and quicker for small powers of floats. */
static void call_power(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    coh_tensor operands[2];
    op_node_operands(context, 0, 2, operands);
    const bool is_float = coh_dtype_of(operands[0]) == COH_FLOAT32;
    const double exponent = op_node_argument(context, 1)->number;
    if (argument_is_number(op_node_argument(context, 1)) && exponent == floor(exponent) &&
        exponent >= 0 && exponent <= (is_float ? 4 : 0x1p53))
        outputs[0] = whole_power(operands[0], (int64_t)exponent);
    else if (is_float)
        call_binary(self, context, inputs, outputs);
    else
        coh_fail(
            COH_ERROR_UNSUPPORTED,
            "not supported: an integer power, unless the exponent is a plain number from 0 up");
}

static void call_where(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)self, (void)inputs;
    if (!argument_get(context, "x1")->kind || !argument_get(context, "x2")->kind) {
        coh_fail(COH_ERROR_UNSUPPORTED, "not supported: where with a condition alone");
        return;
    }
    coh_tensor values[2];
    op_node_operands(context, 1, 2, values);
    const coh_tensor condition = coh_cast(op_node_operand(context, 0), COH_BOOL);
    outputs[0] = op_node_unless_pairing_rows(coh_where(condition, values[0], values[1]));
}

typedef struct clip {
    double low, high;
} clip;

/* Keras leaves the type of the bounds as it is, and integers must meet integers. */
static void map_bound(config *c, const char *key, double *bound) {
    if (c->writing && dtype_holds(COH_INT32, *bound))
        config_put(c, key, json_object_new_int((int)*bound));
    else
        config_optional_number(c, key, bound, NAN);
}

static void map_clip(coh_layer *self, config *c) {
    clip *op = self->options;
    map_bound(c, "x_min", &op->low);
    map_bound(c, "x_max", &op->high);
}

/* A bound that is None is NaN here, with which no comparison holds. */
static void call_clip(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                      coh_tensor *outputs) {
    (void)inputs;
    const clip *op = self->options;
    const coh_tensor x = op_node_operand(context, 0);
    coh_dtype dtype = promote_types(coh_dtype_of(x), COH_UINT8);
    if (!dtype_holds(dtype, op->low) || !dtype_holds(dtype, op->high))
        dtype = COH_FLOAT32;
    outputs[0] = coh_clip(coh_cast(x, dtype), coh_scalar(op->low), coh_scalar(op->high));
}

static void map_round(coh_layer *self, config *c) {
    config_int(c, "decimals", self->options);
}

static void call_round(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)inputs;
    const int decimals = *(const int *)self->options;
    const coh_tensor x = op_node_operand(context, 0), floats = coh_cast(x, COH_FLOAT32);
    const coh_tensor unit = coh_scalar(pow(10, decimals));
    if (coh_dtype_of(x) != COH_FLOAT32 && decimals >= 0)
        outputs[0] = x;
    else
        outputs[0] = coh_cast(coh_div(coh_round(coh_mul(floats, unit)), unit), coh_dtype_of(x));
}

static void map_typed(coh_layer *self, config *c) {
    op_node_map_dtype(c, "dtype", &((unary *)self->options)->operand);
}

#define UNARY_OF(NAME, MODULE, APPLY, OPERAND, PARAMETER) \
    OP_NODE(NAME, MODULE, unary, APPLY, OPERAND), OP_PARAMETERS(PARAMETER), .call = call_unary
#define UNARY(NAME, APPLY, OPERAND) \
    { UNARY_OF(NAME, NUMPY, APPLY, OPERAND, "x") }
#define TYPED(NAME, MODULE, APPLY) \
    { UNARY_OF(NAME, MODULE, APPLY, ANY, "x"), .map = map_typed }
#define BINARY(NAME, APPLY, OPERANDS)                                             \
    {                                                                             \
        OP_NODE(NAME, NUMPY, binary, APPLY, OPERANDS), OP_PARAMETERS("x1", "x2"), \
            .call = call_binary                                                   \
    }
#define ANY COH_NO_DTYPE

static const layer_class classes[] = {
    UNARY("Abs", coh_abs, ANY),
    UNARY("Absolute", coh_abs, ANY),
    UNARY("Negative", coh_neg, ANY),
    UNARY("Sign", coh_sign, ANY),
    UNARY("Square", coh_square, ANY),
    UNARY("Copy", copy, ANY),
    UNARY("Reciprocal", reciprocal, COH_FLOAT32),
    UNARY("Sqrt", coh_sqrt, COH_FLOAT32),
    UNARY("Exp", coh_exp, COH_FLOAT32),
    UNARY("Exp2", exp_base_2, COH_FLOAT32),
    UNARY("Expm1", coh_expm1, COH_FLOAT32),
    UNARY("Log", coh_log, COH_FLOAT32),
    UNARY("Log1p", coh_log1p, COH_FLOAT32),
    UNARY("Log2", log_base_2, COH_FLOAT32),
    UNARY("Log10", log_base_10, COH_FLOAT32),
    UNARY("Sin", coh_sin, COH_FLOAT32),
    UNARY("Cos", coh_cos, COH_FLOAT32),
    UNARY("Tan", tangent, COH_FLOAT32),
    UNARY("Tanh", coh_tanh, COH_FLOAT32),
    UNARY("Floor", coh_floor, COH_FLOAT32),
    UNARY("Ceil", coh_ceil, COH_FLOAT32),
    UNARY("Isnan", coh_is_nan, ANY),
    UNARY("Isinf", is_infinite, COH_FLOAT32),
    UNARY("Isfinite", coh_is_finite, ANY),
    UNARY("LogicalNot", coh_logical_not, COH_BOOL),
    {UNARY_OF("Rsqrt", MATH, coh_rsqrt, COH_FLOAT32, "x")},
    {UNARY_OF("Erf", MATH, coh_erf, COH_FLOAT32, "x")},
    {UNARY_OF("StopGradient", CORE, coh_stop_gradient, ANY, "variable")},
    TYPED("Cast", CORE, copy),
    TYPED("OnesLike", NUMPY, coh_ones_like),
    TYPED("ZerosLike", NUMPY, coh_zeros_like),

    BINARY("Add", coh_add, ANY),
    BINARY("Subtract", coh_sub, ANY),
    BINARY("Multiply", coh_mul, ANY),
    BINARY("Divide", coh_div, COH_FLOAT32),
    BINARY("TrueDivide", coh_div, COH_FLOAT32),
    BINARY("DivideNoNan", divide_no_nan, COH_FLOAT32),
    BINARY("FloorDivide", coh_floor_div, ANY),
    BINARY("Mod", coh_mod, ANY),
    BINARY("Maximum", coh_maximum, ANY),
    BINARY("Minimum", coh_minimum, ANY),
    BINARY("Equal", coh_equal, ANY),
    BINARY("NotEqual", coh_not_equal, ANY),
    BINARY("Less", coh_less, ANY),
    BINARY("LessEqual", coh_less_equal, ANY),
    BINARY("Greater", coh_greater, ANY),
    BINARY("GreaterEqual", coh_greater_equal, ANY),
    BINARY("LogicalAnd", coh_logical_and, COH_BOOL),
    BINARY("LogicalOr", coh_logical_or, COH_BOOL),
    BINARY("LogicalXor", coh_not_equal, COH_BOOL),

    {OP_NODE("Power", NUMPY, binary, coh_pow, ANY), OP_PARAMETERS("x1", "x2"), .call = call_power},
    {.name = "Where", .module = NUMPY, OP_PARAMETERS("condition", "x1", "x2"), .call = call_where},
    {OP_NODE("Clip", NUMPY, clip, NAN, NAN), OP_PARAMETERS("x"), .map = map_clip,
     .call = call_clip},
    {OP_NODE("Round", NUMPY, int, 0), OP_PARAMETERS("x"), .map = map_round, .call = call_round},
};
DEFINE_LAYER_FAMILY(op_elementwise, classes);
