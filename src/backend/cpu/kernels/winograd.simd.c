/* The forward pass and the input's gradient: images in, images out.
 *
 * Mostly the filter is transformed first, and each task takes a block of tiles through all points.
 * But the points of a large filter take longer to store and fetch than to multiply with a few
 * tiles. Then the threads share each block, and each transforms a piece of the filter as it needs
 * it. Both ways give the same bits. */
#include "backend/cpu/kernels/winograd.h"
#include "base/threads.h"

#include <string.h>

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
    int64_t points, filter_count; /* how many points a tile of an image has, and of the filter */
    int64_t depth, columns;       /* channels, padded to whole vectors */
    int64_t chains, strips;       /* of depth and of columns, which cut the filter into pieces */
    int64_t strip_columns;
    patch_grid blocks;
    bool shares_blocks;
    int block_threads;
    points operands, results; /* without values */
    int64_t filter_stride;    /* between the points of the whole filter, or of a piece */
    float *zeros;
    per_thread taps, filter_points, operand_values, result_values, band;
} image_job;

typedef struct image_block {
    const image_job *job;
    int64_t index;
    patch box;
    points operands, results;
    int64_t task_tiles, parts; /* how threads share it */
    lookahead *ahead;          /* or NULL if they do */
} image_block;

enum { TAP_FLOATS = CHAIN * NR + LINE_FLOATS };

/* In the order in which the products read them, so that the next piece is always just behind. */
static points piece_of_filter(const image_job *j, span chain, span strip, int thread) {
    const int64_t place = chain.first * j->columns + chain.count * strip.first;
    float *values = of_thread(j->filter_points, j->shares_blocks ? thread : 0);
    return (points){values + (j->shares_blocks ? 0 : place), j->filter_stride, strip.count, LANES};
}

/* The weights of a piece, for one tap. */
static region region_of_piece(const image_job *j, span chain, span strip, int64_t tap) {
    const int64_t depth = j->from.channels, columns = j->to.channels;
    const reals first = {j->filter + tap * depth * columns, false};
    chain = span_clip(chain.first, span_end(chain), (span){0, depth});
    strip = span_clip(strip.first, span_end(strip), (span){0, columns});
    return j->direction == FORWARD
               ? region_of_rows(reals_from(first, chain.first * columns + strip.first), chain.count,
                                strip.count, columns)
               : region_of_rows(reals_from(first, strip.first * depth + chain.first), strip.count,
                                chain.count, depth);
}

static void piece_to_points(const image_job *j, span chain, span strip, int thread) {
    const int64_t rows = min64(chain.count, j->from.channels - chain.first);
    taps packed = {of_thread(j->taps, thread), rows, strip.count, TAP_FLOATS, strip.count};
    for (int64_t tap = 0; tap < TAPS * TAPS; tap++) {
        const region from =
            region_of_piece(j, chain, strip, j->direction == FLIPPED ? TAPS * TAPS - 1 - tap : tap);
        panels_pack(packed.values + tap * TAP_FLOATS, (const float *)from.first,
                    from.stride / (int64_t)sizeof(float), j->direction != FORWARD, rows,
                    min64(strip.count, j->to.channels - strip.first));
    }
    taps_to_points(j->from.form, &packed, piece_of_filter(j, chain, strip, thread));
}

static void filter_to_points(void *context, int64_t index, int thread) {
    const image_job *j = context;
    piece_to_points(j, span_of_block(index / j->strips, CHAIN, j->depth),
                    span_of_block(index % j->strips, j->strip_columns, j->columns), thread);
}

static void emit_band(const image_job *j, const band *rows, int64_t image, span wanted,
                      int64_t left, int thread) {
    const tiled *to = &j->to;
    const span inside = span_clip(wanted.first, span_end(wanted), (span){0, to->height});
    const int64_t row_floats = rows->width * to->channels;
    epilogue_emit_block(j->result, thread,
                        rows->values + (inside.first - wanted.first) * row_floats,
                        ((image * to->height + inside.first) * to->width + left) * to->channels,
                        inside.count, row_floats, to->width * to->channels);
}

