/* When a convolution goes by Winograd's method, and with which tiles. */
#include "backend/cpu/kernels/blocking.h"
#include "backend/cpu/kernels/winograd_tilings.h"

static bool suits_winograd(const window_axis *axis) {
    return axis->taps == 3 && axis->stride <= 2 && axis->dilation == 1 && axis->padding >= 0 &&
           window_reach(axis, axis->output) >= axis->padding + axis->input;
}

/* Larger transforms cost more, and their filter takes more of the cache, so a point of a larger
 * tile counts for more. Tiles of 6 by 6 double the rounding error of the others, which in float32
 * only the filter's gradient can spare. */
tiling tiling_for(const kernel_context *context, const conv_problem *p, conv_pass pass) {
    const struct {
        tiling form;
        int64_t cost; /* of a point */
    } choices[] = {{{TILING_4, TILING_4}, 100},
                   {{TILING_5, TILING_5}, 100},
                   {{TILING_6, TILING_4}, 102},
                   {{TILING_6, TILING_6}, 110}};
    if (p->window.height.stride == 2)
        return (tiling){TILING_STRIDED, TILING_STRIDED};
    const int count = context->in_bf16 || pass == CONV_FILTER_GRAD ? 4 : 3;
    int best = 0;
    for (int i = 1; i < count; i++)
        if (choices[i].cost * points_in(p, choices[i].form) <
            choices[best].cost * points_in(p, choices[best].form))
            best = i;
    return choices[best].form;
}

/* Tiles that hang over the edge of a small image waste part of the saving. What is left must repay
 * the transforms and beat the direct method, which is twice as fast in bfloat16. */
static double least_saving(const kernel_context *context, const conv_problem *p) {
    if (context->in_bf16 && isa_has_bf16(context->set))
        return 2.9;
    if (p->window.height.stride == 2)
        return 1.6;
    return p->in_channels * p->out_channels > 1 << 16 ? 2 : 4.0 / 3;
}

bool winograd_pays(const kernel_context *context, const conv_problem *p) {
    const window_axis *down = &p->window.height, *across = &p->window.width;
    const tiling form = tiling_for(context, p, CONV_FORWARD);
    const int64_t channels = min64(p->in_channels, p->out_channels);
    return p->groups == 1 && suits_winograd(down) && suits_winograd(across) &&
           down->stride == across->stride &&
           (is_strided(form) ? channels >= 64 && tiles_in(p, form) <= MOST_OVERLAPPING_TILES
                             : channels >= 16) &&
           (double)(9 * down->output * across->output) >
               least_saving(context, p) * (double)points_in(p, form);
}

double conv_multiply_adds(const kernel_context *context, const conv_problem *problem,
                          conv_pass pass) {
    const window_axis *down = &problem->window.height, *across = &problem->window.width;
    const int64_t channels = problem->in_channels / problem->groups * problem->out_channels;
    const int64_t each = winograd_pays(context, problem)
                             ? points_in(problem, tiling_for(context, problem, pass))
                             : down->taps * across->taps * down->output * across->output;
    return (double)problem->images * (double)channels * (double)each;
}
