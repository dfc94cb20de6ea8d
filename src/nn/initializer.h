#ifndef COHORT_NN_INITIALIZER_H
#define COHORT_NN_INITIALIZER_H

#include "nn/layer.h"

/* Makes COH_DEFAULT_INITIALIZER the `usual` kind, fills in default spreads, and checks them. A
 * layer's `prepare` does this for each of its initializers. */
coh_status initializer_prepare(coh_layer *self, coh_initializer *initializer,
                               coh_initializer_kind usual);
void initializer_map(config *c, const char *key, coh_initializer *initializer);
/* Initial values for the weight, from `key` unless its initializer has a seed. */
coh_tensor initializer_draw(const layer_weight *weight, uint64_t key);

#endif
