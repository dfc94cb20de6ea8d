/* The sizes of the tiles in Winograd's method, and of what they are transformed into. */
#ifndef COHORT_CPU_WINOGRAD_TILINGS_H
#define COHORT_CPU_WINOGRAD_TILINGS_H

#include "backend/cpu/kernels/conv.h"
#include "base/integers.h"

/* Along one axis. */
typedef enum line_tiling {
    TILING_4, /* F(4, 3) */
    TILING_5, /* F(5, 3) */
    TILING_6, /* F(6, 3) */
    /* For a stride of 2: F(5, 2) on the even inputs with the outer taps, and then five plain
     * products of the odd inputs with the middle tap. */
    TILING_STRIDED,
} line_tiling;

/* Both are the same, except for 6 by 4. */
typedef struct tiling {
    line_tiling down, across;
} tiling;

typedef enum tile_kind { TILE_OF_INPUT, TILE_OF_FILTER, TILE_OF_OUTPUT } tile_kind;

enum {
    TAPS = 3,
    MOST_SIDE = 11,
    MOST_OVERLAPPING_TILES = 144, /* of an image whose gradient is added up from them */
};

/* From one tile of an image to the next. */
static inline int step_of(tile_kind kind, line_tiling form) {
    if (form == TILING_STRIDED)
        return kind == TILE_OF_INPUT ? 10 : 5;
    return form == TILING_4 ? 4 : form == TILING_5 ? 5 : 6;
}

/* The side of a tile that is not in the form of points. */
static inline int side_of(tile_kind kind, line_tiling form) {
    const int overlap = kind == TILE_OF_OUTPUT ? 0 : form == TILING_STRIDED ? 1 : 2;
    return kind == TILE_OF_FILTER ? TAPS : step_of(kind, form) + overlap;
}

/* The side of one that is. The five plain products share one point of the filter. */
static inline int line_points(tile_kind kind, line_tiling form) {
    return kind == TILE_OF_FILTER && form == TILING_STRIDED ? 7 : side_of(TILE_OF_INPUT, form);
}

static inline int64_t points_of(tile_kind kind, tiling form) {
    return (int64_t)line_points(kind, form.down) * line_points(kind, form.across);
}

static inline bool is_strided(tiling form) {
    return form.down == TILING_STRIDED;
}

/* The point of the filter that goes with a point of an image. */
static inline int64_t filter_point_of(tiling form, int64_t point) {
    return is_strided(form) ? min64(point / 11, 6) * 7 + min64(point % 11, 6) : point;
}

/* Of one image of the output. */
static inline int64_t tiles_in(const conv_problem *p, tiling form) {
    return ceil_div(p->window.height.output, step_of(TILE_OF_OUTPUT, form.down)) *
           ceil_div(p->window.width.output, step_of(TILE_OF_OUTPUT, form.across));
}

static inline int64_t points_in(const conv_problem *p, tiling form) {
    return tiles_in(p, form) * points_of(TILE_OF_OUTPUT, form);
}

tiling tiling_for(const kernel_context *context, const conv_problem *p, conv_pass pass);

#endif
