/* Counter-based random numbers: Philox-4x32 with ten rounds (Salmon and others, 2011). A value
 * depends on its key and position alone, so any thread, replica or device can make any part. */
#ifndef COHORT_BASE_RANDOM_H
#define COHORT_BASE_RANDOM_H

#include <stdint.h>

typedef struct random_block {
    uint32_t word[4];
} random_block;

static inline random_block philox(uint64_t key, uint64_t counter_low, uint64_t counter_high) {
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    uint32_t c0 = (uint32_t)counter_low, c1 = (uint32_t)(counter_low >> 32);
    uint32_t c2 = (uint32_t)counter_high, c3 = (uint32_t)(counter_high >> 32);
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)0xD2511F53U * c0, second = (uint64_t)0xCD9E8D57U * c2;
        c0 = (uint32_t)(second >> 32) ^ c1 ^ k0;
        c1 = (uint32_t)second;
        c2 = (uint32_t)(first >> 32) ^ c3 ^ k1;
        c3 = (uint32_t)first;
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
    return (random_block){{c0, c1, c2, c3}};
}

/* 64 random bits for item `n` of a key. They also serve as the key of an independent stream. */
static inline uint64_t random_fold(uint64_t key, uint64_t n) {
    const random_block block = philox(key, n, 1);
    return (uint64_t)block.word[1] << 32 | block.word[0];
}

/* Item `n` of a key as a whole number below `limit`. The bias is at most limit / 2^64. */
static inline uint64_t random_below(uint64_t key, uint64_t n, uint64_t limit) {
    return random_fold(key, n) % limit;
}

/* How often this thread has asked about the subject since its last coh_set_seed. */
uint64_t random_count_use(uint64_t subject);
/* coh_set_seed for the library's own use, which leaves those counts alone. */
void random_switch_seed(uint64_t seed);

#endif
