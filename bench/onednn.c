#include "onednn.h"

#include "base/integers.h"

#include <dnnl.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

static void check(dnnl_status_t status) {
    if (status != dnnl_success) {
        fprintf(stderr, "oneDNN failed with status %d\n", status);
        exit(EXIT_FAILURE);
    }
}

void onednn_matmul(const matmul_problem *problem, const float *a, const float *b,
                   const epilogue *result) {
    enum { ROWS = 256, COLUMNS = 512 };
    static _Alignas(64) float block[ROWS * COLUMNS];
    const int64_t m = problem->m, n = problem->n, k = problem->k;
    const bool transpose_a = problem->transpose_a, transpose_b = problem->transpose_b;
    omp_set_num_threads(1);
    for (int64_t item = 0; item < problem->batch; item++, a += m * k, b += k * n)
        for (int64_t column = 0; column < n; column += COLUMNS)
            for (int64_t row = 0; row < m; row += ROWS) {
                const int64_t height = min64(m - row, ROWS), width = min64(n - column, COLUMNS);
                check(dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', height, width, k,
                                 1, a + row * (transpose_a ? 1 : k), transpose_a ? m : k,
                                 b + column * (transpose_b ? k : 1), transpose_b ? k : n, 0, block,
                                 width));
                const int64_t run_rows = width == n ? height : 1;
                for (int64_t i = 0; i < height; i += run_rows)
                    epilogue_emit(result, 0, block + i * width, (item * m + row + i) * n + column,
                                  run_rows * width);
            }
}

/* A pointer in version 3, and a struct before. */
typedef dnnl_memory_desc_t layout;
#if DNNL_VERSION_MAJOR >= 3
#define VIEW(description) (description)
#define LAYOUT_BY_STRIDES dnnl_memory_desc_create_with_strides
#define LAYOUT_BY_TAG dnnl_memory_desc_create_with_tag
#define LAYOUT_FREE dnnl_memory_desc_destroy
#else
#define VIEW(description) (&(description))
#define LAYOUT_BY_STRIDES dnnl_memory_desc_init_by_strides
#define LAYOUT_BY_TAG dnnl_memory_desc_init_by_tag
#define LAYOUT_FREE(description) (void)(description)
#endif

#define floats_in(view) (int64_t)(dnnl_memory_desc_get_size(view) / sizeof(float))

typedef struct geometry {
    layout input, output, filter, any_filter;
    dnnl_dims_t strides, gaps, before, after;
} geometry;

