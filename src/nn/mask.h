/* A mask marks the steps of a sequence that are not padding. As in Keras, it travels with the
 * tensor that it belongs to, here as that tensor's attachment: see coh_mask_of. */
#ifndef COHORT_NN_MASK_H
#define COHORT_NN_MASK_H

#include "nn/layer.h"

/* Takes the masks that a file passes as arguments off the context's inputs, and gives each to the
 * input that it belongs to. */
coh_status mask_take_arguments(coh_context *context);

/* x's mask with a last axis of length 1, or the zero handle. */
coh_tensor mask_over_features(coh_tensor x);
/* Takes the mask off this very tensor, also for its other readers in this call of the model. */
void mask_remove(coh_tensor x);
/* A copy of the list in which each masked tensor has a new handle, so that mask_remove cannot reach
 * the caller's. The scope owns it; NULL on failure. */
coh_tensor *mask_private_handles(const coh_tensor *tensors, int count);

#endif
