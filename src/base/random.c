#include "base/random.h"

#include <cohort/core.h>

#include <string.h>

static _Thread_local uint64_t current_seed;

enum { COUNTERS = 64 };
static _Thread_local struct { uint64_t subject, uses; } counters[COUNTERS];

void random_switch_seed(uint64_t seed) {
    current_seed = seed;
}

void coh_set_seed(uint64_t seed) {
    current_seed = seed;
    memset(counters, 0, sizeof counters);
}

uint64_t random_count_use(uint64_t subject) {
    for (int i = 0; i < COUNTERS; i++)
        if (!counters[i].uses || counters[i].subject == subject) {
            counters[i].subject = subject;
            return counters[i].uses++;
        }
    /* A shared counter still gives no number twice. */
    return counters[subject % COUNTERS].uses++;
}

uint64_t coh_seed(void) {
    return current_seed;
}
