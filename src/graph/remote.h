/* The hooks of a step whose variables live on parameter servers. Its graph's replica group points
 * to them, and they outlive the graph. */
#ifndef COHORT_GRAPH_REMOTE_H
#define COHORT_GRAPH_REMOTE_H

#include "tensor/tensor.h"

struct coh_optimizer;

typedef struct remote_variables {
    /* While the step is traced, optimizers hand their gradients to this and apply none. The
     * gradients are clipped, unless they are to be accumulated first. */
    coh_status (*push_gradients)(void *user, struct coh_optimizer *optimizer,
                                 const coh_tensor *gradients, const coh_tensor *variables,
                                 int count);
    /* The native back end calls this before each lookup in a variable, and it may write those rows
     * into the variable's storage. May be NULL. */
    coh_status (*pull_rows)(void *user, const tensor *embedding, const int64_t *ids, int64_t count);
    void *user;
} remote_variables;

#endif
