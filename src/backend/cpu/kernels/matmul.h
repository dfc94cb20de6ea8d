#ifndef COHORT_CPU_MATMUL_H
#define COHORT_CPU_MATMUL_H

#include "backend/cpu/kernels/kernel.h"

/* `batch` products of a [m, k] and b [k, n], giving [batch, m, n]. A transposed operand is stored
 * as [k, m] or [n, k]. Any extent may be zero. */
typedef struct matmul_problem {
    int64_t batch, m, n, k;
    bool transpose_a, transpose_b;
    /* With shares, k is the rows of `share_count` replicas, shares[i] for replica i, and a is
     * transposed and b is not. The result has the bits of one product per replica, joined as
     * replica_tree.h says. A share may be empty. */
    const int64_t *shares;
    int share_count;
    bool a_is_bf16, b_is_bf16; /* as stored */
} matmul_problem;

/* Unless a is transposed, a row's bits depend neither on m nor on its place, so the rows of several
 * replicas can go in one call. The same holds for a product's place in the batch. */
size_t matmul_scratch(const kernel_context *context, const matmul_problem *problem);
void matmul(const kernel_context *context, const matmul_problem *problem, const void *a,
            const void *b, const epilogue *result);

#endif
