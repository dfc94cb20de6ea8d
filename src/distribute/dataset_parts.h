/* The inside of distributed datasets. Each has parts, which are ordinary batched datasets: the
 * global batches, this worker's own, or those of each of its replicas. */
#ifndef COHORT_DISTRIBUTE_DATASET_PARTS_H
#define COHORT_DISTRIBUTE_DATASET_PARTS_H

#include "data/iterator.h"
#include "distribute/agreement.h"

extern const stage global_batches_stage, worker_batches_stage, replica_batches_stage;

/* The state of a dataset whose replicas were given the same data. Each part is walked whole, and
 * its replica keeps one batch of every `equals`, so a saved position is that of any other part. */
typedef struct dealing {
    object base;
    struct {
        int turn, equals;
    } parts[];
} dealing;

/* One with room for a part for each of this worker's replicas. */
coh_dataset *dataset_of_replicas(coh_strategy *strategy);
coh_status parts_add(coh_dataset *self, coh_dataset *batches);
/* Collective. Takes in the sizes of the other workers' parts. */
coh_status parts_add_other_workers(coh_dataset *self);
/* Tells the other workers of a failure here. */
coh_dataset *parts_unless_failed(coh_strategy *strategy, coh_dataset *self, coh_status status);
/* The cardinality of parts that run side by side. */
int64_t parts_cardinality(int64_t a, int64_t b);

/* What the workers must agree on. The subject is a dataset. */
void describe_own_batches(agreement *facts, const void *subject);
void describe_global_batches(agreement *facts, const void *subject);

#endif
