#ifndef COHORT_CPU_SORT_H
#define COHORT_CPU_SORT_H

#include "backend/cpu/kernels/reduce.h"

/* The places that put each line along `length` in rising order, for floats or int64. Equal elements
 * keep their order, and NaN comes last. */
size_t argsort_scratch(const kernel_context *context, const reduce_problem *problem);
void argsort(const kernel_context *context, const reduce_problem *problem, const void *in,
             int32_t *out);

#endif
