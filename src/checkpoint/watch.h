/* How all workers learn at the same step that one has been interrupted. */
#ifndef COHORT_CHECKPOINT_WATCH_H
#define COHORT_CHECKPOINT_WATCH_H

#include <cohort/strategy.h>

typedef struct news {
    int interrupt; /* its cause, or 0 */
    bool save_is_due;
} news;

/* Workers confer about ten times a second, however short their steps. Zero is a fresh one. */
typedef struct watch {
    int64_t step, stride; /* of the last time, and the distance to the next */
    double time;
} watch;

/* How many steps may follow this one before they confer again. At least 1. */
int64_t watch_steps_allowed(const watch *self, int64_t step);
bool watch_is_due(const watch *self, int64_t step);
/* Collective. Finds any worker's interrupt, and gives all the chief's `save_is_due`. */
coh_status watch_confer(watch *self, coh_strategy *strategy, int64_t step, news *found);

#endif
