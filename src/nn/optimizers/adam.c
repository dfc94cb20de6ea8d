/* Adam, and the elementwise rules that keep moments as it does. */
#include "nn/optimizers/rules.h"

DEFINE_OPTIONS(adam, COH_ADAM_DEFAULTS);
DEFINE_OPTIONS(adamw, COH_ADAMW_DEFAULTS);
DEFINE_OPTIONS(lion, COH_LION_DEFAULTS);
DEFINE_OPTIONS(schedule_free_adamw, COH_SCHEDULE_FREE_ADAMW_DEFAULTS);

slot_layout two_slots(const optimizer_options *options, coh_tensor variable) {
    (void)options, (void)variable;
    return (slot_layout){.count = 2, .alternating = 2};
}

static void map_betas(config *c, optimizer_options *options) {
    config_number(c, "beta_1", &options->adam.beta_1);
    config_number(c, "beta_2", &options->adam.beta_2);
}

void map_moments(config *c, optimizer_options *options) {
    map_betas(c, options);
    config_number(c, "epsilon", &options->adam.epsilon);
}

static coh_status check_adam(const char *owner, const optimizer_options *options) {
    TRY(check_beta(owner, "beta_1", options->adam.beta_1));
    TRY(check_beta(owner, "beta_2", options->adam.beta_2));
    return check_amount(owner, "epsilon", options->adam.epsilon);
}

coh_status check_moments(const char *owner, const optimizer_options *options) {
    if (options->adam.amsgrad)
        return coh_fail(COH_ERROR_ARGUMENT, "%s has no option amsgrad", owner);
    return check_adam(owner, options);
}

/* Adam and AdamW */

static void map_adam(config *c, optimizer_options *options) {
    map_moments(c, options);
    config_bool(c, "amsgrad", &options->adam.amsgrad);
}

static slot_layout adam_slots(const optimizer_options *options, coh_tensor variable) {
    (void)variable;
    return (slot_layout){.count = 2 + options->adam.amsgrad, .alternating = 2};
}

static void prepare_adam(rule_step *now) {
    now->rate = adam_step_size(now, now->options->adam.beta_1, now->options->adam.beta_2);
}

static coh_tensor adam_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                            coh_tensor *slots) {
    const coh_adam_options *adam = &now->options->adam;
    const coh_tensor mean = slots[0] = moved_toward(slots[0], gradient, adam->beta_1);
    const coh_tensor step = coh_mul(mean, now->rate);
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

/* Nadam */

static coh_tensor nadam_momentum(const rule_step *now, coh_tensor updates) {
    const coh_tensor warmth = one_minus(times(coh_pow(coh_scalar(0.96), updates), 0.5));
    return times(warmth, now->options->adam.beta_1);
}

/* The factors are those of the mean, of the gradient and of the mean square. */
static void prepare_nadam(rule_step *now) {
    const coh_tensor present = nadam_momentum(now, now->updates);
    const coh_tensor next = nadam_momentum(now, plus(now->updates, 1));
    now->product = coh_mul(now->product, present);
    now->factors[0] = coh_div(next, one_minus(coh_mul(now->product, next)));
    now->factors[1] = coh_div(one_minus(present), one_minus(now->product));
    now->factors[2] = bias_correction(now->options->adam.beta_2, now);
}

static coh_tensor nadam_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                             coh_tensor *slots) {
    const coh_adam_options *adam = &now->options->adam;
    slots[0] = moved_toward(slots[0], gradient, adam->beta_1);
    slots[1] = moved_toward(slots[1], coh_square(gradient), adam->beta_2);
    const coh_tensor ahead =
        coh_add(coh_mul(slots[0], now->factors[0]), coh_mul(gradient, now->factors[1]));
    const coh_tensor size = plus(coh_sqrt(coh_div(slots[1], now->factors[2])), adam->epsilon);
    return coh_sub(weight, coh_div(coh_mul(ahead, now->rate), size));
}

/* Adamax */

static void prepare_adamax(rule_step *now) {
    now->rate = coh_div(now->rate, bias_correction(now->options->adam.beta_1, now));
}

static coh_tensor adamax_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                              coh_tensor *slots) {
    const coh_adam_options *adam = &now->options->adam;
    slots[0] = moved_toward(slots[0], gradient, adam->beta_1);
    slots[1] = coh_maximum(times(slots[1], adam->beta_2), coh_abs(gradient));
    return coh_sub(weight, coh_div(coh_mul(slots[0], now->rate), plus(slots[1], adam->epsilon)));
}

/* Lion */

static slot_layout lion_slots(const optimizer_options *options, coh_tensor variable) {
    (void)options, (void)variable;
    return (slot_layout){.count = 1};
}

