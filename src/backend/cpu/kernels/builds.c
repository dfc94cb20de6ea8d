#include "backend/cpu/kernels/builds.h"

size_t matmul_scratch(const kernel_context *context, const matmul_problem *problem) {
    return ISA_PICK(context->set, matmul)(context, problem, NULL, NULL, NULL);
}

void matmul(const kernel_context *context, const matmul_problem *problem, const void *a,
            const void *b, const epilogue *result) {
    ISA_PICK(context->set, matmul)(context, problem, a, b, result);
}

size_t conv_scratch(const kernel_context *context, const conv_problem *problem, conv_pass pass) {
    return ISA_PICK(context->set, conv)(context, problem, pass, NULL, NULL, NULL);
}

void conv(const kernel_context *context, const conv_problem *problem, conv_pass pass, const void *a,
          const void *b, const epilogue *result) {
    ISA_PICK(context->set, conv)(context, problem, pass, a, b, result);
}

size_t pool_scratch(const kernel_context *context, const pool_problem *problem, pool_pass pass) {
    return ISA_PICK(context->set, pool)(context, problem, pass, NULL, NULL, NULL);
}

void pool(const kernel_context *context, const pool_problem *problem, pool_pass pass, const void *a,
          const void *b, const epilogue *result) {
    ISA_PICK(context->set, pool)(context, problem, pass, a, b, result);
}
