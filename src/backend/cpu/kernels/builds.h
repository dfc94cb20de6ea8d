/* The kernels as each instruction set's build exports them. Each returns the scratch bytes that it
 * needs, and with a NULL `result` does nothing else. */
#ifndef COHORT_CPU_BUILDS_H
#define COHORT_CPU_BUILDS_H

#include "backend/cpu/kernels/conv.h"
#include "backend/cpu/kernels/matmul.h"
#include "backend/cpu/kernels/pool.h"

typedef size_t matmul_build(const kernel_context *context, const matmul_problem *problem,
                            const void *a, const void *b, const epilogue *result);
typedef size_t conv_build(const kernel_context *context, const conv_problem *problem,
                          conv_pass pass, const void *a, const void *b, const epilogue *result);
typedef size_t pool_build(const kernel_context *context, const pool_problem *problem,
                          pool_pass pass, const void *a, const void *b, const epilogue *result);

ISA_DECLARE(matmul_build, matmul);
ISA_DECLARE(conv_build, conv);
ISA_DECLARE(pool_build, pool);

#endif
