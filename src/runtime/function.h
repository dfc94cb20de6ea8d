#ifndef COHORT_RUNTIME_FUNCTION_H
#define COHORT_RUNTIME_FUNCTION_H

#include "comm/communicator.h"

#include <cohort/function.h>

/* Calls the function on each replica. Inputs are plain or per-replica. A NULL replica group passes
 * on the error of an invalid strategy. */
coh_status function_run(coh_function *self, const replica_group *replicas, const coh_tensor *inputs,
                        coh_tensor *outputs);

/* False if a call would run its callback in place, op by op or into a trace. */
bool function_compiles_for(const coh_function *self, const replica_group *replicas);

/* The inputs of a series of calls. */
typedef struct call_series {
    /* Those of the call `ahead` places after the first, or NULL if there is none. The list lasts up
     * to the next time, and its tensors as long as the loop. */
    const coh_tensor *(*inputs)(void *user, int ahead);
    void *user;
    int count;      /* the most calls to make now; the first must exist */
    int next_count; /* how many are likely to follow, and are uploaded meanwhile */
} call_series;

/* For a function that compiles for a replica group with devices. Makes as many of the calls as
 * share a trace, in one call to the devices. `outputs` are the last one's, and may be NULL. */
coh_status function_loop(coh_function *self, const replica_group *replicas,
                         const call_series *series, coh_tensor *outputs, int *done);

#endif
