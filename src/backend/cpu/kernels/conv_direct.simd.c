/* The forward pass, as the product of the matrix of windows and the filter. */
#include "backend/cpu/kernels/conv_windows.h"
#include "base/threads.h"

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
    lookahead_begin(&ahead, count * depth);
    lookahead_add(&ahead, region_after_patch(w, index));
    plain_store store;
    const bool stores =
        p->groups == 1 && epilogue_plain_store(j->result, first, p->out_channels, &store);
    /* Micro-kernels that store do so at once, so their lines are fetched by the patch before. */
    const span fetched = span_clip(first + stores * count, first + (stores + 1) * count,
                                   (span){0, conv_output_pixels(p) * p->out_channels});
    lookahead_add_epilogue(&ahead, j->result, fetched.first, 1, fetched.count, 0);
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
                       .store = stores ? &store : NULL,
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
    if (stores)
        epilogue_note_stored(j->result, thread, first, 1, count, count);
    else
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
        windows_of(problem, a, kind, false,
                   min64(pixels, ceil_div(conv_output_pixels(problem), threads)), threads, &memory);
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
