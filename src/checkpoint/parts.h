/* Forms of the public coh_checkpoints_add calls that fit needs. */
#ifndef COHORT_CHECKPOINT_PARTS_H
#define COHORT_CHECKPOINT_PARTS_H

#include "checkpoint/checkpoints.h"
#include "nn/metrics/tally.h"

/* A checkpoint may lack what is `optional`, which then stays as it is. */
coh_status checkpoints_add_variable(coh_checkpoints *self, const char *name, coh_tensor variable,
                                    bool optional);
coh_status checkpoints_add_bytes(coh_checkpoints *self, const char *name, void *data, size_t size,
                                 bool optional);
/* With `skips_others`, state that it keeps for other weights than `variables` is not saved. */
coh_status checkpoints_add_optimizer(coh_checkpoints *self, const char *name,
                                     coh_optimizer *optimizer, coh_weights variables,
                                     bool skips_others);
/* Consumes `value`. See contents_add_setting. */
coh_status checkpoints_add_setting(coh_checkpoints *self, const char *name, json_object *value,
                                   bool binds);

/* Its identity alone, without a position. */
coh_status checkpoints_add_data(coh_checkpoints *self, const char *name, coh_dataset *dataset);

coh_status contents_add_tally(contents *all, const char *name, const tally *sums);
coh_status contents_restore_tally(const contents *all, const char *name, tally *sums);

/* For a restore that finds its run ended. Fails if this process has had that run with another draw
 * of the model, of which this one would become a copy without taking a step. */
coh_status checkpoints_refuse_twin(const coh_checkpoints *self, const coh_model *model);

#endif
