/* A random order of 0 to count - 1 that takes no memory: a Feistel network, applied until it lands
 * in range. Checkpoints depend on the order that a key gives. */
#ifndef COHORT_DATA_PERMUTATION_H
#define COHORT_DATA_PERMUTATION_H

#include "base/random.h"

enum { PERMUTATION_ROUNDS = 8 };

typedef struct permutation {
    uint64_t keys[PERMUTATION_ROUNDS], count;
    int bits;
} permutation;

static inline permutation permutation_new(uint64_t key, int64_t count) {
    /* Halves of a bit or two would mix badly. */
    permutation self = {.count = count, .bits = 64 - __builtin_clzll((uint64_t)count | 255)};
    for (int round = 0; round < PERMUTATION_ROUNDS; round++)
        self.keys[round] = random_fold(key, round);
    return self;
}

static inline int64_t permutation_at(const permutation *self, int64_t index) {
    const int low_bits = self->bits / 2, high_bits = self->bits - low_bits;
    uint64_t high = (uint64_t)index >> low_bits, low = index & ((UINT64_C(1) << low_bits) - 1);
    do {
        for (int round = 0; round < PERMUTATION_ROUNDS; round++) {
            uint64_t mixed = ((round % 2 ? low : high) + self->keys[round]) * 0x9E3779B97F4A7C15U;
            mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93U;
            if (round % 2)
                high ^= mixed >> (64 - high_bits);
            else
                low ^= mixed >> (64 - low_bits);
        }
    } while ((high << low_bits | low) >= self->count);
    return (int64_t)(high << low_bits | low);
}

#endif
