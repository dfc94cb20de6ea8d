/* A task owns a patch of the result and visits every window that touches it, in row-major order.
 * Vectors run along the channels. */
#include "backend/cpu/kernels/bf16.h"
#include "backend/cpu/kernels/blocking.h"
#include "backend/cpu/kernels/builds.h"
#include "base/threads.h"

#include <string.h>

typedef struct job {
    const pool_problem *problem;
    pool_pass pass;
    reals a, b;
    const epilogue *result;
    patch_grid grid;
    per_thread values;
    bool stores; /* straight into the result */
} job;

/* A window without its padding, and those to its right that have the same shape. */
typedef struct site {
    int64_t windows, window_stride; /* the latter in the input */
    int64_t height, width;
    int64_t pixel_stride, row_stride;
    int64_t below, new_rows; /* the way to the window below, and its rows that this one lacks */
    int64_t input, output;   /* offsets of its first input pixel and of its output pixel */
    /* For gradients: the part that lies in the patch, counted from the window's corner. */
    span rows, columns;
    float *to; /* the output pixel, or the first pixel of that part */
    int64_t to_row_stride;
    bool overlapping; /* so a pixel may hold another window's gradient */
    bool is_gated;    /* a winner that is not positive gets no gradient */
} site;

static bool is_gradient(pool_pass pass) {
    return pass == POOL_MAX_GRAD || pass == POOL_AVERAGE_GRAD;
}

typedef struct winner {
    vec value, picked;
    vec_mask place; /* in row-major order */
} winner;

SPECIALIZED winner find_winner(const site *s, reals a, const reals *b, int64_t first,
                               int64_t lanes) {
    winner best = {reals_load(a, first, lanes), b ? reals_load(*b, first, lanes) : (vec){0}, {0}};
    for (int64_t y = 0; y < s->height; y++)
        for (int64_t x = y == 0; x < s->width; x++) {
            const int64_t at = first + y * s->row_stride + x * s->pixel_stride;
            const vec value = reals_load(a, at, lanes);
            const vec_mask is_number =
                best.value == best.value; /* NOLINT(misc-redundant-expression) */
            const vec_mask wins = ~(value <= best.value) & is_number;
            best.value = vec_select(wins, value, best.value);
            const vec_mask place = (vec_mask){0} + (int32_t)(y * s->width + x);
            best.place = (vec_mask)vec_select(wins, (vec)place, (vec)best.place);
            if (b)
                best.picked = vec_select(wins, reals_load(*b, at, lanes), best.picked);
        }
    return best;
}

SPECIALIZED vec window_sum(const site *s, reals a, int64_t first, int64_t lanes) {
    vec sum = {0};
    for (int64_t y = 0; y < s->height; y++)
        for (int64_t x = 0; x < s->width; x++)
            sum += reals_load(a, first + y * s->row_stride + x * s->pixel_stride, lanes);
    return sum;
}

/* Adds the gradient to every place of the window, or only to the winners'. */
SPECIALIZED void spread(const site *s, float *to, vec gradient, const vec_mask *winners,
                        int64_t lanes) {
    for (int64_t y = 0; y < s->rows.count; y++)
        for (int64_t x = 0; x < s->columns.count; x++) {
            const int32_t place = (int32_t)((s->rows.first + y) * s->width + s->columns.first + x);
            const vec term = winners ? (vec)((*winners == place) & (vec_mask)gradient) : gradient;
            float *sum = to + y * s->to_row_stride + x * s->pixel_stride;
            vec_store_some(sum, s->overlapping ? vec_load_some(sum, lanes) + term : term, lanes);
        }
}

SPECIALIZED void pool_vector(reals a, reals b, pool_pass pass, const site *s, int64_t channel,
                             int64_t lanes) {
    const int64_t input = s->input + channel, output = s->output + channel;
    const float size = (float)(s->height * s->width);
    float *to = s->to + channel;
    switch (pass) {
    case POOL_MAX:
        vec_store_some(to, find_winner(s, a, NULL, input, lanes).value, lanes);
        break;
    case POOL_MAX_PICK:
        vec_store_some(to, find_winner(s, a, &b, input, lanes).picked, lanes);
        break;
    case POOL_MAX_GRAD: {
        const winner best = find_winner(s, a, NULL, input, lanes);
        const vec gradient = reals_load(b, output, lanes);
        spread(s, to, s->is_gated ? vec_select(best.value > 0, gradient, (vec){0}) : gradient,
               &best.place, lanes);
        break;
    }
    case POOL_AVERAGE:
        vec_store_some(to, window_sum(s, a, input, lanes) / size, lanes);
        break;
    case POOL_AVERAGE_GRAD:
        spread(s, to, reals_load(a, output, lanes) / size, NULL, lanes);
        break;
    }
}

