/* The forward pass and the filter's gradient as products with the matrix of windows, whose rows are
 * output pixels and whose columns are taps and channels. That matrix is only two tables of offsets
 * into the input, or into a padded copy of the part that one patch of the output needs. */
#include "backend/cpu/kernels/conv_methods.h"
#include "backend/cpu/kernels/pack.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "base/threads.h"

#include <string.h>

typedef struct windows {
    const conv_problem *problem;
    reals input;
    word_kind kind; /* of the copy. Strides and offsets count words. */
    patch_grid grid;
    /* A depthwise copy repeats each channel once for each output channel that reads it. */
    int64_t repeats;
    bool copied;
    int64_t pixel_stride, row_stride, image_stride;
    int64_t *term_at; /* for each row of the filter */
    per_thread copy, pixel_at;
} windows;

static bool is_padded(const window_axis *axis) {
    return axis->padding != 0 || window_reach(axis, axis->output) > axis->input;
}

static windows windows_of(const conv_problem *p, reals input, word_kind kind, int64_t patch_size,
                          int threads, arena *memory) {
    const window_axis *down = &p->window.height, *across = &p->window.width;
    windows w = {.problem = p,
                 .input = input,
                 .kind = kind,
                 .grid = patch_grid_of(p->images, down->output, across->output, patch_size),
                 .repeats = conv_is_depthwise(p) ? p->out_channels / p->groups : 1};
    const patch *largest = &w.grid.largest;
    w.copied = w.repeats > 1 || is_padded(down) || is_padded(across) ||
               !lies_as_words(kind, input, p->in_channels);
    w.pixel_stride = words_for(kind, p->in_channels) * w.repeats;
    w.row_stride =
        w.pixel_stride * (w.copied ? window_reach(across, largest->columns.count) : across->input);
    w.image_stride =
        w.row_stride * (w.copied ? window_reach(down, largest->rows.count) : down->input);
    w.copy = arena_per_thread(memory, threads,
                              w.copied ? largest->images.count * w.image_stride : 0, sizeof(float));
    w.pixel_at = arena_per_thread(memory, threads, patch_pixels(largest), sizeof(int64_t));
    w.term_at = arena_take(memory, conv_depth(p), sizeof(int64_t));
    return w;
}

static void find_terms(const windows *w) {
    const conv_problem *p = w->problem;
    const window_axis *down = &p->window.height, *across = &p->window.width;
    const int64_t channels = words_for(w->kind, p->in_channels / p->groups);
    int64_t *at = w->term_at;
    for (int64_t y = 0; y < down->taps; y++)
        for (int64_t x = 0; x < across->taps; x++)
            for (int64_t channel = 0; channel < channels; channel++)
                *at++ = y * down->dilation * w->row_stride +
                        x * across->dilation * w->pixel_stride + channel;
}

/* The repeats spread from the end, so that none overwrites a value that is still needed. */
static void copy_repeating(const windows *w, float *to, reals from, int64_t count) {
    pack_along(to, w->kind, from, count);
    for (int64_t i = count - 1; w->repeats > 1 && i >= 0; i--)
        for (int64_t repeat = w->repeats - 1; repeat >= 0; repeat--)
            to[i * w->repeats + repeat] = to[i];
}

static void copy_padded(const windows *w, const patch *box, float *copy) {
    const conv_problem *p = w->problem;
    const window_axis *down = &p->window.height, *across = &p->window.width;
    const int64_t top = box->rows.first * down->stride - down->padding;
    const int64_t left = box->columns.first * across->stride - across->padding;
    const int64_t width = window_reach(across, box->columns.count);
    const span inside = span_clip(0, across->input, (span){left, width});
    const size_t pixel_bytes = (size_t)w->pixel_stride * sizeof(float);
    for (int64_t image = 0; image < box->images.count; image++)
        for (int64_t y = top; y < top + window_reach(down, box->rows.count); y++) {
            float *row = copy + image * w->image_stride + (y - top) * w->row_stride;
            if (y < 0 || y >= down->input || inside.count == 0) {
                memset(row, 0, (size_t)width * pixel_bytes);
                continue;
            }
            const int64_t pixel =
                ((box->images.first + image) * down->input + y) * across->input + inside.first;
            const int64_t before = inside.first - left, filled = before + inside.count;
            memset(row, 0, (size_t)before * pixel_bytes);
            copy_repeating(w, row + before * w->pixel_stride,
                           reals_from(w->input, pixel * p->in_channels),
                           inside.count * p->in_channels);
            memset(row + filled * w->pixel_stride, 0, (size_t)(width - filled) * pixel_bytes);
        }
}

