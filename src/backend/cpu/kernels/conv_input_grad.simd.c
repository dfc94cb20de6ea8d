/* The input's gradient, for any geometry. Each output pixel's gradient times the transposed filter
 * gives a term for every tap and channel of its window, and the terms are added where they fall.
 * So strides waste no arithmetic. A task owns a patch of the input.
 *
 * Without strides the gradient is also a forward pass with the flipped filter. */
#include "backend/cpu/kernels/conv_methods.h"
#include "backend/cpu/kernels/pack.h"
#include "base/threads.h"

#include <string.h>

enum { BATCH_PIXELS = 12 * MR };

typedef struct job {
    const conv_problem *problem;
    reals gradient;
    const float *filter;
    word_kind kind;
    const epilogue *result;
    patch_grid grid;
    /* A depthwise task sums for each output channel, and folds those of a group at the end. */
    int64_t sum_channels;
    int64_t group_floats;
    float *packed; /* each group's filter, transposed */
    int64_t *channel_at;
    per_thread sums, terms, copy; /* the last of gradients that are not words as they lie */
} job;

/* Output pixels that wait to be multiplied together. */
typedef struct batch {
    int64_t count;
    int64_t gradient_at[BATCH_PIXELS];
    struct corner {
        int64_t image, y, x; /* of the window, within the patch */
    } corners[BATCH_PIXELS];
} batch;

static void pack_filter(void *context, int64_t index, int thread) {
    (void)thread;
    const job *j = context;
    const conv_problem *p = j->problem;
    const int64_t group = index % p->groups, depth = p->out_channels / p->groups;
    const span columns = span_of_block(index / p->groups, NR, conv_depth(p));
    const panels all = panels_packed(NULL, words_for(j->kind, depth), conv_depth(p));
    panels_pack_part(j->packed + group * j->group_floats + panels_offset(&all, 0, columns.first),
                     all, j->kind,
                     (reals){j->filter + columns.first * p->out_channels + group * depth, false},
                     p->out_channels, true, depth, columns.count);
}

/* Gives the words of some channels of the pixels' gradients, each at its place in `row_at`. */
static const float *gradient_words(const job *j, const batch *pixels, span channels,
                                   int64_t *row_at, int thread) {
    const reals from = reals_from(j->gradient, channels.first);
    const bool is_in_place = lies_as_words(j->kind, from, channels.count);
    float *copy = of_thread(j->copy, thread);
    for (int64_t i = 0; i < pixels->count; i++) {
        row_at[i] = is_in_place ? words_for(j->kind, pixels->gradient_at[i]) : i * channels.count;
        if (!is_in_place)
            pack_along(copy + row_at[i], j->kind, reals_from(from, pixels->gradient_at[i]),
                       channels.count);
    }
    return is_in_place ? from.values : copy;
}

SPECIALIZED void add_products(float *to, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        const int64_t lanes = count - i;
        const vec sum = vec_fma(vec_load_some(a + i, lanes), vec_load_some(b + i, lanes),
                                vec_load_some(to + i, lanes));
        vec_store_some(to + i, sum, lanes);
    }
}

/* The taps of a window at `corner` that fall in [0, extent). */
static inline span taps_within(const window_axis *axis, int64_t corner, int64_t extent) {
    int64_t first = 0, end = axis->taps;
    while (first < end && corner + first * axis->dilation < 0)
        first++;
    while (first < end && corner + (end - 1) * axis->dilation >= extent)
        end--;
    return (span){first, end - first};
}

/* Adds a window's [taps, channels] terms, times `factors` if given, to the pixels in the patch. */
SPECIALIZED void scatter(const job *j, const patch *box, struct corner corner, float *sums,
                         const float *terms, const float *factors, int64_t channels) {
    const window_axis *down = &j->problem->window.height, *across = &j->problem->window.width;
    const span columns = taps_within(across, corner.x, box->columns.count);
    /* The taps of a row go as one run if their pixels adjoin. */
    const int64_t step =
        !factors && across->dilation == 1 && channels == j->sum_channels ? columns.count : 1;
    for (int64_t i = 0, y = corner.y; i < down->taps; i++, y += down->dilation) {
        if (y < 0 || y >= box->rows.count)
            continue;
        float *row =
            sums + (corner.image * box->rows.count + y) * box->columns.count * j->sum_channels;
        for (int64_t x = columns.first; x < span_end(columns); x += step) {
            float *to = row + (corner.x + x * across->dilation) * j->sum_channels;
            const float *from = terms + (i * across->taps + x) * channels;
            if (factors)
                add_products(to, from, factors, channels);
            else if (step * channels >= LANES / 2)
                floats_add(to, from, step * channels);
            else
                for (int64_t c = 0; c < step * channels; c++)
                    to[c] += from[c];
        }
    }
}

