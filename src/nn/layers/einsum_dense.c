#include "graph/einsum.h"
#include "nn/activation.h"
#include "nn/layers/affine.h"
#include "nn/layers/lists.h"
#include "nn/layers/lora.h"

#include <limits.h>
#include <string.h>

DEFINE_OPTIONS(einsum_dense, .trainable = true);

typedef struct einsum_dense {
    coh_einsum_dense_options options;
    char *equation, *bias_axes; /* the copies that the options point to, once prepared */
} einsum_dense;

enum { INPUT, KERNEL, OUTPUT };

static affine affine_parts(coh_einsum_dense_options *options) {
    return (affine){&options->activation, NULL, WEIGHT_OF(options, kernel),
                    WEIGHT_OF(options, bias)};
}

static void map_output_shape(config *c, int *extents) {
    coh_shape shape = {.rank = list_length(extents)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = extents[i];
    if (c->writing && shape.rank == 0)
        list_map(c, "output_shape", extents);
    else
        config_shape(c, "output_shape", &shape);
    for (int i = 0; !c->writing && i < shape.rank; i++) {
        if (i == COH_MAX_LIST || shape.dims[i] == 0 || shape.dims[i] > INT_MAX)
            config_refuse_value(c, "output_shape");
        else
            extents[i] = (int)shape.dims[i];
    }
}

static void map_einsum_dense(coh_layer *self, config *c) {
    coh_einsum_dense_options *options = self->options;
    config_text(c, "equation", &options->equation);
    map_output_shape(c, options->output_shape);
    config_text(c, "bias_axes", &options->bias_axes);
    affine_map(self, c, affine_parts(options));
    config_require(c, "quantization_config", "null");
}

static coh_status prepare_einsum_dense(coh_layer *self) {
    einsum_dense *layer = self->options;
    coh_einsum_dense_options *options = &layer->options;
    if (!options->equation || !strstr(options->equation, "->"))
        return coh_fail(COH_ERROR_ARGUMENT, "it needs an equation such as \"ab,bc->ac\"");
    options->equation = layer->equation = memory_copy_text(options->equation);
    if (options->bias_axes) {
        options->bias_axes = layer->bias_axes = memory_copy_text(options->bias_axes);
        TRY(layer->bias_axes ? COH_OK : COH_ERROR_MEMORY);
    }
    return layer->equation ? affine_prepare(self, affine_parts(options)) : COH_ERROR_MEMORY;
}

static void destroy_einsum_dense(coh_layer *self) {
    einsum_dense *layer = self->options;
    memory_free(layer->equation);
    memory_free(layer->bias_axes);
}

/* An axis that the input has too takes its extent from there. */
static coh_status find_output_shape(const int *given, const einsum_labels *labels,
                                    const coh_shape *input, coh_shape *output) {
    *output = (coh_shape){.rank = (int)strlen(labels[OUTPUT].text)};
    int used = 0;
    for (int axis = 0; axis < output->rank; axis++) {
        const char label = labels[OUTPUT].text[axis];
        const int source = einsum_axis(&labels[INPUT], label);
        int64_t wanted = COH_ANY;
        if (axis > 0 && !einsum_is_elided(label) && used++ < list_length(given))
            wanted = given[used - 1];
        output->dims[axis] = source >= 0 ? input->dims[source] : wanted;
        if (wanted != COH_ANY && wanted != output->dims[axis])
            return coh_fail(COH_ERROR_SHAPE, "output_shape and the input differ along '%c'", label);
    }
    if (used != list_length(given))
        return coh_fail(COH_ERROR_SHAPE, "output_shape needs %d extents, and has %d", used,
                        list_length(given));
    return COH_OK;
}

static coh_status add_kernel(coh_layer *self, const einsum_labels *labels, const coh_shape *input,
                             const coh_shape *output) {
    coh_einsum_dense_options *options = self->options;
    coh_shape shape = {0};
    coh_axes summed = {0}, kept = {0};
    for (const char *at = labels[KERNEL].text; *at; at++) {
        const int from = einsum_axis(&labels[INPUT], *at), to = einsum_axis(&labels[OUTPUT], *at);
        const int64_t extent = to >= 0 ? output->dims[to] : from >= 0 ? input->dims[from] : COH_ANY;
        if (extent < 0)
            return coh_fail(COH_ERROR_SHAPE, "the kernel's axis '%c' needs a fixed length", *at);
        coh_axes *fan = to >= 0 ? &kept : &summed;
        fan->axes[fan->count++] = shape.rank;
        shape.dims[shape.rank++] = extent;
    }
    coh_initializer initializer = options->kernel_initializer;
    if (!initializer.input_axes.count || !initializer.output_axes.count) {
        initializer.input_axes = summed;
        initializer.output_axes = kept;
    }
    weight_parts kernel = WEIGHT_OF(options, kernel);
    kernel.initializer = &initializer;
    return weight_add(self, "kernel", shape, kernel);
}

/* It starts at the first of its axes, and has length 1 along any other after that. */
static coh_status add_bias(coh_layer *self, const einsum_labels *labels, const coh_shape *output) {
    coh_einsum_dense_options *options = self->options;
    for (const char *at = options->bias_axes; *at; at++) {
        const int axis = einsum_is_elided(*at) ? -1 : einsum_axis(labels, *at);
        if (axis < 0 || output->dims[axis] < 0)
            return coh_fail(COH_ERROR_SHAPE, "the bias's '%c' is no output axis of fixed length",
                            *at);
    }
    coh_shape shape = {0};
    for (int axis = (int)strcspn(labels->text, options->bias_axes); axis < output->rank; axis++)
        shape.dims[shape.rank++] =
            strchr(options->bias_axes, labels->text[axis]) ? output->dims[axis] : 1;
    return weight_add(self, "bias", shape, WEIGHT_OF(options, bias));
}

static coh_status build_einsum_dense(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    const coh_einsum_dense_options *options = self->options;
    const coh_shape *input = &inputs[0].shape;
    einsum_labels labels[3];
    const error_mark mark = error_mark_now();
    einsum_parse(options->equation, (int[]){input->rank, -1}, 2, labels);
    error_add_context(mark, "equation \"%.80s\"", options->equation);
    TRY(error_since(mark));
    coh_spec output = {.dtype = COH_FLOAT32};
    TRY(find_output_shape(options->output_shape, labels, input, &output.shape));
    TRY(add_kernel(self, labels, input, &output.shape));
    if (options->bias_axes)
        TRY(add_bias(self, &labels[OUTPUT], &output.shape));
    return activation_build(self, options->activation, &output);
}

static void call_einsum_dense(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                              coh_tensor *outputs) {
    const coh_einsum_dense_options *options = self->options;
    coh_tensor y = coh_einsum(options->equation, (coh_tensor[]){inputs[0], lora_merged(self)}, 2);
    if (options->bias_axes)
        y = coh_add(y, layer_variable(self, 1));
    outputs[0] = activation_apply(context, options->activation, y);
}

static const layer_class classes[] = {
    {.name = "EinsumDense",
     .size = sizeof(einsum_dense),
     .float_inputs = true,
     .takes_lora = true,
     .map = map_einsum_dense,
     .prepare = prepare_einsum_dense,
     .build = build_einsum_dense,
     .call = call_einsum_dense,
     .destroy = destroy_einsum_dense},
};
DEFINE_LAYER_FAMILY(einsum_dense, classes);
DEFINE_LAYER(einsum_dense, einsum_dense, classes[0]);
