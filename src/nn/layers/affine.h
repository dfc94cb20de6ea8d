/* What Dense, the convolutions and their kin share: a kernel, a bias and an activation. The bias is
 * their last saved weight. */
#ifndef COHORT_NN_LAYERS_AFFINE_H
#define COHORT_NN_LAYERS_AFFINE_H

#include "nn/layer.h"

/* The options of one weight, whose config keys start with `stem`. */
typedef struct weight_parts {
    const char *stem;
    coh_initializer *initializer;
    coh_regularizer *regularizer;
    coh_constraint *constraint;
} weight_parts;

/* The fields STEM_initializer, STEM_regularizer and STEM_constraint of any struct of options. */
#define WEIGHT_OF(options, stem)                                                           \
    ((weight_parts){#stem, &(options)->stem##_initializer, &(options)->stem##_regularizer, \
                    &(options)->stem##_constraint})

void weight_map(config *c, weight_parts parts);
coh_status weight_add(coh_layer *self, const char *name, coh_shape shape, weight_parts parts);

typedef struct affine {
    coh_activation *activation;
    bool *use_bias; /* NULL if another option decides */
    weight_parts kernel, bias;
} affine;

/* The fields of those names in any struct of options. */
#define AFFINE_OF(options) AFFINE_WITH_STEM(options, kernel)
#define AFFINE_WITH_STEM(options, stem)                                               \
    ((affine){&(options)->activation, &(options)->use_bias, WEIGHT_OF(options, stem), \
              WEIGHT_OF(options, bias)})

void affine_map(coh_layer *self, config *c, affine parts);
coh_status affine_prepare(coh_layer *self, affine parts);
coh_status affine_add_weights(coh_layer *self, affine parts, const char *kernel_name,
                              coh_shape kernel, coh_shape bias);
/* Adds the bias, if there is one, along the last axes. */
coh_tensor affine_add_bias(const coh_layer *self, affine parts, coh_tensor product);

#endif
