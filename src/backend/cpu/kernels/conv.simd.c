/* Chooses a convolution's method from its geometry. */
#include "backend/cpu/kernels/conv_methods.h"

#include "backend/cpu/kernels/blocking.h"

static bool is_identity(const window_axis *axis) {
    return axis->taps == 1 && axis->stride == 1 && axis->padding == 0 &&
           axis->input == axis->output;
}

static matmul_problem as_product(const conv_problem *p, conv_pass pass) {
    const int64_t pixels = conv_output_pixels(p), in = p->in_channels, out = p->out_channels;
    if (pass == CONV_FORWARD)
        return (matmul_problem){.batch = 1, .m = pixels, .n = out, .k = in};
    if (pass == CONV_INPUT_GRAD)
        return (matmul_problem){.batch = 1, .m = pixels, .n = in, .k = out, .transpose_b = true};
    return (matmul_problem){.batch = 1, .m = in, .n = out, .k = pixels, .transpose_a = true};
}

size_t SIMD_NAME(conv)(const kernel_context *context, const conv_problem *problem, conv_pass pass,
                       const void *a, const void *b, const epilogue *result) {
    static conv_method *const direct[] = {[CONV_FORWARD] = conv_direct_forward,
                                          [CONV_INPUT_GRAD] = conv_direct_input_grad,
                                          [CONV_FILTER_GRAD] = conv_direct_filter_grad};
    static conv_method *const winograd[] = {[CONV_FORWARD] = conv_winograd_forward,
                                            [CONV_INPUT_GRAD] = conv_winograd_input_grad,
                                            [CONV_FILTER_GRAD] = conv_winograd_filter_grad};
    if (problem->images == 0) {
        /* Only the filter's gradient has elements: sums of no terms. */
        const matmul_problem zeros = {.batch = pass == CONV_FILTER_GRAD,
                                      .m = conv_depth(problem),
                                      .n = problem->out_channels};
        return SIMD_NAME(matmul)(context, &zeros, a, b, result);
    }
    if (problem->groups == 1 && is_identity(&problem->window.height) &&
        is_identity(&problem->window.width)) {
        matmul_problem pointwise = as_product(problem, pass);
        pointwise.a_is_bf16 = problem->a_is_bf16;
        pointwise.b_is_bf16 = problem->b_is_bf16;
        return SIMD_NAME(matmul)(context, &pointwise, a, b, result);
    }
    return (winograd_pays(context, problem) ? winograd : direct)[pass](
        context, problem, (reals){a, problem->a_is_bf16}, (reals){b, problem->b_is_bf16}, result);
}
