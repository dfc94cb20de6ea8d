/* Collectives, and the ops that tell a replica its place among the others. */
#include "graph/trace.h"

#include <cohort/replica.h>

int coh_replica_count(void) {
    return trace_current() ? trace_current()->graph->replica_group.range.replicas : 1;
}

static const op_type replica_id_op = {OP_REPLICA_ID, "replica_id", NULL};

coh_tensor coh_replica_id(void) {
    return op_apply(&(op){.type = &replica_id_op}, &(coh_spec){COH_INT32, {0}}, NULL, 0);
}

coh_tensor coh_global_rows(void) {
    return op_rows(ROWS_IN_ALL);
}

coh_tensor coh_rows_before(void) {
    return op_rows(ROWS_BEFORE);
}

static coh_tensor all_reduce_gradient(const op_record *applied, int input, coh_tensor upstream) {
    (void)applied, (void)input;
    return coh_all_reduce(COH_REDUCE_SUM, upstream);
}

static const op_type all_reduce_op = {OP_ALL_REDUCE, "all_reduce", all_reduce_gradient};

static coh_tensor per_replica_share(coh_tensor total) {
    const int replicas = coh_replica_count();
    total = coh_cast(total, op_float_type(total));
    return replicas == 1 ? total : coh_div(total, coh_scalar(replicas));
}

static coh_tensor sum_replicas(const op_type *type, coh_tensor value) {
    const tensor *operand = op_operand(value);
    if (!operand)
        return INVALID_TENSOR;
    if (operand->spec.dtype == COH_BOOL || shape_batch_axes(&operand->spec.shape))
        return OP_FAIL("%s: needs numbers with no batch axis, but got %s", type->name,
                       describe_spec(&operand->spec).text);
    return coh_replica_count() == 1 ? op_unchanged(operand)
                                    : op_apply(&(op){.type = type}, &operand->spec, &operand, 1);
}

coh_tensor coh_all_reduce(coh_reduce_op how, coh_tensor value) {
    if (how != COH_REDUCE_SUM && how != COH_REDUCE_MEAN)
        return FAIL_TENSOR(COH_ERROR_ARGUMENT, "all_reduce: %d is no kind of reduction", how);
    const coh_tensor sum = sum_replicas(&all_reduce_op, value);
    return how == COH_REDUCE_MEAN ? per_replica_share(sum) : sum;
}

/* The other collectives are sums in which all replicas but one give zero at each place. That is
 * exact, and gives them their gradients and every back end. */
static const op_type broadcast_op = {OP_ALL_REDUCE, "broadcast", all_reduce_gradient};
static const op_type all_gather_op = {OP_ALL_REDUCE, "all_gather", all_reduce_gradient};
static const op_type all_to_all_op = {OP_ALL_REDUCE, "all_to_all", all_reduce_gradient};

static coh_tensor as_number(coh_tensor x) {
    return coh_dtype_of(x) == COH_BOOL ? coh_cast(x, COH_UINT8) : x;
}

coh_tensor coh_broadcast(coh_tensor value, int from_replica) {
    if (from_replica < 0 || from_replica >= coh_replica_count())
        return FAIL_TENSOR(COH_ERROR_ARGUMENT, "broadcast: there is no replica %d among %d",
                           from_replica, coh_replica_count());
    const coh_tensor is_source = coh_equal(coh_replica_id(), coh_scalar(from_replica));
    return coh_cast(
        sum_replicas(&broadcast_op, coh_where(is_source, as_number(value), coh_scalar(0))),
        coh_dtype_of(value));
}

/* Puts the rows of every replica's value at their `places` among `length` rows. */
static coh_tensor assemble(const op_type *type, coh_tensor value, coh_tensor places,
                           int64_t length) {
    return coh_cast(sum_replicas(type, coh_scatter_add(as_number(value), places, length)),
                    coh_dtype_of(value));
}

/* Takes [replicas, ...] to the replicas' values joined along an axis of the rest. */
static coh_tensor join_stacked(const char *name, coh_tensor stacked, int axis) {
    if (!tensor_get(stacked))
        return INVALID_TENSOR;
    const coh_shape full = coh_shape_of(stacked);
    coh_shape joined = shape_remove(&full, 0);
    if (shape_resolve_axis(name, &joined, joined.rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    joined.dims[axis] *= full.dims[0];
    return coh_reshape(coh_move_axis(stacked, 0, axis), joined);
}

static coh_tensor gather_rows(coh_tensor value, int axis) {
    trace *open = trace_current();
    if (!open || open->global_rows < 0)
        return OP_FAIL("all_gather: the length of the batch is not known here");
    open->used_global_rows = true;
    const int64_t extent = coh_dim(value, axis), each = -extent;
    const coh_tensor places = coh_add(coh_cast(coh_range(extent), COH_INT64),
                                      coh_mul(op_rows(ROWS_BEFORE), coh_scalar((double)each)));
    return coh_move_axis(
        assemble(&all_gather_op, coh_move_axis(value, axis, 0), places, each * open->global_rows),
        0, axis);
}

coh_tensor coh_all_gather(coh_tensor value, int axis) {
    value = coh_read(value);
    const coh_shape shape = coh_shape_of(value);
    if (shape_resolve_axis("all_gather", &shape, shape.rank, &axis) != COH_OK)
        return INVALID_TENSOR;
    if (shape.dims[axis] < 0)
        return gather_rows(value, axis);
    return join_stacked(
        "all_gather", assemble(&all_gather_op, value, coh_replica_id(), coh_replica_count()), axis);
}

coh_tensor coh_all_to_all(coh_tensor value, int split_axis, int join_axis) {
    const int replicas = coh_replica_count();
    coh_shape shape = coh_shape_of(value);
    if (shape_resolve_axis("all_to_all", &shape, shape.rank, &split_axis) != COH_OK)
        return INVALID_TENSOR;
    if (shape_batch_axes(&shape) || shape.dims[split_axis] % replicas != 0 ||
        shape.rank + 2 > COH_MAX_RANK)
        return OP_FAIL("all_to_all: cannot cut axis %d of shape %s into %d equal parts", split_axis,
                       describe_shape(&shape).text, replicas);
    shape.dims[split_axis] /= replicas;
    const coh_tensor parts = coh_reshape(value, shape_insert(&shape, split_axis, replicas));
    const coh_tensor all = assemble(&all_to_all_op, parts, coh_replica_id(), replicas);
    return join_stacked("all_to_all", coh_gather(all, coh_replica_id(), split_axis + 1), join_axis);
}

static coh_tensor over_global_count(coh_tensor total, coh_tensor value, coh_axes axes) {
    return coh_cast(coh_div(total, coh_cast(op_count_in_all(value, axes), coh_dtype_of(total))),
                    op_float_type(value));
}

coh_tensor coh_all_mean(coh_tensor value, coh_axes axes) {
    return OP_NAMED(
        "all_mean",
        over_global_count(coh_all_reduce(COH_REDUCE_SUM, coh_sum(op_wide_float(value), axes)),
                          value, axes));
}

coh_tensor coh_compute_average_loss(coh_tensor losses) {
    return over_global_count(coh_sum(op_wide_float(losses), COH_ALL_AXES), losses, COH_ALL_AXES);
}

coh_tensor coh_scale_regularization_loss(coh_tensor loss) {
    return per_replica_share(loss);
}
