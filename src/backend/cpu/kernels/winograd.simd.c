#include "backend/cpu/kernels/winograd.h"
#include "base/threads.h"

#include <string.h>

SPECIALIZED void row_to_points(transform kind, const void *const *pixels, bool is_bf16,
                               int64_t channels, const points *to, int64_t row) {
    const points all = *to;
    int64_t c = 0;
    for (; c + LANES <= channels; c += LANES)
        tile_to_points(kind, pixels, is_bf16, c, LANES,
                       all.values + panels_offset(&all.layout, row, c), all.stride);
    if (c < channels)
        tile_to_points(kind, pixels, is_bf16, c, channels - c,
                       all.values + panels_offset(&all.layout, row, c), all.stride);
}

SPECIALIZED void tiles_to_points_as(transform kind, bool is_bf16, const tiled *from,
                                    const float *zeros, const patch *box, span tiles,
                                    const points *to) {
    const int side = side_of(kind);
    const int64_t channels = from->channels, height = from->height, width = from->width;
    int64_t column = tiles.first % box->columns.count, line = tiles.first / box->columns.count;
    int64_t row = line % box->rows.count, image = box->images.first + line / box->rows.count;
    for (int64_t tile = tiles.first; tile < span_end(tiles); tile++) {
        const int64_t top = (box->rows.first + row) * STEP - from->top;
        const int64_t left = (box->columns.first + column) * STEP - from->left;
        const void *pixels[POINTS];
        for (int64_t i = 0; i < side; i++) {
            const int64_t y = top + i;
            const uint64_t inside = y >= 0 && y < height ? (uint64_t)width : 0;
            const int64_t start = ((image * height + y) * width + left) * channels;
            UNROLLED
            for (int x = 0; x < side; x++)
                pixels[i * side + x] =
                    (uint64_t)(left + x) < inside
                        ? reals_from((reals){from->values.values, is_bf16}, start + x * channels)
                              .values
                        : zeros;
        }
        row_to_points(kind, pixels, is_bf16, channels, to, tile);
        if (++column == box->columns.count) {
            column = 0;
            if (++row == box->rows.count) {
                row = 0;
                image++;
            }
        }
    }
}

void tiles_to_points(transform kind, const tiled *from, const float *zeros, const patch *box,
                     span tiles, const points *to) {
    if (kind == FROM_INPUT && from->values.is_bf16)
        tiles_to_points_as(FROM_INPUT, true, from, zeros, box, tiles, to);
    else if (kind == FROM_INPUT)
        tiles_to_points_as(FROM_INPUT, false, from, zeros, box, tiles, to);
    else if (from->values.is_bf16)
        tiles_to_points_as(FROM_OUTPUT, true, from, zeros, box, tiles, to);
    else
        tiles_to_points_as(FROM_OUTPUT, false, from, zeros, box, tiles, to);
}

/* The forward pass and the input's gradient: images in, images out, a block of tiles to a task. */
typedef enum direction {
    FORWARD,
    /* The gradient as a convolution with the flipped filter, on tiles that cover the input. */
    FLIPPED,
    /* The forward pass run backwards, on tiles that cover the output, which may be fewer. The
     * results overlap, so a block must hold whole images. */
    TRANSPOSED,
} direction;

typedef struct image_job {
    direction direction;
    tiled from, to;
    const float *filter;
    const epilogue *result;
    patch_grid blocks;
    points filter_points;
    int64_t row_stride, point_stride; /* of a block's matrices */
    int64_t *row_at, *channel_at;
    float *zeros;
    per_thread taps, matrices, band, discard;
} image_job;

static void filter_panel_to_points(void *context, int64_t panel, int thread) {
    const image_job *j = context;
    const int64_t depth = j->from.channels, all_columns = j->to.channels;
    const span columns = span_of_block(panel, NR, all_columns);
    const bool transposed = j->direction != FORWARD;
    const void *pixels[TAPS * TAPS];
    panels packed = {0};
    for (int64_t tap = 0; tap < TAPS * TAPS; tap++) {
        const float *from =
            j->filter + tap * depth * all_columns + columns.first * (transposed ? depth : 1);
        float *to = (float *)of_thread(j->taps, thread) +
                    tap * point_stride_for(panels_packed_floats(depth, NR));
        packed = panels_pack(to, from, transposed ? depth : all_columns, transposed, depth,
                             columns.count);
        pixels[j->direction == FLIPPED ? TAPS * TAPS - 1 - tap : tap] = to;
    }
    const points *all = &j->filter_points;
    for (int64_t k = 0; k < depth; k++)
        for (int64_t c = 0; c < packed.stride; c += LANES)
            tile_to_points(FROM_FILTER, pixels, false, k * packed.stride + c, LANES,
                           all->values + panels_offset(&all->layout, k, columns.first + c),
                           all->stride);
}

