/* 3x3 convolutions by Winograd's method. A block of tiles is transformed into 36 matrices, one for
 * each point, with a row for each tile and a column for each channel. Each pass is then 36 matrix
 * products and a transform back. */
#include "backend/cpu/kernels/conv_methods.h"
#include "backend/cpu/kernels/pack.h"
#include "backend/cpu/kernels/winograd_transforms.h"
#include "base/threads.h"

#include <string.h>

/* Images on which tile (y, x) starts at pixel (STEP * y - top, STEP * x - left). */
typedef struct tiled {
    reals values;
    int64_t height, width, channels, top, left;
} tiled;

static tiled tiled_input(const conv_problem *p, reals values) {
    const window_axis *down = &p->window.height, *across = &p->window.width;
    return (tiled){values,         down->input,   across->input,
                   p->in_channels, down->padding, across->padding};
}

static tiled tiled_output(const conv_problem *p, reals values) {
    return (tiled){values, p->window.height.output, p->window.width.output, p->out_channels, 0, 0};
}

static int64_t tiles_to_cover(const tiled *images) {
    return ceil_div(images->height, STEP) * ceil_div(images->width, STEP);
}

static patch_grid blocks_over(const tiled *images, int64_t count, int64_t block_tiles) {
    return patch_grid_of(count, ceil_div(images->height, STEP), ceil_div(images->width, STEP),
                         block_tiles);
}

/* The pixels that a block reads, if there is such a block. */
static region region_of_block(transform kind, const tiled *images, const patch_grid *blocks,
                              int64_t index) {
    if (index >= blocks->count)
        return (region){0};
    const window tiles = {{images->height, blocks->height, side_of(kind), STEP, 1, images->top},
                          {images->width, blocks->width, side_of(kind), STEP, 1, images->left}};
    const patch box = patch_at(blocks, index);
    return region_under(images->values, images->channels, &tiles, &box);
}

/* An odd number of cache lines, so that the points of a tile fall in different cache sets. */
static int64_t point_stride_for(int64_t floats) {
    return round_up(floats, LINE_FLOATS) | LINE_FLOATS;
}

/* The 36 matrices, `stride` apart, each laid out as `layout` says. */
typedef struct points {
    float *values;
    int64_t stride;
    panels layout;
} points;

static panels matrix_of_point(const points *all, int64_t point) {
    panels matrix = all->layout;
    matrix.values = all->values + point * all->stride;
    return matrix;
}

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

