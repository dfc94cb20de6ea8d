#ifndef COHORT_CPU_REDUCE_H
#define COHORT_CPU_REDUCE_H

#include "backend/cpu/kernels/kernel.h"
#include "graph/op.h"

/* Takes [outer, length, inner] to [outer, inner]. The order of a sum depends on `length` and
 * `inner` alone, and it is a tree of short sums, so rounding errors grow slowly. */
typedef struct reduce_problem {
    op_kind combine; /* OP_ADD, OP_MUL, OP_MAXIMUM or OP_MINIMUM */
    coh_dtype dtype;
    int64_t outer, length, inner;
} reduce_problem;

/* A row longer than LONG_ROW is first reduced in pieces of ROW_PIECE elements, and the results as a
 * row again. So whoever has whole pieces can do their part of it. */
enum { LONG_ROW = 8192, ROW_PIECE = 256 };

size_t reduce_scratch(const reduce_problem *problem);
void reduce(const kernel_context *context, const reduce_problem *problem, const void *in,
            void *out);

/* The first place of the largest float or int64. A NaN beats every number. */
void argmax(const kernel_context *context, const reduce_problem *problem, const void *in,
            int32_t *out);

#endif
