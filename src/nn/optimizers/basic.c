/* SGD, RMSprop, Adagrad, Adadelta and FTRL. */
#include "nn/optimizers/rules.h"

DEFINE_OPTIONS(sgd, COH_SGD_DEFAULTS);
DEFINE_OPTIONS(rmsprop, COH_RMSPROP_DEFAULTS);
DEFINE_OPTIONS(adagrad, COH_ADAGRAD_DEFAULTS);
DEFINE_OPTIONS(adadelta, COH_ADADELTA_DEFAULTS);
DEFINE_OPTIONS(ftrl, COH_FTRL_DEFAULTS);

/* SGD */

static void map_sgd(config *c, optimizer_options *options) {
    config_number(c, "momentum", &options->sgd.momentum);
    config_bool(c, "nesterov", &options->sgd.nesterov);
}

static coh_status check_sgd(const char *owner, const optimizer_options *options) {
    return setting_in_range(owner, "momentum", options->sgd.momentum, 0, 1);
}

static slot_layout sgd_slots(const optimizer_options *options, coh_tensor variable) {
    (void)variable;
    return (slot_layout){.count = options->sgd.momentum != 0};
}

static coh_tensor sgd_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                           coh_tensor *slots) {
    const coh_sgd_options *sgd = &now->options->sgd;
    const coh_tensor step = coh_mul(gradient, now->rate);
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
static slot_layout rmsprop_slots(const optimizer_options *options, coh_tensor variable) {
    (void)variable;
    return (slot_layout){.count = 1 + (options->rmsprop.momentum > 0) + options->rmsprop.centered};
}

static coh_tensor scaled_by_root(coh_tensor gradient, coh_tensor rate, coh_tensor power,
                                 double epsilon) {
    const coh_tensor step = coh_mul(gradient, rate);
    return coh_div(step, coh_sqrt(plus(power, epsilon)));
}

static coh_tensor rmsprop_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                               coh_tensor *slots) {
    const coh_rmsprop_options *rms = &now->options->rmsprop;
    coh_tensor power = slots[0] = blended(slots[0], coh_square(gradient), rms->rho);
    if (rms->centered) {
        coh_tensor *mean = &slots[1 + (rms->momentum > 0)];
        *mean = blended(*mean, gradient, rms->rho);
        power = coh_sub(power, coh_square(*mean));
    }
    coh_tensor step = scaled_by_root(gradient, now->rate, power, rms->epsilon);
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

static slot_layout adagrad_slots(const optimizer_options *options, coh_tensor variable) {
    (void)variable;
    return (slot_layout){.count = 1, .initial = options->adagrad.initial_accumulator_value};
}

static coh_tensor adagrad_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                               coh_tensor *slots) {
    slots[0] = coh_add(slots[0], coh_square(gradient));
    return coh_sub(weight,
                   scaled_by_root(gradient, now->rate, slots[0], now->options->adagrad.epsilon));
}

static row_rule adagrad_for_rows(const optimizer_options *options) {
    return (row_rule){ROW_RULE_ADAGRAD, .epsilon = (float)options->adagrad.epsilon};
}

/* Adadelta */

static void map_adadelta(config *c, optimizer_options *options) {
    config_number(c, "rho", &options->adadelta.rho);
    config_number(c, "epsilon", &options->adadelta.epsilon);
}

static coh_status check_adadelta(const char *owner, const optimizer_options *options) {
    TRY(setting_in_range(owner, "rho", options->adadelta.rho, 0, 1));
    return setting_positive(owner, "epsilon", options->adadelta.epsilon);
}

static coh_tensor adadelta_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                                coh_tensor *slots) {
    const double rho = now->options->adadelta.rho, epsilon = now->options->adadelta.epsilon;
    slots[0] = blended(slots[0], coh_square(gradient), rho);
    const coh_tensor delta =
        scaled_by_root(gradient, coh_sqrt(plus(slots[1], epsilon)), slots[0], epsilon);
    slots[1] = blended(slots[1], coh_square(delta), rho);
    return coh_sub(weight, coh_mul(delta, now->rate));
}

/* FTRL */

