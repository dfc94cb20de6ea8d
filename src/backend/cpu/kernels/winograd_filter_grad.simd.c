/* The filter's gradient is summed over a block of tiles as points, a piece at a time, and each
 * piece is transformed back while it is in cache. The blocks are cut into slices. Each thread takes
 * whole slices if there are enough, and otherwise the threads share the work on each block. */
#include "backend/cpu/kernels/partial_sums.h"
#include "backend/cpu/kernels/winograd.h"
#include "base/threads.h"

#include <string.h>

typedef struct filter_job {
    tiled input, gradient;
    patch_grid blocks;
    bool is_small;
    int block_threads;
    int64_t points, piece_rows, strips;
    points input_points, gradient_points, piece; /* without values */
    partial_sums sums;
    float *zeros;
    per_thread input_values, gradient_values, piece_values;
} filter_job;

typedef struct filter_block {
    const filter_job *job;
    patch box;
    int thread; /* that has the slice */
    int64_t task_tiles;
    lookahead *ahead; /* or NULL */
    points input, gradient;
    float *sums;
    bool accumulate;
} filter_block;

static void block_to_points(void *context, int64_t index, int thread) {
    (void)thread;
    const filter_block *block = context;
    const filter_job *j = block->job;
    const span tiles = span_of_block(index, block->task_tiles, patch_pixels(&block->box));
    tiles_to_points(&j->input, j->zeros, &block->box, tiles, block->input, block->ahead);
    tiles_to_points(&j->gradient, j->zeros, &block->box, tiles, block->gradient, block->ahead);
}

static void sum_piece(void *context, int64_t index, int thread) {
    const filter_block *block = context;
    const filter_job *j = block->job;
    const int64_t ins = j->input.channels, outs = j->gradient.channels;
    const span rows = span_of_block(index / j->strips, j->piece_rows, ins);
    const span columns = span_of_block(index % j->strips, STRIP_COLUMNS, outs);
    const int64_t tiles = patch_pixels(&block->box);
    const int64_t chain = even_block(tiles, CHAIN, 1);
    strip_product product = {
        .rows = rows.count,
        .columns = columns.count,
        .c = j->piece,
        .is_far = outgrows_l2(tiles * (block->input.row_stride + block->gradient.row_stride))};
    /* One of the two threads is 0, since either slices or pieces run on the caller alone. */
    product.c.values = of_thread(j->piece_values, block->thread + thread);
    const points piece = product.c;
    for (int64_t point = 0, begun = 0; point < j->points; point++) {
        const int64_t sum = filter_point_of(j->input.form, point);
        product.c = points_from(piece, sum, 0, 0);
        if (block->ahead)
            lookahead_fetch(block->ahead, rows.count * columns.count * tiles);
        for (int64_t tile = 0; tile < tiles; tile += chain) {
            product.depth = min64(chain, tiles - tile);
            product.a = points_from(block->input, point, tile, rows.first);
            product.b = points_from(block->gradient, point, tile, columns.first);
            product.accumulate = sum < begun || tile > 0;
            multiply_points_transposed(&product);
        }
        begun = max64(begun, sum + 1);
    }
    const taps to = {block->sums + rows.first * outs + columns.first, rows.count, columns.count,
                     ins * outs, outs};
    points_to_taps(j->input.form, piece, &to, block->accumulate);
}

