/* A compiled graph. */
#ifndef COHORT_GRAPH_PROGRAM_H
#define COHORT_GRAPH_PROGRAM_H

#include "graph/graph.h"

typedef struct program program;

/* Takes over the graph, also on failure. NULL passes through. The name, for messages, may be
 * NULL. */
program *program_new(graph *source, const char *name);
void program_free(program *self);

/* Collective if the graph has a link. `rows` is as in run_request. The current scope owns the
 * outputs. */
coh_status program_run(program *self, storage *const *inputs, const int64_t *rows,
                       coh_tensor *outputs);

/* Takes over a graph that has no inputs and one output, and computes that. */
coh_tensor program_evaluate(graph *source);

#endif
