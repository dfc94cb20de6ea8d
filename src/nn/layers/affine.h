/* What Dense, the convolutions and their kin share: a kernel, a bias and an activation. The kernel
 * is their first weight, and the bias their last. */
#ifndef COHORT_NN_LAYERS_AFFINE_H
#define COHORT_NN_LAYERS_AFFINE_H

#include "nn/layer.h"

typedef struct affine {
    coh_activation *activation;
    bool *use_bias;
    coh_initializer *kernel_initializer, *bias_initializer;
    coh_regularizer *kernel_regularizer, *bias_regularizer;
} affine;

/* The fields of those names in any struct of options. */
#define AFFINE_OF(options)                                                                  \
    ((affine){&(options)->activation, &(options)->use_bias, &(options)->kernel_initializer, \
              &(options)->bias_initializer, &(options)->kernel_regularizer,                 \
              &(options)->bias_regularizer})

void affine_map(coh_layer *self, config *c, affine parts);
coh_status affine_prepare(coh_layer *self, affine parts);
coh_status affine_add_weights(coh_layer *self, affine parts, coh_shape kernel, coh_shape bias);
/* Adds the bias, if there is one, along the last axes. */
coh_tensor affine_add_bias(const coh_layer *self, affine parts, coh_tensor product);

#endif
