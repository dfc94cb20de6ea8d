#ifndef COHORT_RUNTIME_FUNCTION_H
#define COHORT_RUNTIME_FUNCTION_H

#include <cohort/function.h>

/* Calls the function on each of `replicas` replicas. Inputs are plain or per-replica. A count of 0
 * passes on the error of an invalid strategy. */
coh_status function_run(coh_function *self, int replicas, const coh_tensor *inputs,
                        coh_tensor *outputs);

#endif
