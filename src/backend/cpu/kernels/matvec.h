/* Products of a matrix and a vector. They use each element of the matrix once, so they are as fast
 * as it can be read, and they read it in order. */
#ifndef COHORT_CPU_MATVEC_H
#define COHORT_CPU_MATVEC_H

#include "backend/cpu/kernels/bf16.h"
#include "backend/cpu/kernels/blocking.h"

enum { MATVEC_COLUMNS = 2048, MATVEC_STREAMS = 4 };

static inline float dot(reals a, reals b, int64_t count) {
    vec sums[MATVEC_STREAMS] = {0};
    int64_t k = 0;
    for (; k + MATVEC_STREAMS * LANES <= count; k += MATVEC_STREAMS * LANES) {
        UNROLLED
        for (int64_t i = 0; i < MATVEC_STREAMS; i++)
            sums[i] = vec_fma(reals_load(a, k + i * LANES, LANES),
                              reals_load(b, k + i * LANES, LANES), sums[i]);
    }
    vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; k < count; k += LANES)
        sum = vec_fma(reals_load(a, k, count - k), reals_load(b, k, count - k), sum);
    float total = 0;
    for (int lane = 0; lane < LANES; lane++)
        total += sum[lane];
    return total;
}

SPECIALIZED void add_scaled_rows(float *sums, reals a, reals b, int64_t stride, int rows,
                                 int64_t columns) {
    const vec factors = reals_load(a, 0, rows);
    for (int64_t j = 0; j < columns; j += LANES) {
        vec sum = vec_load(sums + j);
        UNROLLED
        for (int64_t k = 0; k < rows; k++)
            sum = vec_fma(vec_splat(factors[k]), reals_load(b, k * stride + j, columns - j), sum);
        vec_store(sums + j, sum);
    }
}

/* A row times at most MATVEC_COLUMNS columns of b, with the bits of macrokernel() in float32. */
static inline void row_times_matrix(reals a, reals b, int64_t stride, int64_t depth,
                                    int64_t chain_depth, int64_t columns, float *c) {
    _Alignas(CACHE_LINE) float sums[MATVEC_COLUMNS];
    int64_t k = 0;
    do {
        const bool first = k == 0;
        const int64_t end = min64(k + chain_depth, depth);
        for (int64_t j = 0; j < columns; j += LANES)
            vec_store(sums + j, (vec){0});
        for (; k + MATVEC_STREAMS <= end; k += MATVEC_STREAMS)
            add_scaled_rows(sums, reals_from(a, k), reals_from(b, k * stride), stride,
                            MATVEC_STREAMS, columns);
        for (; k < end; k++)
            add_scaled_rows(sums, reals_from(a, k), reals_from(b, k * stride), stride, 1, columns);
        if (first)
            floats_copy(c, sums, columns);
        else
            floats_add(c, sums, columns);
    } while (k < depth);
}

#endif
