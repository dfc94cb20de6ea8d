/* What a replica knows of the others. */
#include "graph/trace.h"

#include <cohort/strategy.h>

int coh_replica_count(void) {
    return trace_current() ? trace_current()->graph->replicas : 1;
}

static const op_type replica_id_op = {OP_REPLICA_ID, "replica_id", NULL};

coh_tensor coh_replica_id(void) {
    return op_apply(&(op){.type = &replica_id_op}, &(coh_spec){COH_INT32, {0}}, NULL, 0);
}

static coh_tensor all_reduce_gradient(const op_record *applied, int input, coh_tensor upstream) {
    (void)applied, (void)input;
    return coh_all_reduce(COH_REDUCE_SUM, upstream);
}

static const op_type all_reduce_op = {OP_ALL_REDUCE, "all_reduce", all_reduce_gradient};

static coh_tensor per_replica_share(coh_tensor total) {
    const int replicas = coh_replica_count();
    total = coh_cast(total, COH_FLOAT32);
    return replicas == 1 ? total : coh_div(total, coh_scalar(replicas));
}

coh_tensor coh_all_reduce(coh_reduce_op how, coh_tensor value) {
    const tensor *operand = op_operand(value);
    if (!operand)
        return INVALID_TENSOR;
    if (how != COH_REDUCE_SUM && how != COH_REDUCE_MEAN) {
        coh_fail(COH_ERROR_ARGUMENT, "all_reduce: %d is no kind of reduction", how);
        return INVALID_TENSOR;
    }
    if (operand->spec.dtype == COH_BOOL || shape_batch_axes(&operand->spec.shape))
        return OP_FAIL("all_reduce: needs numbers with no batch axis, but got %s",
                       describe_spec(&operand->spec).text);
    const coh_tensor sum = coh_replica_count() == 1 ? operand->handle
                                                    : op_apply(&(op){.type = &all_reduce_op},
                                                               &operand->spec, &operand, 1);
    return how == COH_REDUCE_MEAN ? per_replica_share(sum) : sum;
}

static coh_tensor global_count(coh_tensor value, coh_axes axes) {
    return coh_cast(coh_all_reduce(COH_REDUCE_SUM, coh_count(value, axes)), COH_FLOAT32);
}

coh_tensor coh_all_mean(coh_tensor value, coh_axes axes) {
    return coh_div(coh_all_reduce(COH_REDUCE_SUM, coh_sum(coh_cast(value, COH_FLOAT32), axes)),
                   global_count(value, axes));
}

coh_tensor coh_compute_average_loss(coh_tensor losses) {
    return coh_div(coh_sum(losses, COH_ALL_AXES), global_count(losses, COH_ALL_AXES));
}

coh_tensor coh_scale_regularization_loss(coh_tensor loss) {
    return per_replica_share(loss);
}
