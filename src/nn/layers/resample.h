/* Making one axis of a tensor longer. */
#ifndef COHORT_NN_LAYERS_RESAMPLE_H
#define COHORT_NN_LAYERS_RESAMPLE_H

#include <cohort/layers/reshaping.h>

/* Each element `times` times in a row; or if `tiled`, the whole axis that often. */
coh_tensor resample_repeat(coh_tensor x, int axis, int64_t times, bool tiled);
/* `factor` times as many cells over the same stretch, as in tf.image.resize. */
coh_tensor resample_enlarge(coh_tensor x, int axis, int factor, coh_interpolation interpolation);

#endif
