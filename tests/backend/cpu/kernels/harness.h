/* Runs a kernel under every condition that must not matter, and checks what it emits. */
#ifndef COHORT_TESTS_BACKEND_CPU_KERNELS_HARNESS_H
#define COHORT_TESTS_BACKEND_CPU_KERNELS_HARNESS_H

#include "backend/cpu/kernels/kernel.h"
#include "tensor/window.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

bool is_in_bf16(void);
/* A whole number from `low` to `high`, from a sequence that is the same in every run. */
int64_t draw(int64_t low, int64_t high);
/* Exactly `count` floats between -1 and 1, so that the sanitizer sees a read past them. */
float *draw_floats(int64_t count);
/* An axis with the output extent that this padding on both sides gives. */
window_axis axis_of(int64_t input, int64_t taps, int64_t stride, int64_t dilation, int64_t before,
                    int64_t after);

/* The instruction sets to test: for (isa set = 0; next_isa(&set); set++). */
bool next_isa(isa *set);

typedef struct kernel_call {
    /* With a NULL result, only returns the scratch size. */
    size_t (*run)(const struct kernel_call *call, const kernel_context *context,
                  const epilogue *result);
    const void *problem;
    int pass;
    const float *a, *b;
    /* The elements of an operand that may also be stored in bfloat16, or 0. */
    int64_t a_count, b_count;
    bool a_is_bf16, b_is_bf16;
    int64_t size, row; /* of the result; without a row it is tried with no bias */
    char description[200];
} kernel_call;

/* The result, to be freed. Fails unless each element is emitted once, and with the same bits on 1,
 * 2, 3 and 13 threads and whatever the scratch memory held. In mixed precision, operands that are
 * stored in bfloat16 must give those bits too. So must a plain store, whether the kernel does it
 * or its epilogue. */
float *run_kernel(const kernel_call *call, isa set);

/* Fails unless every error is within `tolerance` times the largest expected magnitude, or one. */
void expect_close(const kernel_call *call, isa set, const float *actual, const double *expected,
                  double tolerance);
void expect_same_bits(const kernel_call *call, isa set, const float *actual, const float *expected);

#endif
