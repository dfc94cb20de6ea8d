/* What training needs of distributed datasets beyond their public calls. */
#ifndef COHORT_DISTRIBUTE_DATASETS_H
#define COHORT_DISTRIBUTE_DATASETS_H

#include "data/identity.h"

#include <cohort/distributed_dataset.h>

/* Collective. The batches under this strategy: distributed now, unless they already are. */
coh_dataset *dataset_distributed(coh_strategy *strategy, coh_dataset *batches);
/* True if its rows are each worker's own. */
bool dataset_is_local(const coh_dataset *distributed);
/* Collective if the workers or replicas have rows of their own, and then covers those of all. It
 * takes any dataset. */
coh_status dataset_identify_all(const coh_dataset *dataset, data_identity *identity);
/* Tells apart the size, order and content of batches that are the same on all workers. */
uint64_t dataset_checksum(const coh_dataset *distributed);

/* The same batches, after a stage that changes their values but no row's place. */
typedef coh_dataset *(*part_decoder)(coh_dataset *batches, void *user);
coh_dataset *dataset_decode_parts(const coh_dataset *distributed, part_decoder decode, void *user);

#endif
