/* Options that list axes or extents, and end at their first zero. */
#ifndef COHORT_NN_LAYERS_LISTS_H
#define COHORT_NN_LAYERS_LISTS_H

#include "nn/layer.h"

#include <cohort/layers/core.h>

int list_length(const int list[COH_MAX_LIST]);
/* Null or a bare number is read too. A list with a zero in it is refused. */
void list_map(config *c, const char *key, int list[COH_MAX_LIST]);
/* The same, for one that Keras wants as null when it is empty. */
void list_map_optional(config *c, const char *key, int list[COH_MAX_LIST]);

/* layer_resolve_axis for a list, in which no axis may come twice. Sets a bit for each. */
coh_status list_resolve_axes(int rank, const int list[COH_MAX_LIST], unsigned *selected);
/* The axes whose bits are set, for a reduction that keeps them. */
coh_axes kept_axes(unsigned selected);

#endif
