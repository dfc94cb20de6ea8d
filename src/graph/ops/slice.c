/* Ops that cut and join along one axis. */
#include "base/error.h"
#include "base/integers.h"
#include "base/memory.h"
#include "graph/op.h"

#include <stdlib.h>

static const op_type slice_op, unslice_op;

/* Slicing and unslicing are each other's transpose. */
static coh_tensor slice_gradient(const op_record *applied, int input, coh_tensor upstream) {
    op transposed = applied->op;
    transposed.type = applied->op.type == &slice_op ? &unslice_op : &slice_op;
    const coh_spec spec = spec_of(applied->inputs[input]);
    return op_apply_to(&transposed, &spec, &upstream, 1);
}

static const op_type slice_op = {OP_SLICE, "slice", slice_gradient};
static const op_type unslice_op = {OP_UNSLICE, "pad", slice_gradient};

static const tensor *operand_along(const char *name, coh_tensor x, int *axis) {
    const tensor *operand = op_operand(x);
    const coh_shape *shape = operand ? &operand->spec.shape : NULL;
    return shape && shape_resolve_axis(name, shape, shape->rank, axis) == COH_OK ? operand : NULL;
}

static coh_tensor refuse_batch_axis(const char *name, const tensor *x) {
    return OP_FAIL("%s: cannot change the batch axis of shape %s, whose rows the replicas share",
                   name, describe_shape(&x->spec.shape).text);
}

/* Where a bound falls, by Python's rules. Going backwards, -1 is just before the first element. */
static int64_t clamp_bound(int64_t bound, int64_t length, bool backwards) {
    bound += bound < 0 ? length : 0;
    return min64(max64(bound, backwards ? -1 : 0), backwards ? length - 1 : length);
}

coh_tensor coh_strided_slice(coh_tensor x, int axis, int64_t start, int64_t stop, int64_t step) {
    const tensor *operand = operand_along("slice", x, &axis);
    if (!operand)
        return INVALID_TENSOR;
    if (step == 0)
        return OP_FAIL("slice: the step is 0");
    if (step == 1 && (start == 0 || start == COH_OPEN) && stop == COH_OPEN)
        return op_unchanged(operand);
    coh_spec result = operand->spec;
    const int64_t length = result.shape.dims[axis];
    if (length < 0)
        return refuse_batch_axis("slice", operand);
    const bool backwards = step < 0;
    step = max64(min64(step, length + 1), -length - 1);
    start = clamp_bound(start == COH_OPEN && backwards ? INT64_MAX : start, length, backwards);
    stop = clamp_bound(stop == COH_OPEN && !backwards ? INT64_MAX : stop, length, backwards);
    const int64_t count = ceil_div(max64(backwards ? start - stop : stop - start, 0), llabs(step));
    if (count == length && !backwards)
        return op_unchanged(operand);
    result.shape.dims[axis] = count;
    return op_apply(&(op){&slice_op, .axis = axis, .start = count ? start : 0, .step = step},
                    &result, &operand, 1);
}

coh_tensor coh_slice(coh_tensor x, int axis, int64_t start, int64_t stop) {
    return coh_strided_slice(x, axis, start, stop, 1);
}

coh_tensor coh_pad(coh_tensor x, int axis, int64_t before, int64_t after, double value) {
    const tensor *operand = operand_along("pad", x, &axis);
    if (!operand || (before == 0 && after == 0))
        return op_unchanged(operand);
    if (min64(before, after) < 0 || max64(before, after) > SHAPE_MAX_ELEMENTS)
        return OP_FAIL("pad: cannot add %lld and %lld elements", (long long)before,
                       (long long)after);
    coh_spec result = operand->spec;
    if (result.shape.dims[axis] < 0)
        return refuse_batch_axis("pad", operand);
    if (value == 0) {
        result.shape.dims[axis] += before + after;
        return op_apply(&(op){&unslice_op, .axis = axis, .start = before, .step = 1}, &result,
                        &operand, 1);
    }
    coh_tensor parts[3] = {[1] = operand->handle};
    result.shape.dims[axis] = before;
    parts[0] = coh_full(result.dtype, result.shape, value);
    result.shape.dims[axis] = after;
    parts[2] = coh_full(result.dtype, result.shape, value);
    return coh_concatenate(parts, 3, axis);
}

