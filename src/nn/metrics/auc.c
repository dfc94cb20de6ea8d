/* The area under the ROC or precision-recall curve. A prediction's bucket is the number of
 * thresholds below it, and the tally holds the weight of the positives and negatives in each. */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/metrics/metric.h"

#include <math.h>

DEFINE_OPTIONS(auc, COH_AUC_DEFAULTS);

enum { MAX_THRESHOLDS = 1 << 20 };

/* With those just below 0 and just above 1. */
static int threshold_count(const auc_settings *auc) {
    return auc->thresholds.count ? auc->thresholds.count + 2 : auc->num_thresholds;
}

static coh_tensor count_above(coh_tensor predictions, double threshold) {
    return as_float(coh_greater(predictions, coh_scalar(threshold)));
}

static coh_tensor find_buckets(const auc_settings *auc, coh_tensor predictions) {
    if (auc->thresholds.count) {
        const coh_tensor above =
            coh_greater(coh_expand_dims(predictions, -1), number_list_tensor(&auc->thresholds));
        coh_tensor count = coh_sum(as_float(above), COH_AXES(-1));
        count = coh_add(count, count_above(predictions, -1e-7));
        return coh_cast(coh_add(count, count_above(predictions, 1 + 1e-7)), COH_INT32);
    }
    const coh_tensor inside = coh_clip(predictions, coh_scalar(0), coh_scalar(1));
    const coh_tensor bucket = coh_ceil(times(inside, auc->num_thresholds - 1));
    return coh_maximum(coh_cast(bucket, COH_INT32), coh_scalar(1));
}

static coh_status score_auc(const coh_metric *self, samples *s, scores *scored) {
    const auc_settings *auc = &self->auc;
    TRY(samples_match_shapes(s));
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
    coh_tensor places = find_buckets(auc, s->predictions);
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

static double height_at(const auc_settings *auc, point at, point all) {
    return ratio_or_zero(at.hits, auc->curve == COH_ROC ? all.hits : at.hits + at.false_alarms);
}

/* The area between the points of a lower and a higher threshold. */
static double strip(const auc_settings *auc, point low, point high, point all) {
    if (auc->curve == COH_PR && auc->summation == COH_INTERPOLATION)
        return interpolated_pr_strip(low, high, all);
    const double width = auc->curve == COH_ROC
                             ? ratio_or_zero(low.false_alarms - high.false_alarms, all.false_alarms)
                             : ratio_or_zero(low.hits - high.hits, all.hits);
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

static double auc_result(const coh_metric *self, const tally *sums) {
    const auc_settings *auc = &self->auc;
    int64_t count;
    double *buckets = tally_read(sums, &count);
    if (!buckets)
        return NAN;
    const int64_t each = 2 * (threshold_count(auc) + 1);
    const bool weighted = auc->multi_label && auc->label_weights.count;
    double total = 0, weights = 0;
    for (int64_t curve = 0; curve < count / each; curve++) {
        const double weight = weighted ? auc->label_weights.items[curve] : 1;
        total += weight * area_under(auc, buckets + curve * each);
        weights += weight;
    }
    memory_free(buckets);
    return ratio_or_zero(total, weights);
}

static void map_auc(config *c, coh_metric *self) {
    static const char *const curves[] = {"ROC", "PR", NULL};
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
    TRY(setting_in_range(self->name, "curve", auc->curve, COH_ROC, COH_PR));
    TRY(setting_in_range(self->name, "summation_method", auc->summation, 0, COH_MAJORING));
    for (int i = 0; i < auc->thresholds.count; i++)
        TRY(setting_in_range(self->name, "each threshold", auc->thresholds.items[i], 0, 1));
    for (int i = 0; i < auc->label_weights.count; i++)
        TRY(setting_in_range(self->name, "each label weight", auc->label_weights.items[i], 0,
                             SETTING_UNBOUNDED));
    return COH_OK;
}

const metric_class auc_class = {"AUC",      "auc",   score_auc, fill_buckets,
                                auc_result, map_auc, check_auc};

coh_metric *coh_auc_with(const coh_auc_options *options) {
    const coh_auc_options full = auc_options(options);
    coh_metric *self = metric_new(&auc_class, full.name);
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
