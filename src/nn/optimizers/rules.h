/* What the files of update rules share. A rule is plain ops in Keras's order of evaluation. If they
 * are elementwise, a back end fuses them into one pass over the weight. */
#ifndef COHORT_NN_OPTIMIZERS_RULES_H
#define COHORT_NN_OPTIMIZERS_RULES_H

#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/model/settings.h"
#include "nn/optimizers/optimizer.h"

/* Two forms of a moving average, which round differently. */

static inline coh_tensor moved_toward(coh_tensor average, coh_tensor value, double beta) {
    return coh_add(average, times(coh_sub(value, average), 1 - beta));
}

static inline coh_tensor blended(coh_tensor average, coh_tensor value, double rho) {
    const coh_tensor kept = times(average, rho);
    return coh_add(kept, times(value, 1 - rho));
}

/* 1 - beta^updates, by which an average that started at zero falls short. */
static inline coh_tensor bias_correction(double beta, const rule_step *now) {
    return one_minus(coh_pow(coh_scalar(beta), now->updates));
}

static inline coh_tensor adam_step_size(const rule_step *now, double beta_1, double beta_2) {
    const coh_tensor first = bias_correction(beta_1, now), second = bias_correction(beta_2, now);
    return coh_div(coh_mul(now->rate, coh_sqrt(second)), first);
}

static inline coh_status check_amount(const char *owner, const char *name, double value) {
    return setting_in_range(owner, name, value, 0, SETTING_UNBOUNDED);
}

static inline coh_status check_beta(const char *owner, const char *name, double beta) {
    if (beta >= 0 && beta < 1)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "%s: %s must be at least 0 and below 1, not %g", owner,
                    name, beta);
}

/* Two slots for each weight, which Keras lists together. */
slot_layout two_slots(const optimizer_options *options, coh_tensor variable);
void map_moments(config *c, optimizer_options *options);
coh_status check_moments(const char *owner, const optimizer_options *options);

/* Defines coh_NAME_with, whose coh_TYPE_options go into that member of optimizer_options. */
#define DEFINE_OPTIMIZER(name, kind, type, member)                                                \
    coh_optimizer *coh_##name##_with(const coh_##type##_options *options) {                       \
        return optimizer_from_user(kind, (optimizer_options){.member = type##_options(options)}); \
    }

#endif
