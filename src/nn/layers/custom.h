/* What cloning needs of the layers that users write. */
#ifndef COHORT_NN_LAYERS_CUSTOM_H
#define COHORT_NN_LAYERS_CUSTOM_H

#include "nn/layer.h"

/* True for a custom layer whose inner layers have weights. */
bool custom_layer_has_inner(const coh_layer *layer);
/* An unbuilt layer with the same callbacks and user data; the scope owns it. */
coh_layer *custom_layer_again(coh_layer *layer, const char *name);

#endif
