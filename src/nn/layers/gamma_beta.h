/* The learned scale and offset of the normalization layers. They are a layer's first weights. */
#ifndef COHORT_NN_LAYERS_GAMMA_BETA_H
#define COHORT_NN_LAYERS_GAMMA_BETA_H

#include "nn/layers/affine.h"

typedef struct gamma_beta {
    double *epsilon;
    bool *scale, *center;
    weight_parts gamma, beta;
} gamma_beta;

/* The fields of COH_GAMMA_BETA_OPTIONS in any struct of options. */
#define GAMMA_BETA_OF(options)                                                \
    ((gamma_beta){&(options)->epsilon, &(options)->scale, &(options)->center, \
                  WEIGHT_OF(options, gamma), WEIGHT_OF(options, beta)})

void gamma_beta_map(config *c, gamma_beta parts);
coh_status gamma_beta_prepare(coh_layer *self, gamma_beta parts);
coh_status gamma_beta_add_weights(coh_layer *self, gamma_beta parts, coh_shape shape);

/* Here `axes` has a bit for each axis of the input along which a weight varies. */

/* The shape of such a weight. */
coh_status shape_along(const coh_spec *input, unsigned axes, coh_shape *shape);
/* The weight, made to broadcast to x. Fails if x has other extents along those axes. */
coh_tensor spread_along(coh_tensor weight, coh_tensor x, unsigned axes);

/* 1 / sqrt(variance + epsilon) */
coh_tensor gamma_beta_inverse_deviation(gamma_beta parts, coh_tensor variance);
/* These two multiply by gamma and add beta, if there is one. The extents are those of `input`. */
coh_tensor gamma_beta_scale(const coh_layer *self, gamma_beta parts, coh_tensor x, coh_tensor input,
                            unsigned axes);
coh_tensor gamma_beta_shift(const coh_layer *self, gamma_beta parts, coh_tensor x, unsigned axes);

#endif
