#include "base/error.h"
#include "graph/op.h"

#include <cohort/replica.h>

/* Sets a bit for each axis. */
static coh_status select_axes(const char *name, const coh_shape *shape, coh_axes axes,
                              unsigned *selected) {
    *selected = axes.count < 0 ? (1U << shape->rank) - 1 : 0;
    if (axes.count > COH_MAX_RANK)
        return coh_fail(COH_ERROR_SHAPE, "%s: %d axes are too many", name, axes.count);
    for (int i = 0; i < axes.count; i++) {
        TRY(shape_resolve_axis(name, shape, shape->rank, &axes.axes[i]));
        if (*selected >> axes.axes[i] & 1)
            return coh_fail(COH_ERROR_SHAPE, "%s: axis %d of shape %s is given twice", name,
                            axes.axes[i], describe_shape(shape).text);
        *selected |= 1U << axes.axes[i];
    }
    return COH_OK;
}

/* The primitive covers neighbouring axes, so each run of them is one op, the innermost first. */
static coh_tensor reduce(const op_type *type, coh_tensor x, coh_axes axes) {
    const tensor *operand = op_operand(x);
    unsigned selected = 0;
    if (!operand || select_axes(type->name, &operand->spec.shape, axes, &selected) != COH_OK)
        return INVALID_TENSOR;
    coh_spec kept = operand->spec;
    if (kept.dtype == COH_BOOL && (type->kind == OP_REDUCE_SUM || type->kind == OP_REDUCE_PROD))
        return OP_FAIL("%s: needs numbers, but got %s; convert it with coh_cast", type->name,
                       describe_spec(&kept).text);
    coh_shape dropped = kept.shape;
    x = operand->handle;
    for (int end = kept.shape.rank; end > 0; end--) {
        int first = end;
        for (; first > 0 && selected >> (first - 1) & 1; first--) {
            kept.shape.dims[first - 1] = 1;
            dropped = shape_remove(&dropped, first - 1);
        }
        const coh_shape before = coh_shape_of(x);
        if (!shape_equal(&before, &kept.shape))
            x = op_apply_to(&(op){type, .axis = first, .end_axis = end}, &kept, &x, 1);
        end = first;
    }
    return coh_reshape(x, axes.keep_dims ? kept.shape : dropped);
}

static coh_axes axes_of(const op_record *applied) {
    coh_axes axes = {.keep_dims = true};
    for (int axis = applied->op.axis; axis < applied->op.end_axis; axis++)
        axes.axes[axes.count++] = axis;
    return axes;
}

static coh_tensor sum_gradient(const op_record *applied, int input, coh_tensor upstream) {
    return coh_broadcast_to(upstream, coh_shape_of(applied->inputs[input]));
}

/* The product of the other elements. Zeros are set aside and counted, so nothing divides by zero.
 */
static coh_tensor prod_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor x = applied->inputs[input], is_zero = coh_equal(x, coh_scalar(0));
    const coh_tensor nonzero = coh_where(is_zero, coh_scalar(1), x);
    const coh_tensor zeros = coh_cast(is_zero, COH_INT32);
    const coh_tensor others = coh_div(coh_prod(nonzero, axes_of(applied)), nonzero);
    return coh_where(coh_equal(coh_sum(zeros, axes_of(applied)), zeros), coh_mul(upstream, others),
                     coh_scalar(0));
}

/* Equal extremes share the gradient. */
static coh_tensor extreme_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor wins = coh_equal(applied->inputs[input], applied->result);
    const coh_tensor winners = coh_sum(coh_cast(wins, coh_dtype_of(upstream)), axes_of(applied));
    return coh_where(wins, coh_div(upstream, winners), coh_scalar(0));
}

static const op_type sum_op = {OP_REDUCE_SUM, "sum", sum_gradient};
static const op_type prod_op = {OP_REDUCE_PROD, "prod", prod_gradient};
static const op_type max_op = {OP_REDUCE_MAX, "max", extreme_gradient};
static const op_type min_op = {OP_REDUCE_MIN, "min", extreme_gradient};

coh_tensor coh_sum(coh_tensor x, coh_axes axes) {
    return reduce(&sum_op, x, axes);
}

coh_tensor coh_prod(coh_tensor x, coh_axes axes) {
    return reduce(&prod_op, x, axes);
}

coh_tensor coh_max(coh_tensor x, coh_axes axes) {
    return reduce(&max_op, x, axes);
}

coh_tensor coh_min(coh_tensor x, coh_axes axes) {
    return reduce(&min_op, x, axes);
}

coh_tensor coh_any(coh_tensor x, coh_axes axes) {
    return OP_NAMED("any", coh_max(coh_cast(x, COH_BOOL), axes));
}

