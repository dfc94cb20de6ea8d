/* Computations that several layers and op nodes share. */
#ifndef COHORT_NN_FORMULAS_H
#define COHORT_NN_FORMULAS_H

#include <cohort/layer.h>

#define KERAS_EPSILON 1e-7

/* Keras's type promotion: a float before an integer before bool, and then the wider type. */
coh_dtype promote_types(coh_dtype a, coh_dtype b);
/* Copies of the tensors in the type that holds them all. The scope owns the array; NULL on failure.
 */
coh_tensor *promote_tensors(const coh_tensor *tensors, int count);

/* x over its Euclidean length along the axes, or over `epsilon` if that is more. */
coh_tensor unit_length(coh_tensor x, coh_axes axes, double epsilon);
/* The cosine of the angle between the vectors along an axis. */
coh_tensor cosine_between(coh_tensor a, coh_tensor b, int axis);
/* The input of the softmax or sigmoid that gave this very tensor, or else the zero handle. */
coh_tensor logits_of(coh_tensor probabilities);
/* COH_SOFTMAX or COH_SIGMOID if one of them gave it, and otherwise COH_LINEAR. */
coh_activation activation_behind(coh_tensor x);
/* A softmax over one or more axes together. */
coh_tensor softmax_over(coh_tensor x, coh_axes axes);

#endif
