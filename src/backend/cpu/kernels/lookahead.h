/* Fetches the operands of the next piece of work a few cache lines at a time, while arithmetic on
 * the present one hides the wait for memory. It never changes a result. */
#ifndef COHORT_CPU_LOOKAHEAD_H
#define COHORT_CPU_LOOKAHEAD_H

#include "backend/cpu/kernels/blocking.h"

/* `rows` runs of `length` floats, `stride` apart. */
typedef struct region {
    const float *first;
    int64_t rows, length, stride;
} region;

static inline region region_of_run(const float *first, int64_t length) {
    return (region){first, 1, length, 0};
}

/* One of `parts` like pieces. */
static inline region region_part(region whole, int64_t part, int64_t parts) {
    if (whole.rows == 0)
        return whole;
    if (whole.rows > 1 && whole.length < whole.stride) {
        const int64_t first = whole.rows * part / parts;
        return (region){whole.first + first * whole.stride, whole.rows * (part + 1) / parts - first,
                        whole.length, whole.stride};
    }
    const int64_t floats = whole.rows * whole.length, first = floats * part / parts;
    return region_of_run(whole.first + first, floats * (part + 1) / parts - first);
}

enum { MAX_REGIONS = 8, BURST_LINES = 8 };

typedef struct lookahead {
    region regions[MAX_REGIONS]; /* fetched from the last to the first */
    int count;
    int64_t done; /* floats of the row being fetched */
    int64_t lines, work;
    int64_t credit; /* a line is due for each `work` of it */
} lookahead;

/* Starts an empty list, whose fetching will be spread over `work` multiply-adds. */
static inline void lookahead_begin(lookahead *ahead, int64_t work) {
    ahead->count = 0;
    ahead->done = ahead->lines = ahead->credit = 0;
    ahead->work = max64(work, 1);
}

static inline void lookahead_add(lookahead *ahead, region wanted) {
    if (wanted.rows <= 0 || wanted.length <= 0 || ahead->count == MAX_REGIONS)
        return;
    if (wanted.length == wanted.stride)
        wanted = region_of_run(wanted.first, wanted.rows * wanted.length);
    ahead->regions[ahead->count++] = wanted;
    ahead->lines += wanted.rows * ceil_div(wanted.length, LINE_FLOATS);
}

static inline void lookahead_advance(lookahead *ahead, int64_t work) {
    ahead->credit += work * ahead->lines;
    while (ahead->credit > 0 && ahead->count > 0) {
        region *now = &ahead->regions[ahead->count - 1];
        const float *from = now->first + ahead->done;
        const int64_t left = now->length - ahead->done;
        if (left > BURST_LINES * LINE_FLOATS) {
            for (int64_t line = 0; line < BURST_LINES; line++)
                __builtin_prefetch(from + line * LINE_FLOATS, 0, 2);
            ahead->credit -= BURST_LINES * ahead->work;
            ahead->done += BURST_LINES * LINE_FLOATS;
            continue;
        }
        for (int64_t at = 0; at < left; at += LINE_FLOATS, ahead->credit -= ahead->work)
            __builtin_prefetch(from + at, 0, 2);
        ahead->done = 0;
        if (--now->rows > 0)
            now->first += now->stride;
        else
            ahead->count--;
    }
}

/* The rows of images that the windows of a patch of their output read. */
static inline region region_under(const float *images, int64_t channels, const window *shape,
                                  const patch *box) {
    const span rows = inputs_under(&shape->height, box->rows),
               columns = inputs_under(&shape->width, box->columns);
    const int64_t row = shape->width.input * channels, image = shape->height.input * row;
    if (box->images.count > 1)
        return region_of_run(images + box->images.first * image, box->images.count * image);
    return (region){images + box->images.first * image + rows.first * row +
                        columns.first * channels,
                    rows.count, columns.count * channels, row};
}

#endif
