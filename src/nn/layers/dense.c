#include "nn/activation.h"
#include "nn/layers/affine.h"
#include "nn/layers/lora.h"

#include <cohort/layers.h>

DEFINE_OPTIONS(dense, COH_DENSE_DEFAULTS);

static void map_dense(coh_layer *self, config *c) {
    coh_dense_options *options = self->options;
    config_int(c, "units", &options->units);
    affine_map(self, c, AFFINE_OF(options));
    config_require(c, "quantization_config", "null");
}

static coh_status prepare_dense(coh_layer *self) {
    coh_dense_options *options = self->options;
    TRY(layer_expect_positive("units", options->units));
    return affine_prepare(self, AFFINE_OF(options));
}

static coh_status build_dense(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    coh_dense_options *options = self->options;
    int64_t features = 0;
    TRY(layer_fixed_extent(&inputs[0], -1, &features));
    TRY(affine_add_weights(self, AFFINE_OF(options), "kernel", COH_SHAPE(features, options->units),
                           COH_SHAPE(options->units)));
    coh_spec output = {COH_FLOAT32, inputs[0].shape};
    output.shape.dims[output.shape.rank - 1] = options->units;
    return activation_build(self, options->activation, &output);
}

static void call_dense(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    coh_dense_options *options = self->options;
    coh_tensor product = coh_matmul(inputs[0], layer_variable(self, 0));
    if (self->lora_rank)
        product = coh_add(product, lora_expand(self, coh_matmul(inputs[0], lora_first(self))));
    outputs[0] = activation_apply(context, options->activation,
                                  affine_add_bias(self, AFFINE_OF(options), product));
}

static const layer_class classes[] = {
    {.name = "Dense",
     .size = sizeof(coh_dense_options),
     .defaults = &(const coh_dense_options){COH_DENSE_DEFAULTS},
     .float_inputs = true,
     .takes_float64 = true,
     .takes_lora = true,
     .mask_rule = MASK_KEPT,
     .map = map_dense,
     .prepare = prepare_dense,
     .build = build_dense,
     .call = call_dense},
};
DEFINE_LAYER_FAMILY(dense, classes);
DEFINE_LAYER(dense, dense, classes[0]);
