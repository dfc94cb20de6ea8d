/* The metrics that are weighted means or sums. */
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/formulas.h"
#include "nn/metrics/metric.h"

#include <math.h>

DEFINE_OPTIONS(metric, .name = NULL);
DEFINE_OPTIONS(binary_accuracy, COH_BINARY_ACCURACY_DEFAULTS);
DEFINE_OPTIONS(top_k, COH_TOP_K_DEFAULTS);
DEFINE_OPTIONS(similarity, COH_SIMILARITY_DEFAULTS);
DEFINE_OPTIONS(custom_metric, .name = NULL);

#define MEAN_OF(score_function) \
    .score = (score_function), .sum = metric_mean_sums, .finish = metric_finish_ratios

static coh_tensor plain_sums(const coh_metric *self, const samples *s, const scores *scored) {
    (void)self;
    coh_tensor weights;
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    return sum_of_all(is_given(weights) ? coh_mul(scored->values, weights) : scored->values);
}

static int64_t finish_sum(const coh_metric *self, double *sums, int64_t count) {
    (void)self;
    sums[0] = sums[count - 1];
    return 1;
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
    if (self->from_sorted_ids) {
        const coh_tensor ids = coh_cast(coh_slice(s->predictions, -1, 0, k_of(self)), COH_INT32);
        scored->values = as_float(coh_any(coh_equal(labels, ids), COH_AXES(-1)));
        return COH_OK;
    }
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
    if (self->kind->score == score_sparse_top_k && (!c->writing || self->from_sorted_ids))
        config_bool(c, "from_sorted_ids", &self->from_sorted_ids);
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

static int64_t finish_root(const coh_metric *self, double *sums, int64_t count) {
    metric_finish_ratios(self, sums, count);
    sums[0] = sqrt(sums[0]);
    return 1;
}

enum { COSINE, PEARSON, CONCORDANCE };

static coh_tensor centered(coh_tensor x, coh_axes axes) {
    return coh_sub(x, coh_mean(x, axes));
}

static coh_tensor mean_product(coh_tensor a, coh_tensor b, coh_axes axes) {
    return coh_mean(coh_mul(a, b), axes);
}

static coh_status score_similarity(const coh_metric *self, samples *s, scores *scored) {
    TRY(samples_match_shapes(s));
    if (self->axis == 0 || self->axis == -coh_rank(s->targets))
        return coh_fail(COH_ERROR_UNSUPPORTED, "%s: its axis must not be the batch axis",
                        self->name);
    if (self->kind->variant == COSINE) {
        scored->values = cosine_between(s->targets, s->predictions, self->axis);
        return COH_OK;
    }
    const coh_axes kept = COH_KEPT_AXES(self->axis), axes = COH_AXES(self->axis);
    const coh_tensor y = centered(s->targets, kept), p = centered(s->predictions, kept);
    const coh_tensor of_y = mean_product(y, y, axes), of_p = mean_product(p, p, axes);
    const coh_tensor bias = coh_mean(coh_sub(s->targets, s->predictions), axes);
    const coh_tensor scale =
        self->kind->variant == PEARSON
            ? coh_mul(coh_sqrt(of_y), coh_sqrt(of_p))
            : times(plus(coh_add(coh_add(of_y, of_p), coh_square(bias)), KERAS_EPSILON), 0.5);
    scored->values = coh_div(mean_product(y, p, axes), scale);
    return COH_OK;
}

static void map_similarity(config *c, coh_metric *self) {
    config_int(c, "axis", &self->axis);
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

#define ACCURACY_OF(score_function) MEAN_OF(score_function), .rises = true
#define SIMILARITY(KIND) ACCURACY_OF(score_similarity), .map = map_similarity, .variant = (KIND)

const metric_class accuracy_by_targets_class = {NULL, "accuracy", ACCURACY_OF(score_by_targets)};
static const metric_class loss_metric_class = {NULL, "loss_metric", MEAN_OF(score_loss)};
static const metric_class custom_class = {NULL, "custom_metric", MEAN_OF(score_custom)};
static const metric_class mean_class = {"Mean", "mean", MEAN_OF(NULL)};
static const metric_class sum_class = {"Sum", "sum", .sum = plain_sums, .finish = finish_sum};

const metric_class mean_metrics[] = {
    {"Accuracy", "accuracy", ACCURACY_OF(score_equal)},
    {"BinaryAccuracy", "binary_accuracy", ACCURACY_OF(score_binary), .map = map_binary},
    {"CategoricalAccuracy", "categorical_accuracy", ACCURACY_OF(score_categorical)},
    {"SparseCategoricalAccuracy", "sparse_categorical_accuracy", ACCURACY_OF(score_sparse)},
    {"TopKCategoricalAccuracy", "top_k_categorical_accuracy", ACCURACY_OF(score_top_k),
     .map = map_top_k, .check = check_top_k},
    {"SparseTopKCategoricalAccuracy", "sparse_top_k_categorical_accuracy",
     ACCURACY_OF(score_sparse_top_k), .map = map_top_k, .check = check_top_k},
    {"RootMeanSquaredError", "root_mean_squared_error", score_squares, metric_mean_sums,
     .finish = finish_root},
    {"CosineSimilarity", "cosine_similarity", SIMILARITY(COSINE)},
    {"PearsonCorrelation", "pearson_correlation", SIMILARITY(PEARSON)},
    {"ConcordanceCorrelation", "concordance_correlation", SIMILARITY(CONCORDANCE)},
    {0},
};

coh_metric *coh_mean_metric_with(const coh_metric_options *options) {
    return metric_new(&mean_class, metric_options(options).name);
}

coh_metric *coh_sum_metric_with(const coh_metric_options *options) {
    return metric_new(&sum_class, metric_options(options).name);
}

coh_metric *coh_accuracy_with(const coh_metric_options *options) {
    return metric_new(metric_class_named("Accuracy"), metric_options(options).name);
}

coh_metric *coh_categorical_accuracy_with(const coh_metric_options *options) {
    return metric_new(metric_class_named("CategoricalAccuracy"), metric_options(options).name);
}

coh_metric *coh_sparse_categorical_accuracy_with(const coh_metric_options *options) {
    return metric_new(metric_class_named("SparseCategoricalAccuracy"),
                      metric_options(options).name);
}

coh_metric *coh_root_mean_squared_error_with(const coh_metric_options *options) {
    return metric_new(metric_class_named("RootMeanSquaredError"), metric_options(options).name);
}

coh_metric *coh_binary_accuracy_with(const coh_binary_accuracy_options *options) {
    const coh_binary_accuracy_options full = binary_accuracy_options(options);
    if (setting_in_range("binary_accuracy", "threshold", full.threshold, -SETTING_UNBOUNDED,
                         SETTING_UNBOUNDED) != COH_OK)
        return NULL;
    coh_metric *self = metric_new(metric_class_named("BinaryAccuracy"), full.name);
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
    return new_top_k(metric_class_named("TopKCategoricalAccuracy"), options);
}

coh_metric *coh_sparse_top_k_categorical_accuracy_with(const coh_top_k_options *options) {
    return new_top_k(metric_class_named("SparseTopKCategoricalAccuracy"), options);
}

static coh_metric *new_similarity(const char *class_name, const coh_similarity_options *options) {
    const coh_similarity_options full = similarity_options(options);
    coh_metric *self = metric_new(metric_class_named(class_name), full.name);
    if (self)
        self->axis = full.axis;
    return self;
}

coh_metric *coh_cosine_similarity_metric_with(const coh_similarity_options *options) {
    return new_similarity("CosineSimilarity", options);
}

coh_metric *coh_pearson_correlation_with(const coh_similarity_options *options) {
    return new_similarity("PearsonCorrelation", options);
}

coh_metric *coh_concordance_correlation_with(const coh_similarity_options *options) {
    return new_similarity("ConcordanceCorrelation", options);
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
    coh_metric *self = check_given(function, "the metric's function")
                           ? metric_new(&custom_class, full.name)
                           : NULL;
    if (self)
        self->custom = custom;
    else
        custom_score_release(&custom);
    return self;
}