/* The CPU's own prefetching does not keep up with rows that are read side by side. */
SPECIALIZED void fetch_window_below(reals a, const site *s) {
    for (int64_t y = s->height - s->new_rows; y < s->height; y++)
        for (int64_t x = 0; x < s->window_stride; x += LINE_FLOATS << a.is_bf16)
            __builtin_prefetch(reals_from(a, s->input + s->below + y * s->row_stride + x).values);
}

SPECIALIZED void fetch_later_gradient(reals b, const site *s) {
    enum { DISTANCE = 1024 };
    for (int64_t c = 0; c < s->pixel_stride; c += LINE_FLOATS)
        __builtin_prefetch(reals_from(b, s->output + c + DISTANCE).values);
}

SPECIALIZED void pool_windows(reals a, reals b, pool_pass pass, site s) {
    const int64_t channels = s.pixel_stride;
    for (int64_t i = 0; i < s.windows; i++) {
        int64_t channel = 0;
        if (pass != POOL_AVERAGE_GRAD)
            fetch_window_below(a, &s);
        if (pass == POOL_MAX_GRAD)
            fetch_later_gradient(b, &s);
        for (; channel + LANES <= channels; channel += LANES)
            pool_vector(a, b, pass, &s, channel, LANES);
        if (channel < channels)
            pool_vector(a, b, pass, &s, channel, channels - channel);
        s.input += s.window_stride;
        s.output += channels;
        s.to += is_gradient(pass) ? s.window_stride : channels;
    }
}

/* The commonest window gets a copy of the code with its loops unrolled. */
SPECIALIZED void pool_site(reals a, reals b, pool_pass pass, site s) {
    if (s.height == 2 && s.width == 2 && s.rows.count == 2 && s.columns.count == 2 &&
        !s.overlapping) {
        s.height = s.width = s.new_rows = 2;
        s.rows = s.columns = (span){0, 2};
        s.overlapping = false;
        pool_windows(a, b, pass, s);
    } else {
        pool_windows(a, b, pass, s);
    }
}

SPECIALIZED void pool_patch(const job *j, pool_pass pass, const patch *box, float *values) {
    const window_axis down = j->problem->window.height, across = j->problem->window.width;
    const int64_t channels = j->problem->channels;
    const bool gradient = is_gradient(pass);
    const span rows = gradient ? windows_over(&down, box->rows) : box->rows;
    const span columns = gradient ? windows_over(&across, box->columns) : box->columns;
    const int64_t right_edge = gradient ? span_end(box->columns) : across.input;
    const int64_t whole_end =
        min64((right_edge + across.padding - across.taps) / across.stride + 1, span_end(columns));
    site s = {.window_stride = across.stride * channels,
              .pixel_stride = channels,
              .row_stride = across.input * channels,
              .below = down.stride * across.input * channels,
              .to_row_stride = box->columns.count * channels,
              .overlapping = down.stride < down.taps || across.stride < across.taps,
              .is_gated = j->stores && j->result->plain.gate};
    for (int64_t image = box->images.first; image < span_end(box->images); image++) {
        for (int64_t y = rows.first; y < span_end(rows); y++) {
            const span ys = inputs_under(&down, (span){y, 1});
            const span to_ys =
                gradient ? span_clip(ys.first, span_end(ys), box->rows) : (span){y, ys.count};
            for (int64_t x = columns.first; x < span_end(columns); x += s.windows) {
                const span xs = inputs_under(&across, (span){x, 1});
                const span to_xs = gradient ? span_clip(xs.first, span_end(xs), box->columns)
                                            : (span){x, xs.count};
                s.windows = to_xs.count == across.taps ? whole_end - x : 1;
                s.height = ys.count;
                s.width = xs.count;
                s.new_rows = min64(ys.count, down.stride);
                s.input = ((image * down.input + ys.first) * across.input + xs.first) * channels;
                s.output = ((image * down.output + y) * across.output + x) * channels;
                s.rows = (span){to_ys.first - ys.first, to_ys.count};
                s.columns = (span){to_xs.first - xs.first, to_xs.count};
                s.to = values + (to_ys.first - box->rows.first) * s.to_row_stride +
                       (to_xs.first - box->columns.first) * channels;
                if (j->a.is_bf16)
                    pool_site((reals){j->a.values, true}, j->b, pass, s);
                else
                    pool_site((reals){j->a.values, false}, j->b, pass, s);
            }
        }
        values += box->rows.count * s.to_row_stride;
    }
}

