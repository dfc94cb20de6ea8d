/* What a layer tells any optimizer about one of its weights. Optimizers are given bare variables,
 * so this is the variable's attachment. */
#ifndef COHORT_NN_WEIGHT_SETTINGS_H
#define COHORT_NN_WEIGHT_SETTINGS_H

#include "tensor/tensor.h"

#include <cohort/layer.h>

typedef struct weight_settings {
    object base;
    coh_constraint constraint;       /* checked, and with its defaults filled in */
    struct coh_optimizer *optimizer; /* an embedding's own, which its layer holds; or NULL */
} weight_settings;

/* All zeros for a tensor that has none. */
static inline const weight_settings *weight_settings_of(coh_tensor variable) {
    static const weight_settings none;
    const tensor *self = coh_is_valid(variable) ? tensor_get(variable) : NULL;
    return self && self->kind == TENSOR_VARIABLE && self->attachment ? self->attachment : &none;
}

/* Makes them if need be. NULL on failure. */
static inline weight_settings *weight_settings_to_change(coh_tensor variable) {
    tensor *self = tensor_get(variable);
    if (self && !self->attachment)
        self->attachment = object_new(sizeof(weight_settings), NULL);
    return self ? self->attachment : NULL;
}

#endif
