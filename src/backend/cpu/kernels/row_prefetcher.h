/* Goes ahead of a loop over ids, and prefetches their rows. It never changes a result.
 *
 * In a very large embedding a row's page is rarely in the TLB, and prefetches that wait for page
 * walks overlap only if few instructions lie between them. So there they are issued in bursts. In a
 * smaller embedding an even stream is faster. */
#ifndef COHORT_CPU_KERNELS_ROW_PREFETCHER_H
#define COHORT_CPU_KERNELS_ROW_PREFETCHER_H

#include "backend/cpu/kernels/embedding_rows.h"
#include "base/integers.h"

enum {
    PREFETCHER_ROWS_AHEAD = 24,
    PREFETCHER_LINE_FLOATS = 16,
    PREFETCHER_MOST_FLOATS = 256,      /* of a row; the processor follows a longer one by itself */
    PREFETCHER_BURSTS_ABOVE = 1 << 25, /* floats in the shard */
    PREFETCHER_BURST_LINES = 32,       /* of each array */
};

typedef struct row_prefetcher {
    const embedding_shard *embedding;
    int arrays; /* how many of the embedding's */
    const char *ids;
    int64_t id_stride, next, count;
    int64_t floats, rows_per_burst, rows_ahead;
    bool may_straddle; /* a row may end in one more cache line than its length needs */
} row_prefetcher;

/* The ids are `stride` bytes apart. */
static inline row_prefetcher row_prefetcher_for(const embedding_shard *embedding, int arrays,
                                                const int64_t *ids, size_t stride, int64_t count) {
    const int64_t floats = min64(embedding->width, PREFETCHER_MOST_FLOATS);
    const int64_t lines =
        embedding->end - embedding->first > PREFETCHER_BURSTS_ABOVE ? PREFETCHER_BURST_LINES : 1;
    return (row_prefetcher){.embedding = embedding,
                            .arrays = arrays,
                            .ids = (const char *)ids,
                            .id_stride = (int64_t)stride,
                            .count = count,
                            .floats = floats,
                            .rows_per_burst =
                                ceil_div(lines, ceil_div(floats, PREFETCHER_LINE_FLOATS)),
                            .may_straddle = embedding->width % PREFETCHER_LINE_FLOATS &&
                                            PREFETCHER_LINE_FLOATS % embedding->width};
}

/* False unless all of the next id's row is in the shard. */
static inline bool row_prefetcher_take(row_prefetcher *self, int64_t *place) {
    const embedding_shard *embedding = self->embedding;
    const uint64_t id = *(const uint64_t *)(self->ids + self->next++ * self->id_stride);
    *place = (int64_t)(id * (uint64_t)embedding->width - (uint64_t)embedding->first);
    return *place >= 0 && *place <= embedding->end - embedding->first - embedding->width;
}

static inline void row_prefetcher_fetch(row_prefetcher *self, const int64_t *places,
                                        int64_t count) {
    for (int k = self->arrays; k-- > 0;) {
        const float *data = self->embedding->arrays[k];
        for (int64_t column = 0; column < self->floats; column += PREFETCHER_LINE_FLOATS)
            for (int64_t i = 0; i < count; i++)
                __builtin_prefetch(data + column + places[i]);
        for (int64_t i = 0; self->may_straddle && i < count; i++)
            __builtin_prefetch(data + self->floats - 1 + places[i]);
    }
    self->rows_ahead += count;
}

/* Before each use of a row that the shard has. */
static inline void row_prefetcher_advance(row_prefetcher *self) {
    while (self->rows_ahead <= PREFETCHER_ROWS_AHEAD && self->next < self->count) {
        int64_t place, places[PREFETCHER_BURST_LINES], count = 0;
        if (self->rows_per_burst > 1) {
            while (count < self->rows_per_burst && self->next < self->count)
                if (row_prefetcher_take(self, &place))
                    places[count++] = place;
            row_prefetcher_fetch(self, places, count);
        } else if (row_prefetcher_take(self, &place)) {
            row_prefetcher_fetch(self, &place, 1);
        }
    }
    self->rows_ahead--;
}

#endif
