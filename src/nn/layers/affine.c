#include "nn/layers/affine.h"

#include "nn/activation.h"
#include "nn/initializer.h"
#include "nn/regularizer.h"

void affine_map(coh_layer *self, config *c, affine parts) {
    activation_map(self, c, "activation", parts.activation);
    config_bool(c, "use_bias", parts.use_bias);
    initializer_map(c, "kernel_initializer", parts.kernel_initializer);
    initializer_map(c, "bias_initializer", parts.bias_initializer);
    regularizer_map(c, "kernel_regularizer", parts.kernel_regularizer);
    regularizer_map(c, "bias_regularizer", parts.bias_regularizer);
    config_require(c, "kernel_constraint", "null");
    config_require(c, "bias_constraint", "null");
}

coh_status affine_prepare(coh_layer *self, affine parts) {
    TRY(initializer_prepare(self, parts.kernel_initializer, COH_GLOROT_UNIFORM));
    return initializer_prepare(self, parts.bias_initializer, COH_ZEROS);
}

coh_status affine_add_weights(coh_layer *self, affine parts, coh_shape kernel, coh_shape bias) {
    TRY(layer_add_weight(self, "kernel", kernel, *parts.kernel_initializer,
                         *parts.kernel_regularizer));
    if (!*parts.use_bias)
        return COH_OK;
    return layer_add_weight(self, "bias", bias, *parts.bias_initializer, *parts.bias_regularizer);
}

coh_tensor affine_add_bias(const coh_layer *self, affine parts, coh_tensor product) {
    return *parts.use_bias ? coh_add(product, layer_variable(self, self->weights.count - 1))
                           : product;
}
