/* The filter's gradient, as the product of the transposed matrix of windows and the output's
 * gradient. */
#include "backend/cpu/kernels/conv_windows.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "base/threads.h"

enum { FILTER_ROWS = 48 * MR, FILTER_PIXELS = 256, FILTER_STRIDE = FILTER_ROWS + LINE_FLOATS };

static const float ZEROS[FILTER_ROWS];

/* A task sums one block of the filter's gradient over one slice of the patches. */
typedef struct filter_job {
    windows windows;
    reals gradient;
    /* With many channels, a task packs just its rows of the matrix of windows, as words of this
     * kind. Otherwise windows are read from the input or its copy, and a pair is of two images. */
    bool packs_windows;
    word_kind kind;
    int64_t row_at[FILTER_ROWS], word_at[FILTER_PIXELS];
    int64_t rows, columns, row_blocks, column_blocks; /* columns are those of one group */
    partial_sums sums;
    per_thread packed, packed_windows;
} filter_job;

/* The channels of an input pixel under one tap of a patch's window, or no values for padding. */
static reals under_tap(const windows *w, const patch *box, int64_t pixel, int64_t tap) {
    const window_axis *down = &w->problem->window.height, *across = &w->problem->window.width;
    const int line = (int)pixel / (int)box->columns.count, tap_y = (int)tap / (int)across->taps;
    const int image = line / (int)box->rows.count;
    const int64_t y = (box->rows.first + line - image * box->rows.count) * down->stride -
                      down->padding + tap_y * down->dilation;
    const int64_t x = (box->columns.first + pixel - line * box->columns.count) * across->stride -
                      across->padding + (tap - tap_y * across->taps) * across->dilation;
    if (pixel >= patch_pixels(box) || y < 0 || y >= down->input || x < 0 || x >= across->input)
        return (reals){NULL, w->input.is_bf16};
    return reals_from(w->input,
                      (((box->images.first + image) * down->input + y) * across->input + x) *
                          w->problem->in_channels);
}

static const float *pack_windows(const filter_job *j, const patch *box, span rows, int thread) {
    const int64_t channels = j->windows.problem->in_channels;
    float *packed = of_thread(j->packed_windows, thread);
    for (int64_t tap = rows.first / channels; tap * channels < span_end(rows); tap++) {
        const span run = span_clip(tap * channels, (tap + 1) * channels, rows);
        float *to = packed + run.first - rows.first;
        for (int64_t pixel = 0; pixel < patch_pixels(box);
             pixel += terms_in_word(j->kind), to += FILTER_STRIDE) {
            reals lines[2] = {0};
            for (int i = 0; i < terms_in_word(j->kind); i++) {
                lines[i] = under_tap(&j->windows, box, pixel + i, tap);
                lines[i] = lines[i].values ? reals_from(lines[i], run.first - tap * channels)
                                           : (reals){ZEROS, lines[i].is_bf16};
            }
            pack_across(to, j->kind, lines[0], lines[1], run.count);
        }
    }
    return packed;
}

/* Some channels of a patch of the output's gradient, if there is such a patch. */
static region region_of_gradient(const filter_job *j, int64_t index, span columns) {
    const patch_grid *grid = &j->windows.grid;
    if (index == grid->count)
        return (region){0};
    const patch box = patch_at(grid, index);
    const int64_t channels = j->windows.problem->out_channels;
    return region_of_rows(
        reals_from(j->gradient, patch_first_pixel(grid, &box) * channels + columns.first),
        patch_pixels(&box), columns.count, channels);
}

static panels pair_images(const filter_job *j, reals gradient, const patch *box, int64_t columns,
                          float *packed) {
    const windows *w = &j->windows;
    const int64_t channels = w->problem->out_channels, stride = round_up(columns, LANES);
    const int64_t pixels = box->rows.count * box->columns.count;
    const int64_t run = columns == channels && columns == stride ? pixels : 1;
    for (int64_t image = 0; image < box->images.count; image++)
        for (int64_t pixel = image * pixels; pixel < (image + 1) * pixels; pixel += run) {
            const reals from = reals_from(gradient, pixel * channels);
            pack_across(packed + pixel * stride, WORD_PAIR, from,
                        partner_of(w, box->images.first + image, from,
                                   w->grid.height * w->grid.width * channels),
                        run * columns);
        }
    return panels_in_place(packed, stride);
}

