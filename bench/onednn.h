/* oneDNN's answer to the same problems, on one thread. It builds with versions 2 and 3. */
#ifndef COHORT_BENCH_ONEDNN_H
#define COHORT_BENCH_ONEDNN_H

#include "backend/cpu/kernels/conv.h"
#include "backend/cpu/kernels/matmul.h"

/* Calls sgemm on blocks of the result, as threads would have to. */
void onednn_matmul(const matmul_problem *problem, const float *a, const float *b,
                   const epilogue *result);

/* Prepared beforehand, so that a run is only the convolution and the reordering of its filter,
 * which changes with every step of training. Where conv.h promises that an image's bits do not
 * depend on the others, each image is a call. */
typedef struct onednn_conv onednn_conv;
onednn_conv *onednn_conv_new(const conv_problem *problem, conv_pass pass, float *a, float *b);
void onednn_conv_run(const onednn_conv *prepared, const epilogue *result);
void onednn_conv_free(onednn_conv *prepared);

#endif
