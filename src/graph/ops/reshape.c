/* Ops that keep every element and change the axes. */
#include "graph/op.h"

static coh_tensor reshape_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_spec spec = spec_of(applied->inputs[input]);
    return op_apply_to(&applied->op, &spec, &upstream, 1);
}

static const op_type reshape_op = {OP_RESHAPE, "reshape", reshape_gradient};

static coh_tensor reshape_to(const tensor *x, const coh_shape *shape) {
    if (shape_equal(&x->spec.shape, shape))
        return op_unchanged(x);
    return op_apply(&(op){.type = &reshape_op}, &(coh_spec){x->spec.dtype, *shape}, &x, 1);
}

/* Gives the last -1 whatever is left: as a plain extent if the batch axes are all accounted for,
 * or else as a multiple of the batch. */
static void fill_open_extent(const coh_shape *from, coh_shape *to) {
    int open = to->rank - 1;
    while (open >= 0 && to->dims[open] != -1)
        open--;
    const int64_t rest = shape_count(to);
    if (open < 0 || rest == 0)
        return;
    const bool is_plain =
        __builtin_popcount(shape_batch_axes(to)) > __builtin_popcount(shape_batch_axes(from));
    to->dims[open] = shape_count(from) / rest * (is_plain ? 1 : -1);
}

/* Each batch axis must have as many elements in front of it as before, so that a back end which
 * pads the batch finds the padding where it was. */
static bool batch_axes_stay(const coh_shape *from, const coh_shape *to) {
    unsigned before = shape_batch_axes(from), after = shape_batch_axes(to);
    for (; before && after; before &= before - 1, after &= after - 1)
        if (shape_span(from, 0, __builtin_ctz(before)) != shape_span(to, 0, __builtin_ctz(after)))
            return false;
    return !before && !after;
}

coh_tensor coh_reshape(coh_tensor x, coh_shape shape) {
    const tensor *operand = op_operand(x);
    if (!operand || shape_check(&shape, true) != COH_OK)
        return INVALID_TENSOR;
    const coh_shape *from = &operand->spec.shape;
    coh_shape to = shape;
    fill_open_extent(from, &to);
    if (shape_count(from) != shape_count(&to) || !batch_axes_stay(from, &to))
        return OP_FAIL("reshape: cannot turn shape %s into %s", describe_shape(from).text,
                       describe_request(&shape).text);
    return reshape_to(operand, &to);
}

coh_tensor coh_expand_dims(coh_tensor x, int axis) {
    const tensor *operand = op_operand(x);
    const coh_shape *shape = operand ? &operand->spec.shape : NULL;
    if (!shape || shape_resolve_axis("expand_dims", shape, shape->rank + 1, &axis) != COH_OK)
        return INVALID_TENSOR;
    if (shape->rank == COH_MAX_RANK)
        return OP_FAIL("expand_dims: shape %s has the most axes possible",
                       describe_shape(shape).text);
    const coh_shape result = shape_insert(shape, axis, 1);
    return reshape_to(operand, &result);
}

coh_tensor coh_squeeze(coh_tensor x, int axis) {
    const tensor *operand = op_operand(x);
    const coh_shape *shape = operand ? &operand->spec.shape : NULL;
    if (!shape || shape_resolve_axis("squeeze", shape, shape->rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    if (shape->dims[axis] != 1)
        return OP_FAIL("squeeze: axis %d of shape %s is not of length 1", axis,
                       describe_shape(shape).text);
    const coh_shape result = shape_remove(shape, axis);
    return reshape_to(operand, &result);
}

static coh_tensor transpose_gradient(const op_record *applied, int input, coh_tensor upstream) {
    coh_axes inverse = {.count = coh_rank(applied->inputs[input])};
    for (int axis = 0; axis < inverse.count; axis++)
        inverse.axes[applied->op.order[axis]] = axis;
    return coh_transpose(upstream, inverse);
}

static const op_type transpose_op = {OP_TRANSPOSE, "transpose", transpose_gradient};

coh_tensor coh_transpose(coh_tensor x, coh_axes order) {
    const tensor *operand = op_operand(x);
    if (!operand)
        return INVALID_TENSOR;
    const coh_shape *shape = &operand->spec.shape;
    if (order.count >= 0 && order.count != shape->rank)
        return OP_FAIL("transpose: %d axes are given for shape %s", order.count,
                       describe_shape(shape).text);
    op what = {.type = &transpose_op};
    coh_spec result = operand->spec;
    unsigned seen = 0;
    bool moves_elements = false;
    for (int i = 0, last_long = -1; i < shape->rank; i++) {
        int axis = order.count < 0 ? shape->rank - 1 - i : order.axes[i];
        if (shape_resolve_axis("transpose", shape, shape->rank, &axis) != COH_OK)
            return INVALID_TENSOR;
        if (seen >> axis & 1)
            return OP_FAIL("transpose: axis %d of shape %s is given twice", axis,
                           describe_shape(shape).text);
        seen |= 1U << axis;
        what.order[i] = (int8_t)axis;
        result.shape.dims[i] = shape->dims[axis];
        if (shape->dims[axis] != 1) {
            moves_elements |= axis < last_long;
            last_long = axis;
        }
    }
    return moves_elements ? op_apply(&what, &result, &operand, 1)
                          : reshape_to(operand, &result.shape);
}

coh_tensor coh_move_axis(coh_tensor x, int from, int to) {
    const coh_shape shape = coh_shape_of(x);
    if (shape_resolve_axis("move_axis", &shape, shape.rank, &from) != COH_OK ||
        shape_resolve_axis("move_axis", &shape, shape.rank, &to) != COH_OK)
        return INVALID_TENSOR;
    coh_axes order = {.count = shape.rank};
    for (int i = 0; i < shape.rank; i++) {
        const int among_others = i - (i > to);
        order.axes[i] = i == to ? from : among_others + (among_others >= from);
    }
    return coh_transpose(x, order);
}

static const op_type broadcast_op = {OP_BROADCAST, "broadcast_to", op_pass_gradient};

coh_tensor coh_broadcast_to(coh_tensor x, coh_shape shape) {
    const tensor *operand = op_operand(x);
    if (!operand || shape_check(&shape, true) != COH_OK)
        return INVALID_TENSOR;
    coh_shape joined;
    if (!shape_broadcast(&operand->spec.shape, &shape, &joined) || !shape_equal(&joined, &shape))
        return OP_FAIL("broadcast_to: cannot stretch shape %s to %s",
                       describe_shape(&operand->spec.shape).text, describe_shape(&shape).text);
    if (shape_equal(&operand->spec.shape, &shape))
        return op_unchanged(operand);
    return op_apply(&(op){.type = &broadcast_op}, &(coh_spec){operand->spec.dtype, shape}, &operand,
                    1);
}
