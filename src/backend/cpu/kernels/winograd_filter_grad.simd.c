#include "backend/cpu/kernels/winograd.h"
#include "base/threads.h"

#include <string.h>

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
