/* 3x3 convolutions by Winograd's method. A block of tiles is transformed into 36 to 121
 * matrices, one for each point, with a row for each tile and a column for each channel. Each pass
 * is then that many matrix products and a transform back. */
#ifndef COHORT_CPU_WINOGRAD_H
#define COHORT_CPU_WINOGRAD_H

#include "backend/cpu/kernels/conv_methods.h"
#include "backend/cpu/kernels/pack.h"
#include "backend/cpu/kernels/winograd_tilings.h"
#include "base/memory.h"

enum {
    /* The products keep this many rows of a strip of the result in registers. */
    STRIP_ROWS = VECTOR_REGISTERS == 32 ? 8 : 6,
    STRIP_VECTORS = 2,
    STRIP_COLUMNS = STRIP_VECTORS * LANES,
    /* A sum over channels or tiles goes in chains this long, which are added in order. */
    CHAIN = 64,
};

/* The matrices of all points. Their columns are padded with zeros to whole vectors. */
typedef struct points {
    float *values;
    int64_t point_stride, row_stride, vector_stride;
} points;

/* The same from another point, row and column on. The column must start a vector. */
static inline points points_from(points all, int64_t point, int64_t row, int64_t column) {
    all.values +=
        point * all.point_stride + row * all.row_stride + column / LANES * all.vector_stride;
    return all;
}

/* An odd number of cache lines, so that things this far apart fall in different cache sets. */
static inline int64_t odd_lines(int64_t floats) {
    return round_up(floats, LINE_FLOATS) | LINE_FLOATS;
}

/* Lays out a row's points side by side, so that its transform runs straight through memory. With
 * narrow vectors, points that share a cache line are used one after the other. */
static inline points points_by_row(int64_t count, int64_t columns) {
    return (points){NULL, LANES, odd_lines(ceil_div(columns, LANES) * count * LANES),
                    count * LANES};
}

static inline per_thread floats_per_thread(arena *from, int threads, int64_t count) {
    return arena_per_thread(from, threads, count, sizeof(float));
}

/* Images on which tile (y, x) starts at pixel (step * y - top, step * x - left). */
typedef struct tiled {
    reals values;
    tile_kind kind;
    tiling form;
    int64_t height, width, channels, top, left;
} tiled;

static inline tiled tiled_input(tiling form, const conv_problem *p, reals values) {
    const window_axis *down = &p->window.height, *across = &p->window.width;
    return (tiled){values,        TILE_OF_INPUT,  form,          down->input,
                   across->input, p->in_channels, down->padding, across->padding};
}

static inline tiled tiled_output(tiling form, const conv_problem *p, reals values) {
    return (tiled){values,
                   TILE_OF_OUTPUT,
                   form,
                   p->window.height.output,
                   p->window.width.output,
                   .channels = p->out_channels};
}

/* The tiles of an image, as the windows of a convolution. */
static inline window tiles_as_windows(const tiled *images) {
    const int down = step_of(images->kind, images->form.down);
    const int across = step_of(images->kind, images->form.across);
    return (window){{images->height, ceil_div(images->height, down),
                     side_of(images->kind, images->form.down), down, 1, images->top},
                    {images->width, ceil_div(images->width, across),
                     side_of(images->kind, images->form.across), across, 1, images->left}};
}

static inline int64_t tiles_to_cover(const tiled *images) {
    const window tiles = tiles_as_windows(images);
    return tiles.height.output * tiles.width.output;
}

static inline patch_grid blocks_over(const tiled *images, int64_t count, int64_t block_tiles) {
    const window tiles = tiles_as_windows(images);
    return patch_grid_of(count, tiles.height.output, tiles.width.output, block_tiles);
}

/* The pixels under a block, if there is such a block. */
static inline region region_of_block(const tiled *images, const patch_grid *blocks, int64_t index) {
    if (index >= blocks->count)
        return (region){0};
    const window tiles = tiles_as_windows(images);
    const patch box = patch_at(blocks, index);
    return region_under(images->values, images->channels, &tiles, &box);
}

/* Transforms advance a lookahead by this much work for each tile: the multiply-adds that would take
 * as long. */
static inline int64_t transform_work(tiling form, int64_t channels) {
    return 8 * points_of(TILE_OF_INPUT, form) * round_up(channels, LANES);
}

/* Transforms some of a block's tiles, each into its row. Rows of padding are read from `zeros`. */
#define tiles_to_points SIMD_NAME(tiles_to_points)
void tiles_to_points(const tiled *from, const float *zeros, const patch *box, span tiles, points to,
                     lookahead *ahead);

/* Dense rows of pixels, on which a line of tiles starts at column `left`. */
typedef struct band {
    float *values;
    int64_t width, channels, left;
} band;

/* Transforms that many rows back. Tiles of the input overlap, so those are added to the band. */
#define points_to_band SIMD_NAME(points_to_band)
void points_to_band(tile_kind kind, tiling form, points from, int64_t tiles, const band *to,
                    lookahead *ahead);

/* Part of a filter, or of its gradient: [9, rows, columns] with these strides. */
typedef struct taps {
    float *values;
    int64_t rows, columns, tap_stride, row_stride;
} taps;

/* The columns must fill whole vectors. */
#define taps_to_points SIMD_NAME(taps_to_points)
void taps_to_points(tiling form, const taps *from, points to);
#define points_to_taps SIMD_NAME(points_to_taps)
void points_to_taps(tiling form, points from, const taps *to, bool accumulate);

/* A product of matrices at one point, for a strip of the columns of b and c: up to NR, or
 * STRIP_COLUMNS if a is transposed. */
typedef struct strip_product {
    int64_t rows, columns, depth;
    points a, b, c;
    bool accumulate;
    bool is_far; /* the operands are not in the L2 cache, so the next product's are prefetched */
} strip_product;

/* c = a b. It prefetches a's next point, and the piece of the filter that lies behind b. */
#define multiply_points SIMD_NAME(multiply_points)
void multiply_points(const strip_product *p);
/* c = a' b. It prefetches the next point of both. */
#define multiply_points_transposed SIMD_NAME(multiply_points_transposed)
void multiply_points_transposed(const strip_product *p);

#endif
