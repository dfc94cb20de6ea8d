#ifndef COHORT_NN_INITIALIZER_H
#define COHORT_NN_INITIALIZER_H

#include "nn/layer.h"

/* Makes COH_DEFAULT_INITIALIZER the `usual` kind, fills in default spreads, and checks them. A
 * layer's `prepare` does this for each of its initializers. */
coh_status initializer_prepare(coh_layer *self, coh_initializer *initializer,
                               coh_initializer_kind usual);
void initializer_map(config *c, const char *key, coh_initializer *initializer);
/* Gives the weight its initial values, from `key` unless its initializer has a seed. Of a split
 * embedding, each worker draws just its slice. */
coh_status initializer_apply(const layer_weight *weight, uint64_t key);

#endif
