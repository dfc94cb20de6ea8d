#include "harness.h"

#include "backend/cpu/kernels/pool.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static int64_t input_size(const pool_problem *p) {
    return p->images * p->window.height.input * p->window.width.input * p->channels;
}

static int64_t output_size(const pool_problem *p) {
    return p->images * p->window.height.output * p->window.width.output * p->channels;
}

static size_t run(const kernel_call *call, const kernel_context *context, const epilogue *result) {
    pool_problem p = *(const pool_problem *)call->problem;
    p.a_is_bf16 = call->a_is_bf16;
    p.b_is_bf16 = call->b_is_bf16;
    if (result)
        pool(context, &p, call->pass, call->a, call->b, result);
    return pool_scratch(context, call->problem, call->pass);
}

/* Lists the input elements under an output element, and returns their count. */
static int list_window(const pool_problem *p, int64_t output, int64_t *places) {
    const window_axis *h = &p->window.height, *w = &p->window.width;
    const int64_t pixel = output / p->channels, image = pixel / w->output / h->output;
    int count = 0;
    for (int64_t tap = 0; tap < h->taps * w->taps; tap++) {
        const int64_t y = pixel / w->output % h->output * h->stride + tap / w->taps - h->padding;
        const int64_t x = pixel % w->output * w->stride + tap % w->taps - w->padding;
        if (y >= 0 && y < h->input && x >= 0 && x < w->input)
            places[count++] =
                ((image * h->input + y) * w->input + x) * p->channels + output % p->channels;
    }
    return count;
}

static double *reference(const kernel_call *call) {
    const float *a = call->a, *b = call->b;
    double *result = calloc((size_t)call->size + 1, sizeof(double));
    for (int64_t output = 0; output < output_size(call->problem); output++) {
        int64_t places[64] = {0};
        const int count = list_window(call->problem, output, places);
        int64_t winner = places[0];
        for (int i = 0; i < count; i++) {
            if (call->pass == POOL_AVERAGE)
                result[output] += (double)a[places[i]] / count;
            else if (call->pass == POOL_AVERAGE_GRAD)
                result[places[i]] += (double)a[output] / count;
            else if (!isnan(a[winner]) && (isnan(a[places[i]]) || a[places[i]] > a[winner]))
                winner = places[i];
        }
        if (call->pass == POOL_MAX || call->pass == POOL_MAX_PICK)
            result[output] = call->pass == POOL_MAX ? a[winner] : b[winner];
        else if (call->pass == POOL_MAX_GRAD)
            result[winner] += b[output];
    }
    return result;
}

/* Few distinct values make ties common. */
static void coarsen(float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t kind = draw(0, 30);
        values[i] = kind == 0 ? NAN : kind < 4 ? -INFINITY : roundf(values[i] * 3);
    }
}

static void check_pass(const pool_problem *p, pool_pass pass) {
    const bool gradient = pass == POOL_MAX_GRAD || pass == POOL_AVERAGE_GRAD;
    float *a = draw_floats(pass == POOL_AVERAGE_GRAD ? output_size(p) : input_size(p));
    float *b = pass == POOL_MAX_GRAD   ? draw_floats(output_size(p))
               : pass == POOL_MAX_PICK ? draw_floats(input_size(p))
                                       : NULL;
    if (pass != POOL_AVERAGE && pass != POOL_AVERAGE_GRAD)
        coarsen(a, input_size(p));
    kernel_call call = {.run = run,
                        .problem = p,
                        .pass = (int)pass,
                        .a = a,
                        .b = b,
                        .a_count = pass == POOL_AVERAGE_GRAD ? output_size(p) : input_size(p),
                        .b_count = !b                      ? 0
                                   : pass == POOL_MAX_GRAD ? output_size(p)
                                                           : input_size(p),
                        .size = gradient ? input_size(p) : output_size(p)};
    const window_axis *h = &p->window.height, *w = &p->window.width;
    snprintf(call.description, sizeof call.description,
             "pass %d of %dx%dx%dx%d, taps %dx%d stride %dx%d padding %dx%d", pass, (int)p->images,
             (int)h->input, (int)w->input, (int)p->channels, (int)h->taps, (int)w->taps,
             (int)h->stride, (int)w->stride, (int)h->padding, (int)w->padding);
    double *expected = reference(&call);
    pool_problem first_image = *p;
    first_image.images = p->images > 0;
    kernel_call alone = call;
    alone.problem = &first_image;
    alone.size = gradient ? input_size(&first_image) : output_size(&first_image);
    for (isa set = 0; next_isa(&set); set++) {
        float *result = run_kernel(&call, set), *result_alone = run_kernel(&alone, set);
        expect_close(&call, set, result, expected, 5e-7);
        expect_same_bits(&alone, set, result_alone, result);
        free(result);
        free(result_alone);
    }
    free(expected);
    free(a);
    free(b);
}

static void check(pool_problem p) {
    for (pool_pass pass = POOL_MAX; pass <= POOL_AVERAGE_GRAD; pass++)
        check_pass(&p, pass);
}

static window_axis draw_axis(void) {
    const int64_t taps = draw(1, 4);
    return axis_of(taps + draw(0, 9), taps, draw(1, 4), 1, draw(0, taps - 1), draw(0, taps - 1));
}

static void any_geometry_matches_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < 50; i++)
        check((pool_problem){draw(1, 4), draw(1, 40), .window = {draw_axis(), draw_axis()}});
}

static void large_images_are_cut_into_patches(void **state) {
    (void)state;
    const window_axis halving = axis_of(27, 2, 2, 1, 0, 0),
                      overlapping = axis_of(40, 3, 2, 1, 0, 1);
    check((pool_problem){3, 32, .window = {halving, halving}});
    const window_axis padded_thirds = axis_of(41, 3, 3, 1, 1, 0);
    check((pool_problem){2, 40, .window = {padded_thirds, padded_thirds}});
    check(
        (pool_problem){2, 40, .window = {axis_of(26, 2, 2, 1, 0, 0), axis_of(25, 2, 2, 1, 0, 1)}});
    check((pool_problem){2, 19, .window = {overlapping, overlapping}});
    check(
        (pool_problem){2, 20, .window = {axis_of(1, 1, 1, 1, 0, 0), axis_of(1000, 3, 1, 1, 1, 1)}});
}

static void there_may_be_no_images(void **state) {
    (void)state;
    check((pool_problem){0, 8, .window = {draw_axis(), draw_axis()}});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_geometry_matches_the_reference),
        cmocka_unit_test(large_images_are_cut_into_patches),
        cmocka_unit_test(there_may_be_no_images),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