/* Fills the thread's table of pixels for a patch, and returns what the offsets count from. */
static const float *windows_open(const windows *w, const patch *box, int thread) {
    const int64_t row_step = w->problem->window.height.stride * w->row_stride;
    const int64_t pixel_step = w->problem->window.width.stride * w->pixel_stride;
    const int64_t columns = box->columns.count;
    int64_t *at = of_thread(w->pixel_at, thread);
    for (int64_t image = 0; image < box->images.count; image++)
        for (int64_t y = 0; y < box->rows.count; y++)
            for (int64_t x = 0, start = image * w->image_stride + y * row_step; x < columns; x++)
                *at++ = start + x * pixel_step;
    if (!w->copied)
        return (const float *)w->input.values + box->images.first * w->image_stride +
               box->rows.first * row_step + box->columns.first * pixel_step;
    copy_padded(w, box, of_thread(w->copy, thread));
    return of_thread(w->copy, thread);
}

/* Starts to fetch the input of the patch after this one, and that patch's `gradient` if given. */
static void look_past_patch(lookahead *ahead, const windows *w, int64_t index, int64_t work,
                            const reals *gradient) {
    const conv_problem *p = w->problem;
    lookahead_begin(ahead, work);
    if (index + 1 == w->grid.count)
        return;
    const patch next = patch_at(&w->grid, index + 1);
    lookahead_add(ahead, region_under(w->input, p->in_channels, &p->window, &next));
    if (gradient)
        lookahead_add(ahead,
                      region_of_run(reals_from(*gradient, patch_first_pixel(&w->grid, &next) *
                                                              p->out_channels),
                                    patch_pixels(&next) * p->out_channels));
}

/* Depthwise counterpart of macrokernel(), in which every column has an `a` of its own:
 * c(i, j) is the sum over k of a[row_at[i] + depth_at[k] + j] * b(k, j), with b in place. */
enum { DEPTHWISE_ROWS = 9 };

SPECIALIZED void depthwise_tile(const gemm_block *p, int64_t row, int64_t column, int64_t lanes) {
    const float *a[DEPTHWISE_ROWS];
    vec sums[DEPTHWISE_ROWS];
    UNROLLED
    for (int i = 0; i < DEPTHWISE_ROWS; i++) {
        a[i] = p->a + p->row_at[min64(row + i, p->rows - 1)] + column;
        sums[i] = (vec){0};
    }
    for (int64_t k = 0; k < p->depth; k++) {
        const vec right = vec_load_some(p->b.values + k * p->b.stride + column, lanes);
        UNROLLED
        for (int i = 0; i < DEPTHWISE_ROWS; i++)
            sums[i] = vec_fma(vec_load_some(a[i] + p->depth_at[k], lanes), right, sums[i]);
    }
    UNROLLED
    for (int i = 0; i < DEPTHWISE_ROWS; i++) {
        if (row + i >= p->rows)
            break;
        float *c = p->c + (row + i) * p->c_stride + column;
        vec_store_some(c, p->accumulate ? sums[i] + vec_load_some(c, lanes) : sums[i], lanes);
    }
}

static void multiply_depthwise(const gemm_block *p) {
    for (int64_t row = 0; row < p->rows; row += DEPTHWISE_ROWS) {
        int64_t column = 0;
        for (; column + LANES <= p->columns; column += LANES)
            depthwise_tile(p, row, column, LANES);
        if (column < p->columns)
            depthwise_tile(p, row, column, p->columns - column);
    }
}

typedef struct forward_job {
    windows windows;
    const float *filter;
    const epilogue *result;
    int64_t group_floats;
    float *packed; /* each group's filter */
    per_thread output;
} forward_job;

