/* Products of float64. Each element is summed in the order of k, so its bits depend on nothing but
 * its row and column. */
#ifndef COHORT_CPU_MATMUL_F64_H
#define COHORT_CPU_MATMUL_F64_H

#include "backend/cpu/kernels/matmul.h"

/* Returns the scratch bytes that it needs, and with a NULL `result` does nothing else. The problem
 * has no shares, and the epilogue gets doubles. */
typedef size_t matmul_f64_build(const kernel_context *context, const matmul_problem *problem,
                                const double *a, const double *b, const epilogue *result);
ISA_DECLARE(matmul_f64_build, matmul_f64);

#endif
