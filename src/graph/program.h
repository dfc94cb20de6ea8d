/* A compiled graph. */
#ifndef COHORT_GRAPH_PROGRAM_H
#define COHORT_GRAPH_PROGRAM_H

#include "graph/backend.h"

typedef struct program program;

/* Takes over the graph, also on failure. NULL passes through. The name, for messages, may be
 * NULL. */
program *program_new(graph *source, const char *name);
void program_free(program *self);

/* Collective if the graph has a communicator. `rows` is as in run_request. The current scope owns
 * the outputs. */
coh_status program_run(program *self, storage *const *inputs, const int64_t *rows,
                       coh_tensor *outputs);

/* For a graph on devices: see backend.h. `outputs` may be NULL, and the request's are not used. */
coh_status program_loop(program *self, loop_request request, coh_tensor *outputs, int *done);
void program_upload_ahead(program *self, const run_request *steps, int count);

/* Takes over a graph that has no inputs and one output, and computes that. */
coh_tensor program_evaluate(graph *source);

#endif
