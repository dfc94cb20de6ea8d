/* A class's variant is its number of spatial axes. */
#include "nn/activation.h"
#include "nn/layers/affine.h"
#include "nn/layers/spatial.h"

DEFINE_OPTIONS(convolution, COH_CONVOLUTION_DEFAULTS);

static void map_convolution(coh_layer *self, config *c) {
    coh_convolution_options *options = self->options;
    const int rank = self->type->variant;
    config_int(c, "filters", &options->filters);
    config_ints(c, "kernel_size", options->kernel_size, rank);
    config_ints(c, "strides", options->strides, rank);
    spatial_map_padding(c, &options->padding);
    spatial_map_format(c, &options->data_format);
    config_ints(c, "dilation_rate", options->dilation_rate, rank);
    config_int(c, "groups", &options->groups);
    affine_map(self, c, AFFINE_OF(options));
}

static coh_status prepare_convolution(coh_layer *self) {
    static const int ones[3] = {1, 1, 1};
    coh_convolution_options *options = self->options;
    const int rank = self->type->variant;
    TRY(layer_expect_positive("filters", options->filters));
    TRY(layer_expect_positive("groups", options->groups));
    if (options->filters % options->groups)
        return coh_fail(COH_ERROR_ARGUMENT, "%d filters cannot form %d equal groups",
                        options->filters, options->groups);
    TRY(spatial_prepare_sizes("kernel_size", options->kernel_size, rank, NULL));
    TRY(spatial_prepare_sizes("strides", options->strides, rank, ones));
    TRY(spatial_prepare_sizes("dilation_rate", options->dilation_rate, rank, ones));
    bool is_strided = false, is_dilated = false;
    for (int axis = 0; axis < rank; axis++) {
        is_strided |= options->strides[axis] > 1;
        is_dilated |= options->dilation_rate[axis] > 1;
    }
    if (is_strided && is_dilated)
        return coh_fail(COH_ERROR_ARGUMENT, "strides and dilation_rate cannot both be above 1");
    TRY(spatial_check_padding(options->padding, rank == 1));
    TRY(spatial_check_format(options->data_format));
    return affine_prepare(self, AFFINE_OF(options));
}

static coh_status build_convolution(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    coh_convolution_options *options = self->options;
    const int rank = self->type->variant;
    const int channel_axis = options->data_format == COH_CHANNELS_FIRST ? 1 : rank + 1;
    int64_t channels = 0;
    TRY(layer_expect_rank(&inputs[0].shape, rank + 2));
    TRY(layer_fixed_extent(&inputs[0], channel_axis, &channels));
    if (channels % options->groups)
        return coh_fail(COH_ERROR_SHAPE, "%lld channels cannot form %d equal groups",
                        (long long)channels, options->groups);
    coh_shape kernel = {.rank = rank + 2};
    for (int axis = 0; axis < rank; axis++)
        kernel.dims[axis] = options->kernel_size[axis];
    kernel.dims[rank] = channels / options->groups;
    kernel.dims[rank + 1] = options->filters;
    TRY(affine_add_weights(self, AFFINE_OF(options), kernel, COH_SHAPE(options->filters)));

    coh_spec output = {COH_FLOAT32, {.rank = rank + 2}};
    for (int axis = 0; axis < rank + 2; axis++)
        output.shape.dims[axis] = axis == channel_axis ? options->filters : COH_ANY;
    return activation_build(self, options->activation, &output);
}

static void call_convolution(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                             coh_tensor *outputs) {
    coh_convolution_options *options = self->options;
    const coh_tensor x = spatial_channels_last(inputs[0], options->data_format);
    const coh_tensor kernel = layer_variable(self, 0);
    /* The op would take another multiple of the channels for another number of groups. */
    const int64_t channels = coh_dim(kernel, -2) * options->groups;
    if (coh_dim(x, -1) != channels) {
        coh_fail(COH_ERROR_SHAPE, "it was built for %lld channels", (long long)channels);
        return;
    }
    const coh_tensor product =
        coh_conv(x, kernel, .strides = {options->strides[0], options->strides[1]},
                 .dilation = {options->dilation_rate[0], options->dilation_rate[1]},
                 .padding = options->padding);
    const coh_tensor biased = affine_add_bias(self, AFFINE_OF(options), product);
    outputs[0] = activation_apply(context, options->activation,
                                  spatial_restore_format(biased, options->data_format));
}

static const layer_class classes[] = {
    {.name = "Conv2D",
     .variant = 2,
     .size = sizeof(coh_convolution_options),
     .defaults = &(const coh_convolution_options){COH_CONVOLUTION_DEFAULTS},
     .float_inputs = true,
     .map = map_convolution,
     .prepare = prepare_convolution,
     .build = build_convolution,
     .call = call_convolution},
};
DEFINE_LAYER_FAMILY(convolution, classes);
DEFINE_LAYER(conv2d, convolution, classes[0]);
