/* The shape rule that all elementwise primitives share. */
#ifndef COHORT_GRAPH_OPS_ELEMENTWISE_H
#define COHORT_GRAPH_OPS_ELEMENTWISE_H

#include "graph/op.h"

typedef enum accepted_types {
    FLOATS_ONLY,
    INTEGERS_ONLY,
    NUMBERS_ONLY,
    BOOLS_ONLY,
    ANY_TYPE
} accepted_types;

coh_tensor apply_unary(const op_type *type, accepted_types accepted, coh_tensor x);
coh_tensor apply_binary(const op_type *type, accepted_types accepted, coh_tensor a, coh_tensor b);

#endif
