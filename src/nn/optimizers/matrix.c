/* The rules that look at a whole weight: LAMB, Adafactor and Muon. */
#include "nn/optimizers/rules.h"

#include <math.h>
#include <string.h>

DEFINE_OPTIONS(adafactor, COH_ADAFACTOR_DEFAULTS);
DEFINE_OPTIONS(muon, COH_MUON_DEFAULTS);

static coh_tensor norm_of(coh_tensor x) {
    return coh_sqrt(sum_of_all(coh_square(x)));
}

/* LAMB */

static void prepare_lamb(rule_step *now) {
    now->factors[0] = bias_correction(now->options->adam.beta_1, now);
    now->factors[1] = bias_correction(now->options->adam.beta_2, now);
}

static coh_tensor lamb_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                            coh_tensor *slots) {
    const coh_adam_options *adam = &now->options->adam;
    slots[0] = moved_toward(slots[0], gradient, adam->beta_1);
    slots[1] = moved_toward(slots[1], coh_square(gradient), adam->beta_2);
    const coh_tensor size = plus(coh_sqrt(coh_div(slots[1], now->factors[1])), adam->epsilon);
    const coh_tensor update = coh_div(coh_div(slots[0], now->factors[0]), size);
    const coh_tensor of_weight = norm_of(weight), of_update = norm_of(update);
    const coh_tensor trust =
        coh_where(coh_greater(coh_minimum(of_weight, of_update), coh_scalar(0)),
                  coh_div(of_weight, of_update), coh_scalar(1));
    return coh_sub(weight, coh_mul(update, coh_mul(trust, now->rate)));
}

/* Adafactor */

static void map_adafactor(config *c, optimizer_options *options) {
    coh_adafactor_options *own = &options->adafactor;
    config_number(c, "beta_2_decay", &own->beta_2_decay);
    config_number(c, "epsilon_1", &own->epsilon_1);
    config_number(c, "epsilon_2", &own->epsilon_2);
    config_number(c, "clip_threshold", &own->clip_threshold);
    config_bool(c, "relative_step", &own->relative_step);
}

static coh_status check_adafactor(const char *owner, const optimizer_options *options) {
    const coh_adafactor_options *own = &options->adafactor;
    TRY(check_amount(owner, "minus beta_2_decay", -own->beta_2_decay));
    TRY(check_amount(owner, "epsilon_1", own->epsilon_1));
    TRY(check_amount(owner, "epsilon_2", own->epsilon_2));
    return setting_positive(owner, "clip_threshold", own->clip_threshold);
}

static slot_layout adafactor_slots(const optimizer_options *options, coh_tensor variable) {
    (void)options, (void)variable;
    return (slot_layout){.count = 3, .alternating = 3, .is_factored = true};
}

/* Keras caps the rate whatever relative_step says. The factor is the weight of the new squares. */
static void prepare_adafactor(rule_step *now) {
    now->rate = coh_minimum(now->rate, coh_rsqrt(now->updates));
    now->factors[0] = coh_pow(now->updates, coh_scalar(now->options->adafactor.beta_2_decay));
}

static coh_tensor root_mean_square(coh_tensor x) {
    return coh_sqrt(coh_mean(coh_square(x), COH_ALL_AXES));
}

static coh_tensor mixed_in(const rule_step *now, coh_tensor average, coh_tensor value) {
    return coh_add(coh_mul(average, one_minus(now->factors[0])), coh_mul(value, now->factors[0]));
}

static coh_tensor adafactor_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                                 coh_tensor *slots) {
    const coh_adafactor_options *own = &now->options->adafactor;
    const coh_tensor squares = plus(coh_square(gradient), own->epsilon_1);
    if (coh_rank(weight) < 2) {
        slots[2] = mixed_in(now, slots[2], squares);
    } else {
        slots[0] = mixed_in(now, slots[0], coh_mean(squares, COH_AXES(-1)));
        slots[1] = mixed_in(now, slots[1], coh_mean(squares, COH_AXES(-2)));
        const coh_tensor shares = coh_div(slots[0], coh_mean(slots[0], COH_KEPT_AXES(-1)));
        slots[2] = coh_mul(coh_expand_dims(shares, -1), coh_expand_dims(slots[1], -2));
    }
    /* The product underflows where a whole row and a whole column have no gradient. */
    const coh_tensor update =
        coh_div(gradient, coh_sqrt(coh_maximum(slots[2], coh_scalar(FLT_MIN))));
    const coh_tensor excess = over(root_mean_square(update), own->clip_threshold);
    const coh_tensor scale = coh_maximum(root_mean_square(weight), coh_scalar(own->epsilon_2));
    return coh_sub(weight, coh_mul(update, coh_div(coh_mul(scale, now->rate),
                                                   coh_maximum(excess, coh_scalar(1)))));
}

/* Muon */

static void map_muon(config *c, optimizer_options *options) {
    coh_muon_options *own = &options->muon;
    config_number(c, "adam_beta_1", &own->adam_beta_1);
    config_number(c, "adam_beta_2", &own->adam_beta_2);
    config_number(c, "epsilon", &own->epsilon);
    config_number(c, "muon_a", &own->muon_a);
    config_number(c, "muon_b", &own->muon_b);
    config_number(c, "muon_c", &own->muon_c);
    config_number(c, "adam_lr_ratio", &own->adam_lr_ratio);
    config_number(c, "momentum", &own->momentum);
    config_int(c, "ns_steps", &own->ns_steps);
    config_bool(c, "nesterov", &own->nesterov);
    config_bool(c, "exclude_embeddings", &own->exclude_embeddings);
    name_patterns_map(c, "exclude_layers", &options->excluded);
    config_optional_number(c, "adam_weight_decay", &own->adam_weight_decay, 0);
    config_optional_number(c, "rms_rate", &own->rms_rate, 0);
}

