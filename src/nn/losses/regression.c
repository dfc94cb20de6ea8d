/* The losses of numbers and of margins. Most are the mean of a cost along the last axis. */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/formulas.h"
#include "nn/losses/loss.h"

#include <cohort/replica.h>

#include <math.h>

DEFINE_OPTIONS(huber, COH_HUBER_DEFAULTS);
DEFINE_OPTIONS(cosine_similarity, COH_COSINE_SIMILARITY_DEFAULTS);

/* Defines score_NAME as the mean of a formula in the targets `y` and the predictions `p`. */
#define DEFINE_MEAN_COST(name, ...)                                                    \
    static coh_status score_##name(const coh_loss *self, samples *s, scores *scored) { \
        (void)self;                                                                    \
        TRY(samples_match_shapes(s));                                                  \
        const coh_tensor y = s->targets, p = s->predictions;                           \
        scored->values = coh_mean(__VA_ARGS__, COH_AXES(-1));                          \
        return COH_OK;                                                                 \
    }                                                                                  \
    _Static_assert(sizeof(samples) > 0, "a use ends with a semicolon")

static coh_tensor at_least_epsilon(coh_tensor x) {
    return coh_maximum(x, coh_scalar(KERAS_EPSILON));
}

static coh_tensor huber_cost(double delta, coh_tensor error) {
    const coh_tensor size = coh_abs(error), near = times(coh_square(error), 0.5);
    const coh_tensor far = plus(times(size, delta), -0.5 * delta * delta);
    return coh_where(coh_less_equal(size, coh_scalar(delta)), near, far);
}

static coh_tensor log_cosh(coh_tensor x) {
    return plus(coh_add(x, coh_softplus(times(x, -2))), -M_LN2);
}

/* As in Keras, targets of 0 become -1 if the global batch has none but 0 and 1. */
static coh_tensor hinge_cost(coh_tensor y, coh_tensor p) {
    const coh_tensor is_other =
        coh_logical_and(coh_not_equal(y, coh_scalar(0)), coh_not_equal(y, coh_scalar(1)));
    const coh_tensor others = coh_all_reduce(COH_REDUCE_SUM, sum_of_all(as_float(is_other)));
    const coh_tensor sign = coh_where(coh_equal(others, coh_scalar(0)), plus(times(y, 2), -1), y);
    return coh_relu(one_minus(coh_mul(sign, p)));
}

static coh_tensor log_error(coh_tensor y, coh_tensor p) {
    const coh_tensor wanted = coh_log1p(at_least_epsilon(y));
    return coh_sub(coh_log1p(at_least_epsilon(p)), wanted);
}

DEFINE_MEAN_COST(squared, coh_square(coh_sub(p, y)));
DEFINE_MEAN_COST(absolute, coh_abs(coh_sub(p, y)));
DEFINE_MEAN_COST(huber, huber_cost(self->settings.delta, coh_sub(p, y)));
DEFINE_MEAN_COST(percentage,
                 times(coh_div(coh_abs(coh_sub(p, y)), at_least_epsilon(coh_abs(y))), 100));
DEFINE_MEAN_COST(logarithmic, coh_square(log_error(y, p)));
DEFINE_MEAN_COST(log_cosh, log_cosh(coh_sub(p, y)));
DEFINE_MEAN_COST(poisson, coh_sub(p, coh_mul(y, coh_log(plus(p, KERAS_EPSILON)))));
DEFINE_MEAN_COST(hinge, hinge_cost(y, p));
DEFINE_MEAN_COST(squared_hinge, coh_square(hinge_cost(y, p)));

static coh_status score_categorical_hinge(const coh_loss *self, samples *s, scores *scored) {
    (void)self;
    TRY(samples_match_shapes(s));
    const coh_tensor own = coh_sum(coh_mul(s->targets, s->predictions), COH_AXES(-1));
    const coh_tensor rival = coh_max(coh_mul(one_minus(s->targets), s->predictions), COH_AXES(-1));
    scored->values = coh_relu(plus(coh_sub(rival, own), 1));
    return COH_OK;
}

static coh_status score_cosine(const coh_loss *self, samples *s, scores *scored) {
    int axis;
    TRY(samples_match_shapes(s));
    TRY(loss_class_axis(self, s, &axis));
    scored->values = coh_neg(cosine_between(s->targets, s->predictions, axis));
    return COH_OK;
}

static void map_huber(config *c, loss_settings *settings) {
    config_number(c, "delta", &settings->delta);
}

static void map_cosine(config *c, loss_settings *settings) {
    config_int(c, "axis", &settings->axis);
}

enum { HUBER, COSINE };

/* clang-format off */
const loss_class regression_losses[] = {
    {"Huber", "huber", NULL, score_huber, map_huber, .defaults = {COH_HUBER_DEFAULTS}},
    {"CosineSimilarity", "cosine_similarity", NULL, score_cosine, .map = map_cosine},
    {"MeanSquaredError", "mean_squared_error", "mse", score_squared,
     .metric_class = "MeanSquaredError"},
    {"MeanAbsoluteError", "mean_absolute_error", "mae", score_absolute,
     .metric_class = "MeanAbsoluteError"},
    {"MeanAbsolutePercentageError", "mean_absolute_percentage_error", "mape", score_percentage,
     .metric_class = "MeanAbsolutePercentageError"},
    {"MeanSquaredLogarithmicError", "mean_squared_logarithmic_error", "msle", score_logarithmic,
     .metric_class = "MeanSquaredLogarithmicError"},
    {"LogCosh", "log_cosh", "logcosh", score_log_cosh, .metric_class = "LogCoshError"},
    {"Poisson", "poisson", NULL, score_poisson, .metric_class = "Poisson"},
    {"Hinge", "hinge", NULL, score_hinge, .metric_class = "Hinge"},
    {"SquaredHinge", "squared_hinge", NULL, score_squared_hinge, .metric_class = "SquaredHinge"},
    {"CategoricalHinge", "categorical_hinge", NULL, score_categorical_hinge,
     .metric_class = "CategoricalHinge", .targets = TARGETS_CATEGORICAL},
    {0},
};
/* clang-format on */

DEFINE_PLAIN_LOSS(mean_squared_error);
DEFINE_PLAIN_LOSS(mean_absolute_error);
DEFINE_PLAIN_LOSS(mean_absolute_percentage_error);
DEFINE_PLAIN_LOSS(mean_squared_logarithmic_error);
DEFINE_PLAIN_LOSS(log_cosh);
DEFINE_PLAIN_LOSS(poisson);
DEFINE_PLAIN_LOSS(hinge);
DEFINE_PLAIN_LOSS(squared_hinge);
DEFINE_PLAIN_LOSS(categorical_hinge);

coh_loss *coh_huber_with(const coh_huber_options *options) {
    const coh_huber_options full = huber_options(options);
    return loss_new(&regression_losses[HUBER],
                    (loss_settings){.reduction = full.reduction, .delta = full.delta});
}

coh_loss *coh_cosine_similarity_with(const coh_cosine_similarity_options *options) {
    const coh_cosine_similarity_options full = cosine_similarity_options(options);
    return loss_new(&regression_losses[COSINE],
                    (loss_settings){.reduction = full.reduction, .axis = full.axis});
}
