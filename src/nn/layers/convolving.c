#include "nn/layers/convolving.h"

#include "nn/activation.h"
#include "nn/layers/volume.h"
#include "tensor/tensor.h"

void convolving_map(coh_layer *self, config *c, convolving parts) {
    const int rank = self->type->variant;
    config_ints(c, "kernel_size", parts.kernel_size, rank);
    config_ints(c, "strides", parts.strides, rank);
    spatial_map_padding(c, parts.padding);
    spatial_map_format(c, parts.data_format);
    config_ints(c, "dilation_rate", parts.dilation_rate, rank);
    affine_map(self, c, parts.affine);
}

coh_status convolving_prepare(coh_layer *self, convolving parts, bool may_be_causal) {
    static const int ones[3] = {1, 1, 1};
    const int rank = self->type->variant;
    TRY(spatial_prepare_sizes("kernel_size", parts.kernel_size, rank, NULL));
    TRY(spatial_prepare_sizes("strides", parts.strides, rank, ones));
    TRY(spatial_prepare_sizes("dilation_rate", parts.dilation_rate, rank, ones));
    TRY(spatial_check_padding(*parts.padding, may_be_causal));
    TRY(spatial_check_format(*parts.data_format));
    return affine_prepare(self, parts.affine);
}

coh_status convolving_check_dilation(const coh_layer *self, convolving parts) {
    bool is_strided = false, is_dilated = false;
    for (int axis = 0; axis < self->type->variant; axis++) {
        is_strided |= parts.strides[axis] > 1;
        is_dilated |= parts.dilation_rate[axis] > 1;
    }
    if (is_strided && is_dilated)
        return coh_fail(COH_ERROR_ARGUMENT, "strides and dilation_rate cannot both be above 1");
    return COH_OK;
}

static int channel_axis(const coh_layer *self, convolving parts) {
    return *parts.data_format == COH_CHANNELS_FIRST ? 1 : self->type->variant + 1;
}

coh_status convolving_channels(const coh_layer *self, convolving parts, const coh_spec *input,
                               int64_t *channels) {
    TRY(layer_expect_rank(&input->shape, self->type->variant + 2));
    return layer_fixed_extent(input, channel_axis(self, parts), channels);
}

coh_shape convolving_kernel_shape(const coh_layer *self, const int *window, int64_t first,
                                  int64_t second) {
    coh_shape kernel = {0};
    for (int axis = 0; axis < self->type->variant; axis++)
        kernel.dims[kernel.rank++] = window[axis];
    kernel.dims[kernel.rank++] = first;
    kernel.dims[kernel.rank++] = second;
    return kernel;
}

coh_status convolving_add_weights(coh_layer *self, convolving parts, const char *kernel_name,
                                  coh_shape kernel, int64_t filters) {
    TRY(affine_add_weights(self, parts.affine, kernel_name, kernel, COH_SHAPE(filters)));
    coh_spec output = {COH_FLOAT32, {.rank = kernel.rank}};
    for (int axis = 0; axis < kernel.rank; axis++)
        output.shape.dims[axis] = axis == channel_axis(self, parts) ? filters : COH_ANY;
    return activation_build(self, *parts.affine.activation, &output);
}

coh_tensor convolving_input(convolving parts, coh_tensor x, int64_t channels) {
    x = spatial_channels_last(x, *parts.data_format);
    /* The op would take another multiple of the channels for another number of groups. */
    if (coh_dim(x, -1) == channels)
        return x;
    return FAIL_TENSOR(COH_ERROR_SHAPE, "it was built for %lld channels", (long long)channels);
}

coh_tensor convolving_slide(convolving parts, coh_tensor x, coh_tensor kernel) {
    if (coh_rank(kernel) == 5) {
        const volume_window window =
            volume_window_of(NULL, parts.strides, parts.dilation_rate, *parts.padding);
        return volume_convolve(x, kernel, &window);
    }
    return coh_conv(x, kernel, .strides = {parts.strides[0], parts.strides[1]},
                    .dilation = {parts.dilation_rate[0], parts.dilation_rate[1]},
                    .padding = *parts.padding);
}

coh_tensor convolving_output(coh_context *context, convolving parts, coh_tensor product) {
    const coh_tensor biased = affine_add_bias(context->layer, parts.affine, product);
    return activation_apply(context, *parts.affine.activation,
                            spatial_restore_format(biased, *parts.data_format));
}
