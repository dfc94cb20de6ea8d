#ifndef COHORT_CPU_CONV_H
#define COHORT_CPU_CONV_H

#include "backend/cpu/kernels/kernel.h"
#include "tensor/window.h"

/* The input is [images, height, width, in_channels], the filter [taps, taps, in_channels / groups,
 * out_channels] and the output [images, height, width, out_channels]. Only `images` may be zero. */
typedef struct conv_problem {
    int64_t images, in_channels, out_channels, groups;
    window window;
    bool a_is_bf16, b_is_bf16; /* as stored; a filter never is */
} conv_problem;

typedef enum conv_pass {
    CONV_FORWARD,     /* a is the input and b the filter */
    CONV_INPUT_GRAD,  /* a is the output's gradient and b the filter */
    CONV_FILTER_GRAD, /* a is the input and b the output's gradient */
} conv_pass;

/* In the first two passes an image's bits depend neither on `images` nor on its place, so the rows
 * of several replicas can go in one call. */
size_t conv_scratch(const kernel_context *context, const conv_problem *problem, conv_pass pass);
void conv(const kernel_context *context, const conv_problem *problem, conv_pass pass, const void *a,
          const void *b, const epilogue *result);

bool winograd_pays(const kernel_context *context, const conv_problem *p);
/* Those of the method that runs, without its transforms. */
double conv_multiply_adds(const kernel_context *context, const conv_problem *problem,
                          conv_pass pass);

#endif
