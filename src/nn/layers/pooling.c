/* A class's variant is its number of spatial axes. */
#include "nn/layers/spatial.h"

DEFINE_OPTIONS(pooling, .trainable = true);

static void map_pooling(coh_layer *self, config *c) {
    coh_pooling_options *options = self->options;
    config_ints(c, "pool_size", options->pool_size, self->type->variant);
    spatial_map_padding(c, &options->padding);
    config_ints(c, "strides", options->strides, self->type->variant);
    spatial_map_format(c, &options->data_format);
}

static coh_status prepare_pooling(coh_layer *self) {
    static const int twos[3] = {2, 2, 2};
    coh_pooling_options *options = self->options;
    const int rank = self->type->variant;
    TRY(spatial_prepare_sizes("pool_size", options->pool_size, rank, twos));
    TRY(spatial_prepare_sizes("strides", options->strides, rank, options->pool_size));
    TRY(spatial_check_padding(options->padding, false));
    return spatial_check_format(options->data_format);
}

static void call_max_pooling(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                             coh_tensor *outputs) {
    (void)context;
    const coh_pooling_options *options = self->options;
    const coh_shape shape = coh_shape_of(inputs[0]);
    if (layer_expect_rank(&shape, self->type->variant + 2) != COH_OK)
        return;
    const coh_tensor pooled = coh_max_pool(spatial_channels_last(inputs[0], options->data_format),
                                           .window = {options->pool_size[0], options->pool_size[1]},
                                           .strides = {options->strides[0], options->strides[1]},
                                           .padding = options->padding);
    outputs[0] = spatial_restore_format(pooled, options->data_format);
}

static const layer_class classes[] = {
    {.name = "MaxPooling2D",
     .variant = 2,
     .size = sizeof(coh_pooling_options),
     .float_inputs = true,
     .map = map_pooling,
     .prepare = prepare_pooling,
     .call = call_max_pooling},
};
DEFINE_LAYER_FAMILY(pooling, classes);
DEFINE_LAYER(max_pooling2d, pooling, classes[0]);
