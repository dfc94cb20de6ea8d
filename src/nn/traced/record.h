/* Writes a layer of the user's own down as a traced one. */
#ifndef COHORT_NN_TRACED_RECORD_H
#define COHORT_NN_TRACED_RECORD_H

#include "nn/layer.h"

/* Adds the keys of a traced layer to a config that is being written. `inputs` are those that the
 * layer was built for. */
coh_status traced_record_layer(config *c, const coh_layer *layer, const coh_spec *inputs);

/* The op calls of one trace of a layer, at fixed lengths. */
typedef struct transcript {
    json_object *ops, *outputs, *masks; /* the scope owns these */
    LIST(coh_spec) values;              /* which the caller frees, also on failure */
} transcript;

/* `inputs` has a spec for each input, and then one for each mask, whose type may be none. */
coh_status transcribe_layer(const coh_layer *layer, const coh_spec *inputs, bool training,
                            int replicas, transcript *made);

#endif
