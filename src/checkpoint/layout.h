/* The constants of the checkpoint format. */
#ifndef COHORT_CHECKPOINT_LAYOUT_H
#define COHORT_CHECKPOINT_LAYOUT_H

#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "checkpoints are little-endian");

enum {
    FORMAT_VERSION = 1,
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100000000, /* what readers of safetensors accept */
    CHECKSUM_BYTES = 4,
    BLOCK_BYTES = 1 << 20,
};

/* One for the header, and one for each block of data. */
static inline uint64_t checksum_count(uint64_t data_bytes) {
    return 1 + (data_bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

#endif
