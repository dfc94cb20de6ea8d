/* The forward pass and the filter's gradient as products with the matrix of windows, whose rows are
 * output pixels and whose columns are taps and channels. That matrix is only two tables of offsets
 * into the input, or into a padded copy of the part that one patch of the output needs. */
#include "backend/cpu/kernels/conv_methods.h"
#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "base/threads.h"

#include <string.h>

typedef struct windows {
    const conv_problem *problem;
    const float *input;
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

static windows windows_of(const conv_problem *p, const float *input, int64_t patch_size,
                          int threads, arena *memory) {
    const window_axis *down = &p->window.height, *across = &p->window.width;
    windows w = {.problem = p,
                 .input = input,
                 .grid = patch_grid_of(p->images, down->output, across->output, patch_size),
                 .repeats = conv_is_depthwise(p) ? p->out_channels / p->groups : 1};
    const patch *largest = &w.grid.largest;
    w.copied = w.repeats > 1 || is_padded(down) || is_padded(across);
    w.pixel_stride = p->in_channels * w.repeats;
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
    const int64_t channels = p->in_channels / p->groups;
    int64_t *at = w->term_at;
    for (int64_t y = 0; y < down->taps; y++)
        for (int64_t x = 0; x < across->taps; x++)
            for (int64_t channel = 0; channel < channels; channel++)
                *at++ = y * down->dilation * w->row_stride +
                        x * across->dilation * w->pixel_stride + channel;
}

static void copy_repeating(float *to, const float *from, int64_t count, int64_t repeats) {
    if (repeats == 1) {
        memcpy(to, from, (size_t)count * sizeof(float));
        return;
    }
    for (int64_t repeat = 0; repeat < repeats; repeat++)
        for (int64_t i = 0; i < count; i++)
            to[i * repeats + repeat] = from[i];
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
            copy_repeating(row + before * w->pixel_stride, w->input + pixel * p->in_channels,
                           inside.count * p->in_channels, w->repeats);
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
        return w->input + box->images.first * w->image_stride + box->rows.first * row_step +
               box->columns.first * pixel_step;
    copy_padded(w, box, of_thread(w->copy, thread));
    return of_thread(w->copy, thread);
}

/* Starts to fetch the input of the patch after this one, and that patch's `gradient` if given. */
static void look_past_patch(lookahead *ahead, const windows *w, int64_t index, int64_t work,
                            const float *gradient) {
    const conv_problem *p = w->problem;
    lookahead_begin(ahead, work);
    if (index + 1 == w->grid.count)
        return;
    const patch next = patch_at(&w->grid, index + 1);
    lookahead_add(ahead, region_under(w->input, p->in_channels, &p->window, &next));
    if (gradient)
        lookahead_add(ahead,
                      region_of_run(gradient + patch_first_pixel(&w->grid, &next) * p->out_channels,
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
    per_thread output, bf16;
} forward_job;

static void pack_filter(void *context, int64_t group, int thread) {
    (void)thread;
    const forward_job *j = context;
    const conv_problem *p = j->windows.problem;
    const int64_t columns = p->out_channels / p->groups;
    panels_pack(j->packed + group * j->group_floats, j->filter + group * columns, p->out_channels,
                false, conv_depth(p), columns);
}

static void forward_patch(void *context, int64_t index, int thread) {
    const forward_job *j = context;
    const windows *w = &j->windows;
    const conv_problem *p = w->problem;
    const patch box = patch_at(&w->grid, index);
    float *output = of_thread(j->output, thread);
    lookahead ahead;
    look_past_patch(&ahead, w, index, patch_pixels(&box) * p->out_channels * conv_depth(p), NULL);
    gemm_block part = {.rows = patch_pixels(&box),
                       .columns = p->out_channels,
                       .depth = conv_depth(p),
                       .a = windows_open(w, &box, thread),
                       .row_at = of_thread(w->pixel_at, thread),
                       .depth_at = w->term_at,
                       .b = panels_in_place(j->filter, p->out_channels),
                       .b_is_far = outgrows_l2(p->groups * j->group_floats),
                       .c = output,
                       .c_stride = p->out_channels,
                       .ahead = &ahead,
                       .in_bf16 = bf16_of_thread(j->bf16, thread)};
    if (conv_is_depthwise(p)) {
        multiply_depthwise(&part);
    } else {
        part.columns /= p->groups;
        for (int64_t group = 0; group < p->groups; group++) {
            part.b = panels_packed(j->packed + group * j->group_floats, part.depth, part.columns);
            macrokernel(&part);
            part.a += p->in_channels / p->groups;
            part.c += part.columns;
        }
    }
    epilogue_emit(j->result, thread, output, patch_first_pixel(&w->grid, &box) * p->out_channels,
                  part.rows * p->out_channels);
}

size_t conv_direct_forward(const kernel_context *context, const conv_problem *problem,
                           const float *a, const float *b, const epilogue *result) {
    const int threads = threads_worth(context->threads, conv_work(problem));
    const int64_t channels = problem->out_channels, depth = conv_depth(problem);
    /* A patch's output should stay in a near cache, yet repay the reading of a deep filter. */
    int64_t pixels = min64(max64(6144 / channels, min64(4 * depth, 144)), 1024);
    /* Beside so little arithmetic, copying the rows that two patches share would be dear. */
    if (conv_is_depthwise(problem))
        pixels = max64(pixels, 4 * min64(problem->window.width.output, 64));
    const int64_t packed_groups = conv_is_depthwise(problem) ? 0 : problem->groups;
    arena memory = arena_of(context, result);
    forward_job j = {.filter = b,
                     .result = result,
                     .group_floats = panels_packed_floats(depth, channels / problem->groups)};
    j.windows =
        windows_of(problem, a, min64(pixels, ceil_div(conv_output_pixels(problem), threads)),
                   threads, &memory);
    j.packed = arena_take(&memory, packed_groups * j.group_floats, sizeof(float));
    j.output = arena_per_thread(&memory, threads, patch_pixels(&j.windows.grid.largest) * channels,
                                sizeof(float));
    j.bf16 = bf16_memory_for(context, threads, &memory);
    if (result) {
        find_terms(&j.windows);
        parallel_for(threads, packed_groups, pack_filter, &j);
        parallel_for(threads, j.windows.grid.count, forward_patch, &j);
    }
    return memory.used;
}

/* A task sums one block of the filter's gradient over one slice of the patches. */
typedef struct filter_job {
    windows windows;
    const float *gradient;
    int64_t rows, columns, row_blocks, column_blocks; /* columns are those of one group */
    partial_sums sums;
    per_thread packed, bf16;
} filter_job;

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
    const bool in_place =
        columns.count % LANES == 0 && (channels <= 4 * NR || rows.count <= 2 * MR);
    for (int64_t i = patches.first; i < span_end(patches); i++) {
        const patch box = patch_at(&w->grid, i);
        const float *input = windows_open(w, &box, thread);
        lookahead ahead;
        look_past_patch(&ahead, w, i, groups * rows.count * columns.count * patch_pixels(&box),
                        j->gradient);
        for (int64_t group = 0; group < groups; group++) {
            const int64_t column = group * (channels / groups) + columns.first;
            const float *gradient =
                j->gradient + patch_first_pixel(&w->grid, &box) * channels + column;
            gemm_block part = {.rows = rows.count,
                               .columns = columns.count,
                               .depth = patch_pixels(&box),
                               .a = input + group * (p->in_channels / groups),
                               .row_at = w->term_at + rows.first,
                               .depth_at = of_thread(w->pixel_at, thread),
                               .b = panels_in_place(gradient, channels),
                               .c = j->sums.values + slice * j->sums.size + rows.first * channels +
                                    column,
                               .c_stride = channels,
                               .accumulate = i > patches.first,
                               .ahead = &ahead,
                               .in_bf16 = bf16_of_thread(j->bf16, thread)};
            if (conv_is_depthwise(p)) {
                part.a += column;
                multiply_depthwise(&part);
                continue;
            }
            if (!in_place)
                part.b = panels_pack(of_thread(j->packed, thread), gradient, channels, false,
                                     part.depth, part.columns);
            macrokernel(&part);
        }
    }
}

size_t conv_direct_filter_grad(const kernel_context *context, const conv_problem *problem,
                               const float *a, const float *b, const epilogue *result) {
    enum { MAX_SLICES = 64, PARTIAL_FLOATS = 1 << 20 };
    const int threads = threads_worth(context->threads, conv_work(problem));
    const int64_t depth = conv_depth(problem), channels = problem->out_channels;
    const int64_t columns = conv_is_depthwise(problem) ? channels : channels / problem->groups;
    arena memory = arena_of(context, result);
    filter_job j = {.gradient = b,
                    .rows = even_block(depth, 48 * (int64_t)MR, MR),
                    .columns =
                        conv_is_depthwise(problem) ? channels : even_block(columns, 256, NR)};
    j.row_blocks = ceil_div(depth, j.rows);
    j.column_blocks = ceil_div(columns, j.columns);
    /* Patches and slices decide bits, so they do not depend on the threads. */
    j.windows = windows_of(problem, a,
                           depth <= 2 * (int64_t)MR ? min64(max64(8192 / channels, 32), 256) : 128,
                           threads, &memory);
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
    j.bf16 = bf16_memory_for(context, threads, &memory);
    if (result) {
        find_terms(&j.windows);
        parallel_for(threads, slices * j.column_blocks * j.row_blocks, filter_block, &j);
        partial_sums_emit(threads, &j.sums, result);
    }
    return memory.used;
}
