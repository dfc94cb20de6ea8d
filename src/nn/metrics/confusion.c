/* The cells of the confusion matrix at some thresholds, and precision and recall. For each
 * threshold the tally has a pair: the weight of one cell, and that of the cells it is divided by.
 */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/metrics/metric.h"

#include <math.h>

DEFINE_OPTIONS(precision, COH_PRECISION_DEFAULTS);

enum { PRECISION, RECALL, TRUE_POSITIVES, FALSE_POSITIVES, TRUE_NEGATIVES, FALSE_NEGATIVES };
enum { MAX_THRESHOLDS = 1024 };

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

/* Leaves the actual positives in the targets, and what meets the thresholds in the values. */
static coh_status score_cells(const coh_metric *self, samples *s, scores *scored) {
    TRY(samples_match_shapes(s));
    s->targets = coh_not_equal(s->targets, coh_scalar(0));
    scored->values = s->predictions;
    if (self->k)
        scored->values = coh_where(among_highest(s->predictions, self->k), s->predictions,
                                   coh_scalar(-INFINITY));
    TRY(metric_select_class(self, &s->targets));
    return metric_select_class(self, &scored->values);
}

static coh_tensor weigh(coh_tensor chosen, coh_tensor weights) {
    return sum_of_all(is_given(weights) ? coh_mul(as_float(chosen), weights) : as_float(chosen));
}

static coh_tensor count_at(int cell, coh_tensor actual, coh_tensor predicted, coh_tensor weights) {
    if (cell == FALSE_POSITIVES || cell == TRUE_NEGATIVES)
        actual = coh_logical_not(actual);
    if (cell == TRUE_NEGATIVES || cell == FALSE_NEGATIVES)
        predicted = coh_logical_not(predicted);
    const coh_tensor both = weigh(coh_logical_and(actual, predicted), weights);
    return tally_pair(both, weigh(cell == RECALL ? actual : predicted, weights));
}

static coh_tensor count_cells(const coh_metric *self, const samples *s, const scores *scored) {
    coh_tensor weights, pairs[MAX_THRESHOLDS];
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    const number_list *given = &self->thresholds;
    const int count = given->count ? given->count : 1;
    for (int i = 0; i < count; i++) {
        const double threshold = given->count ? given->items[i] : self->k ? -INFINITY : 0.5;
        pairs[i] = count_at(self->kind->variant, s->targets,
                            coh_greater(scored->values, coh_scalar(threshold)), weights);
    }
    return coh_concatenate(pairs, count, 0);
}

static int64_t finish_counts(const coh_metric *self, double *sums, int64_t count) {
    (void)self;
    for (int64_t i = 0; i < count / 2; i++)
        sums[i] = sums[2 * i];
    return count / 2;
}

/* One threshold is a bare number, which does not pass through float32. */
static void map_counts(config *c, coh_metric *self) {
    number_list *list = &self->thresholds;
    double only = list->count == 1 ? list->items[0] : NAN;
    if (c->writing ? list->count != 1 : !json_is_number(json_member(c->json, "thresholds"))) {
        number_list_map(c, "thresholds", list);
        return;
    }
    config_number(c, "thresholds", &only);
    if (!c->writing)
        number_list_copy(list, &only, 1);
}

static void map_share(config *c, coh_metric *self) {
    map_counts(c, self);
    config_optional_int(c, "top_k", &self->k, 0);
    config_optional_int(c, "class_id", &self->class_id, COH_NO_CLASS);
}

static coh_status check_cells(const coh_metric *self) {
    TRY(setting_in_range(self->name, "the count of thresholds", self->thresholds.count, 0,
                         MAX_THRESHOLDS));
    for (int i = 0; i < self->thresholds.count; i++)
        TRY(setting_in_range(self->name, "threshold", self->thresholds.items[i], 0, 1));
    if (self->kind->map == map_counts && (self->k || self->class_id != COH_NO_CLASS))
        return coh_fail(COH_ERROR_ARGUMENT, "%s has no top_k or class_id", self->name);
    return setting_in_range(self->name, "top_k", self->k, 0, SETTING_UNBOUNDED);
}

#define SHARE(CELL) \
    score_cells, count_cells, metric_finish_ratios, map_share, check_cells, true, .variant = (CELL)
#define COUNT(CELL, RISES) \
    score_cells, count_cells, finish_counts, map_counts, check_cells, (RISES), .variant = (CELL)

const metric_class confusion_metrics[] = {
    {"Precision", "precision", SHARE(PRECISION)},
    {"Recall", "recall", SHARE(RECALL)},
    {"TruePositives", "true_positives", COUNT(TRUE_POSITIVES, true)},
    {"FalsePositives", "false_positives", COUNT(FALSE_POSITIVES, false)},
    {"TrueNegatives", "true_negatives", COUNT(TRUE_NEGATIVES, true)},
    {"FalseNegatives", "false_negatives", COUNT(FALSE_NEGATIVES, false)},
    {0},
};

static coh_metric *new_cell(int cell, const coh_precision_options *options) {
    const coh_precision_options full = precision_options(options);
    const coh_numbers given = full.thresholds.count
                                  ? full.thresholds
                                  : (coh_numbers){full.threshold >= 0, &full.threshold};
    coh_metric *self = metric_new(&confusion_metrics[cell], full.name);
    if (!self || number_list_copy(&self->thresholds, given.items, given.count) != COH_OK)
        return NULL;
    self->k = full.top_k;
    self->class_id = full.class_id;
    return metric_checked(self);
}

coh_metric *coh_precision_with(const coh_precision_options *options) {
    return new_cell(PRECISION, options);
}

coh_metric *coh_recall_with(const coh_precision_options *options) {
    return new_cell(RECALL, options);
}

coh_metric *coh_true_positives_with(const coh_precision_options *options) {
    return new_cell(TRUE_POSITIVES, options);
}

coh_metric *coh_false_positives_with(const coh_precision_options *options) {
    return new_cell(FALSE_POSITIVES, options);
}

coh_metric *coh_true_negatives_with(const coh_precision_options *options) {
    return new_cell(TRUE_NEGATIVES, options);
}

coh_metric *coh_false_negatives_with(const coh_precision_options *options) {
    return new_cell(FALSE_NEGATIVES, options);
}
