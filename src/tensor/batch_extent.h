#ifndef COHORT_TENSOR_BATCH_EXTENT_H
#define COHORT_TENSOR_BATCH_EXTENT_H

#include <stdbool.h>

/* While this is on, a batch axis's extent that this thread reads cannot become a scalar. */
void batch_extents_watch(bool is_on);

#endif
