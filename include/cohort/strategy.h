/* Strategies. A step is written for one replica, and a strategy runs it on several.
 *
 * Replicas are logical: their count belongs to the run, not to the hardware. With the count fixed,
 * any number of threads gives the same bits. Different counts agree to rounding. */
#ifndef COHORT_STRATEGY_H
#define COHORT_STRATEGY_H

#include <cohort/function.h>
#include <cohort/ops.h>

COH_BEGIN_DECLS

typedef struct coh_strategy coh_strategy;

#define COH_MAX_REPLICAS 4096

typedef struct coh_strategy_options {
    size_t size;
    int replicas; /* 0 means one for each process */
} coh_strategy_options;
COH_API void coh_strategy_defaults(coh_strategy_options *options, size_t size);

/* Synchronous replicas in this process. */
COH_API coh_strategy *coh_mirrored_strategy_with(const coh_strategy_options *options);
/* One replica. */
COH_API coh_strategy *coh_default_strategy(void);
COH_API int coh_strategy_replicas(const coh_strategy *strategy);

/* A model that this thread makes between these two calls trains under the strategy. They nest. */
COH_API coh_status coh_strategy_enter(coh_strategy *strategy);
COH_API coh_status coh_strategy_exit(coh_strategy *strategy);
/* The innermost strategy entered, or the default one. */
COH_API coh_strategy *coh_current_strategy(void);

/* Outside the replicas. A per-replica tensor can be printed, and given to the calls below; with one
 * replica it also serves as a plain tensor. */

/* Shares out the first axis of a global batch, without copying. Replicas take consecutive rows, the
 * first ones one more if they do not divide evenly, so a share may be empty. */
COH_API coh_tensor coh_strategy_split(coh_strategy *strategy, coh_tensor batch);
/* Runs the function on every replica. A split input has a COH_BATCH axis there, so batches of any
 * length share one trace. A plain input goes whole to each replica. */
COH_API coh_status coh_strategy_run(coh_strategy *strategy, coh_function *function,
                                    const coh_tensor *inputs, coh_tensor *outputs);

typedef enum coh_reduce_op { COH_REDUCE_SUM, COH_REDUCE_MEAN } coh_reduce_op;

/* Reduces across replicas, element by element. */
COH_API coh_tensor coh_strategy_reduce(coh_strategy *strategy, coh_reduce_op op, coh_tensor value);
/* Reduces along axes as well. Over the batch axis, each row of the global batch weighs the same. */
COH_API coh_tensor coh_strategy_reduce_along(coh_strategy *strategy, coh_reduce_op op,
                                             coh_tensor value, coh_axes axes);
/* Joins the replicas' values along an axis, in replica order. */
COH_API coh_tensor coh_strategy_gather(coh_strategy *strategy, coh_tensor value, int axis);
COH_API coh_tensor coh_strategy_local_result(coh_strategy *strategy, coh_tensor value, int replica);

/* Inside a replica. Anywhere else these act as the only replica would. */

COH_API int coh_replica_count(void);
/* An int32 scalar. */
COH_API coh_tensor coh_replica_id(void);
/* Gives every replica the sum or mean of all replicas' values, added in a fixed order. Its gradient
 * is the all-reduce of the replicas' gradients. The value has no batch axis. */
COH_API coh_tensor coh_all_reduce(coh_reduce_op op, coh_tensor value);
/* The mean over axes, across all replicas' rows. */
COH_API coh_tensor coh_all_mean(coh_tensor value, coh_axes axes);
/* This replica's part of the mean of all replicas' losses. The parts add up to the global batch's
 * loss, and their gradients to its gradient, however uneven the shares are. */
COH_API coh_tensor coh_compute_average_loss(coh_tensor losses);
/* This replica's part of a loss that all replicas compute alike, such as a weight penalty. */
COH_API coh_tensor coh_scale_regularization_loss(coh_tensor loss);

COH_END_DECLS

#ifndef __cplusplus
/* coh_mirrored_strategy(.replicas = 8) */
#define coh_mirrored_strategy(...) \
    COH_CALL(coh_mirrored_strategy_with(COH_OPTIONS(coh_strategy_options, __VA_ARGS__)))
#endif

#endif