static void pack_filter(void *context, int64_t index, int thread) {
    (void)thread;
    const forward_job *j = context;
    const conv_problem *p = j->windows.problem;
    const int64_t group = index % p->groups, width = p->out_channels / p->groups;
    const span columns = span_of_block(index / p->groups, NR, width);
    const panels all = panels_packed(NULL, words_for(j->windows.kind, conv_depth(p)), width);
    panels_pack_part(j->packed + group * j->group_floats + panels_offset(&all, 0, columns.first),
                     all, j->windows.kind,
                     (reals){j->filter + group * width + columns.first, false}, p->out_channels,
                     false, conv_depth(p), columns.count);
}

static void forward_patch(void *context, int64_t index, int thread) {
    const forward_job *j = context;
    const windows *w = &j->windows;
    const conv_problem *p = w->problem;
    const patch box = patch_at(&w->grid, index);
    float *output = of_thread(j->output, thread);
    lookahead ahead;
    const int64_t depth = words_for(w->kind, conv_depth(p)),
                  count = patch_pixels(&box) * p->out_channels;
    const int64_t first = patch_first_pixel(&w->grid, &box) * p->out_channels;
    look_past_patch(&ahead, w, index, count * depth, NULL);
    lookahead_add_epilogue(&ahead, j->result, first, 1, count, 0);
    gemm_block part = {.rows = patch_pixels(&box),
                       .columns = p->out_channels,
                       .depth = depth,
                       .a = windows_open(w, &box, thread),
                       .row_at = of_thread(w->pixel_at, thread),
                       .depth_at = w->term_at,
                       .b = panels_in_place(j->filter, p->out_channels),
                       .b_is_far = outgrows_l2(p->groups * j->group_floats),
                       .c = output,
                       .c_stride = p->out_channels,
                       .ahead = &ahead,
                       .is_paired = w->kind == WORD_PAIR};
    if (conv_is_depthwise(p)) {
        multiply_depthwise(&part);
    } else {
        part.columns /= p->groups;
        for (int64_t group = 0; group < p->groups; group++) {
            part.b = panels_packed(j->packed + group * j->group_floats, part.depth, part.columns);
            macrokernel(&part);
            part.a += words_for(w->kind, p->in_channels / p->groups);
            part.c += part.columns;
        }
    }
    epilogue_emit(j->result, thread, output, first, count);
}

size_t conv_direct_forward(const kernel_context *context, const conv_problem *problem, reals a,
                           reals b, const epilogue *result) {
    const int threads = threads_worth(context->threads, conv_work(problem));
    const int64_t channels = problem->out_channels, depth = conv_depth(problem);
    /* A patch's output should stay in a near cache, yet repay the reading of a deep filter. */
    int64_t pixels = min64(max64(6144 / channels, min64(4 * depth, 144)), 1024);
    /* Beside so little arithmetic, copying the rows that two patches share would be dear. */
    if (conv_is_depthwise(problem))
        pixels = max64(pixels, 4 * min64(problem->window.width.output, 64));
    const int64_t packed_groups = conv_is_depthwise(problem) ? 0 : problem->groups;
    arena memory = arena_of(context, result);
    /* A pair must not straddle two pixels. */
    const word_kind kind =
        problem->in_channels / problem->groups % 2 ? WORD_FLOAT : word_kind_for(context);
    forward_job j = {.filter = b.values,
                     .result = result,
                     .group_floats =
                         panels_packed_floats(words_for(kind, depth), channels / problem->groups)};
    j.windows =
        windows_of(problem, a, kind, min64(pixels, ceil_div(conv_output_pixels(problem), threads)),
                   threads, &memory);
    j.packed = arena_take(&memory, packed_groups * j.group_floats, sizeof(float));
    j.output = arena_per_thread(&memory, threads, patch_pixels(&j.windows.grid.largest) * channels,
                                sizeof(float));
    if (result) {
        find_terms(&j.windows);
        parallel_for(threads, packed_groups * ceil_div(channels / problem->groups, NR), pack_filter,
                     &j);
        parallel_for(threads, j.windows.grid.count, forward_patch, &j);
    }
    return memory.used;
}

