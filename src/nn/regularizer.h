#ifndef COHORT_NN_REGULARIZER_H
#define COHORT_NN_REGULARIZER_H

#include "nn/config.h"

#include <cohort/layer.h>

static inline bool regularizer_is_set(coh_regularizer regularizer) {
    return regularizer.l1 != 0 || regularizer.l2 != 0;
}

coh_status regularizer_check(coh_regularizer regularizer);
void regularizer_map(config *c, const char *key, coh_regularizer *regularizer);
/* Summed over the axes, for a regularizer that is set. */
coh_tensor regularizer_penalty(coh_regularizer regularizer, coh_tensor x, coh_axes axes);

#endif
