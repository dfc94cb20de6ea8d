/* Random tensors. A value depends only on a key and on its place, so a result is the same for any
 * number of threads and replicas. A shape may start with the batch axis; places then count from the
 * start of the global batch. Any other shape gives every replica the same values. */
#ifndef COHORT_RANDOM_H
#define COHORT_RANDOM_H

#include <cohort/tensor.h>

COH_BEGIN_DECLS

/* A key is an int64 scalar. */
COH_API coh_tensor coh_random_key(uint64_t seed);
/* An independent key for each integer scalar `n`, such as a step counter. */
COH_API coh_tensor coh_random_fold(coh_tensor key, coh_tensor n);
/* A fresh key from a variable that holds one. The variable moves on, also in a traced function. */
COH_API coh_tensor coh_random_next(coh_tensor variable);

/* float32 from `low` up to, but without, `high`. */
COH_API coh_tensor coh_random_uniform(coh_tensor key, coh_shape shape, double low, double high);
COH_API coh_tensor coh_random_normal(coh_tensor key, coh_shape shape, double mean, double stddev);
/* The part of that normal distribution within two standard deviations of the mean. */
COH_API coh_tensor coh_random_truncated_normal(coh_tensor key, coh_shape shape, double mean,
                                               double stddev);
/* int32 from `low` to `high` - 1. */
COH_API coh_tensor coh_random_integers(coh_tensor key, coh_shape shape, int32_t low, int32_t high);

COH_END_DECLS

#endif
