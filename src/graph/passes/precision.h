/* Mixed precision as a graph pass. */
#ifndef COHORT_GRAPH_PASSES_PRECISION_H
#define COHORT_GRAPH_PASSES_PRECISION_H

#include "graph/graph.h"

/* If the graph's precision is bf16, adds the casts that store its activations and their gradients
 * in bfloat16. Weights, sums, statistics and the graph's results stay in float32. */
coh_status graph_store_in_bf16(graph *self);

static inline bool op_is_pool(op_kind kind) {
    return kind >= OP_MAX_POOL && kind <= OP_AVERAGE_POOL_GRAD;
}

#endif
