/* 3x3 convolutions by Winograd's method. A block of tiles is transformed into 36 matrices, one for
 * each point, with a row for each tile and a column for each channel. Each pass is then 36 matrix
 * products and a transform back. */
#ifndef COHORT_CPU_WINOGRAD_H
#define COHORT_CPU_WINOGRAD_H

#include "backend/cpu/kernels/conv_methods.h"
#include "backend/cpu/kernels/pack.h"
#include "backend/cpu/kernels/winograd_transforms.h"

/* Images on which tile (y, x) starts at pixel (STEP * y - top, STEP * x - left). */
typedef struct tiled {
    reals values;
    int64_t height, width, channels, top, left;
} tiled;

static inline tiled tiled_input(const conv_problem *p, reals values) {
    const window_axis *down = &p->window.height, *across = &p->window.width;
    return (tiled){values,         down->input,   across->input,
                   p->in_channels, down->padding, across->padding};
}

static inline tiled tiled_output(const conv_problem *p, reals values) {
    return (tiled){values, p->window.height.output, p->window.width.output, p->out_channels, 0, 0};
}

static inline int64_t tiles_to_cover(const tiled *images) {
    return ceil_div(images->height, STEP) * ceil_div(images->width, STEP);
}

static inline patch_grid blocks_over(const tiled *images, int64_t count, int64_t block_tiles) {
    return patch_grid_of(count, ceil_div(images->height, STEP), ceil_div(images->width, STEP),
                         block_tiles);
}

/* The pixels that a block reads, if there is such a block. */
static inline region region_of_block(transform kind, const tiled *images, const patch_grid *blocks,
                                     int64_t index) {
    if (index >= blocks->count)
        return (region){0};
    const window tiles = {{images->height, blocks->height, side_of(kind), STEP, 1, images->top},
                          {images->width, blocks->width, side_of(kind), STEP, 1, images->left}};
    const patch box = patch_at(blocks, index);
    return region_under(images->values, images->channels, &tiles, &box);
}

/* An odd number of cache lines, so that the points of a tile fall in different cache sets. */
static inline int64_t point_stride_for(int64_t floats) {
    return round_up(floats, LINE_FLOATS) | LINE_FLOATS;
}

/* The 36 matrices, `stride` apart, each laid out as `layout` says. */
typedef struct points {
    float *values;
    int64_t stride;
    panels layout;
} points;

static inline panels matrix_of_point(const points *all, int64_t point) {
    panels matrix = all->layout;
    matrix.values = all->values + point * all->stride;
    return matrix;
}

/* Here the matrices are row-major. */
SPECIALIZED void row_from_points(transform kind, const float *row, int64_t stride,
                                 float *const *pixels, int64_t channels) {
    int64_t c = 0;
    for (; c + LANES <= channels; c += LANES)
        tile_from_points(kind, row + c, stride, pixels, c, LANES);
    if (c < channels)
        tile_from_points(kind, row + c, stride, pixels, c, channels - c);
}

/* Transforms some of a block's tiles. `zeros` stands for every pixel of padding. */
#define tiles_to_points SIMD_NAME(tiles_to_points)
void tiles_to_points(transform kind, const tiled *from, const float *zeros, const patch *box,
                     span tiles, const points *to);

#endif
