#include "formats/hdf5_heap.h"

#include <string.h>

enum { HEADER_SIZE = 16 }; /* of a collection, and of each object in it */

static uint64_t little_endian(const uint8_t *bytes, int size) {
    uint64_t value = 0;
    while (size--)
        value = value << 8 | bytes[size];
    return value;
}

coh_span hdf5_heap_find(coh_span file, const void *reference) {
    const uint8_t *bytes = file.data, *fields = reference;
    const uint64_t length = little_endian(fields, 4), start = little_endian(fields + 4, 8),
                   number = little_endian(fields + 12, 4), end = (uint64_t)file.count;
    if (!length)
        return (coh_span){"", 0};
    if (start > end || end - start < HEADER_SIZE || memcmp(bytes + start, "GCOL", 4) != 0)
        return (coh_span){0};
    for (uint64_t at = start + HEADER_SIZE; at + HEADER_SIZE <= end;) {
        const uint64_t found = little_endian(bytes + at, 2),
                       size = little_endian(bytes + at + 8, 8);
        at += HEADER_SIZE;
        /* Object 0 is the free space at the end. */
        if (!found || size > end - at)
            break;
        if (found == number)
            return size == length ? (coh_span){bytes + at, (int64_t)size} : (coh_span){0};
        at += (size + 7) / 8 * 8;
    }
    return (coh_span){0};
}