enum { FILTER_ROWS = 48 * MR, FILTER_PIXELS = 256, FILTER_STRIDE = FILTER_ROWS + LINE_FLOATS };

static const float ZEROS[FILTER_ROWS];

/* A task sums one block of the filter's gradient over one slice of the patches. */
typedef struct filter_job {
    windows windows;
    reals gradient;
    /* With many channels, a task packs just its rows of the matrix of windows, as words of this
     * kind. */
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

static void filter_block(void *context, int64_t index, int thread) {
    const filter_job *j = context;
    const windows *w = &j->windows;
    const conv_problem *p = w->problem;
    const int64_t channels = p->out_channels, groups = conv_is_depthwise(p) ? 1 : p->groups;
    const int64_t slice = index / j->row_blocks / j->column_blocks;
    const span rows = span_of_block(index % j->row_blocks, j->rows, conv_depth(p));
    const span columns =
        span_of_block(index / j->row_blocks % j->column_blocks, j->columns, channels / groups);
    const span patches = span_of_block(slice, j->sums.slice_terms, w->grid.count);
    const bool in_place = j->kind == WORD_FLOAT && !j->gradient.is_bf16 &&
                          columns.count % LANES == 0 &&
                          (channels <= 4 * NR || rows.count <= 2 * MR);
    for (int64_t i = patches.first; i < span_end(patches); i++) {
        const patch box = patch_at(&w->grid, i);
        const float *input =
            j->packs_windows ? pack_windows(j, &box, rows, thread) : windows_open(w, &box, thread);
        const int64_t pixels = patch_pixels(&box), depth = words_for(j->kind, pixels);
        lookahead ahead;
        look_past_patch(&ahead, w, i, groups * rows.count * columns.count * depth,
                        index % (j->row_blocks * j->column_blocks) ? NULL : &j->gradient);
        for (int64_t group = 0; group < groups; group++) {
            const int64_t column = group * (channels / groups) + columns.first;
            const reals gradient =
                reals_from(j->gradient, patch_first_pixel(&w->grid, &box) * channels + column);
            gemm_block part = {
                .rows = rows.count,
                .columns = columns.count,
                .depth = depth,
                .a = input + group * (p->in_channels / groups),
                .row_at = j->packs_windows ? j->row_at : w->term_at + rows.first,
                .depth_at = j->packs_windows ? j->word_at : of_thread(w->pixel_at, thread),
                .b = panels_in_place(gradient.values, channels),
                .c = j->sums.values + slice * j->sums.size + rows.first * channels + column,
                .c_stride = channels,
                .accumulate = i > patches.first,
                .ahead = &ahead,
                .is_paired = j->kind == WORD_PAIR};
            if (conv_is_depthwise(p)) {
                if (gradient.is_bf16) {
                    pack_along(of_thread(j->packed, thread), WORD_FLOAT, gradient,
                               pixels * channels);
                    part.b.values = of_thread(j->packed, thread);
                }
                part.a += column;
                multiply_depthwise(&part);
                continue;
            }
            if (!in_place)
                part.b = panels_pack_as(of_thread(j->packed, thread), j->kind, gradient, channels,
                                        false, pixels, part.columns);
            macrokernel(&part);
        }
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
                    .rows = even_block(depth, FILTER_ROWS, MR),
                    .columns =
                        conv_is_depthwise(problem) ? channels : even_block(columns, 256, NR)};
    j.row_blocks = ceil_div(depth, j.rows);
    j.column_blocks = ceil_div(columns, j.columns);
    const word_kind wanted = word_kind_for(context);
    j.packs_windows =
        problem->groups == 1 && problem->in_channels >= (wanted == WORD_FLOAT ? 128 : 32);
    j.kind = j.packs_windows ? wanted : WORD_FLOAT;
    /* Patches and slices decide bits, so they do not depend on the threads. */
    const int64_t pixels = j.packs_windows            ? FILTER_PIXELS
                           : depth <= 2 * (int64_t)MR ? min64(max64(8192 / channels, 32), 256)
                                                      : 128;
    j.windows = windows_of(problem, a, WORD_FLOAT, pixels, j.packs_windows ? 0 : threads, &memory);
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
