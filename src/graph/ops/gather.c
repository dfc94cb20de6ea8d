/* Ops that pick elements by index. */
#include "graph/ops/gather.h"

#include "graph/op.h"

static const op_type gather_op, scatter_add_op;

/* Gathering and scattering are each other's transpose. */
static coh_tensor index_gradient(const op_record *applied, int input, coh_tensor upstream) {
    op transposed = applied->op;
    transposed.type = applied->op.type == &gather_op ? &scatter_add_op : &gather_op;
    const coh_spec spec = spec_of(applied->inputs[input]);
    return op_apply_to(&transposed, &spec, (coh_tensor[]){upstream, applied->inputs[1]}, 2);
}

static const op_type gather_op = {OP_GATHER, "gather", index_gradient};
static const op_type scatter_add_op = {OP_SCATTER_ADD, "scatter_add", index_gradient};

/* The kernels take int64 only; the cast fuses with whatever makes the indices. */
static const tensor *index_operand(const char *name, coh_tensor indices) {
    const tensor *operand = op_operand(indices);
    if (operand && !dtype_is_integer(operand->spec.dtype) &&
        !(operand->is_literal && dtype_holds(COH_INT64, operand->literal)))
        return FAIL_NULL(COH_ERROR_SHAPE, "%s: indices must be integers, but are %s", name,
                         describe_spec(&operand->spec).text);
    return op_operand(op_guard_indices(coh_cast(tensor_handle(operand), COH_INT64)));
}

static coh_tensor gather(coh_tensor x, coh_tensor indices, int axis, int shared_axes) {
    const tensor *operands[] = {op_operand(x), index_operand("gather", indices)};
    if (!operands[0] || !operands[1])
        return INVALID_TENSOR;
    const coh_shape *source = &operands[0]->spec.shape, *picks = &operands[1]->spec.shape;
    if (shape_resolve_axis("gather", source, source->rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    if (source->rank - 1 + picks->rank - shared_axes > COH_MAX_RANK)
        return OP_FAIL("gather: shapes %s and %s give too many axes", describe_shape(source).text,
                       describe_shape(picks).text);
    coh_spec result = {operands[0]->spec.dtype, shape_remove(source, axis)};
    for (int i = picks->rank - 1; i >= shared_axes; i--)
        result.shape = shape_insert(&result.shape, axis, picks->dims[i]);
    return op_apply(&(op){&gather_op, .axis = axis, .shared_axes = shared_axes}, &result, operands,
                    2);
}

coh_tensor coh_gather(coh_tensor x, coh_tensor indices, int axis) {
    return gather(x, indices, axis, 0);
}

coh_tensor gather_in_each_row(coh_tensor x, coh_tensor indices) {
    return gather(x, indices, 1, 1);
}

coh_tensor coh_take_along_axis(coh_tensor x, coh_tensor indices, int axis) {
    const coh_shape shape = coh_shape_of(x), picks = coh_shape_of(indices);
    if (shape_resolve_axis("take_along_axis", &shape, shape.rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    coh_shape others = picks;
    others.dims[axis] = shape.dims[axis];
    if (!shape_equal(&others, &shape))
        return OP_FAIL("take_along_axis: shapes %s and %s differ outside axis %d",
                       describe_shape(&shape).text, describe_shape(&picks).text, axis);
    const coh_tensor taken =
        gather(coh_move_axis(x, axis, -1), coh_move_axis(indices, axis, -1), -1, shape.rank - 1);
    return coh_move_axis(taken, -1, axis);
}

coh_tensor coh_scatter_add(coh_tensor updates, coh_tensor indices, int64_t rows) {
    const tensor *operands[] = {op_operand(updates), index_operand("scatter_add", indices)};
    if (!operands[0] || !operands[1])
        return INVALID_TENSOR;
    const coh_shape *picks = &operands[1]->spec.shape;
    coh_spec result = operands[0]->spec;
    bool fits = result.dtype != COH_BOOL && result.shape.rank >= picks->rank;
    for (int i = 0; fits && i < picks->rank; i++) {
        fits = result.shape.dims[0] == picks->dims[i];
        result.shape = shape_remove(&result.shape, 0);
    }
    if (!fits || result.shape.rank == COH_MAX_RANK)
        return OP_FAIL("scatter_add: cannot add %s at indices of shape %s",
                       describe_spec(&operands[0]->spec).text, describe_shape(picks).text);
    result.shape = shape_insert(&result.shape, 0, rows);
    return op_apply(&(op){.type = &scatter_add_op}, &result, operands, 2);
}

/* A start at which `length` elements fit along the axis, as int64. */
static coh_tensor clamp_start(coh_tensor x, int axis, coh_tensor start, int64_t length) {
    const tensor *given = index_operand("the start", start);
    const int64_t extent = coh_dim(x, axis);
    if (!given)
        return INVALID_TENSOR;
    if (given->spec.shape.rank != 0)
        return OP_FAIL("the start must be a scalar, not %s", describe_spec(&given->spec).text);
    if (extent >= 0 && length > extent)
        return OP_FAIL("%lld elements do not fit an axis of length %lld", (long long)length,
                       (long long)extent);
    const coh_tensor taken =
        length < 0 ? coh_extent(coh_range(length), 0) : coh_scalar((double)length);
    return coh_maximum(coh_minimum(given->handle, coh_sub(coh_extent(x, axis), taken)),
                       coh_scalar(0));
}

static coh_tensor places_up_to(int64_t length) {
    return coh_cast(coh_range(length), COH_INT64);
}

coh_tensor coh_dynamic_slice(coh_tensor x, int axis, coh_tensor start, int64_t length) {
    return OP_NAMED(
        "dynamic_slice",
        coh_gather(x, coh_add(places_up_to(length), clamp_start(x, axis, start, length)), axis));
}

/* As a `where`, it fuses with its neighbours and updates a variable in place. */
static coh_tensor update_slice(coh_tensor x, int axis, coh_tensor start, coh_tensor update) {
    const coh_spec whole = spec_of(x), part = spec_of(update);
    if (shape_resolve_axis("its operand", &whole.shape, whole.shape.rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    const int64_t length = part.shape.dims[axis];
    coh_spec others = part;
    others.shape.dims[axis] = whole.shape.dims[axis];
    if (!spec_equal(&others, &whole) || length < 0)
        return OP_FAIL("cannot put %s into %s along axis %d", describe_spec(&part).text,
                       describe_spec(&whole).text, axis);
    if (length == 0)
        return coh_read(x);
    const coh_tensor places =
        coh_sub(places_up_to(whole.shape.dims[axis]), clamp_start(x, axis, start, length));
    const coh_tensor nearest = coh_clip(places, coh_scalar(0), coh_scalar((double)length - 1));
    coh_tensor is_inside = coh_equal(places, nearest);
    for (int after = axis + 1; after < whole.shape.rank; after++)
        is_inside = coh_expand_dims(is_inside, -1);
    return coh_where(is_inside, length == 1 ? update : coh_gather(update, nearest, axis), x);
}

coh_tensor coh_dynamic_update_slice(coh_tensor x, int axis, coh_tensor start, coh_tensor update) {
    return OP_NAMED("dynamic_update_slice", update_slice(x, axis, start, update));
}
