/* oneDNN's answer to the same problems, on one thread. It builds with versions 2 and 3. */
#ifndef COHORT_BENCH_ONEDNN_H
#define COHORT_BENCH_ONEDNN_H

#include "backend/cpu/kernels/conv.h"
#include "backend/cpu/kernels/matmul.h"

void onednn_matmul(const matmul_problem *problem, const float *a, const float *b, float *result);

/* Prepared beforehand, so that a run is only the convolution and the reordering of its filter,
 * which changes with every step of training. */
typedef struct onednn_conv onednn_conv;
onednn_conv *onednn_conv_new(const conv_problem *problem, conv_pass pass, float *a, float *b,
                             float *result);
void onednn_conv_run(const onednn_conv *prepared);
void onednn_conv_free(onednn_conv *prepared);

#endif
