/* The elementwise shape rule, and the ops that choose or convert without arithmetic. */
#include "graph/ops/elementwise.h"

#include "base/error.h"
#include "graph/tape.h"
#include "graph/trace.h"

#include <math.h>
#include <string.h>

static coh_status check_type(const char *name, accepted_types accepted, const tensor *x) {
    const bool is_bool = x->spec.dtype == COH_BOOL;
    if (accepted == FLOATS_ONLY)
        return op_require_float(name, x);
    if (accepted == INTEGERS_ONLY && !dtype_is_integer(x->spec.dtype))
        return coh_fail(COH_ERROR_SHAPE, "%s: needs integers, but got %s", name,
                        describe_spec(&x->spec).text);
    if (accepted == ANY_TYPE || is_bool == (accepted == BOOLS_ONLY))
        return COH_OK;
    return coh_fail(COH_ERROR_SHAPE, "%s: needs %s, but got %s; convert it with coh_cast", name,
                    is_bool ? "numbers" : "bool", describe_spec(&x->spec).text);
}

coh_tensor apply_unary(const op_type *type, accepted_types accepted, coh_tensor x) {
    const tensor *operand = op_operand(x);
    if (!operand || check_type(type->name, accepted, operand) != COH_OK)
        return INVALID_TENSOR;
    return op_apply(&(op){.type = type}, &operand->spec, &operand, 1);
}

static const tensor *adapt_literal(const tensor *x, const tensor *other) {
    if (x && other && x->is_literal && other->spec.dtype != COH_FLOAT32 &&
        dtype_holds(other->spec.dtype, x->literal))
        return op_operand(coh_cast(x->handle, other->spec.dtype));
    return x;
}

/* Reads two operands of one type, giving a literal the other's type, and broadcasts their shapes
 * into `joined`. */
static coh_status match_operands(const char *name, coh_tensor a, coh_tensor b,
                                 const tensor *operands[2], coh_spec *joined) {
    const tensor *first = op_operand(a), *second = op_operand(b);
    first = operands[0] = adapt_literal(first, second);
    second = operands[1] = adapt_literal(second, first);
    if (!first || !second)
        return error_pending();
    *joined = first->spec;
    if (first->spec.dtype != second->spec.dtype)
        return coh_fail(COH_ERROR_SHAPE, "%s: %s and %s differ in type; convert one with coh_cast",
                        name, describe_spec(&first->spec).text, describe_spec(&second->spec).text);
    if (!shape_broadcast(&first->spec.shape, &second->spec.shape, &joined->shape))
        return coh_fail(COH_ERROR_SHAPE, "%s: shapes %s and %s do not broadcast", name,
                        describe_shape(&first->spec.shape).text,
                        describe_shape(&second->spec.shape).text);
    return COH_OK;
}

coh_tensor apply_binary(const op_type *type, accepted_types accepted, coh_tensor a, coh_tensor b) {
    const tensor *operands[2];
    coh_spec result;
    if (match_operands(type->name, a, b, operands, &result) != COH_OK ||
        check_type(type->name, accepted, operands[0]) != COH_OK)
        return INVALID_TENSOR;
    if (type->kind == OP_EQUAL || type->kind == OP_LESS || type->kind == OP_LESS_EQUAL)
        result.dtype = COH_BOOL;
    return op_apply(&(op){.type = type}, &result, operands, 2);
}

static const op_type greater_op = {OP_LESS, "greater", NULL};
static const op_type greater_equal_op = {OP_LESS_EQUAL, "greater_equal", NULL};
static const op_type not_op = {OP_EQUAL, "logical_not", NULL};

DEFINE_BINARY(equal, OP_EQUAL, ANY_TYPE, NULL)

coh_tensor coh_not_equal(coh_tensor a, coh_tensor b) {
    return OP_NAMED("not_equal", coh_logical_not(coh_equal(a, b)));
}

DEFINE_BINARY(less, OP_LESS, ANY_TYPE, NULL)
DEFINE_BINARY(less_equal, OP_LESS_EQUAL, ANY_TYPE, NULL)

coh_tensor coh_greater(coh_tensor a, coh_tensor b) {
    return apply_binary(&greater_op, ANY_TYPE, b, a);
}

coh_tensor coh_greater_equal(coh_tensor a, coh_tensor b) {
    return apply_binary(&greater_equal_op, ANY_TYPE, b, a);
}

coh_tensor coh_is_nan(coh_tensor x) {
    return coh_not_equal(x, x);
}

coh_tensor coh_is_finite(coh_tensor x) {
    return coh_less(coh_abs(op_wide_float(x)), coh_scalar(INFINITY));
}

