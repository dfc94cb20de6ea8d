/* Ops for the inside of a step, which a strategy runs on each of its replicas. Anywhere else they
 * act as the only replica would. */
#ifndef COHORT_REPLICA_H
#define COHORT_REPLICA_H

#include <cohort/ops.h>

COH_BEGIN_DECLS

/* The most replicas that a strategy can have. */
#define COH_MAX_REPLICAS 4096

/* The arithmetic of products and convolutions: see coh_strategy_set_precision. */
typedef enum coh_compute_precision {
    COH_PRECISION_F32, /* true float32, also on devices whose own default is less */
    /* Mixed: products and convolutions may round their operands to bfloat16, and add up in
     * float32. Wide activations are stored in bfloat16. Weights, optimizer state, sums and all
     * other arithmetic stay float32. */
    COH_PRECISION_BF16,
} coh_compute_precision;

/* How the replicas' values are joined. */
typedef enum coh_reduce_op { COH_REDUCE_SUM, COH_REDUCE_MEAN } coh_reduce_op;

/* How many replicas run this step. */
COH_API int coh_replica_count(void);
/* An int32 scalar. */
COH_API coh_tensor coh_replica_id(void);
/* The rows of the global batch, and those of the replicas before this one, as int64 scalars. They
 * are 0 if no input has a batch axis. */
COH_API coh_tensor coh_global_rows(void);
COH_API coh_tensor coh_rows_before(void);
/* Gives every replica the sum or mean of all replicas' values, added in a fixed order. Its gradient
 * is the all-reduce of the replicas' gradients. The value has no batch axis. */
COH_API coh_tensor coh_all_reduce(coh_reduce_op op, coh_tensor value);
/* Gives every replica all replicas' values, joined along an axis. Along the batch axis, the result
 * has the global batch's rows as a plain extent, so the function is traced again for each such
 * count. This and the next two have gradients. */
COH_API coh_tensor coh_all_gather(coh_tensor value, int axis);
/* Cuts the value into equal parts along `split_axis` and sends part i to replica i, which joins
 * what it gets along `join_axis`. The value has no batch axis. */
COH_API coh_tensor coh_all_to_all(coh_tensor value, int split_axis, int join_axis);
/* Gives every replica the value that one has. The value has no batch axis. */
COH_API coh_tensor coh_broadcast(coh_tensor value, int from_replica);
/* The mean over axes, across all replicas' rows. */
COH_API coh_tensor coh_all_mean(coh_tensor value, coh_axes axes);
/* This replica's part of the mean of all replicas' losses. The parts add up to the global batch's
 * loss, and their gradients to its gradient, however uneven the shares are. */
COH_API coh_tensor coh_compute_average_loss(coh_tensor losses);
/* This replica's part of a loss that all replicas compute alike, such as a weight penalty. */
COH_API coh_tensor coh_scale_regularization_loss(coh_tensor loss);

COH_END_DECLS

#endif
