/* What the chief and the other workers pass between them to save and restore. All are collective.
 */
#ifndef COHORT_CHECKPOINT_EXCHANGE_H
#define COHORT_CHECKPOINT_EXCHANGE_H

#include "distribute/strategy.h"

/* The chief's bytes, with a zero after them, and their count. The scope owns them. */
const char *broadcast_bytes(coh_strategy *strategy, const char *bytes, size_t *size);
/* Sends or receives, and returns once that is done. */
coh_status send_or_receive(communicator *comm, int peer, bool sends, void *data, size_t bytes);

/* Elements from `first` up to `end`. */
typedef struct extent {
    int64_t first, end;
} extent;

/* The `count` extents of each worker in turn, which the scope owns, or NULL. */
const extent *all_gather_extents(coh_strategy *strategy, const extent *own, size_t count);

#endif
