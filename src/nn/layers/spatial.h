/* Options of the layers that work along spatial axes. */
#ifndef COHORT_NN_LAYERS_SPATIAL_H
#define COHORT_NN_LAYERS_SPATIAL_H

#include "nn/layer.h"

#include <cohort/layers.h>

void spatial_map_padding(config *c, coh_padding *padding);
void spatial_map_format(config *c, coh_data_format *format);

/* Makes an option positive for each of `rank` axes. One number serves them all, and none at all
 * means `usual`, which is NULL for an option that must be given. */
coh_status spatial_prepare_sizes(const char *option, int sizes[3], int rank, const int *usual);
coh_status spatial_check_padding(coh_padding padding, bool may_be_causal);
coh_status spatial_check_format(coh_data_format format);
/* The same for a layer that, as in Keras, has the option only with two or more spatial axes. */
coh_status spatial_check_format_from_2d(coh_data_format format, int rank);

/* For a class whose variant is its number of spatial axes: checks the input's rank. */
coh_status spatial_check_input(const coh_layer *self, coh_tensor x);

static inline int spatial_first_axis(coh_data_format format) {
    return format == COH_CHANNELS_FIRST ? 2 : 1;
}

/* To the ops' layout with the channels last, and back. */
coh_tensor spatial_channels_last(coh_tensor x, coh_data_format format);
coh_tensor spatial_restore_format(coh_tensor x, coh_data_format format);

#endif
