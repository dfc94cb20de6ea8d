/* The two layers that Keras's ConvNeXt defines for itself. */
#include "nn/layers/dropout.h"

#include <cohort/layers.h>

DEFINE_OPTIONS(stochastic_depth, .trainable = true);
DEFINE_OPTIONS(layer_scale, .trainable = true);

static void map_depth(coh_layer *self, config *c) {
    config_number(c, "drop_path_rate",
                  &((coh_stochastic_depth_options *)self->options)->drop_path_rate);
}

static coh_status prepare_depth(coh_layer *self) {
    const coh_stochastic_depth_options *options = self->options;
    return layer_expect_fraction("drop_path_rate", options->drop_path_rate);
}

static void call_depth(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    const coh_stochastic_depth_options *options = self->options;
    coh_shape rows = coh_shape_of(inputs[0]);
    for (int axis = 1; axis < rows.rank; axis++)
        rows.dims[axis] = 1;
    outputs[0] = dropout_apply(context, inputs[0], options->drop_path_rate, rows, 0);
}

typedef struct layer_scale {
    coh_layer_scale_options options;
    int features; /* 0 until a file or the input tells */
} layer_scale;

static void map_scale(coh_layer *self, config *c) {
    layer_scale *layer = self->options;
    config_number(c, "init_values", &layer->options.init_values);
    config_int(c, "projection_dim", &layer->features);
}

static coh_status build_scale(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    layer_scale *layer = self->options;
    int64_t features = layer->features;
    if (!features)
        TRY(layer_fixed_extent(&inputs[0], -1, &features));
    layer->features = (int)features;
    return layer_add_weight(self, "gamma", COH_SHAPE(features),
                            (coh_initializer){COH_CONSTANT, .value = layer->options.init_values},
                            (coh_regularizer){0});
}

static void call_scale(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)context;
    outputs[0] = coh_mul(inputs[0], layer_variable(self, 0));
}

#define CONVNEXT(NAME) \
    .name = (NAME), .home = "keras.src.applications.convnext", .float_inputs = true

static const layer_class classes[] = {
    {CONVNEXT("StochasticDepth"), .size = sizeof(coh_stochastic_depth_options), .map = map_depth,
     .prepare = prepare_depth, .call = call_depth},
    {CONVNEXT("LayerScale"), .size = sizeof(layer_scale), .map = map_scale, .build = build_scale,
     .call = call_scale},
};
DEFINE_LAYER_FAMILY(convnext, classes);
DEFINE_LAYER(stochastic_depth, stochastic_depth, classes[0]);
DEFINE_LAYER(layer_scale, layer_scale, classes[1]);
