/* What the layers that have embeddings share. */
#ifndef COHORT_NN_LAYERS_EMBEDDING_H
#define COHORT_NN_LAYERS_EMBEDDING_H

#include "nn/layer.h"

#include <cohort/layers/core.h>
#include <cohort/optimizer.h>
#include <cohort/strategy.h>

/* Adds an embedding as the layer's last weight, and splits it over the current strategy's workers
 * if `split` asks for that. */
coh_status embedding_add_weight(coh_layer *self, const char *name, coh_shape shape,
                                layer_weight weight, coh_split split);
/* Fails if this host cannot hold its share of the split embeddings together with their state. */
coh_status embedding_check_memory(const coh_strategy *strategy, const coh_optimizer *optimizer,
                                  coh_weights weights);

#endif