coh_tensor coh_all(coh_tensor x, coh_axes axes) {
    return OP_NAMED("all", coh_min(coh_cast(x, COH_BOOL), axes));
}

static const op_type rows_op = {OP_ROWS, "rows", NULL};

coh_tensor op_rows(row_count which) {
    return op_apply(&(op){&rows_op, .index = which}, &(coh_spec){COH_INT64, {0}}, NULL, 0);
}

static coh_tensor count_elements(coh_tensor x, coh_axes axes, bool in_all) {
    const tensor *operand = op_operand(x);
    unsigned selected = 0;
    if (!operand || select_axes("count", &operand->spec.shape, axes, &selected) != COH_OK)
        return INVALID_TENSOR;
    const coh_shape *shape = &operand->spec.shape;
    int64_t fixed = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        fixed *= selected >> axis & 1 ? shape_span(shape, axis, axis + 1) : 1;
    coh_tensor count = op_scalar(COH_INT64, (double)fixed);
    const int batch_axes = __builtin_popcount(selected & shape_batch_axes(shape));
    /* Every worker knows every replica's rows, so the usual cases need no exchange. */
    if (in_all && batch_axes <= 1)
        return coh_mul(count, batch_axes ? op_rows(ROWS_IN_ALL) : coh_scalar(coh_replica_count()));
    for (int i = 0; i < batch_axes; i++)
        count = coh_mul(count, op_rows(ROWS_HERE));
    return in_all ? coh_all_reduce(COH_REDUCE_SUM, count) : count;
}

coh_tensor coh_count(coh_tensor x, coh_axes axes) {
    return count_elements(x, axes, false);
}

coh_tensor op_count_in_all(coh_tensor x, coh_axes axes) {
    return count_elements(x, axes, true);
}

coh_tensor coh_extent(coh_tensor x, int axis) {
    return OP_NAMED("extent", coh_count(x, COH_AXES(axis)));
}

static coh_tensor mean(coh_tensor x, coh_axes axes) {
    const coh_tensor total = coh_sum(op_wide_float(x), axes);
    return coh_cast(coh_div(total, coh_cast(coh_count(x, axes), coh_dtype_of(total))),
                    op_float_type(x));
}

coh_tensor coh_mean(coh_tensor x, coh_axes axes) {
    return OP_NAMED("mean", mean(x, axes));
}

static coh_tensor logsumexp(coh_tensor x, coh_axes axes) {
    const coh_dtype dtype = coh_dtype_of(x);
    x = coh_cast(x, dtype_widened(dtype));
    coh_axes kept = axes;
    kept.keep_dims = true;
    const coh_tensor top = coh_stop_gradient(coh_max(x, kept));
    const coh_tensor shift = coh_where(coh_is_finite(top), top, coh_scalar(0));
    const coh_tensor total = coh_sum(coh_exp(coh_sub(x, shift)), axes);
    return coh_cast(coh_add(coh_log(total), coh_reshape(shift, coh_shape_of(total))), dtype);
}

coh_tensor coh_logsumexp(coh_tensor x, coh_axes axes) {
    return OP_NAMED("logsumexp", logsumexp(x, axes));
}

static const op_type argmax_op = {OP_ARGMAX, "argmax", NULL};

static coh_tensor widen_integers(coh_tensor x) {
    return coh_cast(x, dtype_is_float(coh_dtype_of(x)) ? coh_dtype_of(x) : COH_INT64);
}

coh_tensor coh_argmax(coh_tensor x, int axis) {
    const tensor *operand = op_operand(widen_integers(x));
    const coh_shape *shape = operand ? &operand->spec.shape : NULL;
    if (!shape || shape_resolve_axis("argmax", shape, shape->rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    if (shape->dims[axis] == 0 || shape->dims[axis] > INT32_MAX)
        return OP_FAIL("argmax: axis %d of shape %s is empty or too long", axis,
                       describe_shape(shape).text);
    return op_apply(&(op){&argmax_op, .axis = axis},
                    &(coh_spec){COH_INT32, shape_remove(shape, axis)}, &operand, 1);
}

static coh_tensor argmin(coh_tensor x, int axis) {
    /* -1 - x reverses the order of integers without overflow. */
    const coh_tensor wide = widen_integers(x);
    return coh_argmax(
        dtype_is_float(coh_dtype_of(x)) ? coh_neg(wide) : coh_sub(coh_scalar(-1), wide), axis);
}

coh_tensor coh_argmin(coh_tensor x, int axis) {
    return OP_NAMED("argmin", argmin(x, axis));
}
