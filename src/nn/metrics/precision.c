/* Precision and recall: the share of true positives among the predicted or the actual ones. */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/metrics/metric.h"

#include <math.h>

DEFINE_OPTIONS(precision, COH_PRECISION_DEFAULTS);

/* Marks each row's `k` highest predictions; of equal ones, the first. */
static coh_tensor among_highest(coh_tensor predictions, int k) {
    const coh_tensor places = coh_range(coh_dim(predictions, -1));
    coh_tensor marked = coh_zeros(COH_BOOL, coh_shape_of(predictions));
    for (int i = 0; i < k && i < coh_dim(predictions, -1); i++) {
        const coh_tensor rest = coh_where(marked, coh_scalar(-INFINITY), predictions);
        const coh_tensor highest = coh_expand_dims(coh_argmax(rest, -1), -1);
        marked = coh_logical_or(marked, coh_equal(highest, places));
    }
    return marked;
}

static coh_tensor predicted_positive(const coh_metric *self, coh_tensor predictions) {
    if (self->k && isnan(self->threshold))
        return among_highest(predictions, self->k);
    const coh_tensor above =
        coh_greater(predictions, coh_scalar(isnan(self->threshold) ? 0.5 : self->threshold));
    return self->k ? coh_logical_and(above, among_highest(predictions, self->k)) : above;
}

static coh_status find_positives(const coh_metric *self, samples *s, coh_tensor *actual,
                                 coh_tensor *predicted) {
    TRY(samples_match_shapes(s));
    *actual = coh_not_equal(s->targets, coh_scalar(0));
    *predicted = predicted_positive(self, s->predictions);
    if (self->class_id == COH_NO_CLASS)
        return COH_OK;
    const int64_t classes = coh_dim(s->predictions, -1);
    const int64_t id = self->class_id < 0 ? self->class_id + classes : self->class_id;
    if (id < 0 || id >= classes)
        return coh_fail(COH_ERROR_SHAPE, "class_id is %d, but there are %lld classes",
                        self->class_id, (long long)classes);
    const coh_tensor is_class = coh_equal(coh_range(classes), coh_scalar((double)id));
    *actual = coh_logical_and(*actual, is_class);
    *predicted = coh_logical_and(*predicted, is_class);
    return COH_OK;
}

/* Each is the mean of one kind of positive where the other holds. */
static coh_status score_precision(const coh_metric *self, samples *s, scores *scored) {
    TRY(find_positives(self, s, &scored->values, &scored->mask));
    scored->values = as_float(scored->values);
    return COH_OK;
}

static coh_status score_recall(const coh_metric *self, samples *s, scores *scored) {
    TRY(find_positives(self, s, &scored->mask, &scored->values));
    scored->values = as_float(scored->values);
    return COH_OK;
}

static coh_tensor count_positives(const coh_metric *self, const samples *s, const scores *scored) {
    (void)self;
    coh_tensor weights;
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    const coh_tensor both = sum_of_all(coh_mul(scored->values, weights));
    return tally_pair(both, sum_of_all(weights));
}

static void map_threshold(config *c, coh_metric *self) {
    const char *key = "thresholds";
    if (c->writing || !json_object_is_type(config_take(c, key), json_type_array)) {
        config_optional_number(c, key, &self->threshold, NAN);
        return;
    }
    number_list thresholds = {0};
    number_list_map(c, key, &thresholds);
    if (thresholds.count == 1)
        self->threshold = thresholds.items[0];
    else
        config_refuse_value(c, key);
    memory_free(thresholds.items);
}

static void map_precision(config *c, coh_metric *self) {
    map_threshold(c, self);
    config_optional_int(c, "top_k", &self->k, 0);
    config_optional_int(c, "class_id", &self->class_id, COH_NO_CLASS);
}

static coh_status check_precision(const coh_metric *self) {
    if (!isnan(self->threshold))
        TRY(setting_in_range(self->name, "threshold", self->threshold, 0, 1));
    return setting_in_range(self->name, "top_k", self->k, 0, SETTING_UNBOUNDED);
}

const metric_class precision_class = {"Precision",     "precision",        score_precision,
                                      count_positives, metric_mean_result, map_precision,
                                      check_precision};
const metric_class recall_class = {"Recall",        "recall",           score_recall,
                                   count_positives, metric_mean_result, map_precision,
                                   check_precision};

static coh_metric *new_share(const metric_class *kind, const coh_precision_options *options) {
    const coh_precision_options full = precision_options(options);
    coh_metric *self = metric_new(kind, full.name);
    if (!self)
        return NULL;
    self->threshold = full.threshold < 0 ? NAN : full.threshold;
    self->k = full.top_k;
    self->class_id = full.class_id;
    return metric_checked(self);
}

coh_metric *coh_precision_with(const coh_precision_options *options) {
    return new_share(&precision_class, options);
}

coh_metric *coh_recall_with(const coh_precision_options *options) {
    return new_share(&recall_class, options);
}
