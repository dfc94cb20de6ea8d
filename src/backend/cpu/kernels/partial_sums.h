/* A long sum with a small result is cut into slices, so that threads can share it. The cuts depend
 * on the shape alone, and the slices' results are added in order. */
#ifndef COHORT_CPU_PARTIAL_SUMS_H
#define COHORT_CPU_PARTIAL_SUMS_H

#include "backend/cpu/kernels/blocking.h"
#include "backend/cpu/kernels/simd.h"

/* `values` is [slices, size]. Share i of the sum has `shares[i]` terms, in slices of `slice_terms`
 * and in at least one. The shares' totals are joined as replica_tree.h says. */
typedef struct partial_sums {
    float *values;
    int64_t size, slice_terms;
    const int64_t *shares;
    int share_count;
} partial_sums;

static inline int64_t slices_of_share(int64_t terms, int64_t slice_terms) {
    return max64(ceil_div(terms, slice_terms), 1);
}

/* Overwrites the values. */
#define partial_sums_emit SIMD_NAME(partial_sums_emit)
void partial_sums_emit(int threads, const partial_sums *sums, const epilogue *result);

#endif
