/* Work that a traced function leaves to the host each time it runs, such as a loop over a dataset.
 * The function is then several programs, with the host calls between them. */
#ifndef COHORT_RUNTIME_HOST_CALL_H
#define COHORT_RUNTIME_HOST_CALL_H

#include <cohort/tensor.h>

/* COH_END lets the function finish, and is then its call's status. */
typedef coh_status (*host_function)(void *context, int64_t count);

/* Calls `run` with the value of the whole number `count`: now, or while tracing at this point
 * of each call, retaining the context, an object. Of the tensors traced so far only the function's
 * inputs can be used afterwards; variables carry everything else across. */
coh_status host_call_request(host_function run, void *context, coh_tensor count);

#endif