static void add_batch(const job *j, const patch *box, const batch *pixels, int thread) {
    const conv_problem *p = j->problem;
    float *sums = of_thread(j->sums, thread);
    int64_t row_at[BATCH_PIXELS];
    if (conv_is_depthwise(p)) {
        const float *factors =
            gradient_words(j, pixels, (span){0, p->out_channels}, row_at, thread);
        for (int64_t i = 0; i < pixels->count; i++)
            scatter(j, box, pixels->corners[i], sums, j->filter, factors + row_at[i],
                    p->out_channels);
        return;
    }
    const int64_t channels = p->in_channels / p->groups;
    gemm_block part = {.rows = pixels->count,
                       .columns = round_up(conv_depth(p), LANES),
                       .depth = words_for(j->kind, p->out_channels / p->groups),
                       .row_at = row_at,
                       .depth_at = j->channel_at,
                       .b_is_far = outgrows_l2(p->groups * j->group_floats),
                       .c = of_thread(j->terms, thread),
                       .is_paired = j->kind == WORD_PAIR};
    part.c_stride = part.columns;
    for (int64_t group = 0; group < p->groups; group++) {
        part.a = gradient_words(j, pixels,
                                span_of_block(group, p->out_channels / p->groups, p->out_channels),
                                row_at, thread);
        part.b = panels_packed(j->packed + group * j->group_floats, part.depth, part.columns);
        macrokernel(&part);
        for (int64_t i = 0; i < pixels->count; i++)
            scatter(j, box, pixels->corners[i], sums + group * channels, part.c + i * part.c_stride,
                    NULL, channels);
    }
}

static void fold(float *sums, int64_t count, int64_t repeats) {
    for (int64_t i = 0; i < count; i++) {
        float total = sums[i * repeats];
        for (int64_t repeat = 1; repeat < repeats; repeat++)
            total += sums[i * repeats + repeat];
        sums[i] = total;
    }
}

static void run_patch(void *context, int64_t index, int thread) {
    const job *j = context;
    const conv_problem *p = j->problem;
    const window_axis *down = &p->window.height, *across = &p->window.width;
    const patch box = patch_at(&j->grid, index);
    const span rows = windows_over(down, box.rows), columns = windows_over(across, box.columns);
    float *sums = of_thread(j->sums, thread);
    memset(sums, 0, (size_t)(patch_pixels(&box) * j->sum_channels) * sizeof(float));
    batch pixels = {0};
    for (int64_t image = 0; image < box.images.count; image++)
        for (int64_t y = rows.first; y < span_end(rows); y++)
            for (int64_t x = columns.first; x < span_end(columns); x++) {
                if (pixels.count == BATCH_PIXELS) {
                    add_batch(j, &box, &pixels, thread);
                    pixels.count = 0;
                }
                const int64_t pixel =
                    ((box.images.first + image) * down->output + y) * across->output + x;
                pixels.gradient_at[pixels.count] = pixel * p->out_channels;
                pixels.corners[pixels.count++] =
                    (struct corner){image, y * down->stride - down->padding - box.rows.first,
                                    x * across->stride - across->padding - box.columns.first};
            }
    add_batch(j, &box, &pixels, thread);
    const int64_t count = patch_pixels(&box) * p->in_channels;
    if (j->sum_channels > p->in_channels)
        fold(sums, count, j->sum_channels / p->in_channels);
    epilogue_emit(j->result, thread, sums, patch_first_pixel(&j->grid, &box) * p->in_channels,
                  count);
}