static coh_tensor lion_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                            coh_tensor *slots) {
    const coh_tensor direction = coh_sign(blended(slots[0], gradient, now->options->adam.beta_1));
    slots[0] = blended(slots[0], gradient, now->options->adam.beta_2);
    return coh_sub(weight, coh_mul(direction, now->rate));
}

/* Schedule-free AdamW, as Keras computes it on TensorFlow. There it reads the fast sequence, which
 * is the first slot, only after its update. So beta_1 cancels out, and the weight is the running
 * mean of that sequence. */

static void map_schedule_free(config *c, optimizer_options *options) {
    config_number(c, "beta_1", &options->schedule_free.beta_1);
    config_number(c, "beta_2", &options->schedule_free.beta_2);
    config_number(c, "epsilon", &options->schedule_free.epsilon);
    config_int(c, "warmup_steps", &options->schedule_free.warmup_steps);
}

static coh_status check_schedule_free(const char *owner, const optimizer_options *options) {
    TRY(setting_positive(owner, "beta_1", options->schedule_free.beta_1));
    TRY(check_beta(owner, "beta_2", options->schedule_free.beta_2));
    return check_amount(owner, "epsilon", options->schedule_free.epsilon);
}

static void prepare_schedule_free(rule_step *now) {
    const coh_schedule_free_adamw_options *own = &now->options->schedule_free;
    if (own->warmup_steps > 0)
        now->rate =
            coh_mul(now->rate, coh_minimum(over(now->updates, own->warmup_steps), coh_scalar(1)));
    now->factors[0] = bias_correction(own->beta_2, now);
    now->factors[1] = coh_equal(now->updates, coh_scalar(1));
}

static coh_tensor schedule_free_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                                     coh_tensor *slots) {
    const coh_schedule_free_adamw_options *own = &now->options->schedule_free;
    const coh_tensor fast = coh_where(now->factors[1], now->variable, slots[0]);
    slots[1] = moved_toward(slots[1], coh_square(gradient), own->beta_2);
    const coh_tensor size = plus(coh_sqrt(coh_div(slots[1], now->factors[0])), own->epsilon);
    slots[0] = coh_sub(fast, coh_div(coh_mul(gradient, now->rate), size));
    return coh_add(weight, coh_div(coh_sub(slots[0], weight), now->updates));
}

enum { ADAM, ADAMW, LAZY_ADAM, NADAM, ADAMAX, LION, SCHEDULE_FREE_ADAMW };

/* clang-format off */
const optimizer_class adam_optimizers[] = {
    {"Adam", "adam", {.adam = {COH_ADAM_DEFAULTS}},
     map_adam, check_adam, adam_slots, adam_rule, .prepare = prepare_adam},
    {"AdamW", "adamw", {.adam = {COH_ADAMW_DEFAULTS}},
     map_adam, check_adam, adam_slots, adam_rule, .prepare = prepare_adam},
    /* Keras has none, so in its files this is an Adam of that name. */
    {"Adam", "lazy_adam", {.adam = {COH_ADAM_DEFAULTS}},
     map_adam, check_adam, adam_slots, adam_rule, prepare_adam, lazy_adam_for_rows, .is_lazy = true},
    {"Nadam", "nadam", {.adam = {COH_ADAM_DEFAULTS}},
     map_moments, check_moments, two_slots, nadam_rule, prepare_nadam, .keeps_product = true},
    {"Adamax", "adamax", {.adam = {COH_ADAM_DEFAULTS}},
     map_moments, check_moments, two_slots, adamax_rule, .prepare = prepare_adamax},
    {"Lion", "lion", {.adam = {COH_LION_DEFAULTS}},
     map_betas, check_moments, lion_slots, .rule = lion_rule},
    {"ScheduleFreeAdamW", "schedule_free_adamw", {.schedule_free = {COH_SCHEDULE_FREE_ADAMW_DEFAULTS}},
     map_schedule_free, check_schedule_free, two_slots, schedule_free_rule,
     .prepare = prepare_schedule_free},
    {0},
};
/* clang-format on */

DEFINE_OPTIMIZER(adam, &adam_optimizers[ADAM], adam, adam)
DEFINE_OPTIMIZER(adamw, &adam_optimizers[ADAMW], adamw, adam)
DEFINE_OPTIMIZER(lazy_adam, &adam_optimizers[LAZY_ADAM], adam, adam)
DEFINE_OPTIMIZER(nadam, &adam_optimizers[NADAM], adam, adam)
DEFINE_OPTIMIZER(adamax, &adam_optimizers[ADAMAX], adam, adam)
DEFINE_OPTIMIZER(lion, &adam_optimizers[LION], lion, adam)
DEFINE_OPTIMIZER(schedule_free_adamw, &adam_optimizers[SCHEDULE_FREE_ADAMW], schedule_free_adamw,
                 schedule_free)
DEFINE_OPTIMIZER(lamb, optimizer_class_named("lamb"), adam, adam)
