/* Fetches the operands of the next piece of work a few cache lines at a time, while arithmetic on
 * the present one hides the wait for memory. It never changes a result. */
#ifndef COHORT_CPU_LOOKAHEAD_H
#define COHORT_CPU_LOOKAHEAD_H

#include "backend/cpu/kernels/kernel.h"

/* `rows` runs of `length` bytes, `stride` apart. */
typedef struct region {
    const char *first;
    int64_t rows, length, stride;
} region;

static inline region region_of_rows(reals first, int64_t rows, int64_t length, int64_t stride) {
    return (region){first.values, rows, reals_bytes(first, length), reals_bytes(first, stride)};
}

static inline region region_of_run(reals first, int64_t length) {
    return region_of_rows(first, 1, length, 0);
}

/* The piece from `from` to `to`, of a region that is taken to be `size` long. */
static inline region region_between(region whole, int64_t from, int64_t to, int64_t size) {
    if (whole.rows == 0)
        return whole;
    if (whole.rows > 1 && whole.length < whole.stride) {
        const int64_t first = whole.rows * from / size;
        return (region){whole.first + first * whole.stride, whole.rows * to / size - first,
                        whole.length, whole.stride};
    }
    const int64_t bytes = whole.rows * whole.length, first = bytes * from / size;
    return (region){whole.first + first, 1, bytes * to / size - first, 0};
}

/* One of `parts` like pieces. */
static inline region region_part(region whole, int64_t index, int64_t parts) {
    return region_between(whole, index, index + 1, parts);
}

enum { MAX_REGIONS = 8 };

/* Goes through the lines of a region. */
typedef struct line_cursor {
    const char *line;
    int64_t left_in_row, row_lines, row_gap;
    int64_t left;
} line_cursor;

/* Prefetches a line and moves on. The caller counts down `left`. */
static inline void line_cursor_fetch(line_cursor *at) {
    __builtin_prefetch(at->line, 0, 2);
    /* A mask, because a branch would often be mispredicted. */
    const int64_t ends_row = -(int64_t)(--at->left_in_row == 0);
    at->line += CACHE_LINE + (ends_row & at->row_gap);
    at->left_in_row += ends_row & at->row_lines;
}

/* The same for many lines at once, without that arithmetic between one and the next. */
static inline void line_cursor_fetch_burst(line_cursor *at, int64_t count) {
    while (count > 0) {
        const int64_t run = min64(count, at->left_in_row);
        const char *line = at->line;
        at->line += run * CACHE_LINE;
#pragma GCC unroll 4
        for (int64_t i = 0; i < run; i++)
            __builtin_prefetch(line + i * CACHE_LINE, 0, 2);
        count -= run;
        at->left_in_row -= run;
        if (at->left_in_row == 0) {
            at->line += at->row_gap;
            at->left_in_row = at->row_lines;
        }
    }
}

typedef struct lookahead {
    line_cursor regions[MAX_REGIONS]; /* fetched from the last to the first */
    int count;
    float lines_for_work, line_share; /* the latter is what one more line adds to the former */
    float due;                        /* lines */
} lookahead;

/* Starts an empty list, whose fetching will be spread over `work` multiply-adds. */
static inline void lookahead_begin(lookahead *ahead, int64_t work) {
    ahead->count = 0;
    ahead->lines_for_work = 0;
    ahead->line_share = 1 / (float)max64(work, 1);
    ahead->due = 1;
}

static inline void lookahead_add(lookahead *ahead, region wanted) {
    if (wanted.rows <= 0 || wanted.length <= 0 || ahead->count == MAX_REGIONS)
        return;
    if (wanted.length == wanted.stride)
        wanted = (region){wanted.first, 1, wanted.rows * wanted.length, 0};
    /* Rows that start anywhere in a line may end in one more. */
    const bool is_aligned = ((uintptr_t)wanted.first | (uintptr_t)wanted.stride) % CACHE_LINE == 0;
    const int64_t row_lines = ceil_div(wanted.length, CACHE_LINE) + !is_aligned;
    ahead->regions[ahead->count++] =
        (line_cursor){wanted.first, row_lines, row_lines, wanted.stride - row_lines * CACHE_LINE,
                      wanted.rows * row_lines};
    ahead->lines_for_work += (float)(wanted.rows * row_lines) * ahead->line_share;
}

/* What an epilogue will touch for a block of the result that starts at element `first`. */
static inline void lookahead_add_epilogue(lookahead *ahead, const epilogue *result, int64_t first,
                                          int64_t rows, int64_t length, int64_t stride) {
    for (int i = 0; i < result->array_count; i++) {
        const int64_t item = result->arrays[i].item;
        lookahead_add(ahead, (region){(const char *)result->arrays[i].values + first * item, rows,
                                      length * item, stride * item});
    }
}

/* Takes the present region's lines that are due after that much more work. Up to `most` of them are
 * left for the caller to fetch from `*rest`, and counted. It fetches the others at once. */
static inline int64_t lookahead_advance(lookahead *ahead, int64_t work, int64_t most,
                                        line_cursor **rest) {
    ahead->due += (float)work * ahead->lines_for_work;
    while (ahead->count > 0 && ahead->regions[ahead->count - 1].left == 0)
        ahead->count--;
    if (ahead->count == 0)
        return 0;
    line_cursor *now = *rest = &ahead->regions[ahead->count - 1];
    const int64_t count = min64((int64_t)ahead->due, now->left);
    ahead->due -= (float)count;
    now->left -= count;
    line_cursor_fetch_burst(now, count - most);
    return min64(count, most);
}

/* For work outside the micro-kernels: fetches all that is due at once. */
static inline void lookahead_fetch(lookahead *ahead, int64_t work) {
    line_cursor *unused = NULL;
    lookahead_advance(ahead, work, 0, &unused);
}

#endif
