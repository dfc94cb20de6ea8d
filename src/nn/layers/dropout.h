#ifndef COHORT_NN_LAYERS_DROPOUT_H
#define COHORT_NN_LAYERS_DROPOUT_H

#include "nn/layer.h"

/* In training, drops elements by a mask that broadcasts to x, and scales up the others. */
coh_tensor dropout_apply(coh_context *context, coh_tensor x, double rate, coh_shape mask,
                         int64_t seed);

#endif
