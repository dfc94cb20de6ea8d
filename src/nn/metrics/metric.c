/* What all metrics share: their state, their names and Keras's config. */
#include "nn/metrics/metric.h"

#include "base/error.h"
#include "nn/arithmetic.h"
#include "nn/traced/training.h"
#include "tensor/shape.h"

#include <cohort/strategy.h>

#include <math.h>
#include <string.h>
#include <strings.h>

static void destroy_metric(void *metric) {
    coh_metric *self = metric;
    memory_free(self->name);
    memory_free(self->thresholds.items);
    memory_free(self->iou.target_class_ids.items);
    memory_free(self->auc.thresholds.items);
    memory_free(self->auc.label_weights.items);
    coh_release(self->loss);
    custom_score_release(&self->custom);
    tally_release(&self->own);
}

static const metric_class *class_at(int index) {
    const metric_class *const lists[] = {mean_metrics, confusion_metrics, curve_metrics,
                                         class_metrics, iou_metrics};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const metric_class *kind = lists[i]; kind->name; kind++)
            if (index-- == 0)
                return kind;
    return NULL;
}

const metric_class *metric_class_named(const char *name) {
    const metric_class *kind = NULL;
    /* Keras takes "f_beta_score" too, which is the class's name in snake case. */
    name = strcmp(name, "f_beta_score") ? name : "fbeta_score";
    for (int i = 0; (kind = class_at(i)); i++)
        if (!strcmp(name, kind->name) || !strcmp(name, kind->class_name))
            break;
    return kind;
}

const char *coh_metric_name_at(int index) {
    if (index < 0)
        return NULL;
    for (int i = 0; class_at(i); i++)
        if (!class_at(i)->needs_options && index-- == 0)
            return class_at(i)->name;
    for (int i = 0; coh_loss_name_at(i); i++)
        if (loss_class_named(coh_loss_name_at(i))->class_name &&
            !metric_class_named(coh_loss_name_at(i)) && index-- == 0)
            return coh_loss_name_at(i);
    return NULL;
}

coh_metric *metric_new(const metric_class *kind, const char *name) {
    coh_metric *self = scope_adopt(object_new(sizeof *self, destroy_metric));
    if (!self)
        return NULL;
    self->kind = kind;
    self->threshold = NAN;
    self->class_id = COH_NO_CLASS;
    self->axis = -1;
    self->beta = 1;
    self->average = kind->average;
    self->auc.num_thresholds = (coh_auc_options){COH_AUC_DEFAULTS}.num_thresholds;
    self->name = memory_copy_text(name ? name : kind->name);
    return self->name ? self : NULL;
}

coh_metric *metric_checked(coh_metric *self) {
    return self && (!self->kind->check || self->kind->check(self) == COH_OK) ? self : NULL;
}

static bool means_accuracy(const char *name) {
    return !strcasecmp(name, "accuracy") || !strcasecmp(name, "acc");
}

/* NULL, with no error, for an unknown name. */
static const loss_class *averaged_loss_named(const char *name) {
    const bool is_log_cosh = !strcmp(name, "LogCoshError") || !strcmp(name, "log_cosh_error");
    const loss_class *kind = loss_class_named(is_log_cosh ? "log_cosh" : name);
    return kind && kind->class_name ? kind : NULL;
}

/* As in Keras's compile, the name that was given is the one in the logs. */
coh_metric *coh_metric_named(const char *name) {
    if (!check_given(name, "the metric's name"))
        return NULL;
    if (means_accuracy(name))
        return metric_new(&accuracy_by_targets_class, name);
    const metric_class *kind = metric_class_named(name);
    if (kind && !kind->needs_options)
        return metric_new(kind, name);
    if (averaged_loss_named(name))
        return coh_loss_metric(coh_loss_named(averaged_loss_named(name)->name), .name = name);
    return setting_unknown("metric", name, coh_metric_name_at);
}

