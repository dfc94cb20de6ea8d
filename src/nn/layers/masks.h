/* Keras lets an Embedding with mask_zero mark the steps that are padding. Such masks are not
 * computed here, so the option is accepted only where Keras would discard the mask unused. */
#ifndef COHORT_NN_LAYERS_MASKS_H
#define COHORT_NN_LAYERS_MASKS_H

#include "nn/topology.h"

/* The first of the model's own layers whose mask may reach an output or a layer that heeds it. NULL
 * if there is none. */
const coh_layer *masks_find_used(const coh_model *model);

#endif
