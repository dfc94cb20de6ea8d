/* The optimizers' rules. Each is a few plain elementwise ops in Keras's order of evaluation, which
 * a back end fuses into one pass over the weight. */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/model/settings.h"
#include "nn/optimizers/optimizer.h"

#include <strings.h>

DEFINE_OPTIONS(sgd, COH_SGD_DEFAULTS);
DEFINE_OPTIONS(adam, COH_ADAM_DEFAULTS);
DEFINE_OPTIONS(adamw, COH_ADAMW_DEFAULTS);
DEFINE_OPTIONS(rmsprop, COH_RMSPROP_DEFAULTS);
DEFINE_OPTIONS(adagrad, COH_ADAGRAD_DEFAULTS);

/* SGD */

static void map_sgd(config *c, optimizer_options *options) {
    config_number(c, "momentum", &options->sgd.momentum);
    config_bool(c, "nesterov", &options->sgd.nesterov);
}

static coh_status check_sgd(const char *owner, const optimizer_options *options) {
    return setting_in_range(owner, "momentum", options->sgd.momentum, 0, 1);
}

static slot_layout sgd_slots(const optimizer_options *options) {
    return (slot_layout){.count = options->sgd.momentum != 0};
}

static coh_tensor sgd_rule(const optimizer_options *options, coh_tensor rate, coh_tensor gradient,
                           coh_tensor weight, coh_tensor *slots) {
    const coh_sgd_options *sgd = &options->sgd;
    const coh_tensor step = coh_mul(gradient, rate);
    if (sgd->momentum == 0)
        return coh_sub(weight, step);
    const coh_tensor velocity = slots[0] = coh_sub(times(slots[0], sgd->momentum), step);
    if (sgd->nesterov)
        return coh_add(weight, coh_sub(times(velocity, sgd->momentum), step));
    return coh_add(weight, velocity);
}

static row_rule sgd_for_rows(const optimizer_options *options) {
    return (row_rule){.kind = options->sgd.momentum == 0 ? ROW_RULE_SGD : ROW_RULE_NONE};
}

/* Adam and AdamW */

static void map_adam(config *c, optimizer_options *options) {
    config_number(c, "beta_1", &options->adam.beta_1);
    config_number(c, "beta_2", &options->adam.beta_2);
    config_number(c, "epsilon", &options->adam.epsilon);
    config_bool(c, "amsgrad", &options->adam.amsgrad);
}

static coh_status check_beta(const char *owner, const char *name, double beta) {
    if (beta >= 0 && beta < 1)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "%s: %s must be at least 0 and below 1, not %g", owner,
                    name, beta);
}

static coh_status check_adam(const char *owner, const optimizer_options *options) {
    TRY(check_beta(owner, "beta_1", options->adam.beta_1));
    TRY(check_beta(owner, "beta_2", options->adam.beta_2));
    return setting_in_range(owner, "epsilon", options->adam.epsilon, 0, SETTING_UNBOUNDED);
}

static slot_layout adam_slots(const optimizer_options *options) {
    return (slot_layout){.count = 2 + options->adam.amsgrad, .alternating = 2};
}

static coh_tensor adam_step_size(const optimizer_options *options, coh_tensor rate,
                                 coh_tensor updates) {
    const coh_tensor first = one_minus(coh_pow(coh_scalar(options->adam.beta_1), updates));
    const coh_tensor second = one_minus(coh_pow(coh_scalar(options->adam.beta_2), updates));
    return coh_div(coh_mul(rate, coh_sqrt(second)), first);
}

static coh_tensor moved_toward(coh_tensor average, coh_tensor value, double beta) {
    return coh_add(average, times(coh_sub(value, average), 1 - beta));
}

