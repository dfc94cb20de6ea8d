/* Kernels that make their result piece by piece in scratch memory. Their epilogues get elements of
 * `dtype`, which need not be float32. */
#ifndef COHORT_CPU_GENERATE_H
#define COHORT_CPU_GENERATE_H

#include "backend/cpu/kernels/kernel.h"

#include <cohort/tensor.h>

/* `count` elements of a key's random stream, from element `first` on. */
size_t random_scratch(const kernel_context *context);
void random_stream(const kernel_context *context, coh_dtype dtype, uint64_t key, int64_t first,
                   int64_t count, const epilogue *result);

/* One array of a sum in the order of replica_tree.h, and the joins that follow its push. */
typedef struct summand {
    const void *values;
    int joins;
} summand;

/* Adds up arrays of `count` elements, which the epilogue gets as elements `first` onwards. */
size_t tree_sum_scratch(const kernel_context *context, int terms);
void tree_sum(const kernel_context *context, coh_dtype dtype, const summand *summands, int terms,
              int64_t first, int64_t count, const epilogue *result);

#endif
