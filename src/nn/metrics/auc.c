/* The area under a curve, and the best point on one. A prediction's bucket is the number of
 * thresholds below it, and the tally holds the weight of the positives and negatives in each. */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/metrics/metric.h"

#include <math.h>
#include <string.h>

DEFINE_OPTIONS(auc, COH_AUC_DEFAULTS);
DEFINE_OPTIONS(operating_point, COH_OPERATING_POINT_DEFAULTS);

enum { AREA, PRECISION_AT_RECALL, RECALL_AT_PRECISION, SENSITIVITY_AT, SPECIFICITY_AT };
enum { MAX_THRESHOLDS = 1 << 20 };

/* With those just below 0 and just above 1. */
static int threshold_count(const auc_settings *auc) {
    return auc->thresholds.count ? auc->thresholds.count + 2 : auc->num_thresholds;
}

static coh_tensor count_above(coh_tensor predictions, double threshold) {
    return as_float(coh_greater(predictions, coh_scalar(threshold)));
}

static coh_tensor find_buckets(const coh_metric *self, coh_tensor predictions) {
    const auc_settings *auc = &self->auc;
    if (threshold_count(auc) == 1)
        return coh_cast(count_above(predictions, 0.5), COH_INT32);
    if (auc->thresholds.count) {
        const coh_tensor above =
            coh_greater(coh_expand_dims(predictions, -1), number_list_tensor(&auc->thresholds));
        coh_tensor count = coh_sum(as_float(above), COH_AXES(-1));
        count = coh_add(count, count_above(predictions, -1e-7));
        return coh_cast(coh_add(count, count_above(predictions, 1 + 1e-7)), COH_INT32);
    }
    const coh_tensor inside = coh_clip(predictions, coh_scalar(0), coh_scalar(1));
    const coh_tensor bucket = coh_ceil(times(inside, auc->num_thresholds - 1));
    /* Only the area has its first threshold below 0. */
    return coh_maximum(coh_cast(bucket, COH_INT32), coh_scalar(self->kind->variant == AREA));
}

static coh_status score_auc(const coh_metric *self, samples *s, scores *scored) {
    const auc_settings *auc = &self->auc;
    TRY(samples_match_shapes(s));
    TRY(metric_select_class(self, &s->targets));
    TRY(metric_select_class(self, &s->predictions));
    const int64_t labels = coh_dim(s->predictions, -1);
    if (auc->multi_label && coh_rank(s->predictions) != 2)
        return coh_fail(COH_ERROR_SHAPE, "multi_label needs predictions of shape (batch, labels)");
    if (auc->label_weights.count && auc->label_weights.count != labels)
        return coh_fail(COH_ERROR_SHAPE, "there are %d label weights for %lld labels",
                        auc->label_weights.count, (long long)labels);
    if (auc->from_logits)
        s->predictions = coh_sigmoid(s->predictions);
    scored->values = as_float(coh_not_equal(s->targets, coh_scalar(0)));
    return COH_OK;
}

/* Gives [curve * buckets + bucket][positives, negatives]. */
static coh_tensor fill_buckets(const coh_metric *self, const samples *s, const scores *scored) {
    const auc_settings *auc = &self->auc;
    coh_tensor weights;
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    coh_tensor amounts =
        coh_stack((coh_tensor[]){scored->values, one_minus(scored->values)}, 2, -1);
    if (is_given(weights))
        amounts = coh_mul(amounts, coh_expand_dims(weights, -1));
    if (auc->label_weights.count && !auc->multi_label)
        amounts = coh_mul(amounts, coh_expand_dims(number_list_tensor(&auc->label_weights), -1));

    const int64_t curves = auc->multi_label ? coh_dim(s->predictions, -1) : 1;
    const int64_t buckets = threshold_count(auc) + 1;
    coh_tensor places = find_buckets(self, s->predictions);
    if (curves > 1)
        places = coh_add(places, times(coh_range(curves), (double)buckets));
    return coh_scatter_add(amounts, places, curves * buckets);
}

/* The weights of the positives and negatives above a threshold. */
typedef struct point {
    double hits, false_alarms;
} point;

/* Davis and Goadrich's interpolation: hits grow linearly with the predicted positives. */
static double interpolated_pr_strip(point low, point high, point all) {
    const double from = high.hits + high.false_alarms, to = low.hits + low.false_alarms;
    const double gained = low.hits - high.hits;
    const double slope = ratio_or_zero(gained, fmax(to - from, 0));
    const double growth = from > 0 && to > 0 ? log(to / from) : 0;
    return ratio_or_zero(slope * (gained + (high.hits - slope * from) * growth), fmax(all.hits, 0));
}