static coh_status check_muon(const char *owner, const optimizer_options *options) {
    const coh_muon_options *own = &options->muon;
    TRY(check_beta(owner, "adam_beta_1", own->adam_beta_1));
    TRY(check_beta(owner, "adam_beta_2", own->adam_beta_2));
    TRY(check_amount(owner, "epsilon", own->epsilon));
    TRY(check_amount(owner, "adam_lr_ratio", own->adam_lr_ratio));
    TRY(check_amount(owner, "adam_weight_decay", own->adam_weight_decay));
    TRY(check_amount(owner, "rms_rate", own->rms_rate));
    TRY(setting_in_range(owner, "momentum", own->momentum, 0, 1));
    return setting_in_range(owner, "ns_steps", own->ns_steps, 0, 100);
}

static bool is_left_to_adam(const optimizer_options *options, coh_tensor variable) {
    return coh_rank(variable) != 2 || name_patterns_match(&options->excluded, variable) ||
           (options->muon.exclude_embeddings &&
            (tensor_get(variable)->is_embedding ||
             strcasestr(coh_variable_name(variable), "embedding")));
}

static slot_layout muon_slots(const optimizer_options *options, coh_tensor variable) {
    return (slot_layout){.count = 1 + is_left_to_adam(options, variable), .alternating = 2};
}

static double muon_decay(const optimizer_options *options, coh_tensor variable) {
    return is_left_to_adam(options, variable) ? options->muon.adam_weight_decay
                                              : options->muon.weight_decay;
}

static void prepare_muon(rule_step *now) {
    const coh_muon_options *own = &now->options->muon;
    now->factors[0] =
        times(adam_step_size(now, own->adam_beta_1, own->adam_beta_2), own->adam_lr_ratio);
}

/* Newton-Schulz steps bring all singular values near 1. The Gram matrix is of the shorter side. */
static coh_tensor orthogonalized(const coh_muon_options *own, coh_tensor x) {
    const bool is_tall = coh_dim(x, 0) > coh_dim(x, 1);
    x = coh_div(x, plus(norm_of(x), 1e-7));
    for (int i = 0; i < own->ns_steps; i++) {
        const coh_tensor gram = coh_matmul_transposed(x, x, is_tall, !is_tall);
        const coh_tensor factor =
            coh_add(times(gram, own->muon_b), times(coh_matmul(gram, gram), own->muon_c));
        x = coh_add(times(x, own->muon_a), is_tall ? coh_matmul(x, factor) : coh_matmul(factor, x));
    }
    return x;
}

static coh_tensor muon_rule(const rule_step *now, coh_tensor gradient, coh_tensor weight,
                            coh_tensor *slots) {
    const coh_muon_options *own = &now->options->muon;
    if (is_left_to_adam(now->options, now->variable)) {
        slots[0] = moved_toward(slots[0], gradient, own->adam_beta_1);
        slots[1] = moved_toward(slots[1], coh_square(gradient), own->adam_beta_2);
        return coh_sub(weight, coh_div(coh_mul(slots[0], now->factors[0]),
                                       plus(coh_sqrt(slots[1]), own->epsilon)));
    }
    slots[0] = coh_add(times(slots[0], own->momentum), gradient);
    const coh_tensor ahead =
        own->nesterov ? coh_add(gradient, times(slots[0], own->momentum)) : slots[0];
    const double longest = fmax((double)coh_dim(weight, 0), (double)coh_dim(weight, 1));
    const coh_tensor size = times(now->rate, own->rms_rate > 0 ? sqrt(longest) * own->rms_rate : 1);
    return coh_sub(weight, coh_mul(orthogonalized(own, ahead), size));
}

enum { LAMB, ADAFACTOR, MUON };

/* clang-format off */
const optimizer_class matrix_optimizers[] = {
    {"Lamb", "lamb", {.adam = {COH_ADAM_DEFAULTS}}, map_moments, check_moments, two_slots,
     lamb_rule, prepare_lamb, .needs_whole_weights = true},
    {"Adafactor", "adafactor", {.adafactor = {COH_ADAFACTOR_DEFAULTS}}, map_adafactor,
     check_adafactor, adafactor_slots, adafactor_rule, prepare_adafactor,
     .needs_whole_weights = true},
    {"Muon", "muon", {.muon = {COH_MUON_DEFAULTS}}, map_muon, check_muon, muon_slots, muon_rule,
     prepare_muon, .needs_whole_weights = true, .decay = muon_decay},
    {0},
};
/* clang-format on */

DEFINE_OPTIMIZER(adafactor, &matrix_optimizers[ADAFACTOR], adafactor, adafactor)

coh_optimizer *coh_muon_with(const coh_muon_options *options) {
    optimizer_options full = {.muon = muon_options(options)};
    if (name_patterns_add(&full.excluded, full.muon.exclude_layers) != COH_OK)
        return NULL;
    full.muon.exclude_layers = NULL;
    return optimizer_from_user(&matrix_optimizers[MUON], full);
}