static coh_tensor adam_rule(const optimizer_options *options, coh_tensor step_size,
                            coh_tensor gradient, coh_tensor weight, coh_tensor *slots) {
    const coh_adam_options *adam = &options->adam;
    const coh_tensor mean = slots[0] = moved_toward(slots[0], gradient, adam->beta_1);
    const coh_tensor step = coh_mul(mean, step_size);
    coh_tensor power = slots[1] = moved_toward(slots[1], coh_square(gradient), adam->beta_2);
    if (adam->amsgrad)
        power = slots[2] = coh_maximum(slots[2], power);
    return coh_sub(weight, coh_div(step, plus(coh_sqrt(power), adam->epsilon)));
}

static row_rule lazy_adam_for_rows(const optimizer_options *options) {
    const coh_adam_options *adam = &options->adam;
    return (row_rule){adam->amsgrad ? ROW_RULE_NONE : ROW_RULE_LAZY_ADAM, (float)adam->epsilon,
                      (float)(1 - adam->beta_1), (float)(1 - adam->beta_2), 0};
}

/* RMSprop */

static void map_rmsprop(config *c, optimizer_options *options) {
    config_number(c, "rho", &options->rmsprop.rho);
    config_number(c, "momentum", &options->rmsprop.momentum);
    config_number(c, "epsilon", &options->rmsprop.epsilon);
    config_bool(c, "centered", &options->rmsprop.centered);
}

static coh_status check_rmsprop(const char *owner, const optimizer_options *options) {
    TRY(setting_in_range(owner, "rho", options->rmsprop.rho, 0, 1));
    TRY(setting_in_range(owner, "momentum", options->rmsprop.momentum, 0, 1));
    return setting_positive(owner, "epsilon", options->rmsprop.epsilon);
}

/* The mean square, then the momentum and the mean if they are used. */
static slot_layout rmsprop_slots(const optimizer_options *options) {
    return (slot_layout){.count = 1 + (options->rmsprop.momentum > 0) + options->rmsprop.centered};
}

static coh_tensor blended(coh_tensor average, coh_tensor value, double rho) {
    const coh_tensor kept = times(average, rho);
    return coh_add(kept, times(value, 1 - rho));
}

static coh_tensor scaled_by_root(coh_tensor gradient, coh_tensor rate, coh_tensor power,
                                 double epsilon) {
    const coh_tensor step = coh_mul(gradient, rate);
    return coh_div(step, coh_sqrt(plus(power, epsilon)));
}

static coh_tensor rmsprop_rule(const optimizer_options *options, coh_tensor rate,
                               coh_tensor gradient, coh_tensor weight, coh_tensor *slots) {
    const coh_rmsprop_options *rms = &options->rmsprop;
    coh_tensor power = slots[0] = blended(slots[0], coh_square(gradient), rms->rho);
    if (rms->centered) {
        coh_tensor *mean = &slots[rmsprop_slots(options).count - 1];
        *mean = blended(*mean, gradient, rms->rho);
        power = coh_sub(power, coh_square(*mean));
    }
    coh_tensor step = scaled_by_root(gradient, rate, power, rms->epsilon);
    if (rms->momentum > 0)
        step = slots[1] = coh_add(times(slots[1], rms->momentum), step);
    return coh_sub(weight, step);
}

/* Adagrad */

static void map_adagrad(config *c, optimizer_options *options) {
    config_number(c, "initial_accumulator_value", &options->adagrad.initial_accumulator_value);
    config_number(c, "epsilon", &options->adagrad.epsilon);
}

static coh_status check_adagrad(const char *owner, const optimizer_options *options) {
    TRY(setting_in_range(owner, "initial_accumulator_value",
                         options->adagrad.initial_accumulator_value, 0, SETTING_UNBOUNDED));
    return setting_in_range(owner, "epsilon", options->adagrad.epsilon, 0, SETTING_UNBOUNDED);
}

static slot_layout adagrad_slots(const optimizer_options *options) {
    return (slot_layout){.count = 1, .initial = options->adagrad.initial_accumulator_value};
}

