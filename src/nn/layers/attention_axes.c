#include "nn/layers/attention_axes.h"

#include "tensor/tensor.h"

/* Joins the axes of x into four: those before ends[0], those before ends[1], and so on. A run is
 * first broadcast to the extents of `whole`, unless `keeps_ones` and they are all 1. */
static coh_tensor join_axes(coh_tensor x, coh_shape whole, const int ends[4], bool keeps_ones) {
    const coh_shape given = coh_shape_of(x);
    coh_shape joined = {.rank = 4};
    for (int run = 0, first = 0; run < 4; first = ends[run++]) {
        bool is_one = keeps_ones;
        for (int axis = first; axis < ends[run]; axis++)
            is_one &= given.dims[axis] == 1;
        joined.dims[run] = 1;
        for (int axis = first; axis < ends[run]; axis++)
            joined.dims[run] *= whole.dims[axis] = is_one ? 1 : whole.dims[axis];
    }
    return coh_reshape(coh_broadcast_to(x, whole), joined);
}

/* The order that brings the attending axes in front of the heads. */
static coh_axes attending_last(coh_axes axes, int rank) {
    coh_axes order = {0};
    unsigned attends = 0;
    for (int i = 0; i < axes.count; i++)
        attends |= 1U << axes.axes[i];
    for (int axis = 0; axis < rank; axis++) {
        for (int i = 0; axis == rank - 2 && i < axes.count; i++)
            order.axes[order.count++] = axes.axes[i];
        if (!(attends >> axis & 1))
            order.axes[order.count++] = axis;
    }
    return order;
}

static coh_tensor join_mask(coh_tensor mask, coh_shape scores, int leading, int places) {
    const coh_shape given = coh_shape_of(mask);
    coh_shape both;
    if (shape_broadcast(&scores, &given, &both) && shape_equal(&both, &scores))
        return join_axes(mask, scores,
                         (int[]){leading, leading + 1, leading + 1 + places, scores.rank}, true);
    return FAIL_TENSOR(COH_ERROR_SHAPE, "a mask of shape %s does not fit scores of shape %s",
                       describe_shape(&given).text, describe_shape(&scores).text);
}

coh_tensor attend_along(coh_axes axes, const coh_tensor *in, coh_attention_options options,
                        coh_tensor *weights) {
    const int rank = coh_rank(in[0]), leading = rank - 2 - axes.count;
    if (!coh_is_valid(in[0]) || !coh_is_valid(in[1]) || !coh_is_valid(in[2]))
        return INVALID_TENSOR;
    if (coh_rank(in[1]) != rank || coh_rank(in[2]) != rank || rank - 1 + axes.count > COH_MAX_RANK)
        return FAIL_TENSOR(
            COH_ERROR_SHAPE,
            "the query, key and value need the same number of axes, and the scores at most %d",
            COH_MAX_RANK);
    const coh_axes order = attending_last(axes, rank);
    coh_tensor x[3];
    coh_shape shapes[3], scores = {.rank = rank - 1 + axes.count};
    for (int i = 0; i < 3; i++) {
        x[i] = coh_transpose(in[i], order);
        shapes[i] = coh_shape_of(x[i]);
        for (int axis = 0; axis < leading; axis++)
            if (i == 0 || scores.dims[axis] == 1)
                scores.dims[axis] = shapes[i].dims[axis];
    }
    for (int i = 0; i < 3; i++) {
        for (int axis = 0; axis < leading; axis++)
            shapes[i].dims[axis] = scores.dims[axis];
        x[i] = join_axes(x[i], shapes[i], (int[]){leading, rank - 2, rank - 1, rank}, false);
    }
    scores.dims[leading] = shapes[0].dims[rank - 2];
    coh_axes back = order;
    for (int i = 0; i < 2 * axes.count; i++)
        scores.dims[leading + 1 + i] = shapes[i / axes.count].dims[leading + i % axes.count];
    for (int axis = 0; axis < rank; axis++)
        back.axes[order.axes[axis]] = axis;
    if (options.mask.id &&
        !(options.mask = join_mask(options.mask, scores, leading, axes.count)).id)
        return INVALID_TENSOR;
    if (weights)
        *weights = coh_reshape(coh_attention_weights_with(x[0], x[1], &options), scores);
    shapes[0].dims[rank - 1] = shapes[2].dims[rank - 1];
    return coh_transpose(coh_reshape(coh_attention_with(x[0], x[1], x[2], &options), shapes[0]),
                         back);
}

void attention_set_dropout(coh_attention_options *options, coh_context *context, double rate,
                           int64_t seed) {
    if (!context->training || rate == 0)
        return;
    options->dropout = rate;
    options->dropout_key = layer_random_key(context, seed);
}
