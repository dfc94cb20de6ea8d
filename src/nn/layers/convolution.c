#include "nn/layers/convolving.h"
#include "nn/layers/lora.h"

DEFINE_OPTIONS(convolution, COH_CONVOLUTION_DEFAULTS);

static void map_convolution(coh_layer *self, config *c) {
    coh_convolution_options *options = self->options;
    config_int(c, "filters", &options->filters);
    config_int(c, "groups", &options->groups);
    convolving_map(self, c, CONVOLVING_OF(options, kernel));
}

static coh_status prepare_convolution(coh_layer *self) {
    coh_convolution_options *options = self->options;
    TRY(layer_expect_positive("filters", options->filters));
    TRY(layer_expect_positive("groups", options->groups));
    if (options->filters % options->groups)
        return coh_fail(COH_ERROR_ARGUMENT, "%d filters cannot form %d equal groups",
                        options->filters, options->groups);
    TRY(convolving_prepare(self, CONVOLVING_OF(options, kernel), self->type->variant == 1));
    return convolving_check_dilation(self, CONVOLVING_OF(options, kernel));
}

static coh_status build_convolution(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    coh_convolution_options *options = self->options;
    const convolving parts = CONVOLVING_OF(options, kernel);
    int64_t channels = 0;
    TRY(convolving_channels(self, parts, &inputs[0], &channels));
    if (channels % options->groups)
        return coh_fail(COH_ERROR_SHAPE, "%lld channels cannot form %d equal groups",
                        (long long)channels, options->groups);
    const coh_shape kernel = convolving_kernel_shape(self, options->kernel_size,
                                                     channels / options->groups, options->filters);
    return convolving_add_weights(self, parts, "kernel", kernel, options->filters);
}

static void call_convolution(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                             coh_tensor *outputs) {
    coh_convolution_options *options = self->options;
    const convolving parts = CONVOLVING_OF(options, kernel);
    const coh_tensor kernel = lora_merged(self);
    const coh_tensor x = convolving_input(parts, inputs[0], coh_dim(kernel, -2) * options->groups);
    outputs[0] = convolving_output(context, parts, convolving_slide(parts, x, kernel));
}

#define CONVOLUTION(NAME, RANK)                                                              \
    {                                                                                        \
        .name = (NAME), .variant = (RANK), .size = sizeof(coh_convolution_options),          \
        .defaults = &(const coh_convolution_options){COH_CONVOLUTION_DEFAULTS},              \
        .float_inputs = true, .takes_lora = true, .map = map_convolution,                    \
        .prepare = prepare_convolution, .build = build_convolution, .call = call_convolution \
    }

static const layer_class classes[] = {
    CONVOLUTION("Conv1D", 1),
    CONVOLUTION("Conv2D", 2),
    CONVOLUTION("Conv3D", 3),
};
DEFINE_LAYER_FAMILY(convolution, classes);
DEFINE_LAYER(conv1d, convolution, classes[0]);
DEFINE_LAYER(conv2d, convolution, classes[1]);
DEFINE_LAYER(conv3d, convolution, classes[2]);
