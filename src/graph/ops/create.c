#include "graph/op.h"
#include "tensor/batch_extent.h"

coh_tensor(coh_full)(coh_dtype dtype, coh_shape shape, double value) {
    return coh_broadcast_to(op_scalar(dtype, value), shape);
}

/* A shape may well pass the batch's extent on, and then only the value's own text tells. */
coh_tensor coh_full_(coh_dtype dtype, coh_shape shape, double value, const char *text,
                     const char *function, int line) {
    bool is_mark = value == COH_BATCH;
    for (int axis = 0; axis < shape.rank && axis < COH_MAX_RANK; axis++)
        is_mark &= shape.dims[axis] >= 0;
    if (is_mark || (!(value >= 0) && batch_extent_is_named(text)))
        value = coh_number_(value, text, function, line);
    return (coh_full)(dtype, shape, value);
}

coh_tensor coh_zeros(coh_dtype dtype, coh_shape shape) {
    return coh_full(dtype, shape, 0);
}

coh_tensor coh_ones(coh_dtype dtype, coh_shape shape) {
    return coh_full(dtype, shape, 1);
}

coh_tensor coh_zeros_like(coh_tensor x) {
    return coh_zeros(coh_dtype_of(x), coh_shape_of(x));
}

coh_tensor coh_ones_like(coh_tensor x) {
    return coh_ones(coh_dtype_of(x), coh_shape_of(x));
}

static const op_type range_op = {OP_RANGE, "range", NULL};

coh_tensor coh_range(int64_t count) {
    if (count > INT32_MAX)
        return OP_FAIL("range: %lld does not fit int32", (long long)count);
    return op_apply(&(op){.type = &range_op}, &(coh_spec){COH_INT32, COH_SHAPE(count)}, NULL, 0);
}

coh_tensor coh_one_hot(coh_tensor indices, int64_t depth) {
    const coh_spec spec = spec_of(indices);
    if (!dtype_is_integer(spec.dtype))
        return OP_FAIL("one_hot: needs integers, but got %s", describe_spec(&spec).text);
    const coh_dtype wide = spec.dtype == COH_INT64 ? COH_INT64 : COH_INT32;
    return coh_cast(
        coh_equal(coh_expand_dims(coh_cast(indices, wide), -1), coh_cast(coh_range(depth), wide)),
        COH_FLOAT32);
}
