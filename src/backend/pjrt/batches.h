/* The inputs of some steps, uploaded. They may be uploaded before the call that wants them, which
 * then knows them by their storage. */
#ifndef COHORT_BACKEND_PJRT_BATCHES_H
#define COHORT_BACKEND_PJRT_BATCHES_H

#include "backend/pjrt/transfer.h"

typedef struct batches {
    object base;
    int64_t capacity, most_steps;
    int count, node_count;
    device_buffers **inputs; /* for each node of the graph; NULL for those that are no input */
    LIST(storage *) sources; /* retained, so that no other values get their addresses */
    LIST(int64_t) rows;
} batches;

/* The caller owns the reference. */
batches *batches_upload(const chunk *wanted);
/* True if they start with these steps. NULL gives false. */
bool batches_hold(const batches *self, const chunk *wanted);

#endif
