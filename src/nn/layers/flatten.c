#include "nn/layers/spatial.h"
#include "tensor/shape.h"

DEFINE_OPTIONS(flatten, .trainable = true);

static void map_flatten(coh_layer *self, config *c) {
    spatial_map_format(c, &((coh_flatten_options *)self->options)->data_format);
}

static coh_status prepare_flatten(coh_layer *self) {
    return spatial_check_format(((const coh_flatten_options *)self->options)->data_format);
}

static void call_flatten(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)context;
    const coh_flatten_options *options = self->options;
    const coh_shape shape = coh_shape_of(inputs[0]);
    const coh_tensor x =
        shape.rank > 2 ? spatial_channels_last(inputs[0], options->data_format) : inputs[0];
    outputs[0] = coh_reshape(x, COH_SHAPE(coh_dim(x, 0), shape_span(&shape, 1, shape.rank)));
}

static const layer_class classes[] = {
    {.name = "Flatten",
     .size = sizeof(coh_flatten_options),
     .map = map_flatten,
     .prepare = prepare_flatten,
     .call = call_flatten},
};
DEFINE_LAYER_FAMILY(flatten, classes);
DEFINE_LAYER(flatten, flatten, classes[0]);
