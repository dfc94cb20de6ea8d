/* The metrics that are weighted means or sums, and the table of all metrics. */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/metrics/metric.h"

#include <math.h>
#include <string.h>

DEFINE_OPTIONS(metric, .name = NULL);
DEFINE_OPTIONS(binary_accuracy, COH_BINARY_ACCURACY_DEFAULTS);
DEFINE_OPTIONS(top_k, COH_TOP_K_DEFAULTS);
DEFINE_OPTIONS(custom_metric, .name = NULL);

#define MEAN_OF(score_function) \
    .score = (score_function), .sum = metric_mean_sums, .result = metric_mean_result

static coh_tensor plain_sums(const coh_metric *self, const samples *s, const scores *scored) {
    (void)self;
    coh_tensor weights;
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    return sum_of_all(is_given(weights) ? coh_mul(scored->values, weights) : scored->values);
}

static double sum_result(const coh_metric *self, const tally *sums) {
    (void)self;
    int64_t count;
    double *read = tally_read(sums, &count);
    if (!read)
        return NAN;
    const double sum = count ? read[0] : 0;
    memory_free(read);
    return sum;
}

/* Accuracies */

static coh_status score_matches(coh_tensor targets, coh_tensor guesses, scores *scored) {
    scored->values = as_float(coh_equal(targets, guesses));
    return COH_OK;
}

static coh_status score_equal(const coh_metric *self, samples *s, scores *scored) {
    (void)self;
    TRY(samples_match_shapes(s));
    return score_matches(s->targets, s->predictions, scored);
}

static double threshold_of(const coh_metric *self) {
    return isnan(self->threshold) ? binary_accuracy_options(NULL).threshold : self->threshold;
}

static coh_status score_binary(const coh_metric *self, samples *s, scores *scored) {
    TRY(samples_match_shapes(s));
    const coh_tensor positive = coh_greater(s->predictions, coh_scalar(threshold_of(self)));
    return score_matches(s->targets, as_float(positive), scored);
}

static void map_binary(config *c, coh_metric *self) {
    self->threshold = threshold_of(self);
    config_number(c, "threshold", &self->threshold);
}

static coh_status score_sparse(const coh_metric *self, samples *s, scores *scored) {
    (void)self;
    TRY(samples_match_labels(s, -1));
    const coh_tensor labels = as_float(s->targets);
    return score_matches(labels, as_float(coh_argmax(s->predictions, -1)), scored);
}

static coh_status label_one_hot_targets(samples *s) {
    TRY(samples_match_shapes(s));
    s->targets = coh_argmax(s->targets, -1);
    return coh_is_valid(s->targets) ? COH_OK : error_pending();
}

static coh_status score_categorical(const coh_metric *self, samples *s, scores *scored) {
    TRY(label_one_hot_targets(s));
    return score_sparse(self, s, scored);
}

static coh_status score_by_targets(const coh_metric *self, samples *s, scores *scored) {
    const target_kind kind = samples_target_kind(s);
    if (kind == TARGETS_BINARY)
        return score_binary(self, s, scored);
    return kind == TARGETS_SPARSE ? score_sparse(self, s, scored)
                                  : score_categorical(self, s, scored);
}

static int k_of(const coh_metric *self) {
    return self->k ? self->k : top_k_options(NULL).k;
}

/* A tie counts in the label's favour. */
static coh_status score_sparse_top_k(const coh_metric *self, samples *s, scores *scored) {
    TRY(samples_match_labels(s, -1));
    const coh_tensor labels = coh_expand_dims(coh_cast(s->targets, COH_INT32), -1);
    const coh_tensor is_label = coh_equal(labels, coh_range(coh_dim(s->predictions, -1)));
    /* A label that is no class gets minus infinity, and so misses. */
    const coh_tensor own =
        coh_max(coh_where(is_label, s->predictions, coh_scalar(-INFINITY)), COH_AXES(-1));
    const coh_tensor higher = coh_greater(s->predictions, coh_expand_dims(own, -1));
    const coh_tensor near_top =
        coh_less(coh_sum(as_float(higher), COH_AXES(-1)), coh_scalar(k_of(self)));
    scored->values = as_float(coh_logical_and(near_top, coh_is_finite(own)));
    return COH_OK;
}

static coh_status score_top_k(const coh_metric *self, samples *s, scores *scored) {
    TRY(label_one_hot_targets(s));
    return score_sparse_top_k(self, s, scored);
}

static void map_top_k(config *c, coh_metric *self) {
    self->k = k_of(self);
    config_int(c, "k", &self->k);
    config_require(c, "from_sorted_ids", "false");
}

static coh_status check_top_k(const coh_metric *self) {
    return setting_positive(self->name, "k", self->k);
}

/* Errors, losses and users' functions */

static coh_status score_squares(const coh_metric *self, samples *s, scores *scored) {
    (void)self;
    TRY(samples_match_shapes(s));
    scored->values = coh_square(coh_sub(s->predictions, s->targets));
    return COH_OK;
}

static double root_of_mean(const coh_metric *self, const tally *sums) {
    return sqrt(metric_mean_result(self, sums));
}

static coh_status score_loss(const coh_metric *self, samples *s, scores *scored) {
    TRY(loss_score(self->loss, *s, scored));
    /* Unless it has weights, Keras's metric counts an ignored label, as a loss of zero. */
    if (!is_given(s->weights))
        scored->mask = (coh_tensor){0};
    return COH_OK;
}