static coh_tensor adagrad_rule(const optimizer_options *options, coh_tensor rate,
                               coh_tensor gradient, coh_tensor weight, coh_tensor *slots) {
    slots[0] = coh_add(slots[0], coh_square(gradient));
    return coh_sub(weight, scaled_by_root(gradient, rate, slots[0], options->adagrad.epsilon));
}

static row_rule adagrad_for_rows(const optimizer_options *options) {
    return (row_rule){ROW_RULE_ADAGRAD, .epsilon = (float)options->adagrad.epsilon};
}

enum { SGD, ADAM, ADAMW, RMSPROP, ADAGRAD, LAZY_ADAM };

/* clang-format off */
static const optimizer_class classes[] = {
    [SGD] = {"SGD", "sgd", {.sgd = {COH_SGD_DEFAULTS}},
             map_sgd, check_sgd, sgd_slots, NULL, sgd_rule, sgd_for_rows, false},
    [ADAM] = {"Adam", "adam", {.adam = {COH_ADAM_DEFAULTS}},
              map_adam, check_adam, adam_slots, adam_step_size, adam_rule, NULL, false},
    [ADAMW] = {"AdamW", "adamw", {.adam = {COH_ADAMW_DEFAULTS}},
               map_adam, check_adam, adam_slots, adam_step_size, adam_rule, NULL, false},
    [RMSPROP] = {"RMSprop", "rmsprop", {.rmsprop = {COH_RMSPROP_DEFAULTS}},
                 map_rmsprop, check_rmsprop, rmsprop_slots, NULL, rmsprop_rule, NULL, false},
    [ADAGRAD] = {"Adagrad", "adagrad", {.adagrad = {COH_ADAGRAD_DEFAULTS}},
                 map_adagrad, check_adagrad, adagrad_slots, NULL, adagrad_rule, adagrad_for_rows,
                 false},
    /* Keras has none, so in its files this is an Adam of that name. */
    [LAZY_ADAM] = {"Adam", "lazy_adam", {.adam = {COH_ADAM_DEFAULTS}},
                   map_adam, check_adam, adam_slots, adam_step_size, adam_rule, lazy_adam_for_rows,
                   true},
};
/* clang-format on */

const optimizer_class *optimizer_class_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (!strcasecmp(name, classes[i].name))
            return &classes[i];
    return NULL;
}

const char *coh_optimizer_name_at(int index) {
    return index >= 0 && index < (int)COUNT_OF(classes) ? classes[index].name : NULL;
}

static coh_optimizer *made_by_user(int kind, optimizer_options options) {
    /* A schedule that failed must not pass for none. */
    if (!options.common.schedule && coh_error_status() != COH_OK) {
        error_invalid("the schedule");
        return NULL;
    }
    return optimizer_new(&classes[kind], &options);
}

coh_optimizer *coh_sgd_with(const coh_sgd_options *options) {
    return made_by_user(SGD, (optimizer_options){.sgd = sgd_options(options)});
}

coh_optimizer *coh_adam_with(const coh_adam_options *options) {
    return made_by_user(ADAM, (optimizer_options){.adam = adam_options(options)});
}

coh_optimizer *coh_lazy_adam_with(const coh_adam_options *options) {
    return made_by_user(LAZY_ADAM, (optimizer_options){.adam = adam_options(options)});
}

coh_optimizer *coh_adamw_with(const coh_adamw_options *options) {
    return made_by_user(ADAMW, (optimizer_options){.adam = adamw_options(options)});
}

coh_optimizer *coh_rmsprop_with(const coh_rmsprop_options *options) {
    return made_by_user(RMSPROP, (optimizer_options){.rmsprop = rmsprop_options(options)});
}

coh_optimizer *coh_adagrad_with(const coh_adagrad_options *options) {
    return made_by_user(ADAGRAD, (optimizer_options){.adagrad = adagrad_options(options)});
}
