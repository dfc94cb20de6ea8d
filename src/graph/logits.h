/* A cross-entropy is exact only from logits, so coh_softmax and coh_sigmoid remember theirs. */
#ifndef COHORT_GRAPH_LOGITS_H
#define COHORT_GRAPH_LOGITS_H

#include <cohort/tensor.h>

enum { LOGITS_OF_SIGMOID = -1 };

/* The input of the softmax along `axis` (not negative), or of the sigmoid, that gave this very
 * tensor. If there was none, the result is invalid and no error is raised. */
coh_tensor logits_behind(coh_tensor probabilities, int axis);

#endif