static coh_status score_custom(const coh_metric *self, samples *s, scores *scored) {
    return custom_score_call(&self->custom, s, scored);
}

const metric_class accuracy_by_targets_class = {NULL, "accuracy", MEAN_OF(score_by_targets)};
static const metric_class loss_metric_class = {NULL, "loss_metric", MEAN_OF(score_loss)};
static const metric_class custom_class = {NULL, "custom_metric", MEAN_OF(score_custom)};

static const metric_class mean_class = {"Mean", "mean", MEAN_OF(NULL)};
static const metric_class sum_class = {"Sum", "sum", .sum = plain_sums, .result = sum_result};
static const metric_class equal_class = {"Accuracy", "accuracy", MEAN_OF(score_equal)};
static const metric_class binary_class = {"BinaryAccuracy", "binary_accuracy",
                                          MEAN_OF(score_binary), .map = map_binary};
static const metric_class categorical_class = {"CategoricalAccuracy", "categorical_accuracy",
                                               MEAN_OF(score_categorical)};
static const metric_class sparse_class = {"SparseCategoricalAccuracy",
                                          "sparse_categorical_accuracy", MEAN_OF(score_sparse)};
static const metric_class top_k_class = {"TopKCategoricalAccuracy", "top_k_categorical_accuracy",
                                         MEAN_OF(score_top_k), .map = map_top_k,
                                         .check = check_top_k};
static const metric_class sparse_top_k_class = {
    "SparseTopKCategoricalAccuracy", "sparse_top_k_categorical_accuracy",
    MEAN_OF(score_sparse_top_k), .map = map_top_k, .check = check_top_k};
static const metric_class root_class = {"RootMeanSquaredError", "root_mean_squared_error",
                                        .score = score_squares, .sum = metric_mean_sums,
                                        .result = root_of_mean};

static const metric_class *const classes[] = {
    &equal_class,        &binary_class,    &categorical_class, &sparse_class, &top_k_class,
    &sparse_top_k_class, &precision_class, &recall_class,      &auc_class,    &root_class,
};

const metric_class *metric_class_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (!strcmp(name, classes[i]->name) || !strcmp(name, classes[i]->class_name))
            return classes[i];
    return NULL;
}

const char *coh_metric_name_at(int index) {
    if (index < (int)COUNT_OF(classes))
        return index < 0 ? NULL : classes[index]->name;
    index -= (int)COUNT_OF(classes);
    for (int i = 0; coh_loss_name_at(i); i++)
        if (loss_class_named(coh_loss_name_at(i))->class_name && index-- == 0)
            return coh_loss_name_at(i);
    return NULL;
}

coh_metric *coh_mean_metric_with(const coh_metric_options *options) {
    return metric_new(&mean_class, metric_options(options).name);
}

coh_metric *coh_sum_metric_with(const coh_metric_options *options) {
    return metric_new(&sum_class, metric_options(options).name);
}

coh_metric *coh_accuracy_with(const coh_metric_options *options) {
    return metric_new(&equal_class, metric_options(options).name);
}

coh_metric *coh_categorical_accuracy_with(const coh_metric_options *options) {
    return metric_new(&categorical_class, metric_options(options).name);
}

coh_metric *coh_sparse_categorical_accuracy_with(const coh_metric_options *options) {
    return metric_new(&sparse_class, metric_options(options).name);
}

coh_metric *coh_root_mean_squared_error_with(const coh_metric_options *options) {
    return metric_new(&root_class, metric_options(options).name);
}

coh_metric *coh_binary_accuracy_with(const coh_binary_accuracy_options *options) {
    const coh_binary_accuracy_options full = binary_accuracy_options(options);
    if (setting_in_range(binary_class.name, "threshold", full.threshold, -SETTING_UNBOUNDED,
                         SETTING_UNBOUNDED) != COH_OK)
        return NULL;
    coh_metric *self = metric_new(&binary_class, full.name);
    if (self)
        self->threshold = full.threshold;
    return self;
}

static coh_metric *new_top_k(const metric_class *kind, const coh_top_k_options *options) {
    const coh_top_k_options full = top_k_options(options);
    coh_metric *self = metric_new(kind, full.name);
    if (self)
        self->k = full.k;
    return metric_checked(self);
}

coh_metric *coh_top_k_categorical_accuracy_with(const coh_top_k_options *options) {
    return new_top_k(&top_k_class, options);
}

coh_metric *coh_sparse_top_k_categorical_accuracy_with(const coh_top_k_options *options) {
    return new_top_k(&sparse_top_k_class, options);
}

coh_metric *coh_loss_metric_with(coh_loss *loss, const coh_metric_options *options) {
    const char *name = metric_options(options).name, *loss_name = coh_loss_name(loss);
    coh_metric *self = loss ? metric_new(&loss_metric_class, name ? name : loss_name) : NULL;
    if (self)
        self->loss = coh_keep(loss);
    return self;
}

coh_metric *coh_custom_metric_with(coh_score_function function,
                                   const coh_custom_metric_options *options) {
    const coh_custom_metric_options full = custom_metric_options(options);
    const custom_score custom = {function, full.user, full.release};
    if (!function)
        error_invalid("the metric's function");
    coh_metric *self = function ? metric_new(&custom_class, full.name) : NULL;
    if (self)
        self->custom = custom;
    else
        custom_score_release(&custom);
    return self;
}
