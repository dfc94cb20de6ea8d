/* Takes tiles of images and filters to Winograd's points, and back. */
#include "backend/cpu/kernels/winograd_transforms.h"

/* Calls a SPECIALIZED function with the tiling as a constant. */
#define FOR_THIS_TILING(form, function, ...)                                            \
    ((form).down != (form).across ? function((tiling){TILING_6, TILING_4}, __VA_ARGS__) \
     : (form).down == TILING_4    ? function((tiling){TILING_4, TILING_4}, __VA_ARGS__) \
     : (form).down == TILING_5    ? function((tiling){TILING_5, TILING_5}, __VA_ARGS__) \
     : (form).down == TILING_6    ? function((tiling){TILING_6, TILING_6}, __VA_ARGS__) \
                                  : function((tiling){TILING_STRIDED, TILING_STRIDED}, __VA_ARGS__))

/* Only a line is unrolled. Whole tiles, in all their kinds, would be slow to compile. */
#define ROLLED _Pragma("GCC unroll 1")

/* The floats by which prefetching runs ahead in a row of points. */
enum { POINTS_AHEAD = 1024 };

/* Pixel (y, x) of a tile is at rows[y] + x * stride. Only `columns` exist, and rows[y] is the first
 * of those. */
typedef struct tile_source {
    const void *rows[MOST_SIDE];
    span columns;
    int64_t stride;
} tile_source;

/* The channels behind the last whole vector go through such a tile, so that the transforms need
 * no second form for them. */
typedef vec padded_tile[MOST_SIDE][MOST_SIDE];

static __attribute__((noinline)) void pad_source(tile_source *tile, int side, bool is_bf16,
                                                 int64_t channel, int64_t lanes, padded_tile room) {
    for (int y = 0; y < side; y++) {
        const reals row = {tile->rows[y], is_bf16};
        for (int64_t x = 0; x < tile->columns.count; x++) {
            const vec pixel = reals_load(row, x * tile->stride + channel, lanes);
            if (is_bf16) {
                const vec_halves halves =
                    __builtin_convertvector((vec_bits)pixel >> 16, vec_halves);
                __builtin_memcpy(&room[y][x], &halves, sizeof halves);
            } else {
                room[y][x] = pixel;
            }
        }
        tile->rows[y] = room[y];
    }
    tile->stride = is_bf16 ? 2 * LANES : LANES;
}

/* Transforms a vector of channels, from `channel` on. It prefetches `ahead` of each point. */
SPECIALIZED void vector_to_points(tiling form, tile_kind kind, bool is_bf16,
                                  const tile_source *from, int64_t channel, float *to,
                                  int64_t stride, int64_t ahead) {
    const int height = side_of(kind, form.down), width = side_of(kind, form.across);
    const int down = line_points(kind, form.down), across = line_points(kind, form.across);
    vec half[MOST_SIDE][MOST_SIDE], in[MOST_SIDE], out[MOST_SIDE];
    int64_t at = channel - from->columns.first * from->stride;
    ROLLED
    for (int x = 0; x < width; x++, at += from->stride) {
        /* Or the compiler would work out every pixel's address ahead, and keep them on the stack.
         */
        __asm__("" : "+r"(at));
        const bool exists = (uint64_t)(x - from->columns.first) < (uint64_t)from->columns.count;
        UNROLLED
        for (int y = 0; y < height; y++)
            in[y] = __builtin_expect(exists, 1)
                        ? reals_load((reals){from->rows[y], is_bf16}, at, LANES)
                        : (vec){0};
        line_to_points(kind, form.down, in, half[x]);
    }
    ROLLED
    for (int y = 0; y < down; y++) {
        UNROLLED
        for (int x = 0; x < width; x++)
            in[x] = half[x][y];
        line_to_points(kind, form.across, in, out);
        UNROLLED
        for (int x = 0; x < across; x++, to += stride) {
            __builtin_prefetch(to + ahead, 1);
            vec_store(to, out[x]);
        }
    }
}

/* The place of a tile in its block. */
typedef struct tile_place {
    int64_t image, row, column;
} tile_place;

