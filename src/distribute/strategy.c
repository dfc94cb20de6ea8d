#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "runtime/function.h"
#include "tensor/tensor.h"

#include <cohort/strategy.h>

DEFINE_OPTIONS(strategy, .replicas = 0);

struct coh_strategy {
    object base;
    int replicas;
};

enum { MAX_NESTING = 16 };

static _Thread_local coh_strategy *entered[MAX_NESTING];
static _Thread_local int entered_count;

coh_strategy *coh_mirrored_strategy_with(const coh_strategy_options *given) {
    const coh_strategy_options options = strategy_options(given);
    if (options.replicas < 0 || options.replicas > COH_MAX_REPLICAS) {
        coh_fail(COH_ERROR_ARGUMENT, "the replica count must be 1 to %d, not %d", COH_MAX_REPLICAS,
                 options.replicas);
        return NULL;
    }
    coh_strategy *strategy = scope_adopt(object_new(sizeof *strategy, NULL));
    if (strategy)
        strategy->replicas = options.replicas ? options.replicas : 1;
    return strategy;
}

coh_strategy *coh_default_strategy(void) {
    /* No release can bring this count to zero. */
    static coh_strategy only = {{SIZE_MAX / 2, NULL}, 1};
    return &only;
}

int coh_strategy_replicas(const coh_strategy *strategy) {
    if (!strategy)
        error_invalid("the strategy");
    return strategy ? strategy->replicas : 0;
}

coh_status coh_strategy_enter(coh_strategy *strategy) {
    if (!strategy)
        return error_invalid("the strategy");
    if (entered_count == MAX_NESTING)
        return coh_fail(COH_ERROR_ARGUMENT, "%d strategies are entered and not exited",
                        MAX_NESTING);
    entered[entered_count++] = coh_keep(strategy);
    return COH_OK;
}

coh_status coh_strategy_exit(coh_strategy *strategy) {
    if (!strategy)
        return error_invalid("the strategy");
    if (!entered_count || entered[entered_count - 1] != strategy)
        return coh_fail(COH_ERROR_ARGUMENT, "strategy_exit: this is not the last strategy entered");
    coh_release(entered[--entered_count]);
    return COH_OK;
}

coh_strategy *coh_current_strategy(void) {
    return entered_count ? entered[entered_count - 1] : coh_default_strategy();
}

coh_tensor coh_strategy_split(coh_strategy *strategy, coh_tensor batch) {
    const int replicas = coh_strategy_replicas(strategy);
    const tensor *whole = tensor_get(batch);
    coh_spec spec = {coh_dtype_of(batch), {0}};
    if (!replicas || !whole || tensor_readable_shape(whole, &spec.shape) != COH_OK)
        return INVALID_TENSOR;
    if (spec.shape.rank == 0) {
        coh_fail(COH_ERROR_SHAPE, "split: a scalar has no rows to share out");
        return INVALID_TENSOR;
    }
    int64_t rows[COH_MAX_REPLICAS];
    for (int i = 0; i < replicas; i++)
        rows[i] = spec.shape.dims[0] / replicas + (i < spec.shape.dims[0] % replicas);
    spec.shape.dims[0] = COH_BATCH;
    return tensor_handle(tensor_per_replica(&spec, whole->storage, replicas, rows));
}

coh_status coh_strategy_run(coh_strategy *strategy, coh_function *function,
                            const coh_tensor *inputs, coh_tensor *outputs) {
    return function_run(function, coh_strategy_replicas(strategy), inputs, outputs);
}

typedef struct reduction {
    coh_reduce_op op;
    coh_axes axes;
} reduction;

static void reduce_step(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const reduction *how = user;
    outputs[0] = how->op == COH_REDUCE_MEAN
                     ? coh_all_mean(inputs[0], how->axes)
                     : coh_all_reduce(how->op, coh_sum(inputs[0], how->axes));
}

coh_tensor coh_strategy_reduce_along(coh_strategy *strategy, coh_reduce_op op, coh_tensor value,
                                     coh_axes axes) {
    const coh_scope scope = coh_scope_begin();
    reduction how = {op, axes};
    coh_tensor result = INVALID_TENSOR;
    coh_strategy_run(
        strategy, coh_trace(reduce_step, .inputs = 1, .outputs = 1, .user = &how, .name = "reduce"),
        &value, &result);
    return coh_scope_return(scope, result);
}

coh_tensor coh_strategy_reduce(coh_strategy *strategy, coh_reduce_op op, coh_tensor value) {
    return coh_strategy_reduce_along(strategy, op, value, (coh_axes){0});
}

/* The value as a plain or a per-replica tensor of this strategy. */
static const tensor *distributed(const coh_strategy *strategy, coh_tensor value) {
    const int replicas = coh_strategy_replicas(strategy);
    const tensor *self = replicas ? tensor_get(value) : NULL;
    if (!self || self->kind != TENSOR_PER_REPLICA)
        return self ? tensor_get(coh_read(value)) : NULL;
    if (self->replicas == replicas)
        return self;
    coh_fail(COH_ERROR_ARGUMENT, "the value is for %d replicas, but the strategy has %d",
             self->replicas, replicas);
    return NULL;
}

coh_tensor coh_strategy_local_result(coh_strategy *strategy, coh_tensor value, int replica) {
    const tensor *self = distributed(strategy, value);
    if (self && (replica < 0 || replica >= strategy->replicas)) {
        coh_fail(COH_ERROR_ARGUMENT, "there is no replica %d among %d", replica,
                 strategy->replicas);
        return INVALID_TENSOR;
    }
    return tensor_handle(self && self->replicas ? tensor_replica_part(self, replica) : self);
}

coh_tensor coh_strategy_gather(coh_strategy *strategy, coh_tensor value, int axis) {
    const tensor *self = distributed(strategy, value);
    if (!self)
        return INVALID_TENSOR;
    if (self->rows && axis == 0 && shape_batch_axes(&self->spec.shape) == 1) {
        /* The replicas' rows already lie one after the other. */
        int64_t rows = 0;
        for (int i = 0; i < self->replicas; i++)
            rows += self->rows[i];
        const coh_spec spec = {self->spec.dtype, shape_with_rows(&self->spec.shape, rows)};
        return tensor_handle(tensor_over(TENSOR_PLAIN, &spec, self->storage));
    }
    const coh_scope scope = coh_scope_begin();
    coh_tensor *parts = memory_new(strategy->replicas, sizeof *parts);
    for (int i = 0; parts && i < strategy->replicas; i++)
        parts[i] = coh_strategy_local_result(strategy, self->handle, i);
    const coh_tensor joined = coh_concatenate(parts, strategy->replicas, axis);
    memory_free(parts);
    return coh_scope_return(scope, joined);
}
