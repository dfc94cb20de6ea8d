/* What training needs of distributed datasets beyond their public calls. */
#ifndef COHORT_DISTRIBUTE_DATASETS_H
#define COHORT_DISTRIBUTE_DATASETS_H

#include <cohort/distributed_dataset.h>

/* Collective. The batches under this strategy: distributed now, unless they already are. */
coh_dataset *dataset_distributed(coh_strategy *strategy, coh_dataset *batches);
/* True if its rows are each worker's own. */
bool dataset_is_local(const coh_dataset *distributed);

#endif