const char *coh_metric_name(const coh_metric *metric) {
    return check_given(metric, "the metric") ? metric->name : NULL;
}

/* Updates and results */

/* Each row weighs as one value would, however many it has. */
static coh_tensor sum_of_row_means(coh_tensor x) {
    const coh_shape shape = coh_shape_of(x);
    const int64_t each = shape_span(&shape, 1, shape.rank);
    return each > 1 ? over(sum_of_all(x), (double)each) : sum_of_all(x);
}

coh_tensor metric_mean_sums(const coh_metric *self, const samples *s, const scores *scored) {
    (void)self;
    coh_tensor weights;
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    if (is_given(weights)) {
        const coh_tensor total = sum_of_row_means(coh_mul(scored->values, weights));
        return tally_pair(total, sum_of_row_means(weights));
    }
    const coh_tensor total = sum_of_row_means(scored->values);
    return tally_pair(total, coh_rank(scored->values) ? as_float(coh_extent(scored->values, 0))
                                                      : coh_scalar(1));
}

int64_t metric_finish_ratios(const coh_metric *self, double *sums, int64_t count) {
    (void)self;
    for (int64_t i = 0; i < count / 2; i++)
        sums[i] = ratio_or_zero(sums[2 * i], sums[2 * i + 1]);
    return count / 2;
}

coh_status metric_select_class(const coh_metric *self, coh_tensor *x) {
    if (self->class_id == COH_NO_CLASS)
        return COH_OK;
    const int64_t classes = coh_dim(*x, -1);
    const int64_t id = self->class_id < 0 ? self->class_id + classes : self->class_id;
    if (id < 0 || id >= classes)
        return coh_fail(COH_ERROR_SHAPE, "class_id is %d, but there are %lld classes",
                        self->class_id, (long long)classes);
    *x = coh_slice(*x, -1, id, id + 1);
    return COH_OK;
}

double *metric_results(const coh_metric *self, const tally *sums, int64_t *count) {
    double *values = tally_read(sums, count);
    if (values && *count) {
        *count = self->kind->finish(self, values, *count);
        return values;
    }
    *count = 1;
    double *zero = values ? memory_new(1, sizeof *zero) : NULL;
    memory_free(values);
    return zero;
}

double metric_result(const coh_metric *self, const tally *sums) {
    int64_t count;
    double *values = metric_results(self, sums, &count), total = values ? 0 : NAN;
    for (int64_t i = 0; values && i < count; i++)
        total += values[i];
    memory_free(values);
    return total / (double)count;
}

static coh_status add_samples(const coh_metric *self, tally *sums, samples *s) {
    const error_mark mark = error_mark_now();
    scores scored = {0};
    if (self->kind->score) {
        TRY(samples_prepare(s));
        const coh_tensor mask = coh_mask_of(s->predictions);
        TRY(self->kind->score(self, s, &scored));
        /* In Keras only the plain means heed it. */
        if (self->kind->sum == metric_mean_sums && self->kind->finish == metric_finish_ratios)
            TRY(scores_restrict(&scored, mask));
    } else {
        scored.values = as_float(s->predictions);
    }
    TRY(error_since(mark));
    return tally_add(sums, coh_all_reduce(COH_REDUCE_SUM, self->kind->sum(self, s, &scored)));
}

coh_status metric_update(const coh_metric *self, tally *sums, samples s) {
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    const coh_status status = traced_metric_json(self) ? traced_metric_update(self, sums, &s, NULL)
                                                       : add_samples(self, sums, &s);
    coh_scope_end(scope);
    if (status == COH_ERROR_SHAPE)
        error_add_context(mark, "metric %s", self->name);
    return status;
}

coh_status coh_metric_update_with(coh_metric *metric, coh_tensor targets, coh_tensor predictions,
                                  const coh_sample_options *options) {
    if (!metric)
        return error_invalid("the metric");
    if (!metric->kind->score)
        return coh_fail(COH_ERROR_ARGUMENT, "metric %s takes values: call coh_metric_add",
                        metric->name);
    return metric_update(metric, &metric->own, samples_from(targets, predictions, options));
}