static size_t by_scattering(const kernel_context *context, const conv_problem *problem, reals a,
                            reals b, const epilogue *result) {
    const window_axis *down = &problem->window.height, *across = &problem->window.width;
    const int threads = threads_worth(context->threads, conv_work(problem));
    const bool depthwise = conv_is_depthwise(problem);
    const int64_t depth = problem->out_channels / problem->groups;
    const int64_t packed_groups = depthwise ? 0 : problem->groups;
    const word_kind kind = depthwise ? WORD_FLOAT : word_kind_for(context);
    job j = {.problem = problem,
             .gradient = a,
             .filter = b.values,
             .kind = kind,
             .result = result,
             .sum_channels = depthwise ? problem->out_channels : problem->in_channels,
             .group_floats = panels_packed_floats(words_for(kind, depth), conv_depth(problem))};
    /* Windows that straddle two patches are multiplied twice, so patches are tall beside that. */
    const int64_t overlap = depthwise ? 0 : window_reach(down, 1) - down->stride;
    const int64_t filling = depthwise ? 0 : 2 * down->stride * across->stride * BATCH_PIXELS;
    const int64_t pixels = max64(max64(8192 / j.sum_channels, filling),
                                 min64(16 * overlap, down->input) * across->input);
    j.grid = patch_grid_of(problem->images, down->input, across->input, pixels);
    arena memory = arena_of(context, result);
    j.packed = arena_take(&memory, packed_groups * j.group_floats, sizeof(float));
    j.channel_at = arena_take(&memory, depth, sizeof(int64_t));
    j.sums = arena_per_thread(&memory, threads, patch_pixels(&j.grid.largest) * j.sum_channels,
                              sizeof(float));
    j.terms = arena_per_thread(&memory, threads,
                               BATCH_PIXELS * round_up(conv_depth(problem), LANES), sizeof(float));
    j.copy =
        arena_per_thread(&memory, threads, BATCH_PIXELS * problem->out_channels, sizeof(float));
    if (result) {
        fill_offsets(j.channel_at, depth, 1);
        parallel_for(threads, packed_groups * ceil_div(conv_depth(problem), NR), pack_filter, &j);
        parallel_for(threads, j.grid.count, run_patch, &j);
    }
    return memory.used;
}

static window_axis reversed(const window_axis *axis) {
    return (window_axis){axis->output,   axis->input,
                         axis->taps,     1,
                         axis->dilation, window_reach(axis, 1) - 1 - axis->padding};
}

typedef struct flip_job {
    const conv_problem *problem;
    const float *filter;
    float *flipped;
} flip_job;

/* Reverses the taps, and swaps each group's input and output channels. A few input channels at a
 * time keep the lines that are read in cache. */
static void flip_tap(void *context, int64_t tap, int thread) {
    (void)thread;
    const flip_job *j = context;
    const conv_problem *p = j->problem;
    const int64_t ins = p->in_channels / p->groups, outs = p->out_channels / p->groups;
    const float *from = j->filter + tap * ins * p->out_channels;
    float *to = j->flipped + (conv_taps(p) - 1 - tap) * outs * p->in_channels;
    for (int64_t group = 0; group < p->groups; group++, from += outs, to += ins)
        for (int64_t first = 0; first < ins; first += LINE_FLOATS)
            for (int64_t out = 0; out < outs; out++)
                for (int64_t in = first; in < min64(first + LINE_FLOATS, ins); in++)
                    to[out * p->in_channels + in] = from[in * p->out_channels + out];
}

static size_t by_flipping(const kernel_context *context, const conv_problem *problem, reals a,
                          reals b, const epilogue *result) {
    const conv_problem forward = {
        problem->images, problem->out_channels, problem->in_channels, problem->groups,
        .window = {reversed(&problem->window.height), reversed(&problem->window.width)}};
    arena memory = arena_of(context, result);
    float *flipped =
        arena_take(&memory, conv_depth(problem) * problem->out_channels, sizeof(float));
    kernel_context rest = *context;
    rest.scratch = arena_take(&memory, 0, 1);
    if (flipped)
        parallel_for(
            threads_worth(context->threads, 16 * conv_depth(problem) * problem->out_channels),
            conv_taps(problem), flip_tap, &(flip_job){problem, b.values, flipped});
    return memory.used + conv_direct_forward(&rest, &forward, a, (reals){flipped, false}, result);
}

/* Flipping saves the scattering, but multiplies padding where the output is the smaller, and its
 * vectors run along the input's channels. Beside many output channels, scattering costs little. */
size_t conv_direct_input_grad(const kernel_context *context, const conv_problem *problem, reals a,
                              reals b, const epilogue *result) {
    const window_axis *down = &problem->window.height, *across = &problem->window.width;
    const bool fills_vectors = conv_is_depthwise(problem)
                                   ? problem->out_channels == problem->groups
                                   : problem->in_channels / problem->groups >= LANES;
    const bool flip = down->stride == 1 && across->stride == 1 && fills_vectors &&
                      problem->out_channels / problem->groups < 256 &&
                      5 * down->input * across->input <= 6 * down->output * across->output;
    return (flip ? by_flipping : by_scattering)(context, problem, a, b, result);
}
