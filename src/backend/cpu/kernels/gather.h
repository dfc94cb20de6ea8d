#ifndef COHORT_CPU_GATHER_H
#define COHORT_CPU_GATHER_H

#include "backend/cpu/kernels/kernel.h"

#include <cohort/tensor.h>

/* The source is [shared, outer, length, inner], the indices [shared, picks], and what they pick
 * [shared, outer, picks, inner]. Both kernels fail on an index outside the length. */
typedef struct gather_problem {
    coh_dtype dtype;
    int64_t shared, outer, length, picks, inner;
} gather_problem;

coh_status gather(const kernel_context *context, const gather_problem *problem, const void *source,
                  const int64_t *indices, void *picked);
/* Sets the source to zero, then adds in the order of the indices. */
coh_status scatter_add(const kernel_context *context, const gather_problem *problem,
                       const void *picked, const int64_t *indices, void *source);

#endif