/* The right operand for the gradient of a patch. */
static panels gradient_panels(const filter_job *j, reals gradient, const patch *box,
                              int64_t columns, int thread) {
    const int64_t channels = j->windows.problem->out_channels, pixels = patch_pixels(box);
    float *packed = of_thread(j->packed, thread);
    if (j->windows.partner)
        return pair_images(j, gradient, box, columns, packed);
    const bool is_depthwise = conv_is_depthwise(j->windows.problem);
    if (lies_as_words(j->kind, gradient, 1) &&
        (is_depthwise ||
         (columns % LANES == 0 && (channels <= 4 * (int64_t)NR || j->rows <= 2 * (int64_t)MR))))
        return panels_in_place(gradient.values, channels);
    if (!is_depthwise)
        return panels_pack_as(packed, j->kind, gradient, channels, false, pixels, columns);
    pack_along(packed, WORD_FLOAT, gradient, pixels * channels);
    return panels_in_place(packed, channels);
}

static void add_with_partner(lookahead *ahead, const windows *w, region next, int64_t image_bytes) {
    lookahead_add(ahead, next);
    if (!w->partner || !next.rows)
        return;
    next.first += w->partner * image_bytes;
    lookahead_add(ahead, next);
}

static void filter_block(void *context, int64_t index, int thread) {
    const filter_job *j = context;
    const windows *w = &j->windows;
    const conv_problem *p = w->problem;
    const int64_t channels = p->out_channels, groups = conv_is_depthwise(p) ? 1 : p->groups;
    const int64_t image_size = p->window.height.input * p->window.width.input * p->in_channels;
    const int64_t slice = index / j->row_blocks / j->column_blocks;
    const span rows = span_of_block(index % j->row_blocks, j->rows, conv_depth(p));
    const span columns =
        span_of_block(index / j->row_blocks % j->column_blocks, j->columns, channels / groups);
    const span patches = span_of_block(slice, j->sums.slice_terms, w->grid.count);
    float *block = j->sums.values + slice * j->sums.size + rows.first * channels + columns.first;
    gemm_block part = {.rows = rows.count,
                       .columns = columns.count,
                       .row_at = j->packs_windows ? j->row_at : w->term_at + rows.first,
                       .depth_at = j->packs_windows ? j->word_at : of_thread(w->pixel_at, thread),
                       .c_stride = channels,
                       .is_paired = j->kind == WORD_PAIR};
    for (int64_t i = patches.first; i < span_end(patches); i++) {
        const patch box = patch_at(&w->grid, i);
        const float *input =
            j->packs_windows ? pack_windows(j, &box, rows, thread) : windows_open(w, &box, thread);
        /* A task that packs its windows reads only a few of many channels. */
        const bool reads_most = !j->packs_windows || p->in_channels <= rows.count;
        const region next[] = {reads_most ? region_after_patch(w, i) : (region){0},
                               region_of_gradient(j, i + 1, columns)};
        lookahead ahead;
        part.ahead = &ahead;
        lookahead_begin(&ahead, groups * rows.count * columns.count * patch_pixels(&box) /
                                    (w->partner ? 1 : terms_in_word(j->kind)));
        add_with_partner(&ahead, w, next[0], reals_bytes(w->input, image_size));
        add_with_partner(&ahead, w, next[1],
                         reals_bytes(j->gradient, w->grid.height * w->grid.width * channels));
        part.depth = w->partner ? patch_pixels(&box) : words_for(j->kind, patch_pixels(&box));
        part.accumulate = i > patches.first;
        for (int64_t group = 0; group < groups; group++) {
            const int64_t column = group * (channels / groups);
            const int64_t first =
                patch_first_pixel(&w->grid, &box) * channels + column + columns.first;
            part.a = input + group * (p->in_channels / groups);
            part.b =
                gradient_panels(j, reals_from(j->gradient, first), &box, columns.count, thread);
            part.c = block + column;
            if (conv_is_depthwise(p))
                multiply_depthwise(&part);
            else
                macrokernel(&part);
        }
    }
}

