#include "harness.h"

#include "backend/cpu/kernels/conv.h"
#include "backend/cpu/kernels/winograd_tilings.h"

#include <stdio.h>
#include <stdlib.h>

/* Relative to the largest element of a result. */
static const double TOLERANCE = 1e-5;

typedef struct sizes {
    int64_t input, filter, output;
} sizes;

static sizes sizes_of(const conv_problem *p) {
    const window_axis *down = &p->window.height, *across = &p->window.width;
    return (sizes){p->images * down->input * across->input * p->in_channels,
                   down->taps * across->taps * p->in_channels / p->groups * p->out_channels,
                   p->images * down->output * across->output * p->out_channels};
}

static size_t run(const kernel_call *call, const kernel_context *context, const epilogue *result) {
    conv_problem p = *(const conv_problem *)call->problem;
    p.a_is_bf16 = call->a_is_bf16;
    p.b_is_bf16 = call->b_is_bf16;
    if (result)
        conv(context, &p, call->pass, call->a, call->b, result);
    return conv_scratch(context, &p, call->pass);
}

typedef struct operands {
    float *input, *filter, *gradient;
} operands;

static kernel_call call_of(const conv_problem *p, conv_pass pass, operands o) {
    const sizes size = sizes_of(p);
    kernel_call call = {.run = run,
                        .problem = p,
                        .pass = (int)pass,
                        .a = pass == CONV_INPUT_GRAD ? o.gradient : o.input,
                        .b = pass == CONV_FILTER_GRAD ? o.gradient : o.filter,
                        .a_count = pass == CONV_INPUT_GRAD ? size.output : size.input,
                        .b_count = pass == CONV_FILTER_GRAD ? size.output : 0,
                        .size = pass == CONV_FORWARD      ? size.output
                                : pass == CONV_INPUT_GRAD ? size.input
                                                          : size.filter,
                        .row = pass == CONV_INPUT_GRAD ? p->in_channels : p->out_channels};
    const window_axis *h = &p->window.height, *w = &p->window.width;
    snprintf(call.description, sizeof call.description,
             "pass %d of %dx%dx%dx%d to %d in %d groups, taps %dx%d stride %dx%d dilation %dx%d "
             "padding %dx%d",
             pass, (int)p->images, (int)h->input, (int)w->input, (int)p->in_channels,
             (int)p->out_channels, (int)p->groups, (int)h->taps, (int)w->taps, (int)h->stride,
             (int)w->stride, (int)h->dilation, (int)w->dilation, (int)h->padding, (int)w->padding);
    return call;
}

/* What one tap between one pair of pixels adds to all three passes. */
static void add_tap(const conv_problem *p, operands o, double *const results[3],
                    int64_t input_pixel, int64_t tap, int64_t output_pixel) {
    const int64_t ins = p->in_channels / p->groups, outs = p->out_channels / p->groups;
    for (int64_t in = 0; in < p->in_channels; in++)
        for (int64_t out = in / ins * outs, end = out + outs, row = tap * ins + in % ins; out < end;
             out++) {
            const int64_t x = input_pixel * p->in_channels + in, w = row * p->out_channels + out;
            const int64_t y = output_pixel * p->out_channels + out;
            results[CONV_FORWARD][y] += (double)o.input[x] * o.filter[w];
            results[CONV_INPUT_GRAD][x] += (double)o.gradient[y] * o.filter[w];
            results[CONV_FILTER_GRAD][w] += (double)o.input[x] * o.gradient[y];
        }
}

static void reference(const conv_problem *p, operands o, double *const results[3]) {
    const window_axis *h = &p->window.height, *w = &p->window.width;
    for (int64_t pixel = 0; pixel < p->images * h->output * w->output; pixel++)
        for (int64_t tap = 0; tap < h->taps * w->taps; tap++) {
            const int64_t image = pixel / w->output / h->output;
            const int64_t y = pixel / w->output % h->output * h->stride +
                              tap / w->taps * h->dilation - h->padding;
            const int64_t x =
                pixel % w->output * w->stride + tap % w->taps * w->dilation - w->padding;
            if (y >= 0 && y < h->input && x >= 0 && x < w->input)
                add_tap(p, o, results, (image * h->input + y) * w->input + x, tap, pixel);
        }
}

static void check_last_images_alone(conv_problem p, conv_pass pass, operands o, isa set,
                                    const float *result_end) {
    const sizes whole = sizes_of(&p);
    p.images = draw(1, p.images - 1);
    o.input += whole.input - sizes_of(&p).input;
    o.gradient += whole.output - sizes_of(&p).output;
    const kernel_call call = call_of(&p, pass, o);
    float *alone = run_kernel(&call, set);
    expect_same_bits(&call, set, alone, result_end - call.size);
    free(alone);
}

