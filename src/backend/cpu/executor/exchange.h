/* The transfers between workers that a plan's tasks need. They start as soon as a bucket is full
 * and are waited for only by their reader, so they travel while later tasks run. */
#ifndef COHORT_CPU_EXECUTOR_EXCHANGE_H
#define COHORT_CPU_EXECUTOR_EXCHANGE_H

#include "backend/cpu/passes/plan.h"

/* Makes room for the most transfers that a bucket can hold. */
coh_status exchange_reserve(plan *self);

/* An OP_ALL_REDUCE node stores the sum of each subtree that this worker holds, and after them what
 * it gets of the other workers' subtrees. This is how many elements that is. */
int64_t exchange_elements(const plan *self, int sum);
/* Lists those in self->summands for the OP_REDUCE_SCATTER that follows, and gives their count. */
int exchange_summands(const plan *self, int sum);

/* Starts the transfers that are in the bucket, which is then empty. */
coh_status exchange_flush(plan *self);
coh_status exchange_before(plan *self, const task *t);
coh_status exchange_after(plan *self, const task *t);
coh_status exchange_finish(plan *self);

#endif
