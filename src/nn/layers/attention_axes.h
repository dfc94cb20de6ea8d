/* coh_attention for inputs with further axes. */
#ifndef COHORT_NN_LAYERS_ATTENTION_AXES_H
#define COHORT_NN_LAYERS_ATTENTION_AXES_H

#include "nn/layer.h"

#include <cohort/attention.h>

/* `in` is a query, a key and a value, which end in (heads, width). The given axes attend, and the
 * others before the heads are like rows. The scores have those others, the heads, the query's
 * places and the key's, and a mask in the options has as many axes. `weights` may be NULL. */
coh_tensor attend_along(coh_axes axes, const coh_tensor *in, coh_attention_options options,
                        coh_tensor *weights);

/* Sets the dropout, if the layer is training. */
void attention_set_dropout(coh_attention_options *options, coh_context *context, double rate,
                           int64_t seed);

#endif
