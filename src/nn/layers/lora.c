#include "nn/layers/lora.h"

#include "base/random.h"
#include "nn/arithmetic.h"
#include "nn/initializer.h"
#include "nn/weight_settings.h"

#include <math.h>

void lora_map(coh_layer *self, config *c) {
    if (c->writing && !self->lora_rank)
        return;
    config_int(c, "lora_rank", &self->lora_rank);
    /* Early versions of Keras lack this option. */
    if (!c->writing || self->lora_alpha != self->lora_rank)
        config_number(c, "lora_alpha", &self->lora_alpha);
}

coh_status lora_add_weights(coh_layer *self) {
    const layer_weight base = self->weights.items[0];
    TRY(layer_expect_positive("lora_rank", self->lora_rank));
    if (weight_settings_of(base.variable)->constraint.kind)
        return coh_fail(COH_ERROR_ARGUMENT, "LoRA cannot keep a constraint on '%s'",
                        coh_variable_name(base.variable));
    self->lora_alpha = self->lora_alpha != 0 ? self->lora_alpha : self->lora_rank;
    coh_shape shapes[2] = {coh_shape_of(base.variable)};
    if (shapes[0].rank < 2)
        return coh_fail(COH_ERROR_SHAPE, "LoRA needs a kernel of at least two axes");
    shapes[1] = COH_SHAPE(self->lora_rank, coh_dim(base.variable, -1));
    shapes[0].dims[shapes[0].rank - 1] = self->lora_rank;
    for (int i = 0; i < 2; i++) {
        char name[64];
        snprintf(name, sizeof name, "lora_%s_%c", base.name, "ab"[i]);
        TRY(layer_add_weight(self, name, shapes[i],
                             (coh_initializer){.kind = i ? COH_ZEROS : COH_HE_UNIFORM},
                             base.regularizer));
        self->weights.items[self->weights.count - 1].is_unsaved = true;
    }
    self->weights.items[0].trainable = false;
    return COH_OK;
}

coh_tensor lora_first(const coh_layer *self) {
    return layer_variable(self, self->weights.count - 2);
}

coh_tensor lora_expand(const coh_layer *self, coh_tensor thin) {
    return coh_matmul(times(thin, self->lora_alpha / self->lora_rank),
                      layer_variable(self, self->weights.count - 1));
}

coh_tensor lora_merged(const coh_layer *self) {
    const coh_tensor base = layer_variable(self, 0);
    return self->lora_rank ? coh_add(base, lora_expand(self, lora_first(self))) : base;
}

static coh_status enable_on(coh_layer *self, int rank, double alpha, uint64_t key) {
    self->lora_rank = rank;
    self->lora_alpha = alpha != 0 ? alpha : rank;
    if (!self->is_built)
        return COH_OK;
    const size_t before = self->weights.count;
    coh_status status = lora_add_weights(self);
    for (size_t i = before; i < self->weights.count && status == COH_OK; i++)
        status = initializer_apply(&self->weights.items[i], key);
    if (status != COH_OK) {
        layer_drop_weights(self, before);
        self->weights.items[0].trainable = true;
        self->lora_rank = 0;
    }
    return status;
}

static coh_status enable_inside(coh_layer *self, int rank, double alpha, int *found) {
    if (self->type->takes_lora && !self->lora_rank)
        TRY(enable_on(self, rank, alpha, random_fold(coh_seed(), (uint64_t)(*found)++)));
    for (size_t i = 0; i < self->sublayers.count; i++)
        TRY(enable_inside(self->sublayers.items[i].layer, rank, alpha, found));
    return COH_OK;
}

coh_status coh_layer_enable_lora(coh_layer *layer, int rank, double alpha) {
    if (!layer)
        return error_invalid("the layer");
    if (rank < 1 || !isfinite(alpha))
        return coh_fail(COH_ERROR_ARGUMENT, "LoRA needs a rank of at least 1 and a finite alpha");
    int found = 0;
    const coh_status status = IN_SCOPE(enable_inside(layer, rank, alpha, &found));
    if (status != COH_OK || found)
        return status;
    return coh_fail(COH_ERROR_ARGUMENT,
                    "'%s' has no dense, convolution or embedding layer that lacks LoRA",
                    coh_layer_name(layer));
}