/* Whether each input position is in one window and no more. */
static bool tiles_exactly(const window_axis *axis) {
    return axis->taps == axis->stride && axis->padding >= 0 &&
           axis->output * axis->stride >= axis->padding + axis->input;
}

static bool has_gaps_or_overlaps(const job *j) {
    const window *shape = &j->problem->window;
    return is_gradient(j->pass) && !(tiles_exactly(&shape->height) && tiles_exactly(&shape->width));
}

/* A gradient that is stored at once may overwrite `a`, so each window must be by itself. The
 * gradient of a ReLU before the pooling needs only the winner. */
static bool can_store(const job *j) {
    const plain_store *plain = &j->result->plain;
    return plain->result && !plain->addend_count && !plain->rectifies &&
           (!plain->gate || (j->pass == POOL_MAX_GRAD && plain->gate == j->a.values)) &&
           !has_gaps_or_overlaps(j);
}

static void run_patch(void *context, int64_t index, int thread) {
    const job *j = context;
    const patch box = patch_at(&j->grid, index);
    const int64_t channels = j->problem->channels, count = patch_pixels(&box) * channels;
    const int64_t first = patch_first_pixel(&j->grid, &box) * channels;
    float *values = j->stores ? j->result->plain.result + first : of_thread(j->values, thread);
    if (has_gaps_or_overlaps(j))
        memset(values, 0, (size_t)count * sizeof(float));
    if (j->pass == POOL_MAX)
        pool_patch(j, POOL_MAX, &box, values);
    else if (j->pass == POOL_MAX_GRAD)
        pool_patch(j, POOL_MAX_GRAD, &box, values);
    else
        pool_patch(j, j->pass, &box, values);
    if (j->stores)
        epilogue_note_stored(j->result, thread, first, 1, count, count);
    else
        epilogue_emit(j->result, thread, values, first, count);
}

size_t SIMD_NAME(pool)(const kernel_context *context, const pool_problem *problem, pool_pass pass,
                       const void *a, const void *b, const epilogue *result) {
    const window_axis *down = &problem->window.height, *across = &problem->window.width;
    const int64_t height = is_gradient(pass) ? down->input : down->output;
    const int64_t width = is_gradient(pass) ? across->input : across->output;
    const int64_t channels = problem->channels;
    if (problem->images * height * width * channels == 0)
        return 0;
    const int threads = threads_worth(context->threads,
                                      8 * problem->images * down->input * across->input * channels);
    job j = {.problem = problem,
             .pass = pass,
             .a = {a, problem->a_is_bf16},
             .b = {b, problem->b_is_bf16},
             .result = result};
    /* Windows that straddle two patches of a gradient are searched twice. */
    const int64_t least_rows = is_gradient(pass) ? min64(4 * down->taps, height) : 0;
    j.grid =
        patch_grid_of(problem->images, height, width, max64(4096 / channels, least_rows * width));
    if (is_gradient(pass)) {
        patch aligned = j.grid.largest;
        aligned.rows.count = min64(round_up(aligned.rows.count, down->stride), height);
        j.grid = patch_grid_with(problem->images, height, width, aligned);
    }
    arena memory = arena_of(context, result);
    j.values =
        arena_per_thread(&memory, threads, patch_pixels(&j.grid.largest) * channels, sizeof(float));
    j.stores = result && can_store(&j);
    if (result)
        parallel_for(threads, j.grid.count, run_patch, &j);
    return memory.used;
}
