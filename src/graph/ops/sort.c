/* Sorting, and the running totals and scatters that are composed with it. */
#include "graph/op.h"

static coh_tensor plain_axis(coh_tensor x, int *axis) {
    const tensor *operand = op_operand(x);
    const coh_shape *shape = operand ? &operand->spec.shape : NULL;
    if (!shape || shape_resolve_axis("its operand", shape, shape->rank, axis) != COH_OK)
        return INVALID_TENSOR;
    if (shape->dims[*axis] < 0)
        return OP_FAIL("cannot go along the batch axis of shape %s, whose rows the replicas share",
                       describe_shape(shape).text);
    return op_unchanged(operand);
}

static coh_tensor argsort(coh_tensor x, int axis) {
    static const op_type argsort_op = {OP_ARGSORT, "argsort", NULL};
    x = plain_axis(x, &axis);
    if (coh_dim(x, axis) > INT32_MAX)
        return OP_FAIL("axis %d is too long", axis);
    x = dtype_is_float(coh_dtype_of(x)) ? x : coh_cast(x, COH_INT64);
    return op_apply_to(&(op){&argsort_op, .axis = axis}, &(coh_spec){COH_INT32, coh_shape_of(x)},
                       &x, 1);
}

coh_tensor coh_argsort(coh_tensor x, int axis) {
    return OP_NAMED("argsort", argsort(x, axis));
}

coh_tensor coh_sort(coh_tensor x, int axis) {
    return OP_NAMED("sort", coh_take_along_axis(x, argsort(x, axis), axis));
}

/* Sorting the reversed row and reading that from its end puts the first of equals first. */
static coh_tensor top_places(coh_tensor x, int64_t k) {
    const int64_t length = coh_dim(plain_axis(x, &(int){-1}), -1);
    if (k < 0 || k > length)
        return OP_FAIL("cannot take %lld of %lld elements", (long long)k, (long long)length);
    const coh_tensor order = argsort(coh_strided_slice(x, -1, COH_OPEN, COH_OPEN, -1), -1);
    return coh_sub(coh_scalar((double)length - 1), coh_strided_slice(order, -1, -1, -1 - k, -1));
}

coh_tensor coh_top_k(coh_tensor x, int64_t k, coh_tensor *indices) {
    const coh_tensor places = OP_NAMED("top_k", top_places(x, k));
    if (indices)
        *indices = places;
    return coh_take_along_axis(x, places, -1);
}

typedef coh_tensor (*combiner)(coh_tensor a, coh_tensor b);

/* Each element moves `distance` places on, and `filler` takes the first places. */
static coh_tensor shifted(coh_tensor x, int axis, int64_t distance, double filler) {
    return coh_pad(coh_slice(x, axis, 0, -distance), axis, distance, 0, filler);
}

/* The Hillis-Steele scan. Its log2(length) steps are ordinary ops, so it needs no kernel, and a
 * product's gradient is exact where an element is zero. */
static coh_tensor running_total(combiner combine, double identity, coh_tensor x, int axis) {
    x = plain_axis(x, &axis);
    const coh_dtype dtype = coh_dtype_of(x);
    if (dtype == COH_BOOL)
        return OP_FAIL("needs numbers, but got bool; convert it with coh_cast");
    x = coh_cast(x, dtype_widened(dtype));
    for (int64_t distance = 1; distance < coh_dim(x, axis); distance *= 2)
        x = combine(x, shifted(x, axis, distance, identity));
    return coh_cast(x, dtype);
}

coh_tensor coh_cumsum(coh_tensor x, int axis) {
    return OP_NAMED("cumsum", running_total(coh_add, 0, x, axis));
}

coh_tensor coh_cumprod(coh_tensor x, int axis) {
    return OP_NAMED("cumprod", running_total(coh_mul, 1, x, axis));
}

/* A vector with as many axes as `rows` has, so that it broadcasts along each row. */
static coh_tensor for_each_row(coh_tensor vector, coh_tensor rows) {
    for (int axis = 1; axis < coh_rank(rows); axis++)
        vector = coh_expand_dims(vector, -1);
    return vector;
}

/* The updates are sorted by row and combined within each row's run. Each row of x then takes the
 * last element of its run. Without `combine`, that is the last update. */
static coh_tensor scatter_sorted(combiner combine, coh_tensor x, coh_tensor indices,
                                 coh_tensor updates) {
    const int64_t count = coh_dim(indices, 0);
    const coh_tensor order = argsort(indices, 0);
    const coh_tensor rows = coh_gather(coh_cast(indices, COH_INT64), order, 0);
    updates = coh_gather(updates, order, 0);
    for (int64_t distance = 1; combine && distance < count; distance *= 2) {
        const coh_tensor is_same = coh_equal(rows, shifted(rows, 0, distance, -1));
        updates = coh_where(for_each_row(is_same, x),
                            combine(updates, shifted(updates, 0, distance, 0)), updates);
    }
    const coh_tensor is_last =
        coh_not_equal(rows, coh_pad(coh_slice(rows, 0, 1, COH_OPEN), 0, 0, 1, -1));
    const coh_tensor zero = coh_scalar(0), one = coh_scalar(1);
    const coh_tensor ends = coh_scatter_add(
        coh_where(is_last, coh_add(coh_range(count), one), zero), rows, coh_dim(x, 0));
    const coh_tensor taken = coh_gather(updates, coh_maximum(coh_sub(ends, one), zero), 0);
    return coh_where(for_each_row(coh_greater(ends, zero), x), combine ? combine(x, taken) : taken,
                     x);
}

static coh_tensor scatter(coh_tensor x, coh_tensor indices, coh_tensor updates,
                          coh_scatter_mode mode) {
    static const combiner combiners[] = {[COH_SCATTER_MUL] = coh_mul,
                                         [COH_SCATTER_MAX] = coh_maximum,
                                         [COH_SCATTER_MIN] = coh_minimum};
    if ((unsigned)mode > COH_SCATTER_MIN)
        return FAIL_TENSOR(COH_ERROR_ARGUMENT, "%d is no mode", mode);
    x = coh_read(x);
    const coh_spec whole = spec_of(x), picks = spec_of(indices);
    if (!dtype_is_integer(picks.dtype) || whole.shape.rank == 0 ||
        picks.shape.rank + whole.shape.rank - 1 > COH_MAX_RANK)
        return OP_FAIL("cannot index %s by %s", describe_spec(&whole).text,
                       describe_spec(&picks).text);
    const tensor *given = tensor_get(updates);
    if (given && given->is_literal)
        updates = op_scalar(whole.dtype, given->literal);
    coh_shape each = picks.shape, flat = whole.shape;
    for (int axis = 1; axis < whole.shape.rank; axis++)
        each.dims[each.rank++] = whole.shape.dims[axis];
    updates = coh_broadcast_to(updates, each);
    if (mode == COH_SCATTER_ADD)
        return coh_add(x, coh_scatter_add(updates, indices, whole.shape.dims[0]));
    flat.dims[0] = shape_count(&picks.shape);
    if (shape_batch_axes(&picks.shape))
        return OP_FAIL("only adding can go along the batch axis of the indices, %s",
                       describe_spec(&picks).text);
    if (flat.dims[0] == 0)
        return updates.id ? x : updates;
    return scatter_sorted(combiners[mode], x, coh_reshape(indices, COH_SHAPE(flat.dims[0])),
                          coh_reshape(updates, flat));
}

coh_tensor coh_scatter(coh_tensor x, coh_tensor indices, coh_tensor updates,
                       coh_scatter_mode mode) {
    return OP_NAMED("scatter", scatter(x, indices, updates, mode));
}
