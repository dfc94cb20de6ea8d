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

static const op_type add_op = {OP_ADD, "add", add_gradient};
static const op_type sub_op = {OP_SUB, "sub", add_gradient};

coh_tensor coh_add(coh_tensor a, coh_tensor b) {
    return apply_binary(&add_op, NUMBERS_ONLY, a, b);
}

coh_tensor coh_sub(coh_tensor a, coh_tensor b) {
    return apply_binary(&sub_op, NUMBERS_ONLY, a, b);
}

static coh_tensor mul_gradient(const op_record *applied, int input, coh_tensor upstream) {
    return coh_mul(upstream, applied->inputs[1 - input]);
}

static const op_type mul_op = {OP_MUL, "mul", mul_gradient};

coh_tensor coh_mul(coh_tensor a, coh_tensor b) {
    return apply_binary(&mul_op, NUMBERS_ONLY, a, b);
}

coh_tensor coh_square(coh_tensor x) {
    return OP_NAMED("square", coh_mul(x, x));
}

static coh_tensor div_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor scaled = coh_div(upstream, applied->inputs[1]);
    return input == 0 ? scaled : negated_for(applied->inputs[1], coh_mul(scaled, applied->result));
}

static const op_type div_op = {OP_DIV, "div", div_gradient};

coh_tensor coh_div(coh_tensor a, coh_tensor b) {
    return apply_binary(&div_op, FLOATS_ONLY, a, b);
}

static coh_tensor mod_gradient(const op_record *applied, int input, coh_tensor upstream) {
    if (input == 0)
        return upstream;
    return coh_neg(coh_mul(upstream, coh_floor_div(applied->inputs[0], applied->inputs[1])));
}

static const op_type floor_div_op = {OP_FLOOR_DIV, "floor_div", NULL};
static const op_type mod_op = {OP_MOD, "mod", mod_gradient};

coh_tensor coh_floor_div(coh_tensor a, coh_tensor b) {
    return apply_binary(&floor_div_op, NUMBERS_ONLY, a, b);
}

coh_tensor coh_mod(coh_tensor a, coh_tensor b) {
    return apply_binary(&mod_op, NUMBERS_ONLY, a, b);
}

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

static const op_type pow_op = {OP_POW, "pow", pow_gradient};

coh_tensor coh_pow(coh_tensor base, coh_tensor exponent) {
    return apply_binary(&pow_op, FLOATS_ONLY, base, exponent);
}

static coh_tensor atan2_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor y = applied->inputs[0], x = applied->inputs[1];
    return coh_div(coh_mul(upstream, input == 0 ? x : coh_neg(y)),
                   coh_add(coh_square(x), coh_square(y)));
}

static const op_type atan2_op = {OP_ATAN2, "atan2", atan2_gradient};

coh_tensor coh_atan2(coh_tensor y, coh_tensor x) {
    return apply_binary(&atan2_op, FLOATS_ONLY, y, x);
}

static coh_tensor extreme_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor own = applied->inputs[input], other = applied->inputs[1 - input];
    const coh_tensor wins =
        applied->op.type->kind == OP_MAXIMUM ? coh_greater(own, other) : coh_less(own, other);
    const coh_tensor half = coh_mul(upstream, coh_scalar(0.5));
    return coh_where(wins, upstream, coh_where(coh_equal(own, other), half, coh_scalar(0)));
}

static const op_type maximum_op = {OP_MAXIMUM, "maximum", extreme_gradient};
static const op_type minimum_op = {OP_MINIMUM, "minimum", extreme_gradient};

coh_tensor coh_maximum(coh_tensor a, coh_tensor b) {
    return apply_binary(&maximum_op, ANY_TYPE, a, b);
}

coh_tensor coh_minimum(coh_tensor a, coh_tensor b) {
    return apply_binary(&minimum_op, ANY_TYPE, a, b);
}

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

static const op_type neg_op = {OP_NEG, "neg", neg_gradient};
static const op_type abs_op = {OP_ABS, "abs", abs_gradient};
static const op_type sign_op = {OP_SIGN, "sign", NULL};

coh_tensor coh_neg(coh_tensor x) {
    return apply_unary(&neg_op, NUMBERS_ONLY, x);
}

coh_tensor coh_abs(coh_tensor x) {
    return apply_unary(&abs_op, NUMBERS_ONLY, x);
}

coh_tensor coh_sign(coh_tensor x) {
    return apply_unary(&sign_op, NUMBERS_ONLY, x);
}