static void sum_slice(void *context, int64_t slice, int thread) {
    const filter_job *j = context;
    const int64_t ins = j->input.channels, outs = j->gradient.channels;
    const span blocks = span_of_block(slice, j->sums.slice_terms, j->blocks.count);
    filter_block block = {.job = j,
                          .thread = thread,
                          .input = j->input_points,
                          .gradient = j->gradient_points,
                          .sums = j->sums.values + slice * j->sums.size};
    block.input.values = of_thread(j->input_values, thread);
    block.gradient.values = of_thread(j->gradient_values, thread);
    for (int64_t i = blocks.first; i < span_end(blocks); i++) {
        block.box = patch_at(&j->blocks, i);
        block.accumulate = i > blocks.first;
        const int64_t tiles = patch_pixels(&block.box);
        block.task_tiles = ceil_div(tiles, j->block_threads > 1 ? 4 * j->block_threads : 1);
        lookahead ahead;
        lookahead_begin(
            &ahead, tiles * (j->points * ins * outs + transform_work(j->input.form, ins + outs)));
        lookahead_add(&ahead, region_of_block(&j->gradient, &j->blocks, i + 1));
        lookahead_add(&ahead, region_of_block(&j->input, &j->blocks, i + 1));
        block.ahead = j->block_threads == 1 && j->is_small ? &ahead : NULL;
        parallel_for(j->block_threads, ceil_div(tiles, block.task_tiles), block_to_points, &block);
        parallel_for(j->block_threads, ceil_div(ins, j->piece_rows) * j->strips, sum_piece, &block);
    }
}

size_t conv_winograd_filter_grad(const kernel_context *context, const conv_problem *problem,
                                 reals a, reals b, const epilogue *result) {
    enum { MOST_SLICES = 16, MOST_PARTIAL_FLOATS = 5 << 20 };
    const int threads = threads_worth(context->threads, conv_work(problem) / 2);
    const int64_t rows = problem->in_channels, columns = problem->out_channels;
    const tiling form = tiling_for(context, problem, CONV_FILTER_GRAD);
    filter_job j = {.input = tiled_input(form, problem, a),
                    .gradient = tiled_output(form, problem, b)};
    j.points = points_of(TILE_OF_INPUT, j.input.form);
    j.piece_rows = round_up(8 * (int64_t)STRIP_ROWS, LANES);
    j.strips = ceil_div(columns, STRIP_COLUMNS);
    /* Blocks and slices decide bits, so they do not depend on the threads. */
    j.is_small = rows * columns <= 64 * 64;
    j.blocks = blocks_over(&j.gradient, problem->images, j.is_small ? 64 : 128);
    j.sums = (partial_sums){
        .size = rows * columns * TAPS * TAPS, .shares = &j.blocks.count, .share_count = 1};
    int64_t most_slices = MOST_SLICES;
    while (most_slices > 1 && most_slices * j.sums.size > MOST_PARTIAL_FLOATS)
        most_slices /= 2;
    j.sums.slice_terms = max64(ceil_div(j.blocks.count, most_slices), 1);
    const int64_t slices = ceil_div(j.blocks.count, j.sums.slice_terms);
    /* Threads that share a block read each other's points, which is slower. */
    const bool shares_blocks =
        j.is_small ? slices == 1 : slices % threads && slices < 3 * (int64_t)threads;
    j.block_threads = shares_blocks ? threads : 1;
    const int slice_threads = shares_blocks ? 1 : threads;
    const int64_t tiles = patch_pixels(&j.blocks.largest);
    j.input_points = points_by_row(j.points, rows);
    j.gradient_points = points_by_row(j.points, columns);
    j.piece = points_by_row(points_of(TILE_OF_FILTER, j.input.form), min64(columns, STRIP_COLUMNS));

    arena memory = arena_of(context, result);
    j.sums.values = arena_take(&memory, slices * j.sums.size, sizeof(float));
    j.zeros = arena_take(&memory, MOST_SIDE * max64(rows, columns), sizeof(float));
    j.input_values = floats_per_thread(&memory, slice_threads, tiles * j.input_points.row_stride);
    j.gradient_values =
        floats_per_thread(&memory, slice_threads, tiles * j.gradient_points.row_stride);
    j.piece_values = floats_per_thread(&memory, threads, j.piece_rows * j.piece.row_stride);
    if (result) {
        memset(j.zeros, 0, (size_t)(MOST_SIDE * max64(rows, columns)) * sizeof(float));
        parallel_for(slice_threads, slices, sum_slice, &j);
        partial_sums_emit(threads, &j.sums, result);
    }
    return memory.used;
}