/* Transforms one line of a block's tiles into a band of pixel rows, which holds `columns`.
 */
SPECIALIZED void line_to_band(transform kind, const image_job *j, const float *line, span tiles,
                              span columns, int thread) {
    const int side = side_of(kind);
    const int64_t channels = j->to.channels;
    float *band = of_thread(j->band, thread), *discard = of_thread(j->discard, thread);
    for (int64_t tile = 0; tile < tiles.count; tile++) {
        const int64_t left = (tiles.first + tile) * STEP - j->to.left - columns.first;
        float *pixels[POINTS];
        UNROLLED
        for (int x = 0; x < side; x++) {
            const bool inside = left + x >= 0 && left + x < columns.count;
            UNROLLED
            for (int y = 0; y < side; y++)
                pixels[y * side + x] =
                    inside ? band + (y * columns.count + left + x) * channels : discard;
        }
        row_from_points(kind, line + tile * j->row_stride, j->point_stride, pixels, channels);
    }
}

static void emit_band(const image_job *j, int64_t image, int64_t top, int64_t height, span columns,
                      int thread) {
    const tiled *to = &j->to;
    const span rows = span_clip(top, top + height, (span){0, to->height});
    const int64_t row_floats = columns.count * to->channels;
    const int64_t run_rows = columns.count == to->width ? rows.count : 1;
    for (int64_t y = rows.first; y < span_end(rows); y += run_rows)
        epilogue_emit(j->result, thread,
                      (float *)of_thread(j->band, thread) + (y - top) * row_floats,
                      ((image * to->height + y) * to->width + columns.first) * to->channels,
                      run_rows * row_floats);
}

static void emit_separate_tiles(const image_job *j, const patch *box, const float *line,
                                int thread) {
    const span columns =
        span_clip(box->columns.first * STEP, span_end(box->columns) * STEP, (span){0, j->to.width});
    for (int64_t image = box->images.first; image < span_end(box->images); image++)
        for (int64_t y = box->rows.first; y < span_end(box->rows); y++) {
            line_to_band(TO_OUTPUT, j, line, box->columns, columns, thread);
            emit_band(j, image, y * STEP, STEP, columns, thread);
            line += box->columns.count * j->row_stride;
        }
}

/* The last two rows of a band are finished by the next line of tiles. */
static void emit_overlapping_tiles(const image_job *j, const patch *box, const float *line,
                                   int thread) {
    const span columns = {0, j->to.width};
    const size_t row_bytes = (size_t)(j->to.width * j->to.channels) * sizeof(float);
    char *band = of_thread(j->band, thread);
    memset(of_thread(j->discard, thread), 0, j->discard.stride);
    for (int64_t image = box->images.first; image < span_end(box->images); image++)
        for (int64_t y = 0; y < box->rows.count; y++) {
            const size_t carried = y == 0 ? 0 : SIDE - STEP;
            memcpy(band, band + STEP * row_bytes, carried * row_bytes);
            memset(band + carried * row_bytes, 0, (SIDE - carried) * row_bytes);
            line_to_band(TO_INPUT, j, line, box->columns, columns, thread);
            emit_band(j, image, y * STEP - j->to.top, y + 1 < box->rows.count ? STEP : SIDE,
                      columns, thread);
            line += box->columns.count * j->row_stride;
        }
}

