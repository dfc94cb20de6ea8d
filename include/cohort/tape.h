/* Gradients.
 *
 *     coh_tape *tape = coh_tape_begin();
 *     coh_tensor loss = coh_sum(coh_square(coh_matmul(x, w)), COH_ALL_AXES);
 *     coh_tensor slope = coh_gradient(tape, loss, w);
 *
 * A tape records every op on its thread, so a source may be any float tensor or variable. Tapes
 * nest: an outer one records the gradients that an inner one computes. */
#ifndef COHORT_TAPE_H
#define COHORT_TAPE_H

#include <cohort/function.h>

COH_BEGIN_DECLS

/* A record of ops, from which gradients are computed. */
typedef struct coh_tape coh_tape;

/* Starts to record this thread's ops. */
COH_API coh_tape *coh_tape_begin(void);
/* Stops recording. So do asking for a gradient and releasing the tape, which must happen on the
 * thread that began it. */
COH_API void coh_tape_end(coh_tape *tape);

/* The gradient of the sum of `target` for each source: zeros if the target does not depend on it.
 * A tape answers any number of times, for targets computed before it stopped. Inside a replica,
 * this is that replica's part. */
COH_API coh_status coh_gradients(coh_tape *tape, coh_tensor target, const coh_tensor *sources,
                                 int count, coh_tensor *gradients);
COH_API coh_tensor coh_gradient(coh_tape *tape, coh_tensor target, coh_tensor source);
/* The vector-Jacobian product: the gradient of the sum of all targets, each times its upstream.
 * A zero handle among `upstreams`, or NULL for all, stands for ones. Here a source that no target
 * depends on gets the zero handle. */
COH_API coh_status coh_vjp(coh_tape *tape, const coh_tensor *targets, const coh_tensor *upstreams,
                           int target_count, const coh_tensor *sources, int source_count,
                           coh_tensor *gradients);

/* Another handle to the same values, through which gradients flow. As a source, it gets the
 * gradient of only those ops that were given this handle. */
COH_API coh_tensor coh_alias(coh_tensor x);

/* Replaces each output by a handle whose gradient goes to `inputs` by `rule`, whatever computed it.
 * The rule gets a gradient for each output and sets one for each input, or leaves that zero for
 * none. Tapes keep it until they are released, and `release(user)` follows, also on failure. */
COH_API coh_status coh_custom_gradient(const coh_tensor *inputs, int input_count,
                                       coh_tensor *outputs, int output_count,
                                       coh_function_body rule, void *user,
                                       void (*release)(void *user));

COH_END_DECLS

#endif