static void map_ftrl(config *c, optimizer_options *options) {
    coh_ftrl_options *ftrl = &options->ftrl;
    config_number(c, "learning_rate_power", &ftrl->learning_rate_power);
    config_number(c, "initial_accumulator_value", &ftrl->initial_accumulator_value);
    config_number(c, "l1_regularization_strength", &ftrl->l1_regularization_strength);
    config_number(c, "l2_regularization_strength", &ftrl->l2_regularization_strength);
    config_number(c, "l2_shrinkage_regularization_strength",
                  &ftrl->l2_shrinkage_regularization_strength);
    config_number(c, "beta", &ftrl->beta);
}

static coh_status check_ftrl(const char *owner, const optimizer_options *options) {
    const coh_ftrl_options *ftrl = &options->ftrl;
    TRY(check_amount(owner, "minus learning_rate_power", -ftrl->learning_rate_power));
    TRY(check_amount(owner, "initial_accumulator_value", ftrl->initial_accumulator_value));
    TRY(check_amount(owner, "l1_regularization_strength", ftrl->l1_regularization_strength));
    TRY(check_amount(owner, "l2_regularization_strength", ftrl->l2_regularization_strength));
    TRY(check_amount(owner, "l2_shrinkage_regularization_strength",
                     ftrl->l2_shrinkage_regularization_strength));
    return check_amount(owner, "beta", ftrl->beta);
}

static slot_layout ftrl_slots(const optimizer_options *options, coh_tensor variable) {
    (void)variable;
    return (slot_layout){2, 2, .initial = options->ftrl.initial_accumulator_value};
}

static coh_tensor ftrl_scale(const coh_ftrl_options *ftrl, coh_tensor squares) {
    return ftrl->learning_rate_power == -0.5
               ? coh_sqrt(squares)
               : coh_pow(squares, coh_scalar(-ftrl->learning_rate_power));
}

static coh_tensor ftrl_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                            coh_tensor *slots) {
    const coh_ftrl_options *ftrl = &now->options->ftrl;
    const coh_tensor before = ftrl_scale(ftrl, slots[0]);
    slots[0] = coh_add(slots[0], coh_square(gradient));
    const coh_tensor after = ftrl_scale(ftrl, slots[0]);
    const coh_tensor shrunk =
        coh_add(gradient, times(weight, 2 * ftrl->l2_shrinkage_regularization_strength));
    const coh_tensor growth = coh_div(coh_sub(after, before), now->rate);
    slots[1] = coh_add(slots[1], coh_sub(shrunk, coh_mul(growth, weight)));
    const double l1 = ftrl->l1_regularization_strength;
    const coh_tensor pull = coh_sub(coh_clip(slots[1], coh_scalar(-l1), coh_scalar(l1)), slots[1]);
    return coh_div(pull, plus(coh_div(plus(after, ftrl->beta), now->rate),
                              2 * ftrl->l2_regularization_strength));
}

enum { SGD, RMSPROP, ADAGRAD, ADADELTA, FTRL };

/* clang-format off */
const optimizer_class basic_optimizers[] = {
    {"SGD", "sgd", {.sgd = {COH_SGD_DEFAULTS}},
     map_sgd, check_sgd, sgd_slots, sgd_rule, .for_rows = sgd_for_rows},
    {"RMSprop", "rmsprop", {.rmsprop = {COH_RMSPROP_DEFAULTS}},
     map_rmsprop, check_rmsprop, rmsprop_slots, .rule = rmsprop_rule},
    {"Adagrad", "adagrad", {.adagrad = {COH_ADAGRAD_DEFAULTS}},
     map_adagrad, check_adagrad, adagrad_slots, adagrad_rule, .for_rows = adagrad_for_rows},
    {"Adadelta", "adadelta", {.adadelta = {COH_ADADELTA_DEFAULTS}},
     map_adadelta, check_adadelta, two_slots, .rule = adadelta_rule},
    {"Ftrl", "ftrl", {.ftrl = {COH_FTRL_DEFAULTS}},
     map_ftrl, check_ftrl, ftrl_slots, .rule = ftrl_rule},
    {0},
};
/* clang-format on */

DEFINE_OPTIMIZER(sgd, &basic_optimizers[SGD], sgd, sgd)
DEFINE_OPTIMIZER(rmsprop, &basic_optimizers[RMSPROP], rmsprop, rmsprop)
DEFINE_OPTIMIZER(adagrad, &basic_optimizers[ADAGRAD], adagrad, adagrad)
DEFINE_OPTIMIZER(adadelta, &basic_optimizers[ADADELTA], adadelta, adadelta)
DEFINE_OPTIMIZER(ftrl, &basic_optimizers[FTRL], ftrl, ftrl)
