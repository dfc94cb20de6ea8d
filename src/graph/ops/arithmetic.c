#include "graph/ops/elementwise.h"
#include "graph/tape.h"

/* Summing first leaves fewer elements to negate. */
static coh_tensor negated_for(coh_tensor input, coh_tensor gradient) {
    coh_axes axes = broadcast_axes(gradient, coh_shape_of(input));
    axes.keep_dims = true;
    return coh_neg(coh_sum(gradient, axes));
}

static coh_tensor add_gradient(const op_record *applied, int input, coh_tensor upstream) {
    return input == 1 && applied->op.type->kind == OP_SUB
               ? negated_for(applied->inputs[1], upstream)
               : upstream;
}

DEFINE_BINARY(add, OP_ADD, NUMBERS_ONLY, add_gradient)
DEFINE_BINARY(sub, OP_SUB, NUMBERS_ONLY, add_gradient)

static coh_tensor mul_gradient(const op_record *applied, int input, coh_tensor upstream) {
    return coh_mul(upstream, applied->inputs[1 - input]);
}

DEFINE_BINARY(mul, OP_MUL, NUMBERS_ONLY, mul_gradient)

coh_tensor coh_square(coh_tensor x) {
    return OP_NAMED("square", coh_mul(x, x));
}

static coh_tensor div_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor scaled = coh_div(upstream, applied->inputs[1]);
    return input == 0 ? scaled : negated_for(applied->inputs[1], coh_mul(scaled, applied->result));
}

DEFINE_BINARY(div, OP_DIV, FLOATS_ONLY, div_gradient)

static coh_tensor mod_gradient(const op_record *applied, int input, coh_tensor upstream) {
    if (input == 0)
        return upstream;
    return coh_neg(coh_mul(upstream, coh_floor_div(applied->inputs[0], applied->inputs[1])));
}

DEFINE_BINARY(floor_div, OP_FLOOR_DIV, NUMBERS_ONLY, NULL)
DEFINE_BINARY(mod, OP_MOD, NUMBERS_ONLY, mod_gradient)

/* The two `where`s keep 0 * infinity out of x^0 and 0^y. */
static coh_tensor pow_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor base = applied->inputs[0], exponent = applied->inputs[1];
    const coh_tensor zero = coh_scalar(0), one = coh_scalar(1);
    if (input == 1) {
        const coh_tensor positive = coh_where(coh_greater(base, zero), base, one);
        return coh_mul(upstream, coh_mul(applied->result, coh_log(positive)));
    }
    const coh_tensor lowered = coh_where(coh_equal(exponent, zero), one, coh_sub(exponent, one));
    return coh_mul(upstream, coh_mul(exponent, coh_pow(base, lowered)));
}

DEFINE_BINARY(pow, OP_POW, FLOATS_ONLY, pow_gradient)

static coh_tensor atan2_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor y = applied->inputs[0], x = applied->inputs[1];
    return coh_div(coh_mul(upstream, input == 0 ? x : coh_neg(y)),
                   coh_add(coh_square(x), coh_square(y)));
}

DEFINE_BINARY(atan2, OP_ATAN2, FLOATS_ONLY, atan2_gradient)

static coh_tensor extreme_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor own = applied->inputs[input], other = applied->inputs[1 - input];
    const coh_tensor wins =
        applied->op.type->kind == OP_MAXIMUM ? coh_greater(own, other) : coh_less(own, other);
    const coh_tensor half = coh_mul(upstream, coh_scalar(0.5));
    return coh_where(wins, upstream, coh_where(coh_equal(own, other), half, coh_scalar(0)));
}

DEFINE_BINARY(maximum, OP_MAXIMUM, ANY_TYPE, extreme_gradient)
DEFINE_BINARY(minimum, OP_MINIMUM, ANY_TYPE, extreme_gradient)

static coh_tensor clip(coh_tensor x, coh_tensor low, coh_tensor high) {
    const coh_tensor raised = coh_where(coh_less(x, low), low, x);
    return coh_where(coh_greater(raised, high), high, raised);
}

coh_tensor coh_clip(coh_tensor x, coh_tensor low, coh_tensor high) {
    return OP_NAMED("clip", clip(x, low, high));
}

static coh_tensor neg_gradient(const op_record *applied, int input, coh_tensor upstream) {
    (void)applied, (void)input;
    return coh_neg(upstream);
}

static coh_tensor abs_gradient(const op_record *applied, int input, coh_tensor upstream) {
    return coh_mul(upstream, coh_sign(applied->inputs[input]));
}

DEFINE_UNARY(neg, OP_NEG, NUMBERS_ONLY, neg_gradient)
DEFINE_UNARY(abs, OP_ABS, NUMBERS_ONLY, abs_gradient)
DEFINE_UNARY(sign, OP_SIGN, NUMBERS_ONLY, NULL)