static void emit_line_of_tiles(void *context, int64_t line, int thread) {
    const image_block *block = context;
    const image_job *j = block->job;
    const patch *box = &block->box;
    const int step = step_of(TILE_OF_OUTPUT, j->to.form.down);
    const int across = step_of(TILE_OF_OUTPUT, j->to.form.across);
    const span columns = span_clip(box->columns.first * across, span_end(box->columns) * across,
                                   (span){0, j->to.width});
    const band rows = {of_thread(j->band, thread), columns.count, j->to.channels, 0};
    points_to_band(TILE_OF_OUTPUT, j->to.form,
                   points_from(block->results, 0, line * box->columns.count, 0), box->columns.count,
                   &rows, block->ahead);
    emit_band(j, &rows, box->images.first + line / box->rows.count,
              (span){(box->rows.first + line % box->rows.count) * step, step}, columns.first,
              thread);
}

/* The last rows of a band are finished by the next line of tiles. */
static void emit_overlapping_tiles(void *context, int64_t image, int thread) {
    const image_block *block = context;
    const image_job *j = block->job;
    const patch *box = &block->box;
    const int step = step_of(TILE_OF_INPUT, j->to.form.down);
    const int side = side_of(TILE_OF_INPUT, j->to.form.down);
    const band rows = {of_thread(j->band, thread), j->to.width, j->to.channels, -j->to.left};
    const size_t row_floats = (size_t)(rows.width * rows.channels);
    for (int64_t y = 0; y < box->rows.count; y++) {
        const size_t carried = y == 0 ? 0 : (size_t)(side - step);
        memcpy(rows.values, rows.values + step * row_floats, carried * row_floats * sizeof(float));
        memset(rows.values + carried * row_floats, 0,
               (side - carried) * row_floats * sizeof(float));
        const int64_t first_tile = (image * box->rows.count + y) * box->columns.count;
        points_to_band(TILE_OF_INPUT, j->to.form, points_from(block->results, 0, first_tile, 0),
                       box->columns.count, &rows, block->ahead);
        emit_band(j, &rows, box->images.first + image,
                  (span){y * step - j->to.top, y + 1 < box->rows.count ? step : side}, 0, thread);
    }
}

static void block_to_points(void *context, int64_t index, int thread) {
    (void)thread;
    const image_block *block = context;
    tiles_to_points(&block->job->from, block->job->zeros, &block->box,
                    span_of_block(index, block->task_tiles, patch_pixels(&block->box)),
                    block->operands, block->ahead);
}

static void multiply_piece(const image_block *block, int64_t point, span tiles, span chain,
                           span strip, int thread) {
    const image_job *j = block->job;
    multiply_points(
        &(strip_product){.rows = tiles.count,
                         .columns = strip.count,
                         .depth = min64(chain.count, j->from.channels - chain.first),
                         .a = points_from(block->operands, point, tiles.first, chain.first),
                         .b = points_from(piece_of_filter(j, chain, strip, thread),
                                          filter_point_of(j->to.form, point), 0, 0),
                         .c = points_from(block->results, point, tiles.first, strip.first),
                         .accumulate = chain.first > 0,
                         .is_far = outgrows_l2(j->points * j->depth * j->columns)});
}

static void multiply_block(const image_block *block, int thread) {
    const image_job *j = block->job;
    const span tiles = {0, patch_pixels(&block->box)};
    for (int64_t point = 0; point < j->points; point++)
        for (int64_t i = 0; i < j->chains; i++)
            for (int64_t k = 0; k < j->strips; k++) {
                const span chain = span_of_block(i, CHAIN, j->depth);
                const span strip = span_of_block(k, j->strip_columns, j->columns);
                if (block->ahead)
                    lookahead_fetch(block->ahead, tiles.count * chain.count * strip.count);
                multiply_piece(block, point, tiles, chain, strip, thread);
            }
}

/* Lists what to prefetch during a block: the arrays of its epilogue, and then the next block. */
static void look_past_block(const image_block *block, lookahead *ahead) {
    const image_job *j = block->job;
    lookahead_begin(ahead, patch_pixels(&block->box) *
                               (j->points * j->depth * j->columns +
                                transform_work(j->to.form, j->depth + j->columns)));
    lookahead_add(ahead, region_of_block(&j->from, &j->blocks, block->index + 1));
    for (int i = 0; i < j->result->array_count; i++) {
        tiled array = j->to;
        array.values = (reals){j->result->arrays[i].values, j->result->arrays[i].item == 2};
        if (j->result->arrays[i].item == reals_bytes(array.values, 1))
            lookahead_add(ahead, region_of_block(&array, &j->blocks, block->index));
    }
}

