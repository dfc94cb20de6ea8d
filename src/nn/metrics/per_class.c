/* The F-scores and R2. Their tally has a few sums for each class, or each predicted column. */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/formulas.h"
#include "nn/metrics/metric.h"

#include <math.h>

DEFINE_OPTIONS(f_score, COH_F_SCORE_DEFAULTS);
DEFINE_OPTIONS(r2_score, COH_R2_SCORE_DEFAULTS);

enum { F1, F_BETA, R2 };

/* Sums each term, times the weights, over all axes but the last. Gives (classes, count). */
static coh_tensor sum_terms(coh_tensor *terms, int count, coh_tensor weights) {
    coh_axes leading = {0};
    for (; leading.count < coh_rank(terms[0]) - 1; leading.count++)
        leading.axes[leading.count] = leading.count;
    for (int i = 0; i < count; i++)
        terms[i] = coh_sum(is_given(weights) ? coh_mul(terms[i], weights) : terms[i], leading);
    return coh_stack(terms, count, 1);
}

/* F-scores */

enum { HITS, PREDICTED, ACTUAL, F_SUMS };

static coh_status score_f(const coh_metric *self, samples *s, scores *scored) {
    if (samples_target_kind(s) == TARGETS_SPARSE) {
        TRY(samples_match_labels(s, -1));
        s->targets = coh_one_hot(coh_cast(s->targets, COH_INT32), coh_dim(s->predictions, -1));
    }
    TRY(samples_match_shapes(s));
    const coh_tensor p = s->predictions;
    scored->values =
        as_float(isnan(self->threshold)
                     ? coh_logical_and(coh_greater_equal(p, coh_max(p, COH_KEPT_AXES(-1))),
                                       coh_greater(coh_abs(p), coh_scalar(1e-9)))
                     : coh_greater(p, coh_scalar(self->threshold)));
    return COH_OK;
}

static coh_tensor sum_f(const coh_metric *self, const samples *s, const scores *scored) {
    (void)self;
    coh_tensor weights, terms[] = {coh_mul(scored->values, s->targets), scored->values, s->targets};
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    return sum_terms(terms, F_SUMS, weights);
}

static double f_score(const coh_metric *self, const double *sums) {
    const double precision = sums[HITS] / (sums[PREDICTED] + KERAS_EPSILON);
    const double recall = sums[HITS] / (sums[ACTUAL] + KERAS_EPSILON);
    const double square = self->beta * self->beta;
    return (1 + square) * precision * recall / (square * precision + recall + KERAS_EPSILON);
}

static int64_t finish_f(const coh_metric *self, double *sums, int64_t count) {
    const int64_t classes = count / F_SUMS;
    double all[F_SUMS] = {0}, plain = 0, weighted = 0;
    for (int64_t i = 0; i < classes; i++) {
        const double *own = sums + i * F_SUMS, score = f_score(self, own);
        for (int j = 0; j < F_SUMS; j++)
            all[j] += own[j];
        plain += score;
        weighted += score * own[ACTUAL];
        sums[i] = score;
    }
    if (self->average == COH_NO_AVERAGE)
        return classes;
    sums[0] = self->average == COH_MICRO   ? f_score(self, all)
              : self->average == COH_MACRO ? plain / (double)classes
                                           : weighted / (all[ACTUAL] + KERAS_EPSILON);
    return 1;
}

/* `names` are in the order of coh_average. Null is COH_NO_AVERAGE. */
static void map_average(config *c, const char *key, coh_metric *self, const char *const *names) {
    if (config_is_null(c, key))
        self->average = COH_NO_AVERAGE;
    if (c->writing && self->average == COH_NO_AVERAGE)
        config_put_null(c, key);
    else
        config_choice(c, key, &self->average, names);
}

static void map_f(config *c, coh_metric *self) {
    static const char *const names[] = {"", "macro", "weighted", "micro", NULL};
    map_average(c, "average", self, names);
    config_optional_number(c, "threshold", &self->threshold, NAN);
    if (self->kind->variant == F_BETA)
        config_number(c, "beta", &self->beta);
}

