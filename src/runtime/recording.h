/* Runs a function's callback under a trace, and compiles what that records. */
#ifndef COHORT_RUNTIME_RECORDING_H
#define COHORT_RUNTIME_RECORDING_H

#include "graph/program.h"
#include "runtime/host_call.h"

#include <cohort/function.h>

typedef struct callback {
    coh_function_body body;
    coh_trace_options options;
} callback;

/* Calls it as ordinary code, and checks that it set its outputs. */
coh_status callback_run(const callback *self, const coh_tensor *inputs, coh_tensor *outputs);

typedef struct parameter {
    coh_spec spec;
    bool per_replica;
} parameter;

/* What a recording is for. */
typedef struct signature {
    replica_group replica_group;
    parameter *parameters;
    int64_t global_rows; /* -1 if it is unknown, or if the graph suits any count */
} signature;

/* A program whose one output is the count for the host's work after it. */
typedef struct host_call {
    program *before;
    host_function run;
    void *context;
} host_call;

typedef struct recording {
    LIST(host_call) host_calls;
    graph *last; /* has the function's outputs */
    bool needs_global_rows;
} recording;

/* Fills in `result`, which the caller frees also after a failure. */
coh_status recording_make(recording *result, const callback *function, const signature *given,
                          bool may_make_variables);
void recording_free(recording *self);

/* Makes a host call now, and counts how often one has given COH_END on this thread. By that count a
 * callback that runs in place gets the status that it would have when compiled. */
coh_status host_call_run(host_function run, void *context, int64_t count);
uint64_t host_call_ends(void);

#endif
