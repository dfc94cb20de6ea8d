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
        !(operand->is_literal && dtype_holds(COH_INT64, operand->literal))) {
        coh_fail(COH_ERROR_SHAPE, "%s: indices must be integers, but are %s", name,
                 describe_spec(&operand->spec).text);
        return NULL;
    }
    return op_operand(coh_cast(tensor_handle(operand), COH_INT64));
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