static geometry geometry_of(const conv_problem *p) {
    const window_axis axes[2] = {p->window.height, p->window.width};
    const int64_t ins = p->in_channels / p->groups, outs = p->out_channels / p->groups;
    const int64_t tap = ins * p->out_channels;
    const dnnl_dims_t input = {p->images, p->in_channels, axes[0].input, axes[1].input};
    const dnnl_dims_t output = {p->images, p->out_channels, axes[0].output, axes[1].output};
    const dnnl_dims_t filter = {p->groups, outs, ins, axes[0].taps, axes[1].taps};
    const dnnl_dims_t strides = {outs, 1, p->out_channels, axes[1].taps * tap, tap};
    const int skip = p->groups == 1;
    geometry g = {0};
    check(LAYOUT_BY_TAG(&g.input, 4, input, dnnl_f32, dnnl_nhwc));
    check(LAYOUT_BY_TAG(&g.output, 4, output, dnnl_f32, dnnl_nhwc));
    check(LAYOUT_BY_STRIDES(&g.filter, 5 - skip, filter + skip, dnnl_f32, strides + skip));
    check(LAYOUT_BY_TAG(&g.any_filter, 5 - skip, filter + skip, dnnl_f32, dnnl_format_tag_any));
    for (int i = 0; i < 2; i++) {
        const window_axis *axis = &axes[i];
        const int64_t reach =
            (axis->output - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
        g.strides[i] = axis->stride;
        g.gaps[i] = axis->dilation - 1;
        g.before[i] = axis->padding;
        g.after[i] = reach > axis->padding + axis->input ? reach - axis->padding - axis->input : 0;
    }
    return g;
}

static dnnl_primitive_desc_t describe(dnnl_engine_t engine, const geometry *g, conv_pass pass,
                                      dnnl_primitive_desc_t forward) {
    dnnl_primitive_desc_t result = NULL;
#define FORWARD \
    dnnl_forward_training, dnnl_convolution_direct, VIEW(g->input), VIEW(g->any_filter), NULL
#define INPUT_GRAD dnnl_convolution_direct, VIEW(g->input), VIEW(g->any_filter)
#define FILTER_GRAD dnnl_convolution_direct, VIEW(g->input), VIEW(g->any_filter), NULL
#define REST VIEW(g->output), g->strides, g->gaps, g->before, g->after
#if DNNL_VERSION_MAJOR >= 3
    if (pass == CONV_FORWARD)
        check(dnnl_convolution_forward_primitive_desc_create(&result, engine, FORWARD, REST, NULL));
    else if (pass == CONV_INPUT_GRAD)
        check(dnnl_convolution_backward_data_primitive_desc_create(&result, engine, INPUT_GRAD,
                                                                   REST, forward, NULL));
    else
        check(dnnl_convolution_backward_weights_primitive_desc_create(&result, engine, FILTER_GRAD,
                                                                      REST, forward, NULL));
#else
    dnnl_convolution_desc_t operation;
    if (pass == CONV_FORWARD)
        check(dnnl_dilated_convolution_forward_desc_init(&operation, FORWARD, REST));
    else if (pass == CONV_INPUT_GRAD)
        check(dnnl_dilated_convolution_backward_data_desc_init(&operation, INPUT_GRAD, REST));
    else
        check(dnnl_dilated_convolution_backward_weights_desc_init(&operation, FILTER_GRAD, REST));
    check(dnnl_primitive_desc_create(&result, &operation, NULL, engine, forward));
#endif
    return result;
}

struct onednn_conv {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    conv_pass pass;
    int64_t calls, a_floats, block_floats; /* of one call */
    float *a, *block;
    dnnl_primitive_t convolution, reorder;
    dnnl_memory_t input, output, filter, own_filter;
};

onednn_conv *onednn_conv_new(const conv_problem *problem, conv_pass pass, float *a, float *b) {
    onednn_conv *c = calloc(1, sizeof *c);
    check(c ? dnnl_success : dnnl_out_of_memory);
    omp_set_num_threads(1);
    c->pass = pass;
    check(dnnl_engine_create(&c->engine, dnnl_cpu, 0));
    check(dnnl_stream_create(&c->stream, c->engine, dnnl_stream_default_flags));
    const bool to_filter = pass == CONV_FILTER_GRAD;
    conv_problem part = *problem;
    part.images = to_filter ? problem->images : 1;
    geometry g = geometry_of(&part);
    c->calls = problem->images / part.images;
    c->a = a;
    c->a_floats = floats_in(pass == CONV_INPUT_GRAD ? VIEW(g.output) : VIEW(g.input));
    c->block_floats = floats_in(pass == CONV_FORWARD ? VIEW(g.output)
                                : to_filter          ? VIEW(g.filter)
                                                     : VIEW(g.input));
    float *result = c->block =
        aligned_alloc(64, (size_t)round_up(c->block_floats, 16) * sizeof(float));
    check(result ? dnnl_success : dnnl_out_of_memory);
    dnnl_primitive_desc_t forward = describe(c->engine, &g, CONV_FORWARD, NULL), reorder = NULL;
    dnnl_primitive_desc_t convolution =
        describe(c->engine, &g, pass, pass == CONV_FORWARD ? NULL : forward);
#define OWN_FILTER                \
    dnnl_primitive_desc_query_md( \
        convolution, to_filter ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0)
    check(dnnl_reorder_primitive_desc_create(&reorder, to_filter ? OWN_FILTER : VIEW(g.filter),
                                             c->engine, to_filter ? VIEW(g.filter) : OWN_FILTER,
                                             c->engine, NULL));
    check(dnnl_primitive_create(&c->convolution, convolution));
    check(dnnl_primitive_create(&c->reorder, reorder));
    check(dnnl_memory_create(&c->input, VIEW(g.input), c->engine,
                             pass == CONV_INPUT_GRAD ? result : a));
    check(dnnl_memory_create(&c->output, VIEW(g.output), c->engine,
                             pass == CONV_FORWARD ? result
                             : to_filter          ? b
                                                  : a));
    check(dnnl_memory_create(&c->filter, VIEW(g.filter), c->engine, to_filter ? result : b));
    check(dnnl_memory_create(&c->own_filter, OWN_FILTER, c->engine,
                             DNNL_MEMORY_ALLOCATE)); /* NOLINT(performance-no-int-to-ptr) */
    dnnl_primitive_desc_destroy(forward);
    dnnl_primitive_desc_destroy(convolution);
    dnnl_primitive_desc_destroy(reorder);
    LAYOUT_FREE(g.input);
    LAYOUT_FREE(g.output);
    LAYOUT_FREE(g.filter);
    LAYOUT_FREE(g.any_filter);
    return c;
}

static void reorder(const onednn_conv *c, dnnl_memory_t from, dnnl_memory_t to) {
    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
    check(dnnl_primitive_execute(c->reorder, c->stream, 2, arguments));
}

void onednn_conv_run(const onednn_conv *prepared, const epilogue *result) {
    const conv_pass pass = prepared->pass;
    const dnnl_exec_arg_t arguments[] = {
        {pass == CONV_INPUT_GRAD ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, prepared->input},
        {pass == CONV_FILTER_GRAD ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, prepared->own_filter},
        {pass == CONV_FORWARD ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, prepared->output}};
    if (pass != CONV_FILTER_GRAD)
        reorder(prepared, prepared->filter, prepared->own_filter);
    for (int64_t call = 0; call < prepared->calls; call++) {
        check(dnnl_memory_set_data_handle(pass == CONV_INPUT_GRAD ? prepared->output
                                                                  : prepared->input,
                                          prepared->a + call * prepared->a_floats));
        check(dnnl_primitive_execute(prepared->convolution, prepared->stream, 3, arguments));
        if (pass == CONV_FILTER_GRAD)
            reorder(prepared, prepared->own_filter, prepared->filter);
        check(dnnl_stream_wait(prepared->stream));
        epilogue_emit(result, 0, prepared->block, call * prepared->block_floats,
                      prepared->block_floats);
    }
}

void onednn_conv_free(onednn_conv *prepared) {
    dnnl_primitive_destroy(prepared->convolution);
    dnnl_primitive_destroy(prepared->reorder);
    dnnl_memory_destroy(prepared->input);
    dnnl_memory_destroy(prepared->output);
    dnnl_memory_destroy(prepared->filter);
    dnnl_memory_destroy(prepared->own_filter);
    dnnl_stream_destroy(prepared->stream);
    dnnl_engine_destroy(prepared->engine);
    free(prepared->block);
    free(prepared);
}
