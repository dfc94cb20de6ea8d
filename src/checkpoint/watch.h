/* How all workers learn at the same step that one has been interrupted. */
#ifndef COHORT_CHECKPOINT_WATCH_H
#define COHORT_CHECKPOINT_WATCH_H

#include <cohort/strategy.h>

typedef struct poll_result {
    int interrupt; /* its cause, or 0 */
    bool save_is_due;
} poll_result;

/* Workers poll about ten times a second, however short their steps. Zero is a fresh one. */
typedef struct watch {
    int64_t step, stride; /* of the last time, and the distance to the next */
    double time;
} watch;

/* How many steps may follow this one before they poll again. At least 1. */
int64_t watch_steps_allowed(const watch *self, int64_t step);
bool watch_is_due(const watch *self, int64_t step);
/* Collective. Finds any worker's interrupt, and gives all the chief's `save_is_due`. */
coh_status watch_poll(watch *self, coh_strategy *strategy, int64_t step, poll_result *found);

#endif
