/* Low-rank adaptation: a layer's first weight stays frozen, and the product of two thin matrices,
 * its last two weights, is added to it. */
#ifndef COHORT_NN_LAYERS_LORA_H
#define COHORT_NN_LAYERS_LORA_H

#include "nn/layer.h"

void lora_map(coh_layer *self, config *c);
coh_status lora_add_weights(coh_layer *self);
/* The first weight, with its adapters merged in if it has any. Files hold this. */
coh_tensor lora_merged(const coh_layer *self);
/* The first adapter, and what the second adds for rows that have been multiplied by the first. */
coh_tensor lora_first(const coh_layer *self);
coh_tensor lora_expand(const coh_layer *self, coh_tensor thin);

#endif