/* Here the matrices are row-major. */
SPECIALIZED void row_from_points(transform kind, const float *row, int64_t stride,
                                 float *const *pixels, int64_t channels) {
    int64_t c = 0;
    for (; c + LANES <= channels; c += LANES)
        tile_from_points(kind, row + c, stride, pixels, c, LANES);
    if (c < channels)
        tile_from_points(kind, row + c, stride, pixels, c, channels - c);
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

/* Transforms some of a block's tiles. `zeros` stands for every pixel of padding. */
static void tiles_to_points(transform kind, const tiled *from, const float *zeros, const patch *box,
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
    /* A block stays in the L2 cache beside a small filter, and repays the fetching of a large one.
     */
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

/* The filter's gradient is summed over all tiles as points, and transformed back once. Small sums
 * are cut into slices of blocks, one to a task. A large sum exists once, and the threads share
 * the work on each block. */
typedef struct filter_job {
    tiled input, gradient;
    const epilogue *result;
    patch_grid blocks;
    int64_t slices, slice_blocks;
    int block_threads;
    int64_t task_tiles, task_rows, row_parts; /* how those threads share a block */
    points input_points, gradient_points;     /* without values */
    int64_t row_stride, point_stride;         /* of the sums */
    float *sums;                              /* [slices, points, in_channels, row_stride] */
    int64_t *channel_at, *tile_at;
    float *zeros;
    per_thread input_values, gradient_values, taps;
} filter_job;

typedef struct filter_block {
    const filter_job *job;
    patch box;
    points input, gradient;
    float *sums;
    bool accumulate;
    region next_input, next_gradient;
} filter_block;

enum { MAX_SLICES = 16, TASK_CHANNELS = 8 };

static void block_to_points(void *context, int64_t index, int thread) {
    (void)thread;
    const filter_block *block = context;
    const filter_job *j = block->job;
    const span tiles = span_of_block(index, j->task_tiles, patch_pixels(&block->box));
    tiles_to_points(FROM_INPUT, &j->input, j->zeros, &block->box, tiles, &block->input);
    tiles_to_points(FROM_OUTPUT, &j->gradient, j->zeros, &block->box, tiles, &block->gradient);
}

static void sum_point(void *context, int64_t index, int thread) {
    (void)thread;
    const filter_block *block = context;
    const filter_job *j = block->job;
    const int64_t point = index / j->row_parts, tiles = patch_pixels(&block->box);
    const span rows = span_of_block(index % j->row_parts, j->task_rows, j->input.channels);
    lookahead ahead;
    lookahead_begin(&ahead, tiles * rows.count * j->row_stride);
    lookahead_add(&ahead, region_part(block->next_input, index, POINTS * j->row_parts));
    lookahead_add(&ahead, region_part(block->next_gradient, index, POINTS * j->row_parts));
    macrokernel(
        &(gemm_block){.rows = rows.count,
                      .columns = j->row_stride,
                      .depth = tiles,
                      .a = matrix_of_point(&block->input, point).values,
                      .row_at = j->channel_at + rows.first,
                      .depth_at = j->tile_at,
                      .b = matrix_of_point(&block->gradient, point),
                      .c = block->sums + point * j->point_stride + rows.first * j->row_stride,
                      .c_stride = j->row_stride,
                      .accumulate = block->accumulate,
                      .ahead = &ahead});
}

static void sum_slice(void *context, int64_t slice, int thread) {
    const filter_job *j = context;
    const span blocks = span_of_block(slice, j->slice_blocks, j->blocks.count);
    filter_block block = {.job = j,
                          .input = j->input_points,
                          .gradient = j->gradient_points,
                          .sums = j->sums + slice * POINTS * j->point_stride};
    block.input.values = of_thread(j->input_values, thread);
    block.gradient.values = of_thread(j->gradient_values, thread);
    for (int64_t i = blocks.first; i < span_end(blocks); i++) {
        block.box = patch_at(&j->blocks, i);
        block.next_input = region_of_block(FROM_INPUT, &j->input, &j->blocks, i + 1);
        block.next_gradient = region_of_block(FROM_OUTPUT, &j->gradient, &j->blocks, i + 1);
        block.accumulate = i > blocks.first;
        parallel_for(j->block_threads, ceil_div(patch_pixels(&block.box), j->task_tiles),
                     block_to_points, &block);
        parallel_for(j->block_threads, POINTS * j->row_parts, sum_point, &block);
    }
}

static void emit_filter_rows(void *context, int64_t index, int thread) {
    const filter_job *j = context;
    const int64_t columns = j->gradient.channels;
    const span rows = span_of_block(index, TASK_CHANNELS, j->input.channels);
    float *sums = j->sums + rows.first * j->row_stride, *taps = of_thread(j->taps, thread);
    for (int64_t point = 0; point < POINTS; point++)
        for (int64_t slice = 1; slice < j->slices; slice++)
            floats_add(sums + point * j->point_stride,
                       sums + (slice * POINTS + point) * j->point_stride,
                       rows.count * j->row_stride);
    const int64_t run = rows.count * columns;
    for (int64_t row = 0; row < rows.count; row++) {
        float *pixels[TAPS * TAPS];
        for (int64_t tap = 0; tap < TAPS * TAPS; tap++)
            pixels[tap] = taps + tap * run + row * columns;
        row_from_points(TO_FILTER, sums + row * j->row_stride, j->point_stride, pixels, columns);
    }
    for (int64_t tap = 0; tap < TAPS * TAPS; tap++)
        epilogue_emit(j->result, thread, taps + tap * run,
                      (tap * j->input.channels + rows.first) * columns, run);
}

static points packed_points(int64_t tiles, int64_t channels) {
    return (points){NULL, point_stride_for(panels_packed_floats(tiles, channels)),
                    panels_packed(NULL, tiles, channels)};
}

size_t conv_winograd_filter_grad(const kernel_context *context, const conv_problem *problem,
                                 reals a, reals b, const epilogue *result) {
    const int threads = threads_worth(context->threads, conv_work(problem) / 2);
    const int64_t rows = problem->in_channels, columns = problem->out_channels;
    filter_job j = {
        .input = tiled_input(problem, a), .gradient = tiled_output(problem, b), .result = result};
    /* Blocks and slices decide bits, so they do not depend on the threads. */
    const bool small = rows * columns <= 64 * 64;
    j.blocks = blocks_over(&j.gradient, problem->images, small ? 128 : 144);
    j.slice_blocks = max64(ceil_div(j.blocks.count, small ? MAX_SLICES : 1), 1);
    j.slices = ceil_div(j.blocks.count, j.slice_blocks);
    j.block_threads = j.slices == 1 ? threads : 1;
    const int slice_threads = j.slices == 1 ? 1 : threads;
    const int64_t tiles = patch_pixels(&j.blocks.largest);
    j.task_tiles = ceil_div(tiles, 4 * (int64_t)j.block_threads);
    j.task_rows =
        even_block(rows, ceil_div(rows, ceil_div(4 * (int64_t)j.block_threads, POINTS)), MR);
    j.row_parts = ceil_div(rows, j.task_rows);
    j.input_points = packed_points(tiles, rows);
    j.gradient_points = packed_points(tiles, columns);
    j.row_stride = round_up(columns, LANES);
    j.point_stride = point_stride_for(rows * j.row_stride);

    arena memory = arena_of(context, result);
    j.sums = arena_take(&memory, j.slices * POINTS * j.point_stride, sizeof(float));
    j.channel_at = arena_take(&memory, rows, sizeof(int64_t));
    j.tile_at = arena_take(&memory, tiles, sizeof(int64_t));
    j.zeros = arena_take(&memory, max64(rows, columns), sizeof(float));
    j.input_values =
        arena_per_thread(&memory, slice_threads, POINTS * j.input_points.stride, sizeof(float));
    j.gradient_values =
        arena_per_thread(&memory, slice_threads, POINTS * j.gradient_points.stride, sizeof(float));
    j.taps =
        arena_per_thread(&memory, threads, columns * TAPS * TAPS * TASK_CHANNELS, sizeof(float));
    if (result) {
        for (int64_t channel = 0; channel < rows; channel++)
            j.channel_at[channel] = panels_offset(&j.input_points.layout, 0, channel);
        fill_offsets(j.tile_at, tiles, j.input_points.layout.stride);
        memset(j.zeros, 0, (size_t)max64(rows, columns) * sizeof(float));
        parallel_for(slice_threads, j.slices, sum_slice, &j);
        parallel_for(threads, ceil_div(rows, TASK_CHANNELS), emit_filter_rows, &j);
    }
    return memory.used;
}