/* Gives the pixels of a tile, and moves on to the next. */
SPECIALIZED tile_source take_tile(tiling form, tile_kind kind, bool is_bf16, const tiled *from,
                                  const float *zeros, const patch *box, tile_place *at) {
    const int side = side_of(kind, form.down);
    const int64_t channels = from->channels, height = from->height, width = from->width;
    const int64_t top = (box->rows.first + at->row) * step_of(kind, form.down) - from->top;
    const int64_t left =
        (box->columns.first + at->column) * step_of(kind, form.across) - from->left;
    const span inside = span_clip(left, left + side_of(kind, form.across), (span){0, width});
    const int64_t start = ((box->images.first + at->image) * height + top) * width + inside.first;
    tile_source source = {.columns = {inside.first - left, inside.count}, .stride = channels};
    UNROLLED
    for (int y = 0; y < side; y++)
        source.rows[y] =
            (uint64_t)(top + y) < (uint64_t)height
                ? reals_from((reals){from->values.values, is_bf16}, (start + y * width) * channels)
                      .values
                : zeros;
    if (++at->column == box->columns.count) {
        at->column = 0;
        if (++at->row == box->rows.count) {
            at->row = 0;
            at->image++;
        }
    }
    return source;
}

/* A transform reads one vector from each of many pixels, which the CPU does not foresee. So while
 * it does, the next tile's rows are fetched in order, and this is the share that goes with
 * `channel`. */
SPECIALIZED void fetch_tile(int side, bool is_bf16, const tile_source *next, int64_t channel) {
    const reals unit = {NULL, is_bf16};
    const int64_t end = reals_bytes(unit, (channel + LANES) * next->columns.count);
    for (int64_t at = round_up(reals_bytes(unit, channel * next->columns.count), CACHE_LINE);
         at < end; at += CACHE_LINE) {
        UNROLLED
        for (int y = 0; y < side; y++)
            __builtin_prefetch((const char *)next->rows[y] + at, 0, 2);
    }
}

SPECIALIZED void tiles_to_points_as(tiling form, tile_kind kind, bool is_bf16, const tiled *from,
                                    const float *zeros, const patch *box, span tiles, points to,
                                    lookahead *ahead) {
    const int64_t channels = from->channels, line = tiles.first / box->columns.count;
    tile_place place = {line / box->rows.count, line % box->rows.count,
                        tiles.first % box->columns.count};
    tile_source next = take_tile(form, kind, is_bf16, from, zeros, box, &place);
    for (int64_t tile = tiles.first; tile < span_end(tiles); tile++) {
        tile_source source = next;
        if (tile + 1 < span_end(tiles))
            next = take_tile(form, kind, is_bf16, from, zeros, box, &place);
        if (ahead)
            lookahead_fetch(ahead, transform_work(form, channels));
        float *at = to.values + tile * to.row_stride;
        padded_tile room;
        for (int64_t c = 0; c < channels; c += LANES, at += to.vector_stride) {
            const bool is_whole = c + LANES <= channels;
            if (is_whole)
                fetch_tile(side_of(kind, form.down), is_bf16, &next, c);
            else
                pad_source(&source, side_of(kind, form.down), is_bf16, c, channels - c, room);
            vector_to_points(form, kind, is_bf16, &source, is_whole ? c : 0, at, LANES,
                             POINTS_AHEAD);
        }
    }
}

void tiles_to_points(const tiled *from, const float *zeros, const patch *box, span tiles, points to,
                     lookahead *ahead) {
#define AS(kind, is_bf16)                                                                       \
    FOR_THIS_TILING(from->form, tiles_to_points_as, kind, is_bf16, from, zeros, box, tiles, to, \
                    ahead)
    if (from->kind == TILE_OF_INPUT)
        from->values.is_bf16 ? AS(TILE_OF_INPUT, true) : AS(TILE_OF_INPUT, false);
    else
        from->values.is_bf16 ? AS(TILE_OF_OUTPUT, true) : AS(TILE_OF_OUTPUT, false);
#undef AS
}

SPECIALIZED void taps_to_points_as(tiling form, const taps *from, points to) {
    for (int64_t row = 0; row < from->rows; row++) {
        tile_source source = {.columns = {0, TAPS}, .stride = from->tap_stride};
        for (int64_t y = 0; y < TAPS; y++)
            source.rows[y] = from->values + y * TAPS * from->tap_stride + row * from->row_stride;
        for (int64_t c = 0; c < from->columns; c += LANES)
            vector_to_points(form, TILE_OF_FILTER, false, &source, c,
                             points_from(to, 0, row, c).values, to.point_stride, to.row_stride);
    }
}

void taps_to_points(tiling form, const taps *from, points to) {
    FOR_THIS_TILING(form, taps_to_points_as, from, to);
}

