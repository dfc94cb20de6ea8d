/* Fetches the operands of the next piece of work a few cache lines at a time, while arithmetic on
 * the present one hides the wait for memory. It never changes a result. */
#ifndef COHORT_CPU_LOOKAHEAD_H
#define COHORT_CPU_LOOKAHEAD_H

#include "backend/cpu/kernels/blocking.h"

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

/* One of `parts` like pieces. */
static inline region region_part(region whole, int64_t part, int64_t parts) {
    if (whole.rows == 0)
        return whole;
    if (whole.rows > 1 && whole.length < whole.stride) {
        const int64_t first = whole.rows * part / parts;
        return (region){whole.first + first * whole.stride, whole.rows * (part + 1) / parts - first,
                        whole.length, whole.stride};
    }
    const int64_t bytes = whole.rows * whole.length, first = bytes * part / parts;
    return (region){whole.first + first, 1, bytes * (part + 1) / parts - first, 0};
}

enum { MAX_REGIONS = 8 };

typedef struct lookahead {
    region regions[MAX_REGIONS]; /* fetched from the last to the first */
    int count;
    int64_t done; /* bytes of the row being fetched */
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
        wanted = (region){wanted.first, 1, wanted.rows * wanted.length, 0};
    ahead->regions[ahead->count++] = wanted;
    ahead->lines += wanted.rows * ceil_div(wanted.length, CACHE_LINE);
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

/* Lists up to `room` of the lines that are due after that much more work, and counts them. */
static inline int64_t lookahead_advance(lookahead *ahead, int64_t work, const char **lines,
                                        int64_t room) {
    ahead->credit += work * ahead->lines;
    if (ahead->credit <= 0 || ahead->count == 0)
        return 0;
    const int64_t due = min64(ceil_div(ahead->credit, ahead->work), room);
    int64_t listed = 0;
    while (listed < due && ahead->count > 0) {
        region *now = &ahead->regions[ahead->count - 1];
        const int64_t run = min64(ceil_div(now->length - ahead->done, CACHE_LINE), due - listed);
        const char *from = now->first + ahead->done;
        for (int64_t i = 0; i < run; i++)
            lines[listed + i] = from + i * CACHE_LINE;
        listed += run;
        ahead->done += run * CACHE_LINE;
        if (ahead->done < now->length)
            break;
        ahead->done = 0;
        if (--now->rows > 0)
            now->first += now->stride;
        else
            ahead->count--;
    }
    ahead->credit -= listed * ahead->work;
    return listed;
}

/* The rows of images that the windows of a patch of their output read. */
static inline region region_under(reals images, int64_t channels, const window *shape,
                                  const patch *box) {
    const span rows = inputs_under(&shape->height, box->rows),
               columns = inputs_under(&shape->width, box->columns);
    const int64_t row = shape->width.input * channels, image = shape->height.input * row;
    if (box->images.count > 1)
        return region_of_run(reals_from(images, box->images.first * image),
                             box->images.count * image);
    const int64_t first = box->images.first * image + rows.first * row + columns.first * channels;
    return region_of_rows(reals_from(images, first), rows.count, columns.count * channels, row);
}

#endif
