#ifndef COHORT_TENSOR_BATCH_EXTENT_H
#define COHORT_TENSOR_BATCH_EXTENT_H

#include <stdbool.h>

/* While this is on, a batch axis's extent that this thread reads cannot become a scalar. */
void batch_extents_watch(bool is_on);
/* Whether this C expression reads an extent, and has nothing else that would make it negative. */
bool batch_extent_is_named(const char *text);

#endif