/* Transforms and multiplies a strip of the filter piece by piece, and prefetches the next piece. */
static void multiply_strip(void *context, int64_t index, int thread) {
    const image_block *block = context;
    const image_job *j = block->job;
    const span strip = span_of_block(index / block->parts, j->strip_columns, j->columns);
    const int64_t all = patch_pixels(&block->box), part = index % block->parts;
    const span tiles =
        span_clip(all * part / block->parts, all * (part + 1) / block->parts, (span){0, all});
    for (int64_t i = 0; i < j->chains; i++) {
        const span chain = span_of_block(i, CHAIN, j->depth);
        const bool is_last = i + 1 == j->chains;
        const span next_chain = {is_last ? 0 : span_end(chain), CHAIN};
        const span next_strip = {is_last ? span_end(strip) : strip.first, j->strip_columns};
        const int64_t tap_points = j->points / (TAPS * TAPS);
        piece_to_points(j, chain, strip, thread);
        lookahead ahead = {0};
        for (int64_t point = 0; point < j->points; point++) {
            if (point % tap_points == 0 && point / tap_points < TAPS * TAPS) {
                lookahead_begin(&ahead, tap_points);
                lookahead_add(&ahead,
                              region_of_piece(j, next_chain, next_strip, point / tap_points));
            }
            lookahead_fetch(&ahead, 1);
            multiply_piece(block, point, tiles, chain, strip, thread);
        }
    }
}

/* Runs a loop within a block. Unless threads share the block, it stays on the block's own. */
static void for_each(image_block *block, int thread, int64_t count, block_function run) {
    if (block->job->shares_blocks)
        parallel_for(block->job->block_threads, count, run, block);
    else
        for (int64_t i = 0; i < count; i++)
            run(block, i, thread);
}

static void run_block(void *context, int64_t index, int thread) {
    const image_job *j = context;
    image_block block = {j, index, patch_at(&j->blocks, index), j->operands, .results = j->results};
    const patch *box = &block.box;
    const int64_t tiles = patch_pixels(box);
    block.results.values = of_thread(j->result_values, thread);
    /* A product then overwrites the operand of the point before, which is still in cache. */
    block.operands.values =
        j->shares_blocks ? of_thread(j->operand_values, thread) : block.results.values + LANES;
    block.task_tiles = ceil_div(tiles, j->shares_blocks ? 4 * j->block_threads : 1);
    block.parts = min64(ceil_div(j->block_threads, j->strips), ceil_div(tiles, STRIP_ROWS));
    /* What was fetched for a large block would be gone again before its turn. */
    lookahead ahead;
    if (!j->shares_blocks && !outgrows_l2(tiles * j->results.row_stride / 4))
        look_past_block(&block, block.ahead = &ahead);
    for_each(&block, thread, ceil_div(tiles, block.task_tiles), block_to_points);
    if (j->shares_blocks)
        for_each(&block, thread, j->strips * block.parts, multiply_strip);
    else
        multiply_block(&block, thread);
    if (j->direction == TRANSPOSED)
        for_each(&block, thread, box->images.count, emit_overlapping_tiles);
    else
        for_each(&block, thread, box->images.count * box->rows.count, emit_line_of_tiles);
}

static void choose_blocks(image_job *j, int64_t images, int threads) {
    enum { MOST_FILTER_FLOATS = 4 << 20, FILTER_FLOATS_FOR_A_TILE = 16 << 10, SHARED_TILES = 128 };
    const tiled *covered = j->direction == TRANSPOSED ? &j->from : &j->to;
    const int64_t all = images * tiles_to_cover(covered);
    const int64_t filter_floats = j->filter_count * j->depth * j->columns;
    j->shares_blocks =
        filter_floats > MOST_FILTER_FLOATS || filter_floats > all * FILTER_FLOATS_FOR_A_TILE;
    j->block_threads = j->shares_blocks ? threads : 1;
    /* A block stays in the L2 cache beside a small filter, and repays fetching a large one. */
    int64_t tiles = filter_floats > MOST_FILTER_FLOATS / 4 ? 80
                    : max64(j->depth, j->columns) > 16     ? 16
                                                           : 32;
    tiles = j->shares_blocks ? SHARED_TILES / (is_strided(j->to.form) ? 2 : 1)
                             : min64(tiles, ceil_div(all, threads));
    if (j->direction == TRANSPOSED)
        tiles = max64(tiles, tiles_to_cover(covered));
    j->blocks = blocks_over(covered, images, tiles);
}