/* Flach and Kull's gain in precision or recall, for this many misses of that kind. */
static double gain_at(point at, point all, double misses) {
    return 1 - ratio_or_zero(all.hits, all.false_alarms) * ratio_or_zero(misses, at.hits);
}

static double place_of(const auc_settings *auc, point at, point all) {
    if (auc->curve == COH_PR_GAIN)
        return at.hits == 0 ? 0 : fmax(gain_at(at, all, all.hits - at.hits), 0);
    return auc->curve == COH_ROC ? ratio_or_zero(at.false_alarms, all.false_alarms)
                                 : ratio_or_zero(at.hits, all.hits);
}

static double height_at(const auc_settings *auc, point at, point all) {
    if (auc->curve == COH_PR_GAIN)
        return gain_at(at, all, at.false_alarms);
    return ratio_or_zero(at.hits, auc->curve == COH_ROC ? all.hits : at.hits + at.false_alarms);
}

/* The area between the points of a lower and a higher threshold. */
static double strip(const auc_settings *auc, point low, point high, point all) {
    if (auc->curve == COH_PR && auc->summation == COH_INTERPOLATION)
        return interpolated_pr_strip(low, high, all);
    const double width = place_of(auc, low, all) - place_of(auc, high, all);
    const double left = height_at(auc, high, all), right = height_at(auc, low, all);
    if (auc->summation == COH_INTERPOLATION)
        return width * (left + right) / 2;
    return width * (auc->summation == COH_MINORING ? fmin(left, right) : fmax(left, right));
}

static point with_bucket(point above, const double *buckets, int bucket) {
    return (point){above.hits + buckets[2 * bucket], above.false_alarms + buckets[2 * bucket + 1]};
}

static double area_under(const auc_settings *auc, const double *buckets) {
    const int top = threshold_count(auc);
    point all = {0};
    for (int bucket = top; bucket >= 0; bucket--)
        all = with_bucket(all, buckets, bucket);
    double area = 0;
    point high = with_bucket((point){0}, buckets, top);
    for (int bucket = top - 1; bucket >= 1; bucket--) {
        const point low = with_bucket(high, buckets, bucket);
        area += strip(auc, low, high, all);
        high = low;
    }
    return area;
}

static int64_t finish_area(const coh_metric *self, double *buckets, int64_t count) {
    const auc_settings *auc = &self->auc;
    const int64_t each = 2 * (threshold_count(auc) + 1);
    const bool weighted = auc->multi_label && auc->label_weights.count;
    double total = 0, weights = 0;
    for (int64_t curve = 0; curve < count / each; curve++) {
        const double weight = weighted ? auc->label_weights.items[curve] : 1;
        total += weight * area_under(auc, buckets + curve * each);
        weights += weight;
    }
    buckets[0] = ratio_or_zero(total, weights);
    return 1;
}

/* The most that one rate reaches at a threshold where another meets the target. */
static int64_t finish_point(const coh_metric *self, double *buckets, int64_t count) {
    point all = {0}, at = {0};
    for (int bucket = 0; bucket < count / 2; bucket++)
        all = with_bucket(all, buckets, bucket);
    double best = 0;
    for (int bucket = (int)(count / 2) - 1; bucket >= 1; bucket--) {
        at = with_bucket(at, buckets, bucket);
        const int kind = self->kind->variant;
        const double recall = ratio_or_zero(at.hits, all.hits);
        const double other =
            kind == PRECISION_AT_RECALL || kind == RECALL_AT_PRECISION
                ? ratio_or_zero(at.hits, at.hits + at.false_alarms)
                : ratio_or_zero(all.false_alarms - at.false_alarms, all.false_alarms);
        const bool fixes_recall = kind == PRECISION_AT_RECALL || kind == SPECIFICITY_AT;
        if ((float)(fixes_recall ? recall : other) >= (float)self->target)
            best = fmax(best, fixes_recall ? other : recall);
    }
    buckets[0] = best;
    return 1;
}

/* The target's key is the last word of the metric's own name. */
static void map_point(config *c, coh_metric *self) {
    config_number(c, strrchr(self->kind->name, '_') + 1, &self->target);
    config_int(c, "num_thresholds", &self->auc.num_thresholds);
    config_optional_int(c, "class_id", &self->class_id, COH_NO_CLASS);
}