static coh_status check_f(const coh_metric *self) {
    TRY(setting_in_range(self->name, "average", self->average, COH_NO_AVERAGE, COH_MICRO));
    if (!isnan(self->threshold))
        TRY(setting_in_range(self->name, "threshold", self->threshold, 0, 1));
    return setting_positive(self->name, "beta", self->beta);
}

/* R2 */

enum { WEIGHT, SUM, SQUARES, RESIDUAL, ROWS, R2_SUMS };

static coh_status score_r2(const coh_metric *self, samples *s, scores *scored) {
    (void)self;
    TRY(samples_match_shapes(s));
    scored->values = coh_square(coh_sub(s->targets, s->predictions));
    return COH_OK;
}

static coh_tensor sum_r2(const coh_metric *self, const samples *s, const scores *scored) {
    (void)self;
    coh_tensor weights;
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    const coh_tensor y = s->targets, ones = coh_ones_like(y);
    coh_tensor terms[] = {ones, y, coh_square(y), scored->values};
    coh_tensor counted =
        is_given(weights) ? coh_mul(ones, as_float(coh_not_equal(weights, coh_scalar(0)))) : ones;
    const coh_tensor parts[] = {sum_terms(terms, ROWS, weights),
                                sum_terms(&counted, 1, (coh_tensor){0})};
    return coh_concatenate(parts, 2, 1);
}

static int64_t finish_r2(const coh_metric *self, double *sums, int64_t count) {
    int64_t columns = count / R2_SUMS;
    const double rows = sums[ROWS], free_rows = rows - self->num_regressors - 1;
    double plain = 0, weighted = 0, variance = 0;
    for (int64_t i = 0; i < columns; i++) {
        const double *own = sums + i * R2_SUMS;
        const double total = own[SQUARES] - own[SUM] * ratio_or_zero(own[SUM], own[WEIGHT]);
        const double score = own[RESIDUAL] == 0 ? 1 : total <= 0 ? 0 : 1 - own[RESIDUAL] / total;
        plain += score;
        weighted += score * total;
        variance += total;
        sums[i] = score;
    }
    if (self->average != COH_NO_AVERAGE) {
        sums[0] = self->average == COH_MACRO ? plain / (double)columns
                                             : ratio_or_zero(weighted, variance);
        columns = 1;
    }
    for (int64_t i = 0; self->num_regressors && free_rows > 0 && i < columns; i++)
        sums[i] = 1 - (1 - sums[i]) * (rows - 1) / free_rows;
    return columns;
}

static void map_r2(config *c, coh_metric *self) {
    static const char *const names[] = {"", "uniform_average", "variance_weighted_average", NULL};
    map_average(c, "class_aggregation", self, names);
    config_int(c, "num_regressors", &self->num_regressors);
}

static coh_status check_r2(const coh_metric *self) {
    TRY(setting_in_range(self->name, "class_aggregation", self->average, COH_NO_AVERAGE,
                         COH_WEIGHTED));
    return setting_in_range(self->name, "num_regressors", self->num_regressors, 0,
                            SETTING_UNBOUNDED);
}

const metric_class class_metrics[] = {
    {"F1Score", "f1_score", score_f, sum_f, finish_f, map_f, check_f, true, .variant = F1},
    {"FBetaScore", "fbeta_score", score_f, sum_f, finish_f, map_f, check_f, true,
     .variant = F_BETA},
    {"R2Score", "r2_score", score_r2, sum_r2, finish_r2, map_r2, check_r2, true,
     .average = COH_MACRO},
    {0},
};

coh_metric *coh_f_score_with(const coh_f_score_options *options) {
    const coh_f_score_options full = f_score_options(options);
    coh_metric *self = metric_new(&class_metrics[full.beta == 1 ? F1 : F_BETA], full.name);
    if (self) {
        self->average = full.average;
        self->beta = full.beta;
        self->threshold = full.threshold < 0 ? NAN : full.threshold;
    }
    return metric_checked(self);
}

coh_metric *coh_r2_score_with(const coh_r2_score_options *options) {
    const coh_r2_score_options full = r2_score_options(options);
    coh_metric *self = metric_new(&class_metrics[R2], full.name);
    if (self) {
        self->average = full.class_aggregation;
        self->num_regressors = full.num_regressors;
    }
    return metric_checked(self);
}