DEFINE_BINARY(logical_and, OP_MINIMUM, BOOLS_ONLY, NULL)
DEFINE_BINARY(logical_or, OP_MAXIMUM, BOOLS_ONLY, NULL)

coh_tensor coh_logical_not(coh_tensor x) {
    return apply_binary(&not_op, BOOLS_ONLY, x, coh_scalar(0));
}

static coh_tensor where_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor zero = coh_scalar(0);
    return coh_where(applied->inputs[0], input == 1 ? upstream : zero,
                     input == 1 ? zero : upstream);
}

static const op_type where_op = {OP_WHERE, "where", where_gradient};

coh_tensor coh_where(coh_tensor condition, coh_tensor if_true, coh_tensor if_false) {
    const tensor *operands[3] = {op_operand(condition)};
    coh_spec result;
    if (!operands[0] || check_type("where", BOOLS_ONLY, operands[0]) != COH_OK ||
        match_operands("where", if_true, if_false, operands + 1, &result) != COH_OK)
        return INVALID_TENSOR;
    if (!shape_broadcast(&operands[0]->spec.shape, &result.shape, &result.shape))
        return OP_FAIL("where: the condition's shape %s and the values' %s do not broadcast",
                       describe_shape(&operands[0]->spec.shape).text,
                       describe_shape(&result.shape).text);
    return op_apply(&(op){.type = &where_op}, &result, operands, 3);
}

static coh_tensor cast_gradient(const op_record *applied, int input, coh_tensor upstream) {
    return coh_cast(upstream, coh_dtype_of(applied->inputs[input]));
}

static const op_type cast_op = {OP_CAST, "cast", cast_gradient};

/* A literal knows more digits than its float32 does. */
static coh_tensor cast_literal(const tensor *literal, coh_dtype dtype) {
    const tensor *made = tensor_get(op_scalar(dtype, literal->literal));
    return made && tapes_record(&(op){.type = &cast_op}, &literal, 1, made) == COH_OK
               ? made->handle
               : INVALID_TENSOR;
}

coh_tensor coh_cast(coh_tensor x, coh_dtype dtype) {
    const tensor *operand = op_operand(x);
    if (!operand || operand->spec.dtype == dtype)
        return op_unchanged(operand);
    if (operand->is_literal && dtype_check(dtype) == COH_OK && dtype_holds(dtype, operand->literal))
        return cast_literal(operand, dtype);
    /* A back end casts a narrow type only to and from its wide one. */
    const coh_dtype from = operand->spec.dtype, wide = dtype_widened(dtype);
    x = operand->handle;
    if (dtype_widened(from) != from && dtype_widened(from) != dtype)
        return coh_cast(coh_cast(x, dtype_widened(from)), dtype);
    if (wide != dtype && wide != from) {
        x = coh_cast(x, wide);
        if (dtype_is_float(from) && dtype_is_integer(dtype))
            x = coh_minimum(coh_maximum(x, coh_scalar((double)dtype_lowest(dtype))),
                            coh_scalar((double)dtype_highest(dtype)));
    }
    return op_apply_to(&(op){.type = &cast_op}, &(coh_spec){dtype, operand->spec.shape}, &x, 1);
}

/* Tapes know a tensor by its handle, so a second handle to the same value has no history. */
coh_tensor coh_stop_gradient(coh_tensor x) {
    const tensor *operand = op_operand(x);
    static const op_type stop_op = {OP_CAST, "stop_gradient", NULL}; /* only a log sees it */
    tensor *alias = operand ? tensor_over(operand->kind, &operand->spec, operand->storage) : NULL;
    if (!alias)
        return INVALID_TENSOR;
    alias->device = operand->device;
    alias->trace = operand->trace;
    alias->node = operand->node;
    return tapes_record(&(op){.type = &stop_op}, &operand, 1, alias) == COH_OK ? alias->handle
                                                                               : INVALID_TENSOR;
}

static const op_type check_op = {OP_CHECK, "check", NULL};

coh_status coh_check(coh_tensor condition, coh_tensor shown, coh_status status,
                     const char *message) {
    const tensor *truth = op_operand(condition);
    if (!truth || !message)
        return error_invalid("the message");
    TRY(check_type("check", BOOLS_ONLY, truth));
    const trace *open = trace_current();
    const coh_tensor inputs[] = {
        open && open->guard.id ? coh_logical_or(truth->handle, coh_logical_not(open->guard))
                               : truth->handle,
        coh_broadcast_to(shown, truth->spec.shape),
        coh_tensor_from(COH_UINT8, COH_SHAPE((int64_t)strlen(message) + 1), message)};
    const coh_tensor done =
        op_apply_to(&(op){&check_op, .index = status}, &(coh_spec){COH_BOOL, {0}}, inputs, 3);
    return done.id ? COH_OK : error_pending();
}