/* The filter's gradient is always held to TOLERANCE. */
static void check_within(conv_problem p, double tolerance) {
    const sizes size = sizes_of(&p);
    const operands o = {draw_floats(size.input), draw_floats(size.filter),
                        draw_floats(size.output)};
    double *const expected[3] = {[CONV_FORWARD] = calloc((size_t)size.output + 1, sizeof(double)),
                                 [CONV_INPUT_GRAD] = calloc((size_t)size.input + 1, sizeof(double)),
                                 [CONV_FILTER_GRAD] =
                                     calloc((size_t)size.filter + 1, sizeof(double))};
    reference(&p, o, expected);
    for (conv_pass pass = CONV_FORWARD; pass <= CONV_FILTER_GRAD; pass++) {
        const kernel_call call = call_of(&p, pass, o);
        for (isa set = 0; next_isa(&set); set++) {
            float *result = run_kernel(&call, set);
            expect_close(&call, set, result, expected[pass],
                         pass == CONV_FILTER_GRAD ? TOLERANCE : tolerance);
            if (pass != CONV_FILTER_GRAD && p.images > 1)
                check_last_images_alone(p, pass, o, set, result + call.size);
            free(result);
        }
        free(expected[pass]);
    }
    free(o.input);
    free(o.filter);
    free(o.gradient);
}

static void check(conv_problem p) {
    check_within(p, TOLERANCE);
}

static window_axis draw_axis(void) {
    const int64_t taps = draw(1, 4), dilation = draw(1, 2), reach = (taps - 1) * dilation + 1;
    const int64_t before = draw(0, 1) * draw(0, reach), after = draw(0, 1) * draw(0, reach);
    const int64_t least = reach > before + after ? reach - before - after : 1;
    return axis_of(least + draw(0, 9), taps, draw(1, 3), dilation, before, after);
}

static window draw_window(void) {
    const window_axis height = draw_axis();
    return (window){height, draw_axis()};
}

static window square(int64_t side, int64_t taps, int64_t stride, int64_t padding) {
    const window_axis axis = axis_of(side, taps, stride, 1, padding, padding);
    return (window){axis, axis};
}

static void any_geometry_matches_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < 60; i++) {
        const int64_t groups = draw(0, 2) ? 1 : draw(2, 3);
        check((conv_problem){draw(1, 4), groups * draw(1, 12), groups * draw(1, 36), groups,
                             .window = draw_window()});
    }
}

static void depthwise_matches_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < 30; i++) {
        const int64_t groups = draw(2, 40);
        check((conv_problem){draw(1, 4), groups, groups * draw(1, 3), groups,
                             .window = draw_window()});
    }
    check((conv_problem){3, 48, 48, 48, .window = square(30, 3, 1, 1)});
    check((conv_problem){2, 300, 600, 300, .window = square(9, 5, 2, 2)});
}

static void large_extents_are_cut_into_blocks(void **state) {
    (void)state;
    check((conv_problem){5, 1, 32, 1, .window = square(28, 3, 1, 0)});
    check((conv_problem){2, 3, 20, 1, .window = square(70, 5, 2, 2)});
    check((conv_problem){1, 12, 4, 1, .window = square(60, 2, 1, 1)});
    check((conv_problem){7, 131, 20, 1, .window = square(13, 3, 2, 1)});
    check((conv_problem){3, 40, 300, 1, .window = square(7, 3, 2, 1)});
    check((conv_problem){2, 5, 7, 1,
                         .window = {axis_of(1, 1, 1, 1, 0, 0), axis_of(3000, 5, 1, 3, 12, 0)}});
}

static void unit_strides_match_the_reference(void **state) {
    (void)state;
    const window uneven = {axis_of(9, 4, 1, 1, 1, 2), axis_of(11, 3, 1, 2, 4, 0)};
    check((conv_problem){2, 20, 9, 1, .window = square(10, 5, 1, 2)});
    check((conv_problem){2, 34, 10, 2, .window = uneven});
    check((conv_problem){2, 19, 19, 19, .window = uneven});
    check((conv_problem){2, 16, 5, 1, .window = square(5, 2, 1, 3)});
}

static void pointwise_matches_the_reference(void **state) {
    (void)state;
    check((conv_problem){3, 24, 50, 1, .window = square(9, 1, 1, 0)});
    check((conv_problem){3, 24, 50, 1, .window = square(9, 1, 2, 0)});
    check((conv_problem){3, 24, 50, 2, .window = square(9, 1, 1, 0)});
}

