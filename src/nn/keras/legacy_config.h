/* The one place that knows the configs of Keras 2, and the form that Keras 3 gives its own in an
 * HDF5 file. Both are rewritten into those of a Keras 3 archive, which is all that the rest reads.
 */
#ifndef COHORT_NN_KERAS_LEGACY_CONFIG_H
#define COHORT_NN_KERAS_LEGACY_CONFIG_H

#include "base/json.h"

/* Rewrites a model, with any compile_config beside its config, in place. What has no counterpart
 * stays as it is, for the reader to refuse by name. */
coh_status legacy_config_translate(json_object *model, bool is_keras_2);

#endif
