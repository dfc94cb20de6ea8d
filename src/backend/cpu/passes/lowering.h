/* How each op that is not elementwise calls its kernel. */
#ifndef COHORT_CPU_PASSES_LOWERING_H
#define COHORT_CPU_PASSES_LOWERING_H

#include "backend/cpu/kernels/generate.h"
#include "graph/op.h"

/* A dense array, with the batch axis at its real length. */
typedef struct array {
    void *data;
    coh_dtype dtype;
    coh_shape shape;
} array;

/* One kernel call: for one replica, or for the rows of all at once. */
typedef struct call {
    const op *op;
    kernel_context context;
    const array *inputs;
    int input_count;
    array result;
    const epilogue *epilogue; /* takes the place of result.data if the op streams */
    int replica;              /* among all workers' */
    int64_t rows[3];          /* by row_count */
    unsigned batch_axes;      /* of the result */
    int terms;                /* how many shares or summands there are */
    const int64_t *shares;    /* set if a product also sums over replicas: each one's part of k */
    const summand *summands;  /* of a sum over replicas, which start at the first element */
    int64_t first, count;     /* that it is to compute */
} call;

typedef struct lowering {
    coh_status (*run)(
        const call *c); /* NULL for what executor/ runs itself: scans and row updates */
    size_t (*scratch)(const call *c); /* NULL for none; it reads no data */
    bool streams;
} lowering;

const lowering *lowering_of(op_kind kind);
/* Of a product or convolution, for profiles. */
double call_multiply_adds(const call *c);

#endif
