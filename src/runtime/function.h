#ifndef COHORT_RUNTIME_FUNCTION_H
#define COHORT_RUNTIME_FUNCTION_H

#include "graph/communicator.h"

#include <cohort/function.h>

/* Calls the function on each replica. Inputs are plain or per-replica. A NULL team passes on the
 * error of an invalid strategy. */
coh_status function_run(coh_function *self, const team *replicas, const coh_tensor *inputs,
                        coh_tensor *outputs);

#endif
