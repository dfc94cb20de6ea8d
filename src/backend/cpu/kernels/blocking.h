/* How kernels divide their scratch memory and their work. */
#ifndef COHORT_CPU_BLOCKING_H
#define COHORT_CPU_BLOCKING_H

#include "backend/cpu/kernels/lookahead.h"
#include "tensor/window.h"

/* By the smallest L2 caches in servers. */
static inline bool outgrows_l2(int64_t floats) {
    return floats > 128 * 1024;
}

/* An array of which each thread has its own. */
typedef struct per_thread {
    char *base;
    size_t stride;
} per_thread;

/* Hands out parts of the scratch memory. Without a base it only adds up their sizes, so one
 * function both measures a kernel's need and lays it out. */
typedef struct arena {
    char *base;
    size_t used;
    /* What is left of the latest slabs, of which each of that many threads has one. */
    struct {
        size_t next, end, stride;
        int threads;
    } slabs;
} arena;

static inline arena arena_of(const kernel_context *context, const epilogue *result) {
    return (arena){.base = result ? context->scratch : NULL};
}

static inline void *arena_take(arena *from, int64_t count, size_t size) {
    char *first = from->base ? from->base + from->used : NULL;
    from->used += (size_t)round_up(count * (int64_t)size, CACHE_LINE);
    return first;
}

/* The CPU's prefetchers follow a run of rows far past its end, and would keep taking lines from the
 * next thread. So a thread's arrays lie together in a slab, and wide gaps lie between the slabs. */
static inline void arena_add_slabs(arena *from, int threads, size_t bytes) {
    enum { GAP = 256 << 10 };
    if (threads <= 1)
        return;
    from->used += from->slabs.threads ? GAP : 0;
    from->slabs.threads = threads;
    from->slabs.stride = (size_t)round_up((int64_t)bytes, CACHE_LINE) + GAP;
    from->slabs.next = from->used;
    from->slabs.end = from->used + from->slabs.stride - GAP;
    from->used += from->slabs.stride * (size_t)threads - GAP;
}

static inline per_thread arena_per_thread(arena *from, int threads, int64_t count, size_t size) {
    enum { LEAST_SLAB = 256 << 10 };
    const size_t bytes = (size_t)round_up(count * (int64_t)size, CACHE_LINE);
    if (threads <= 1)
        return (per_thread){arena_take(from, threads * count, size), 0};
    if (threads != from->slabs.threads || from->slabs.next + bytes > from->slabs.end)
        arena_add_slabs(from, threads, bytes > LEAST_SLAB ? bytes : LEAST_SLAB);
    const per_thread part = {from->base ? from->base + from->slabs.next : NULL, from->slabs.stride};
    from->slabs.next += bytes;
    return part;
}

static inline void *of_thread(per_thread part, int thread) {
    return part.base + part.stride * (size_t)thread;
}

/* Waking other threads costs about as much as this many multiply-adds. */
enum { HAND_OFF_WORK = 100000 };

static inline int threads_worth(int threads, int64_t work) {
    return work < 2 * (int64_t)HAND_OFF_WORK ? 1 : threads;
}

/* The block size, a multiple of `unit`, that cuts an extent most evenly into blocks of about
 * `limit` at most. */
static inline int64_t even_block(int64_t extent, int64_t limit, int64_t unit) {
    const int64_t blocks = ceil_div(extent, max64(limit, 1));
    return round_up(blocks ? ceil_div(extent, blocks) : 1, unit);
}

typedef struct span {
    int64_t first, count;
} span;

static inline int64_t span_end(span range) {
    return range.first + range.count;
}

static inline span span_of_block(int64_t index, int64_t block, int64_t extent) {
    return (span){index * block, min64(block, extent - index * block)};
}

/* The part of [first, end) that lies within `bounds`. */
static inline span span_clip(int64_t first, int64_t end, span bounds) {
    first = min64(max64(first, bounds.first), span_end(bounds));
    return (span){first, max64(min64(end, span_end(bounds)) - first, 0)};
}

/* How many input positions `outputs` neighbouring windows stretch over. */
static inline int64_t window_reach(const window_axis *axis, int64_t outputs) {
    return (outputs - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
}

/* The input positions, without padding, that these outputs' windows stretch over. */
static inline span inputs_under(const window_axis *axis, span outputs) {
    const int64_t first = outputs.first * axis->stride - axis->padding;
    return span_clip(first, first + window_reach(axis, outputs.count), (span){0, axis->input});
}

/* The output positions whose windows stretch over any of these input positions. */
static inline span windows_over(const window_axis *axis, span inputs) {
    const int64_t lowest = inputs.first + axis->padding - window_reach(axis, 1) + 1;
    return span_clip(ceil_div(max64(lowest, 0), axis->stride),
                     ceil_div(max64(span_end(inputs) + axis->padding, 0), axis->stride),
                     (span){0, axis->output});
}

/* Consecutive pixels that form a box: whole images, whole rows of one, or part of one row. */
typedef struct patch {
    span images, rows, columns;
} patch;

static inline int64_t patch_pixels(const patch *box) {
    return box->images.count * box->rows.count * box->columns.count;
}

typedef struct patch_grid {
    int64_t images, height, width;
    patch largest;
    int64_t count;
} patch_grid;

static inline patch_grid patch_grid_with(int64_t images, int64_t height, int64_t width,
                                         patch largest) {
    return (patch_grid){images, height, width, largest,
                        ceil_div(images, largest.images.count) *
                            ceil_div(height, largest.rows.count) *
                            ceil_div(width, largest.columns.count)};
}

/* Cuts images into patches of at most `pixels` pixels. */
static inline patch_grid patch_grid_of(int64_t images, int64_t height, int64_t width,
                                       int64_t pixels) {
    return patch_grid_with(images, height, width,
                           (patch){{0, even_block(images, pixels / (height * width), 1)},
                                   {0, even_block(height, pixels / width, 1)},
                                   {0, even_block(width, pixels, 1)}});
}

static inline patch patch_at(const patch_grid *grid, int64_t index) {
    const patch *size = &grid->largest;
    const int64_t across = ceil_div(grid->width, size->columns.count);
    const int64_t down = ceil_div(grid->height, size->rows.count);
    return (patch){span_of_block(index / across / down, size->images.count, grid->images),
                   span_of_block(index / across % down, size->rows.count, grid->height),
                   span_of_block(index % across, size->columns.count, grid->width)};
}

static inline int64_t patch_first_pixel(const patch_grid *grid, const patch *box) {
    return (box->images.first * grid->height + box->rows.first) * grid->width + box->columns.first;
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
