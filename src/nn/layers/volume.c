#include "nn/layers/volume.h"

#include "base/integers.h"
#include "nn/arithmetic.h"
#include "nn/layer.h"
#include "tensor/tensor.h"

volume_window volume_window_of(const int *size, const int *strides, const int *dilation,
                               coh_padding padding) {
    const coh_window_options blank = {.size = sizeof blank, .padding = padding};
    volume_window made = {blank, blank};
    for (int axis = 0; axis < 3; axis++) {
        coh_window_options *part = axis ? &made.plane : &made.depth;
        part->window[axis / 2] = size ? size[axis] : 0;
        part->strides[axis / 2] = strides[axis];
        part->dilation[axis / 2] = dilation ? dilation[axis] : 0;
    }
    return made;
}

/* Each layer of the volume becomes an image of its own. */
static coh_tensor as_images(coh_tensor x) {
    const coh_shape shape = coh_shape_of(x);
    return coh_reshape(x, COH_SHAPE(shape.dims[0] * shape.dims[1], shape.dims[2], shape.dims[3],
                                    shape_span(&shape, 4, shape.rank)));
}

static coh_tensor as_volumes(coh_tensor images, int64_t rows, int64_t depth) {
    const coh_shape shape = coh_shape_of(images);
    return coh_reshape(images, COH_SHAPE(rows, depth, shape.dims[1], shape.dims[2], shape.dims[3]));
}

/* The layers under a window's taps become more channels of one image, so that one wide convolution
 * does all the work. */
coh_tensor volume_convolve(coh_tensor x, coh_tensor kernel, const volume_window *window) {
    const coh_shape given = coh_shape_of(x), taps = coh_shape_of(kernel);
    if (layer_expect_rank(&given, 5) != COH_OK)
        return INVALID_TENSOR;
    const int64_t stride = window->depth.strides[0], dilation = window->depth.dilation[0];
    const int64_t depth = given.dims[1], span = (taps.dims[0] - 1) * dilation + 1;
    const int64_t padding = window->depth.padding == COH_SAME
                                ? max64((ceil_div(depth, stride) - 1) * stride + span - depth, 0)
                                : 0;
    if (depth + padding < span)
        return FAIL_TENSOR(COH_ERROR_SHAPE,
                           "a window of depth %lld does not fit the input's shape %s",
                           (long long)span, describe_shape(&given).text);
    coh_shape grouped = shape_insert(&given, 5, taps.dims[3]);
    grouped.dims[4] /= taps.dims[3];
    const coh_tensor padded =
        coh_pad(coh_reshape(x, grouped), 1, padding / 2, padding - padding / 2, 0);
    coh_tensor *under = scoped_tensors((size_t)taps.dims[0]);
    for (int64_t tap = 0; under && tap < taps.dims[0]; tap++)
        under[tap] = coh_strided_slice(padded, 1, tap * dilation,
                                       tap * dilation + depth + padding - span + 1, stride);
    const coh_tensor stacked = coh_concatenate(under, (int)taps.dims[0], 5);
    const coh_tensor filter = coh_reshape(
        coh_move_axis(kernel, 0, 2),
        COH_SHAPE(taps.dims[1], taps.dims[2], taps.dims[0] * taps.dims[3], taps.dims[4]));
    return as_volumes(coh_conv_with(as_images(stacked), filter, &window->plane), given.dims[0],
                      coh_dim(stacked, 1));
}

/* Puts `stride` - 1 layers of zeros after each layer. */
static coh_tensor spread_out(coh_tensor x, int64_t stride) {
    coh_shape shape = coh_shape_of(x);
    x = coh_pad(coh_expand_dims(x, 2), 2, 0, stride - 1, 0);
    shape.dims[1] *= coh_is_valid(x) ? stride : 1;
    return coh_reshape(x, shape);
}

coh_tensor volume_convolve_transposed(coh_tensor x, coh_tensor kernel, coh_shape shape,
                                      const volume_window *window) {
    const int64_t depth = coh_dim(x, 1), stride = window->depth.strides[0];
    const int64_t cut = window->depth.pad_before[0], end = cut + shape.dims[1];
    const coh_shape images =
        COH_SHAPE(shape.dims[0] * depth, shape.dims[2], shape.dims[3], shape.dims[4]);
    coh_tensor sum = INVALID_TENSOR;
    for (int64_t tap = 0; tap < coh_dim(kernel, 0); tap++) {
        const coh_tensor filter = coh_squeeze(coh_slice(kernel, 0, tap, tap + 1), 0);
        const coh_tensor layers =
            as_volumes(coh_conv_transpose_with(as_images(x), filter, images, &window->plane),
                       shape.dims[0], depth);
        const int64_t start = tap * window->depth.dilation[0];
        const coh_tensor placed = coh_pad(spread_out(layers, stride), 1, start,
                                          max64(end - start - depth * stride, 0), 0);
        accumulate(&sum, coh_slice(placed, 1, cut, end));
    }
    return sum;
}

/* A maximum or a mean over a box is that of its layers'. */
coh_tensor volume_pool(coh_tensor (*pool)(coh_tensor x, const coh_window_options *window),
                       coh_tensor x, const volume_window *window) {
    x = as_volumes(pool(as_images(x), &window->plane), coh_dim(x, 0), coh_dim(x, 1));
    coh_shape shape = coh_shape_of(x);
    if (!coh_is_valid(x))
        return x;
    x = pool(coh_reshape(x, COH_SHAPE(shape.dims[0], shape.dims[1], shape_span(&shape, 2, 5))),
             &window->depth);
    shape.dims[1] = coh_dim(x, 1);
    return coh_reshape(x, shape);
}
