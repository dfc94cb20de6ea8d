/* How each op that is not elementwise calls its kernel. */
#ifndef COHORT_CPU_LOWERING_H
#define COHORT_CPU_LOWERING_H

#include "backend/cpu/kernels/kernel.h"
#include "graph/op.h"

/* A dense array, with the batch axis at its real length. */
typedef struct array {
    void *data;
    coh_dtype dtype;
    coh_shape shape;
    bool varies; /* the next replica's array follows this one */
} array;

/* One kernel call: for one replica, or for the rows of all at once. */
typedef struct call {
    const op *op;
    kernel_context context;
    const array *inputs;
    int input_count;
    array result;
    const sink *sink; /* takes the place of result.data if the op streams */
    int replica, replicas;
    int64_t first_row, rows;
    unsigned batch_axes;   /* of the result */
    const int64_t *shares; /* set if a product also sums over replicas: each one's part of k */
} call;

typedef struct lowering {
    coh_status (*run)(const call *c);
    size_t (*scratch)(const call *c); /* NULL for none; it reads no data */
    bool streams;
} lowering;

const lowering *lowering_of(op_kind kind);

#endif
