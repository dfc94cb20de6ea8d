/* A worker's place in the data of one routine. Zero is the start. */
#ifndef COHORT_PARAMETER_SERVER_BATCHES_H
#define COHORT_PARAMETER_SERVER_BATCHES_H

#include "parameter_server/job.h"

#include <cohort/iterator.h>

typedef struct batches {
    coh_iterator *iterator;
    int64_t pass, position; /* of the next batch */
} batches;

/* Gives the routine's columns of the batch that the assignment names, or COH_END if its pass is
 * shorter. Of a worker's own data it gives the next batch, and starts again when that runs out. */
coh_status batches_read(batches *self, const routine *source, const assignment *task,
                        coh_tensor *inputs);
void batches_close(batches *self);

#endif
