/* Shares one block of memory among values whose lives do not overlap. The largest is placed first,
 * and each at the lowest offset where it fits. */
#ifndef COHORT_CPU_PASSES_LIVE_INTERVALS_H
#define COHORT_CPU_PASSES_LIVE_INTERVALS_H

#include <cohort/core.h>

typedef struct live_interval {
    size_t bytes, *offset;
    int first_step, last_step; /* both included */
} live_interval;

/* Sets the offsets, from `end` on, and moves `end` past them all. It sorts the live intervals. */
coh_status live_intervals_place(live_interval *live_intervals, size_t count, size_t *end);

#endif
