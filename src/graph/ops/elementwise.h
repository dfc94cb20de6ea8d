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

/* These define coh_NAME as a primitive. `gradient` is as in op_type. */
#define DEFINE_UNARY(name, kind, accepted, gradient)         \
    coh_tensor coh_##name(coh_tensor x) {                    \
        static const op_type type = {kind, #name, gradient}; \
        return apply_unary(&type, accepted, x);              \
    }
#define DEFINE_BINARY(name, kind, accepted, gradient)        \
    coh_tensor coh_##name(coh_tensor a, coh_tensor b) {      \
        static const op_type type = {kind, #name, gradient}; \
        return apply_binary(&type, accepted, a, b);          \
    }

#endif
