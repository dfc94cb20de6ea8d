/* A file with traced parts has two configs: ours, and one for Keras that names the user's code. */
#ifndef COHORT_NN_TRACED_FILE_H
#define COHORT_NN_TRACED_FILE_H

#include "nn/traced/traced.h"

#include <cohort/model.h>

#define BUNDLE_TRACED "cohort/traced.json"

/* True if there is a traced part anywhere in the value. */
bool traced_is_within(json_object *json);
/* Keras's config for a model that we describe by `ours`. The caller owns the result. */
json_object *traced_config_for_keras(const coh_model *model, json_object *ours);

#endif
