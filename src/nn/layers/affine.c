#include "nn/layers/affine.h"

#include "nn/activation.h"
#include "nn/constraint.h"
#include "nn/initializer.h"
#include "nn/regularizer.h"

void weight_map(config *c, weight_parts parts) {
    char key[64];
    snprintf(key, sizeof key, "%s_initializer", parts.stem);
    initializer_map(c, key, parts.initializer);
    snprintf(key, sizeof key, "%s_regularizer", parts.stem);
    regularizer_map(c, key, parts.regularizer);
    snprintf(key, sizeof key, "%s_constraint", parts.stem);
    constraint_map(c, key, parts.constraint);
}

coh_status weight_add(coh_layer *self, const char *name, coh_shape shape, weight_parts parts) {
    TRY(layer_add_weight(self, name, shape, *parts.initializer, *parts.regularizer));
    return constraint_attach(layer_variable(self, self->weights.count - 1), *parts.constraint);
}

void affine_map(coh_layer *self, config *c, affine parts) {
    activation_map(self, c, "activation", parts.activation);
    if (parts.use_bias)
        config_bool(c, "use_bias", parts.use_bias);
    weight_map(c, parts.kernel);
    weight_map(c, parts.bias);
}

coh_status affine_prepare(coh_layer *self, affine parts) {
    TRY(initializer_prepare(self, parts.kernel.initializer, COH_GLOROT_UNIFORM));
    return initializer_prepare(self, parts.bias.initializer, COH_ZEROS);
}

coh_status affine_add_weights(coh_layer *self, affine parts, const char *kernel_name,
                              coh_shape kernel, coh_shape bias) {
    TRY(weight_add(self, kernel_name, kernel, parts.kernel));
    return *parts.use_bias ? weight_add(self, "bias", bias, parts.bias) : COH_OK;
}

coh_tensor affine_add_bias(const coh_layer *self, affine parts, coh_tensor product) {
    return *parts.use_bias ? coh_add(product, layer_variable(self, layer_saved_count(self) - 1))
                           : product;
}