/* Like a tile_source. */
typedef struct tile_target {
    float *first;
    span columns;
    int64_t stride, row_stride;
    bool accumulate;
} tile_target;

SPECIALIZED void vector_from_points(tiling form, tile_kind kind, const float *from,
                                    tile_target to) {
    const int height = side_of(kind, form.down), width = side_of(kind, form.across);
    const int down = line_points(kind, form.down), across = line_points(kind, form.across);
    vec half[MOST_SIDE][MOST_SIDE], in[MOST_SIDE], out[MOST_SIDE];
    ROLLED
    for (int y = 0; y < down; y++) {
        UNROLLED
        for (int x = 0; x < across; x++, from += LANES) {
            __builtin_prefetch(from + POINTS_AHEAD);
            in[x] = vec_load(from);
        }
        line_from_points(kind, form.across, in, half[y]);
    }
    ROLLED
    for (int x = 0; x < width; x++) {
        const int64_t column = x - to.columns.first;
        if ((uint64_t)column >= (uint64_t)to.columns.count)
            continue;
        UNROLLED
        for (int y = 0; y < down; y++)
            in[y] = half[y][x];
        line_from_points(kind, form.down, in, out);
        float *at = to.first + column * to.stride;
        UNROLLED
        for (int y = 0; y < height; y++, at += to.row_stride)
            vec_store(at, to.accumulate ? out[y] + vec_load(at) : out[y]);
    }
}

static __attribute__((noinline)) void store_padded(const tile_target *to, int side, int64_t lanes,
                                                   padded_tile room) {
    for (int y = 0; y < side; y++)
        for (int64_t x = 0; x < to->columns.count; x++) {
            float *at = to->first + y * to->row_stride + x * to->stride;
            vec_store_some(at, to->accumulate ? room[y][x] + vec_load_some(at, lanes) : room[y][x],
                           lanes);
        }
}

SPECIALIZED void row_from_points(tiling form, tile_kind kind, points from, tile_target to,
                                 int64_t channels) {
    padded_tile room;
    for (int64_t left = channels; left > 0; left -= LANES, to.first += LANES) {
        const tile_target padded = {(float *)room, to.columns, LANES, (int64_t)MOST_SIDE * LANES,
                                    false};
        vector_from_points(form, kind, from.values, left < LANES ? padded : to);
        if (left < LANES)
            store_padded((tile_target[]){to}, side_of(kind, form.down), left, room);
        from.values += from.vector_stride;
    }
}

SPECIALIZED void points_to_band_as(tiling form, tile_kind kind, points from, int64_t tiles, band to,
                                   lookahead *ahead) {
    for (int64_t tile = 0, left = to.left; tile < tiles;
         tile++, left += step_of(kind, form.across)) {
        const span inside = span_clip(left, left + side_of(kind, form.across), (span){0, to.width});
        const tile_target target = {to.values + inside.first * to.channels,
                                    {inside.first - left, inside.count},
                                    to.channels,
                                    to.width * to.channels,
                                    .accumulate = kind == TILE_OF_INPUT};
        if (ahead)
            lookahead_fetch(ahead, transform_work(form, to.channels));
        row_from_points(form, kind, points_from(from, 0, tile, 0), target, to.channels);
    }
}

void points_to_band(tile_kind kind, tiling form, points from, int64_t tiles, const band *to,
                    lookahead *ahead) {
    if (kind == TILE_OF_INPUT)
        FOR_THIS_TILING(form, points_to_band_as, TILE_OF_INPUT, from, tiles, *to, ahead);
    else
        FOR_THIS_TILING(form, points_to_band_as, TILE_OF_OUTPUT, from, tiles, *to, ahead);
}

void points_to_taps(tiling form, points from, const taps *to, bool accumulate) {
    enum { ROWS_AHEAD = 6 };
    tile_target target = {to->values, {0, TAPS}, to->tap_stride, TAPS * to->tap_stride, accumulate};
    for (int64_t row = 0; row < to->rows; row++, target.first += to->row_stride) {
        for (int64_t tap = 0; tap < TAPS * TAPS; tap++)
            for (int64_t c = 0; c < to->columns; c += LINE_FLOATS)
                __builtin_prefetch(
                    target.first + ROWS_AHEAD * to->row_stride + tap * to->tap_stride + c, 1, 2);
        FOR_THIS_TILING(form, row_from_points, TILE_OF_FILTER, points_from(from, 0, row, 0), target,
                        to->columns);
    }
}
