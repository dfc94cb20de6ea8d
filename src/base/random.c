#include <cohort/core.h>

static _Thread_local uint64_t current_seed;

void coh_set_seed(uint64_t seed) {
    current_seed = seed;
}

uint64_t coh_seed(void) {
    return current_seed;
}