static void wide_3x3_matches_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < 16; i++) {
        const window_axis height = axis_of(draw(6, 14), 3, 1, 1, draw(0, 3), draw(0, 3));
        const window_axis width = axis_of(draw(6, 14), 3, 1, 1, draw(0, 3), draw(0, 3));
        check((conv_problem){draw(1, 3), draw(16, 40), draw(16, 40), 1, .window = {height, width}});
    }
    check((conv_problem){20, 32, 16, 1, .window = square(13, 3, 1, 0)});
    check((conv_problem){2, 16, 16, 1, .window = square(70, 3, 1, 1)});
    check((conv_problem){1, 16, 17, 1, .window = square(74, 3, 1, 0)});
    check((conv_problem){2, 270, 130, 1, .window = square(6, 3, 1, 0)});
    check((conv_problem){1, 16, 16, 1,
                         .window = {axis_of(4, 3, 1, 1, 1, 1), axis_of(1200, 3, 1, 1, 1, 1)}});
}

/* Sides that five divides take tiles of five. */
static void larger_tiles_match_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < 8; i++) {
        const int64_t before = draw(0, 2), after = draw(0, 2);
        const window_axis height =
            axis_of(5 * draw(1, 2) + 2 - before - after, 3, 1, 1, before, after);
        const window_axis width = axis_of(draw(9, 10), 3, 1, 1, 1, 1);
        check((conv_problem){draw(1, 3), draw(16, 70), draw(16, 70), 1, .window = {height, width}});
    }
    check((conv_problem){3, 16, 20, 1, .window = square(40, 3, 1, 1)});
    check((conv_problem){3, 70, 33, 1, .window = square(12, 3, 1, 1)});
    check((conv_problem){2, 18, 64, 1, .window = square(25, 3, 1, 0)});
}

/* The last case has the longest chains of tiles, whose rounding errors are the largest. Mixed
 * precision takes tiles of 6 by 6 in every pass, which doubles the error. */
static void tiles_of_six_match_the_reference(void **state) {
    (void)state;
    const window uneven = {axis_of(17, 3, 1, 1, 1, 1), axis_of(24, 3, 1, 1, 0, 1)};
    const conv_problem cases[] = {{3, 33, 70, 1, .window = square(13, 3, 1, 0)},
                                  {2, 20, 17, 1, .window = uneven},
                                  {1, 150, 130, 1, .window = square(12, 3, 1, 1)},
                                  {9, 80, 64, 1, .window = square(26, 3, 1, 0)}};
    const kernel_context in_float32 = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const tiling forward = tiling_for(&in_float32, &cases[i], CONV_FORWARD);
        assert_true(forward.down == TILING_6 && forward.across == TILING_4);
        assert_int_equal(tiling_for(&in_float32, &cases[i], CONV_FILTER_GRAD).across, TILING_6);
        check_within(cases[i], is_in_bf16() ? 2 * TOLERANCE : TOLERANCE);
    }
}

static void strided_3x3_matches_the_reference(void **state) {
    (void)state;
    const window uneven = {axis_of(10, 3, 2, 1, 0, 1), axis_of(17, 3, 2, 1, 1, 1)};
    const conv_problem cases[] = {{3, 64, 70, 1, .window = uneven},
                                  {2, 75, 64, 1, .window = square(19, 3, 2, 1)},
                                  {14, 64, 64, 1, .window = square(11, 3, 2, 0)},
                                  {1, 64, 65, 1, .window = square(25, 3, 2, 2)}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_true(winograd_pays(&(kernel_context){0}, &cases[i]));
        check(cases[i]);
    }
}

/* With few tiles the filter is transformed piece by piece, and an image keeps its bits. */
static void large_filters_match_the_reference(void **state) {
    (void)state;
    check((conv_problem){2, 520, 170, 1, .window = square(5, 3, 1, 1)});
    check((conv_problem){9, 80, 70, 1, .window = square(10, 3, 1, 1)});
    check((conv_problem){34, 66, 65, 1, .window = square(10, 3, 1, 0)});
}

static void no_images_give_a_zero_filter_gradient(void **state) {
    (void)state;
    check((conv_problem){0, 3, 5, 1, .window = square(6, 2, 1, 0)});
    check((conv_problem){0, 32, 32, 1, .window = square(8, 3, 1, 1)});
    check((conv_problem){0, 4, 8, 4, .window = square(8, 3, 1, 1)});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_geometry_matches_the_reference),
        cmocka_unit_test(depthwise_matches_the_reference),
        cmocka_unit_test(large_extents_are_cut_into_blocks),
        cmocka_unit_test(unit_strides_match_the_reference),
        cmocka_unit_test(pointwise_matches_the_reference),
        cmocka_unit_test(wide_3x3_matches_the_reference),
        cmocka_unit_test(larger_tiles_match_the_reference),
        cmocka_unit_test(tiles_of_six_match_the_reference),
        cmocka_unit_test(strided_3x3_matches_the_reference),
        cmocka_unit_test(large_filters_match_the_reference),
        cmocka_unit_test(no_images_give_a_zero_filter_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