static coh_status check_point(const coh_metric *self) {
    TRY(setting_in_range(self->name, "its target", self->target, 0, 1));
    return setting_in_range(self->name, "num_thresholds", self->auc.num_thresholds, 1,
                            MAX_THRESHOLDS);
}

static void map_auc(config *c, coh_metric *self) {
    static const char *const curves[] = {"ROC", "PR", "PRGAIN", NULL};
    static const char *const summations[] = {"interpolation", "minoring", "majoring", NULL};
    auc_settings *auc = &self->auc;
    config_int(c, "num_thresholds", &auc->num_thresholds);
    config_choice(c, "curve", &auc->curve, curves);
    config_choice(c, "summation_method", &auc->summation, summations);
    config_bool(c, "multi_label", &auc->multi_label);
    config_take(c, "num_labels"); /* the predictions tell */
    number_list_map(c, "label_weights", &auc->label_weights);
    config_bool(c, "from_logits", &auc->from_logits);
    number_list_map(c, "thresholds", &auc->thresholds);
}

static coh_status check_auc(const coh_metric *self) {
    const auc_settings *auc = &self->auc;
    TRY(setting_in_range(self->name, "num_thresholds", threshold_count(auc), 2, MAX_THRESHOLDS));
    TRY(setting_in_range(self->name, "curve", auc->curve, COH_ROC, COH_PR_GAIN));
    TRY(setting_in_range(self->name, "summation_method", auc->summation, 0, COH_MAJORING));
    for (int i = 0; i < auc->thresholds.count; i++)
        TRY(setting_in_range(self->name, "each threshold", auc->thresholds.items[i], 0, 1));
    for (int i = 0; i < auc->label_weights.count; i++)
        TRY(setting_in_range(self->name, "each label weight", auc->label_weights.items[i], 0,
                             SETTING_UNBOUNDED));
    return COH_OK;
}

#define POINT(KIND) \
    score_auc, fill_buckets, finish_point, map_point, check_point, true, true, .variant = (KIND)

const metric_class curve_metrics[] = {
    {"AUC", "auc", score_auc, fill_buckets, finish_area, map_auc, check_auc, .rises = true},
    {"PrecisionAtRecall", "precision_at_recall", POINT(PRECISION_AT_RECALL)},
    {"RecallAtPrecision", "recall_at_precision", POINT(RECALL_AT_PRECISION)},
    {"SensitivityAtSpecificity", "sensitivity_at_specificity", POINT(SENSITIVITY_AT)},
    {"SpecificityAtSensitivity", "specificity_at_sensitivity", POINT(SPECIFICITY_AT)},
    {0},
};

static coh_metric *new_point(int kind, const coh_operating_point_options *options) {
    const coh_operating_point_options full = operating_point_options(options);
    coh_metric *self = metric_new(&curve_metrics[kind], full.name);
    if (self) {
        self->target = full.target;
        self->auc.num_thresholds = full.num_thresholds;
        self->class_id = full.class_id;
    }
    return metric_checked(self);
}

coh_metric *coh_precision_at_recall_with(const coh_operating_point_options *options) {
    return new_point(PRECISION_AT_RECALL, options);
}

coh_metric *coh_recall_at_precision_with(const coh_operating_point_options *options) {
    return new_point(RECALL_AT_PRECISION, options);
}

coh_metric *coh_sensitivity_at_specificity_with(const coh_operating_point_options *options) {
    return new_point(SENSITIVITY_AT, options);
}

coh_metric *coh_specificity_at_sensitivity_with(const coh_operating_point_options *options) {
    return new_point(SPECIFICITY_AT, options);
}

coh_metric *coh_auc_with(const coh_auc_options *options) {
    const coh_auc_options full = auc_options(options);
    coh_metric *self = metric_new(&curve_metrics[AREA], full.name);
    if (!self)
        return NULL;
    auc_settings *auc = &self->auc;
    *auc = (auc_settings){.num_thresholds = full.num_thresholds,
                          .curve = full.curve,
                          .summation = full.summation_method,
                          .multi_label = full.multi_label,
                          .from_logits = full.from_logits};
    if (number_list_copy(&auc->thresholds, full.thresholds.items, full.thresholds.count) !=
            COH_OK ||
        number_list_copy(&auc->label_weights, full.label_weights.items, full.label_weights.count) !=
            COH_OK)
        return NULL;
    return metric_checked(self);
}
