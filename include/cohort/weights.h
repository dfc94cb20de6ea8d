/* Calls that take all of a model's weights as one value: gradients, updates, copies and L-BFGS. */
#ifndef COHORT_WEIGHTS_H
#define COHORT_WEIGHTS_H

#include <cohort/model.h>
#include <cohort/optimizer.h>
#include <cohort/strategy.h>
#include <cohort/tape.h>

COH_BEGIN_DECLS

/* coh_gradients and coh_apply_gradients for lists. The scope owns the gradients. */
COH_API coh_weights coh_gradients_of(coh_tape *tape, coh_tensor loss, coh_weights weights);
COH_API coh_status coh_optimizer_apply(coh_optimizer *optimizer, coh_weights gradients,
                                       coh_weights weights);
/* Both in one call. */
COH_API coh_status coh_minimize(coh_optimizer *optimizer, coh_tape *tape, coh_tensor loss,
                                coh_weights weights);

typedef struct coh_group_options {
    size_t size;
    double learning_rate; /* a constant one; negative, the default, for the optimizer's */
    double rate_factor;   /* multiplies the rate, and so follows a schedule; 1 by default */
    double weight_decay;  /* negative, the default, for the optimizer's */
} coh_group_options;
#define COH_GROUP_DEFAULTS .learning_rate = (-1), .rate_factor = 1, .weight_decay = (-1)
COH_API void coh_group_defaults(coh_group_options *options, size_t size);
/* Gives these weights a rate and a decay of their own. Clipping still covers all weights together.
 * Call it before the optimizer's first step in this process. A weight is in one group at most. */
COH_API coh_status coh_optimizer_add_group_with(coh_optimizer *optimizer, coh_weights weights,
                                                const coh_group_options *options);

/* A model with the same layers and copies of the weights, not compiled. A custom layer becomes a
 * traced one, as in a file. */
COH_API coh_model *coh_model_clone(coh_model *model);
/* Assigns each weight of `from` to its like in `to`. Nothing changes unless all of them fit. */
COH_API coh_status coh_copy_weights(coh_weights to, coh_weights from);
/* Moves `to` by this share of the way to `from`: 0.01 for a moving average, or 1 / n to add the
 * nth model to a mean. Integers are copied. Both calls also work in a traced function. */
COH_API coh_status coh_average_weights(coh_weights to, coh_weights from, double share);

typedef struct coh_lbfgs_options {
    size_t size;
    int64_t max_iterations; /* 1000 by default */
    int64_t history;        /* how many past steps estimate the curvature; 50 */
    double tolerance;       /* it stops when no element of the gradient is larger; 1e-10 */
    double *loss;           /* if set, these two receive the last loss and the iterations done */
    int64_t *iterations;
    coh_strategy *strategy; /* the current one by default */
} coh_lbfgs_options;
#define COH_LBFGS_DEFAULTS .max_iterations = 1000, .history = 50, .tolerance = 1e-10
COH_API void coh_lbfgs_defaults(coh_lbfgs_options *options, size_t size);
/* Collective. Minimizes a function of float32 or float64 variables by L-BFGS with a strong Wolfe
 * line search. Its one output is this replica's part of the loss, and `inputs` are as for
 * coh_strategy_run. It also stops when no step lowers the loss. The weights are left at the last
 * point that it accepted, also after a failure. */
COH_API coh_status coh_lbfgs_with(coh_function *loss, const coh_tensor *inputs, coh_weights weights,
                                  const coh_lbfgs_options *options);

COH_END_DECLS

#ifndef __cplusplus
/* COH_WEIGHTS(a, b) lists variables of your own. */
#define COH_WEIGHTS(...) COH_LIST_(coh_weights, coh_tensor, __VA_ARGS__)

/* coh_optimizer_add_group(optimizer, coh_layer_weights(base), .rate_factor = 0.1) */
#define coh_optimizer_add_group(...) COH_ADD_GROUP_(__VA_ARGS__, )
#define COH_ADD_GROUP_(optimizer, weights, ...) \
    COH_CALL(coh_optimizer_add_group_with(      \
        optimizer, weights, COH_OPTIONS_OVER(coh_group_options, COH_GROUP_DEFAULTS, __VA_ARGS__)))
/* coh_lbfgs(loss, &points, coh_model_trainable_weights(model), .max_iterations = 500) */
#define coh_lbfgs(...) COH_LBFGS_(__VA_ARGS__, )
#define COH_LBFGS_(loss, inputs, weights, ...)     \
    COH_CALL(coh_lbfgs_with(loss, inputs, weights, \
                            COH_OPTIONS_OVER(coh_lbfgs_options, COH_LBFGS_DEFAULTS, __VA_ARGS__)))
#endif

#endif