static coh_tensor concatenate_gradient(const op_record *applied, int input, coh_tensor upstream) {
    op part = {&slice_op, .axis = applied->op.axis, .step = 1};
    for (int i = 0; i < input; i++)
        part.start += llabs(coh_dim(applied->inputs[i], part.axis));
    const coh_spec spec = spec_of(applied->inputs[input]);
    return op_apply_to(&part, &spec, &upstream, 1);
}

static const op_type concatenate_op = {OP_CONCATENATE, "concatenate", concatenate_gradient};

static coh_tensor concatenate(const coh_tensor *parts, const tensor **operands, int count,
                              int axis) {
    operands[0] = operand_along("concatenate", parts[0], &axis);
    if (!operands[0] || count == 1)
        return op_unchanged(operands[0]);
    const coh_spec *first = &operands[0]->spec;
    coh_spec result = *first;
    for (int i = 1; i < count; i++) {
        operands[i] = op_operand(parts[i]);
        if (!operands[i])
            return INVALID_TENSOR;
        coh_spec others = operands[i]->spec;
        const int64_t extent = others.shape.dims[axis];
        others.shape.dims[axis] = first->shape.dims[axis];
        if (!spec_equal(&others, first) || (extent < 0) != (first->shape.dims[axis] < 0))
            return OP_FAIL("concatenate: cannot join %s and %s along axis %d",
                           describe_spec(first).text, describe_spec(&operands[i]->spec).text, axis);
        result.shape.dims[axis] += extent;
    }
    return op_apply(&(op){&concatenate_op, .axis = axis}, &result, operands, count);
}

static void *list_for(const coh_tensor *parts, int count, size_t item_size) {
    if (parts && count > 0)
        return scoped_memory(count, item_size);
    return FAIL_NULL(COH_ERROR_ARGUMENT, "there are no tensors to join");
}

coh_tensor coh_concatenate(const coh_tensor *parts, int count, int axis) {
    const tensor **operands = list_for(parts, count, sizeof(tensor *));
    return operands ? concatenate(parts, operands, count, axis) : INVALID_TENSOR;
}

static coh_tensor stack(const coh_tensor *parts, int count, int axis) {
    coh_tensor *expanded = list_for(parts, count, sizeof *expanded);
    for (int i = 0; expanded && i < count; i++)
        expanded[i] = coh_expand_dims(parts[i], axis);
    return expanded ? coh_concatenate(expanded, count, axis) : INVALID_TENSOR;
}

coh_tensor coh_stack(const coh_tensor *parts, int count, int axis) {
    return OP_NAMED("stack", stack(parts, count, axis));
}

typedef struct unstacking {
    int axis, count;
} unstacking;

static void unstack_gradient(const coh_tensor *upstreams, coh_tensor *gradients, void *user) {
    const unstacking *how = user;
    gradients[0] = coh_stack(upstreams, how->count, how->axis);
}

/* The slices' own gradients would each be as large as the whole, so they share one. */
coh_status coh_unstack(coh_tensor x, int axis, coh_tensor *parts, int count) {
    const tensor *whole = operand_along("unstack", x, &axis);
    if (!whole || (count && !parts))
        return error_invalid("the list of parts");
    if (count < 0 || whole->spec.shape.dims[axis] != count)
        return coh_fail(COH_ERROR_SHAPE, "unstack: axis %d of shape %s does not have %d parts",
                        axis, describe_shape(&whole->spec.shape).text, count);
    const coh_tensor values = coh_stop_gradient(whole->handle);
    for (int i = 0; i < count; i++)
        parts[i] = coh_squeeze(coh_slice(values, axis, i, i + 1), axis);
    unstacking *how = memory_copy(&(unstacking){axis, count}, sizeof *how);
    return how ? coh_custom_gradient(&whole->handle, 1, parts, count, unstack_gradient, how,
                                     memory_free)
               : COH_ERROR_MEMORY;
}