static void image_block(void *context, int64_t index, int thread) {
    const image_job *j = context;
    const patch box = patch_at(&j->blocks, index);
    /* Each product overwrites the operand of the one before, which is still in cache. */
    float *results = of_thread(j->matrices, thread), *operands = results + j->point_stride;
    const points to = {operands, j->point_stride, panels_in_place(NULL, j->row_stride)};
    const span tiles = {0, patch_pixels(&box)};
    const transform kind = j->direction == TRANSPOSED ? FROM_OUTPUT : FROM_INPUT;
    tiles_to_points(kind, &j->from, j->zeros, &box, tiles, &to);
    lookahead ahead;
    lookahead_begin(&ahead, POINTS * tiles.count * j->from.channels * j->to.channels);
    lookahead_add(&ahead, region_of_block(kind, &j->from, &j->blocks, index + 1));
    for (int64_t point = 0; point < POINTS; point++)
        macrokernel(&(gemm_block){.rows = tiles.count,
                                  .columns = round_up(j->to.channels, LANES),
                                  .depth = j->from.channels,
                                  .a = operands + point * j->point_stride,
                                  .row_at = j->row_at,
                                  .depth_at = j->channel_at,
                                  .b = matrix_of_point(&j->filter_points, point),
                                  .b_is_far = outgrows_l2(POINTS * j->filter_points.stride),
                                  .c = results + point * j->point_stride,
                                  .c_stride = j->row_stride,
                                  .ahead = &ahead});
    if (j->direction == TRANSPOSED)
        emit_overlapping_tiles(j, &box, results, thread);
    else
        emit_separate_tiles(j, &box, results, thread);
}

static size_t run_image_job(const kernel_context *context, const conv_problem *problem,
                            image_job *j) {
    const int threads = threads_worth(context->threads, conv_work(problem) / 2);
    const int64_t depth = j->from.channels, columns = j->to.channels;
    const tiled *covered = j->direction == TRANSPOSED ? &j->from : &j->to;
    /* A block stays in the L2 cache beside a small filter, and repays fetching a large one. */
    int64_t tiles = depth * columns <= 64 * 64 ? 6 * MR : 12 * MR;
    tiles = min64(tiles, ceil_div(problem->images * tiles_to_cover(covered), threads));
    if (j->direction == TRANSPOSED)
        tiles = max64(tiles, tiles_to_cover(covered));
    j->blocks = blocks_over(covered, problem->images, tiles);
    tiles = patch_pixels(&j->blocks.largest);
    j->row_stride = round_up(max64(depth, columns), LANES);
    j->point_stride = point_stride_for(tiles * j->row_stride);
    j->filter_points = (points){NULL, point_stride_for(panels_packed_floats(depth, columns)),
                                panels_packed(NULL, depth, columns)};
    const int64_t band_width = min64(j->blocks.largest.columns.count * STEP + SIDE, j->to.width);

    arena memory = arena_of(context, j->result);
    j->filter_points.values = arena_take(&memory, POINTS * j->filter_points.stride, sizeof(float));
    j->row_at = arena_take(&memory, tiles, sizeof(int64_t));
    j->channel_at = arena_take(&memory, depth, sizeof(int64_t));
    j->zeros = arena_take(&memory, depth, sizeof(float));
    j->taps = arena_per_thread(&memory, threads,
                               point_stride_for(panels_packed_floats(depth, NR)) * TAPS * TAPS,
                               sizeof(float));
    j->matrices = arena_per_thread(&memory, threads, (POINTS + 1) * j->point_stride, sizeof(float));
    j->band = arena_per_thread(&memory, threads, SIDE * band_width * columns, sizeof(float));
    j->discard = arena_per_thread(&memory, threads, columns, sizeof(float));
    if (j->result) {
        fill_offsets(j->row_at, tiles, j->row_stride);
        fill_offsets(j->channel_at, depth, 1);
        memset(j->zeros, 0, (size_t)depth * sizeof(float));
        parallel_for(threads, ceil_div(columns, NR), filter_panel_to_points, j);
        parallel_for(threads, j->blocks.count, image_block, j);
    }
    return memory.used;
}

size_t conv_winograd_forward(const kernel_context *context, const conv_problem *problem, reals a,
                             reals b, const epilogue *result) {
    image_job j = {FORWARD, tiled_input(problem, a), tiled_output(problem, (reals){0}),
                   .filter = b.values, .result = result};
    return run_image_job(context, problem, &j);
}

size_t conv_winograd_input_grad(const kernel_context *context, const conv_problem *problem, reals a,
                                reals b, const epilogue *result) {
    enum { MOST_TILES = 144 };
    image_job j = {TRANSPOSED, tiled_output(problem, a), tiled_input(problem, (reals){0}),
                   .filter = b.values, .result = result};
    if (tiles_to_cover(&j.from) > MOST_TILES || tiles_to_cover(&j.from) >= tiles_to_cover(&j.to)) {
        j.direction = FLIPPED;
        j.from.top = TAPS - 1 - j.to.top;
        j.from.left = TAPS - 1 - j.to.left;
        j.to.top = j.to.left = 0;
    }
    return run_image_job(context, problem, &j);
}
