/* Pooling to a given size, one axis after the other. A class's variant is its number of spatial
 * axes. Cell i of n covers the input from floor(i * length / n) to ceil((i + 1) * length / n). */
#include "nn/arithmetic.h"
#include "nn/layers/spatial.h"
#include "tensor/shape.h"

DEFINE_OPTIONS(adaptive_pooling, .trainable = true);

typedef struct adaptive_pooling {
    coh_adaptive_pooling_options options;
    bool takes_max;
} adaptive_pooling;

static void map_adaptive(coh_layer *self, config *c) {
    coh_adaptive_pooling_options *options = self->options;
    config_ints(c, "output_size", options->output_size, self->type->variant);
    spatial_map_format(c, &options->data_format);
}

static coh_status prepare_adaptive(coh_layer *self) {
    coh_adaptive_pooling_options *options = self->options;
    TRY(spatial_prepare_sizes("output_size", options->output_size, self->type->variant, NULL));
    return spatial_check_format(options->data_format);
}

static coh_tensor pool_axis(coh_tensor x, int axis, int64_t count, bool takes_max) {
    const coh_shape shape = coh_shape_of(x);
    const int64_t length = shape.dims[axis];
    if (length % count == 0) {
        coh_shape windows = shape_insert(&shape, axis, count);
        windows.dims[axis + 1] = length / count;
        return (takes_max ? coh_max : coh_mean)(coh_reshape(x, windows), COH_AXES(axis + 1));
    }
    /* All windows get the same width. A shorter one repeats its last cell, which a mean skips. */
    const coh_tensor cells = coh_scalar((double)count);
    const coh_tensor edges =
        times(coh_cast(coh_expand_dims(coh_range(count), 1), COH_INT64), (double)length);
    const coh_tensor last = coh_floor_div(plus(edges, (double)length - 1), cells);
    const coh_tensor places =
        coh_add(coh_floor_div(edges, cells), coh_cast(coh_range(length / count + 2), COH_INT64));
    const coh_tensor windows = coh_gather(x, coh_minimum(places, last), axis);
    if (takes_max)
        return coh_max(windows, COH_AXES(axis + 1));
    coh_tensor shares = as_float(coh_less_equal(places, last));
    shares = coh_div(shares, coh_sum(shares, COH_KEPT_AXES(1)));
    for (int later = axis + 1; later < shape.rank; later++)
        shares = coh_expand_dims(shares, -1);
    return coh_sum(coh_mul(windows, shares), COH_AXES(axis + 1));
}

static void call_adaptive(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                          coh_tensor *outputs) {
    (void)context;
    const adaptive_pooling *layer = self->options;
    if (spatial_check_input(self, inputs[0]) != COH_OK)
        return;
    coh_tensor x = inputs[0];
    for (int i = 0; i < self->type->variant && coh_is_valid(x); i++)
        x = pool_axis(x, spatial_first_axis(layer->options.data_format) + i,
                      layer->options.output_size[i], layer->takes_max);
    outputs[0] = x;
}

#define ADAPTIVE(NAME, RANK, TAKES_MAX)                                                        \
    {                                                                                          \
        .name = (NAME), .variant = (RANK), .size = sizeof(adaptive_pooling),                   \
        .defaults = &(const adaptive_pooling){.takes_max = (TAKES_MAX)}, .float_inputs = true, \
        .map = map_adaptive, .prepare = prepare_adaptive, .call = call_adaptive                \
    }

static const layer_class classes[] = {
    ADAPTIVE("AdaptiveMaxPooling1D", 1, true),      ADAPTIVE("AdaptiveMaxPooling2D", 2, true),
    ADAPTIVE("AdaptiveMaxPooling3D", 3, true),      ADAPTIVE("AdaptiveAveragePooling1D", 1, false),
    ADAPTIVE("AdaptiveAveragePooling2D", 2, false), ADAPTIVE("AdaptiveAveragePooling3D", 3, false),
};
DEFINE_LAYER_FAMILY(adaptive_pooling, classes);
DEFINE_LAYER(adaptive_max_pooling1d, adaptive_pooling, classes[0]);
DEFINE_LAYER(adaptive_max_pooling2d, adaptive_pooling, classes[1]);
DEFINE_LAYER(adaptive_max_pooling3d, adaptive_pooling, classes[2]);
DEFINE_LAYER(adaptive_average_pooling1d, adaptive_pooling, classes[3]);
DEFINE_LAYER(adaptive_average_pooling2d, adaptive_pooling, classes[4]);
DEFINE_LAYER(adaptive_average_pooling3d, adaptive_pooling, classes[5]);
