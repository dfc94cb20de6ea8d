/* Which weights belong to a run: those that it started from, and those that it has put out.
 *
 * A checkpoint has a checksum of the first. The others are made after it, so each is noted in the
 * folder as its model is saved. A model in memory remembers the run that last trained it. */
#ifndef COHORT_CHECKPOINT_LINEAGE_H
#define COHORT_CHECKPOINT_LINEAGE_H

#include <cohort/model.h>

/* These are sums over elements, so that they do not depend on how workers split a weight. They are
 * part of the checkpoint format. */
typedef struct weights_digest {
    uint64_t checksum;
    uint64_t local_checksum; /* of the values that this process holds */
    /* A projection of `sampled` values onto random signs, which rounding changes only a little. */
    int64_t projection, sampled;
} weights_digest;

/* Collective if a weight is split over workers. Only the chief's result counts. */
coh_status weights_digest_of(coh_model *model, weights_digest *digest);
/* Leaves out the split weights, and so is never collective. */
coh_status weights_unsharded_checksum(coh_model *model, uint64_t *checksum);
bool weights_differ_by_rounding(const weights_digest *first, const weights_digest *second);

/* The model is trained from now on by the run in `folder`, whose first weights had this digest. */
coh_status lineage_join(coh_model *model, const char *folder, const weights_digest *start);
void lineage_leave(coh_model *model);
/* The start of the run that is training the model, or NULL. */
const weights_digest *lineage_running(const coh_model *model);
/* The same, or else that of the run which has left the model with these weights, or NULL. */
const weights_digest *lineage_start(const coh_model *model, const weights_digest *now);

/* Call it before a model is written to a file. It is collective as weights_digest_of is. */
coh_status lineage_note_output(coh_model *model);
coh_status lineage_has_output(const char *folder, const weights_digest *start,
                              const weights_digest *output, bool *has);

#endif