static size_t run_image_job(const kernel_context *context, const conv_problem *problem,
                            image_job *j) {
    const int threads = threads_worth(context->threads, conv_work(problem) / 2);
    j->points = points_of(TILE_OF_INPUT, j->from.form);
    j->filter_count = points_of(TILE_OF_FILTER, j->from.form);
    j->depth = round_up(j->from.channels, LANES);
    j->columns = round_up(j->to.channels, LANES);
    j->chains = ceil_div(j->depth, CHAIN);
    choose_blocks(j, problem->images, threads);
    j->strip_columns = even_block(j->columns, NR, LANES);
    j->strips = ceil_div(j->columns, j->strip_columns);
    const bool shares = j->shares_blocks;
    const int64_t tiles = patch_pixels(&j->blocks.largest), widest = max64(j->depth, j->columns);
    j->operands = points_by_row(j->points + !shares, shares ? j->depth : widest);
    j->results = points_by_row(j->points + !shares, shares ? j->columns : widest);
    j->filter_stride =
        odd_lines(shares ? (int64_t)CHAIN * j->strip_columns : j->depth * j->columns);
    const int64_t band_width =
        min64(j->blocks.largest.columns.count * step_of(j->to.kind, j->to.form.across) + MOST_SIDE,
              j->to.width);

    arena memory = arena_of(context, j->result);
    j->filter_points =
        floats_per_thread(&memory, shares ? threads : 1, j->filter_count * j->filter_stride);
    j->zeros = arena_take(&memory, MOST_SIDE * j->depth, sizeof(float));
    j->taps = floats_per_thread(&memory, threads, (int64_t)TAPS * TAPS * TAP_FLOATS);
    j->operand_values = floats_per_thread(&memory, shares, tiles * j->operands.row_stride);
    j->result_values =
        floats_per_thread(&memory, shares ? 1 : threads, tiles * j->results.row_stride);
    j->band = floats_per_thread(&memory, threads, MOST_SIDE * band_width * j->columns);
    if (j->result) {
        memset(j->zeros, 0, (size_t)(MOST_SIDE * j->depth) * sizeof(float));
        parallel_for(threads, shares ? 0 : j->chains * j->strips, filter_to_points, j);
        parallel_for(shares ? 1 : threads, j->blocks.count, run_block, j);
    }
    return memory.used;
}

size_t conv_winograd_forward(const kernel_context *context, const conv_problem *problem, reals a,
                             reals b, const epilogue *result) {
    const tiling form = tiling_for(context, problem, CONV_FORWARD);
    image_job j = {FORWARD, tiled_input(form, problem, a), tiled_output(form, problem, (reals){0}),
                   .filter = b.values, .result = result};
    return run_image_job(context, problem, &j);
}

size_t conv_winograd_input_grad(const kernel_context *context, const conv_problem *problem, reals a,
                                reals b, const epilogue *result) {
    const tiling form = tiling_for(context, problem, CONV_INPUT_GRAD);
    image_job j = {TRANSPOSED, tiled_output(form, problem, a),
                   tiled_input(form, problem, (reals){0}), .filter = b.values, .result = result};
    if (!is_strided(j.to.form) && (tiles_to_cover(&j.from) > MOST_OVERLAPPING_TILES ||
                                   tiles_to_cover(&j.from) >= tiles_to_cover(&j.to))) {
        j.direction = FLIPPED;
        j.from.kind = TILE_OF_INPUT;
        j.to.kind = TILE_OF_OUTPUT;
        j.from.top = TAPS - 1 - j.to.top;
        j.from.left = TAPS - 1 - j.to.left;
        j.to.top = j.to.left = 0;
    }
    return run_image_job(context, problem, &j);
}