coh_status coh_metric_add_with(coh_metric *metric, coh_tensor values,
                               const coh_sample_options *options) {
    if (!metric)
        return error_invalid("the metric");
    if (metric->kind->score)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "metric %s takes targets and predictions: call coh_metric_update",
                        metric->name);
    return metric_update(metric, &metric->own, samples_from(values, values, options));
}

double coh_metric_result(const coh_metric *metric) {
    return coh_metric_name(metric) ? metric_result(metric, &metric->own) : NAN;
}

coh_tensor coh_metric_results(const coh_metric *metric) {
    int64_t count = 0;
    double *values = coh_metric_name(metric) ? metric_results(metric, &metric->own, &count) : NULL;
    const coh_tensor results =
        values ? number_list_tensor(&(number_list){values, (int)count}) : (coh_tensor){0};
    memory_free(values);
    return results;
}

coh_status coh_metric_reset(coh_metric *metric) {
    return metric ? tally_reset(&metric->own) : error_invalid("the metric");
}

/* Keras's config */

static const char *name_in(json_object *json) {
    return json_member_text(json, "name");
}

static coh_metric *loss_metric_from_json(const config_object *opened, refusals *refused) {
    const loss_class *kind = averaged_loss_named(opened->class_name);
    coh_loss *loss = loss_from_config(kind, opened->config, refused);
    const char *name = opened->config ? name_in(opened->config) : opened->class_name;
    return loss ? coh_loss_metric(loss, .name = name) : NULL;
}

coh_metric *metric_from_json(json_object *json, refusals *refused) {
    if (traced_config(json))
        return traced_metric_new(json);
    config_object opened;
    if (!setting_open(json, "metric", refused, &opened))
        return NULL;
    /* CosineSimilarity is both a metric and, with the other sign, a loss. */
    const metric_class *kind = metric_class_named(opened.class_name);
    if (averaged_loss_named(opened.class_name) && (!kind || strstr(opened.module, "losses")))
        return loss_metric_from_json(&opened, refused);
    if (!opened.config && (kind || means_accuracy(opened.class_name)))
        return coh_metric_named(opened.class_name);
    if (!kind)
        return setting_refuse("metric", &opened, refused);

    coh_metric *self = metric_new(kind, name_in(opened.config));
    if (!self)
        return NULL;
    config c = config_reader(opened.config, refused, "metric %s", self->name);
    config_take(&c, "name");
    config_take(&c, "dtype");
    config_take(&c, "fn"); /* see setting_open */
    if (kind->map)
        kind->map(&c, self);
    return config_finish(&c) == COH_OK ? metric_checked(self) : NULL;
}

/* Keras takes a loss as a metric too, where it has no class for that loss's mean. */
static json_object *loss_metric_to_json(config *c, const coh_loss *loss) {
    coh_loss fields = *loss;
    loss_map_options(c, &fields);
    const loss_class *kind = loss->kind;
    return kind->metric_class ? config_written_object(c, "keras.metrics", kind->metric_class)
                              : config_written_object(c, "keras.losses", kind->class_name);
}

json_object *metric_to_json(const coh_metric *self) {
    if (traced_metric_json(self))
        return json_object_get(traced_metric_json(self));
    if (self->kind == &accuracy_by_targets_class)
        return json_made(json_object_new_string(self->name));
    if (!(self->loss ? self->loss->kind->class_name : self->kind->class_name))
        return setting_custom_to_json(self->name);
    coh_metric fields = *self;
    const char *name = self->name;
    config c = config_writer();
    config_text(&c, "name", &name);
    if (self->loss)
        return loss_metric_to_json(&c, self->loss);
    if (self->kind->map)
        self->kind->map(&c, &fields);
    return config_written_object(&c, "keras.metrics", self->kind->class_name);
}
