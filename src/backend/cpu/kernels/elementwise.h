/* Loops over short arrays, from which fused loops and reductions are put together. */
#ifndef COHORT_CPU_ELEMENTWISE_H
#define COHORT_CPU_ELEMENTWISE_H

#include "backend/cpu/kernels/isa.h"
#include "graph/op.h"

/* An op ignores the inputs that it does not have. `out` is either one of them or apart from all. */
typedef void (*elementwise_loop)(void *out, const void *a, const void *b, const void *c,
                                 int64_t count);

typedef struct elementwise_loops {
    elementwise_loop of_op[OP_WHERE + 1][DTYPE_COUNT]; /* by the type of the last input */
    elementwise_loop cast[DTYPE_COUNT][DTYPE_COUNT];   /* from, to; a copy if they are the same */
    /* Of at least one element. */
    float (*row_sum)(const float *row, int64_t count);
    float (*row_max)(const float *row, int64_t count);
    /* Adds up rows of `width` floats that are `stride` apart, of which there is at least one. */
    void (*column_sums)(float *out, const float *in, int64_t rows, int64_t width, int64_t stride);
    /* Elements `first` onwards of an array in which each of `values` stands `times` in a row.
     * It only moves bits, so it serves int32 too. */
    void (*repeat)(int32_t *out, const int32_t *values, int64_t times, int64_t first,
                   int64_t count);
    /* Elements `first` onwards of a key's stream: float32 in [0, 1), or 63 bits as int64. */
    void (*random)(void *out, coh_dtype dtype, uint64_t key, int64_t first, int64_t count);
} elementwise_loops;

ISA_DECLARE(const elementwise_loops, elementwise);

#endif
