/* Depthwise convolutions, alone or before a pointwise one. */
#include "nn/initializer.h"
#include "nn/layers/convolving.h"
#include "tensor/shape.h"

DEFINE_OPTIONS(depthwise_convolution, COH_DEPTHWISE_CONVOLUTION_DEFAULTS);
DEFINE_OPTIONS(separable_convolution, COH_SEPARABLE_CONVOLUTION_DEFAULTS);

/* Keras's kernel is [window..., channels, multiplier]: a grouped one, with a group per channel. */
static coh_tensor slide_depthwise(const coh_layer *self, convolving parts, coh_tensor x) {
    const coh_tensor kernel = layer_variable(self, 0);
    const int64_t channels = coh_dim(kernel, -2);
    const coh_shape grouped =
        convolving_kernel_shape(self, parts.kernel_size, 1, channels * coh_dim(kernel, -1));
    x = convolving_input(parts, x, channels);
    return convolving_slide(parts, x, coh_reshape(kernel, grouped));
}

static void map_depthwise(coh_layer *self, config *c) {
    coh_depthwise_convolution_options *options = self->options;
    config_int(c, "depth_multiplier", &options->depth_multiplier);
    convolving_map(self, c, CONVOLVING_OF(options, depthwise));
}

static coh_status prepare_depthwise(coh_layer *self) {
    coh_depthwise_convolution_options *options = self->options;
    TRY(layer_expect_positive("depth_multiplier", options->depth_multiplier));
    return convolving_prepare(self, CONVOLVING_OF(options, depthwise), false);
}

static coh_status build_depthwise(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    coh_depthwise_convolution_options *options = self->options;
    const convolving parts = CONVOLVING_OF(options, depthwise);
    int64_t channels = 0;
    TRY(convolving_channels(self, parts, &inputs[0], &channels));
    const coh_shape kernel =
        convolving_kernel_shape(self, options->kernel_size, channels, options->depth_multiplier);
    TRY(shape_check(&kernel, false));
    return convolving_add_weights(self, parts, "kernel", kernel,
                                  channels * options->depth_multiplier);
}

static void call_depthwise(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    coh_depthwise_convolution_options *options = self->options;
    const convolving parts = CONVOLVING_OF(options, depthwise);
    outputs[0] = convolving_output(context, parts, slide_depthwise(self, parts, inputs[0]));
}

static void map_separable(coh_layer *self, config *c) {
    coh_separable_convolution_options *options = self->options;
    config_int(c, "filters", &options->filters);
    config_int(c, "depth_multiplier", &options->depth_multiplier);
    weight_map(c, WEIGHT_OF(options, depthwise));
    convolving_map(self, c, CONVOLVING_OF(options, pointwise));
}

static coh_status prepare_separable(coh_layer *self) {
    coh_separable_convolution_options *options = self->options;
    TRY(layer_expect_positive("filters", options->filters));
    TRY(layer_expect_positive("depth_multiplier", options->depth_multiplier));
    TRY(initializer_prepare(self, &options->depthwise_initializer, COH_GLOROT_UNIFORM));
    return convolving_prepare(self, CONVOLVING_OF(options, pointwise), false);
}

static coh_status build_separable(coh_layer *self, const coh_spec *inputs, int count) {
    static const int point[3] = {1, 1, 1};
    (void)count;
    coh_separable_convolution_options *options = self->options;
    const convolving parts = CONVOLVING_OF(options, pointwise);
    int64_t channels = 0;
    TRY(convolving_channels(self, parts, &inputs[0], &channels));
    const coh_shape depthwise =
        convolving_kernel_shape(self, options->kernel_size, channels, options->depth_multiplier);
    TRY(weight_add(self, "depthwise_kernel", depthwise, WEIGHT_OF(options, depthwise)));
    const coh_shape pointwise = convolving_kernel_shape(
        self, point, channels * options->depth_multiplier, options->filters);
    return convolving_add_weights(self, parts, "pointwise_kernel", pointwise, options->filters);
}

static void call_separable(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    coh_separable_convolution_options *options = self->options;
    const convolving parts = CONVOLVING_OF(options, pointwise);
    const coh_tensor spread = slide_depthwise(self, parts, inputs[0]);
    outputs[0] = convolving_output(context, parts, coh_conv(spread, layer_variable(self, 1)));
}

#define CONVOLUTION(NAME, RANK, KIND, DEFAULTS)                                                  \
    {                                                                                            \
        .name = (NAME), .variant = (RANK), .size = sizeof(coh_##KIND##_convolution_options),     \
        .defaults = &(const coh_##KIND##_convolution_options){DEFAULTS}, .float_inputs = true,   \
        .map = map_##KIND, .prepare = prepare_##KIND, .build = build_##KIND, .call = call_##KIND \
    }

static const layer_class classes[] = {
    CONVOLUTION("DepthwiseConv1D", 1, depthwise, COH_DEPTHWISE_CONVOLUTION_DEFAULTS),
    CONVOLUTION("DepthwiseConv2D", 2, depthwise, COH_DEPTHWISE_CONVOLUTION_DEFAULTS),
    CONVOLUTION("SeparableConv1D", 1, separable, COH_SEPARABLE_CONVOLUTION_DEFAULTS),
    CONVOLUTION("SeparableConv2D", 2, separable, COH_SEPARABLE_CONVOLUTION_DEFAULTS),
};
DEFINE_LAYER_FAMILY(depthwise_convolution, classes);
DEFINE_LAYER(depthwise_conv1d, depthwise_convolution, classes[0]);
DEFINE_LAYER(depthwise_conv2d, depthwise_convolution, classes[1]);
DEFINE_LAYER(separable_conv1d, separable_convolution, classes[2]);
DEFINE_LAYER(separable_conv2d, separable_convolution, classes[3]);