/* Rows decide no bit, so a few tasks are cut until the threads get equally many. */
static int64_t rows_for_threads(int64_t depth, int64_t strips, int64_t threads) {
    for (int64_t most = FILTER_ROWS;; most -= MR) {
        const int64_t rows = even_block(depth, most, MR), tasks = strips * ceil_div(depth, rows);
        if (rows <= FILTER_ROWS / 4 || tasks % threads == 0 || tasks >= 8 * threads)
            return rows;
    }
}

size_t conv_direct_filter_grad(const kernel_context *context, const conv_problem *problem, reals a,
                               reals b, const epilogue *result) {
    enum { MAX_SLICES = 64, PARTIAL_FLOATS = 1 << 20 };
    const int threads = threads_worth(context->threads, conv_work(problem));
    const int64_t depth = conv_depth(problem), channels = problem->out_channels;
    const int64_t columns = conv_is_depthwise(problem) ? channels : channels / problem->groups;
    arena memory = arena_of(context, result);
    filter_job j = {.gradient = b,
                    .columns =
                        conv_is_depthwise(problem) ? channels : even_block(columns, 256, NR)};
    j.column_blocks = ceil_div(columns, j.columns);
    const word_kind wanted = word_kind_for(context);
    const bool can_pair_images =
        wanted == WORD_PAIR && problem->images > 1 && !conv_is_depthwise(problem);
    j.packs_windows = problem->groups == 1 &&
                      problem->in_channels >= (wanted == WORD_FLOAT || can_pair_images ? 128 : 32);
    const bool pairs_images = can_pair_images && !j.packs_windows;
    j.kind = j.packs_windows || pairs_images ? wanted : WORD_FLOAT;
    /* Patches and slices decide bits, so they do not depend on the threads. */
    const int64_t pixels = j.packs_windows            ? FILTER_PIXELS
                           : depth <= 2 * (int64_t)MR ? min64(max64(8192 / channels, 32), 256)
                                                      : 128;
    j.windows = windows_of(problem, a, WORD_FLOAT, pairs_images, pixels,
                           j.packs_windows ? 0 : threads, &memory);
    j.packed_windows = arena_per_thread(
        &memory, threads, j.packs_windows * FILTER_PIXELS * FILTER_STRIDE, sizeof(float));
    const patch_grid *grid = &j.windows.grid;
    const int64_t most_slices = min64(min64(MAX_SLICES, PARTIAL_FLOATS / (depth * channels)),
                                      conv_output_pixels(problem) / 512);
    j.sums = (partial_sums){.size = depth * channels,
                            .slice_terms = ceil_div(grid->count, max64(most_slices, 1)),
                            .shares = &grid->count,
                            .share_count = 1};
    const int64_t slices = ceil_div(grid->count, j.sums.slice_terms);
    j.rows = rows_for_threads(depth, slices * j.column_blocks, threads);
    j.row_blocks = ceil_div(depth, j.rows);
    j.sums.values = arena_take(&memory, slices * j.sums.size, sizeof(float));
    j.packed = arena_per_thread(&memory, threads,
                                panels_packed_floats(patch_pixels(&grid->largest), j.columns),
                                sizeof(float));
    if (result) {
        find_terms(&j.windows);
        fill_offsets(j.row_at, j.rows, 1);
        fill_offsets(j.word_at, FILTER_PIXELS, FILTER_STRIDE);
        parallel_for(threads, slices * j.column_blocks * j.row_blocks, filter_block, &j);
        partial_sums_emit(threads, &j.sums, result);
    }
    return memory.used;
}
