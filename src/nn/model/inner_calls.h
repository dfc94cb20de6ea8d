/* The layers and models that a custom layer's callback calls. They become its sublayers while its
 * first model is made. A layer that the callback itself makes is new in each call, so it has a key,
 * from its name or from its class and turn, and stands for the sublayer with that key. */
#ifndef COHORT_NN_MODEL_INNER_CALLS_H
#define COHORT_NN_MODEL_INNER_CALLS_H

#include "nn/layer.h"

/* Runs the callback. */
void inner_calls_run(coh_context *context, const coh_custom_layer_options *custom,
                     const coh_tensor *inputs, coh_tensor *outputs);
/* For coh_model_call, which makes no sublayer. Fails in a callback, if fit would leave the model's
 * trainable weights untrained. */
coh_status inner_calls_check_untracked(const coh_layer *model);

#endif
