/* A metric turns each replica's rows into a few sums, and the sums of all rows so far into a
 * number. Those sums are kept in a tally, so one metric can serve several outputs and steps. */
#ifndef COHORT_NN_METRICS_METRIC_H
#define COHORT_NN_METRICS_METRIC_H

#include "nn/losses/loss.h"
#include "nn/metrics/tally.h"
#include "nn/model/settings.h"

#include <cohort/metric.h>

typedef struct metric_class {
    const char *class_name, *name;
    /* Gives the values that `sum` gets. NULL if the metric is handed values. */
    coh_status (*score)(const coh_metric *self, samples *s, scores *scored);
    coh_tensor (*sum)(const coh_metric *self, const samples *s, const scores *scored);
    /* Overwrites the tally's sums, of which there is at least one, with the results, and gives
     * their count. That is 1 unless the metric has a result for each class or threshold. */
    int64_t (*finish)(const coh_metric *self, double *sums, int64_t count);
    void (*map)(config *c, coh_metric *self);    /* may be NULL */
    coh_status (*check)(const coh_metric *self); /* may be NULL */
    bool rises;                                  /* a higher result is better */
    bool needs_options;                          /* so its name alone does not make one */
    int variant;                                 /* tells apart classes that share functions */
    coh_average average;                         /* its default */
} metric_class;

typedef struct auc_settings {
    int num_thresholds;
    number_list thresholds, label_weights;
    coh_curve curve;
    coh_summation summation;
    bool multi_label, from_logits;
} auc_settings;

typedef struct iou_settings {
    int num_classes;
    number_list target_class_ids; /* empty for all */
    bool sparse_y_true, sparse_y_pred;
} iou_settings;

struct coh_metric {
    object base;
    const metric_class *kind;
    char *name;
    double threshold; /* NaN if none was given */
    int k;            /* 0 if none was given */
    int class_id;     /* the only one to count, or for an IoU the one to ignore */
    int axis;
    number_list thresholds; /* of the counts, precision and recall; empty for the default */
    double target;          /* the least precision, recall or specificity to be reached */
    coh_average average;
    double beta;
    int num_regressors;
    bool from_sorted_ids;
    auc_settings auc;
    iou_settings iou;
    coh_loss *loss;
    custom_score custom;
    tally own; /* for the public calls */
};

/* Each list ends with a class that has no name. */
extern const metric_class mean_metrics[], confusion_metrics[], curve_metrics[], class_metrics[],
    iou_metrics[];
/* What the name "accuracy" stands for. */
extern const metric_class accuracy_by_targets_class;

/* NULL, with no error, for an unknown name. */
const metric_class *metric_class_named(const char *name);
/* A NULL name is the class's. */
coh_metric *metric_new(const metric_class *kind, const char *name);
/* NULL passes through, and so does a metric whose settings are valid. */
coh_metric *metric_checked(coh_metric *self);

/* The `sum` and `finish` of a weighted mean. The latter also divides several pairs of sums. */
coh_tensor metric_mean_sums(const coh_metric *self, const samples *s, const scores *scored);
int64_t metric_finish_ratios(const coh_metric *self, double *sums, int64_t count);
/* Keeps the class that `class_id` names, if any, as a last axis of length 1. */
coh_status metric_select_class(const coh_metric *self, coh_tensor *x);

/* The results, at least one, to be freed with memory_free. NULL on failure. */
double *metric_results(const coh_metric *self, const tally *sums, int64_t *count);
/* Their mean, or NaN on failure. */
double metric_result(const coh_metric *self, const tally *sums);

/* Adds all replicas' rows to `sums`. */
coh_status metric_update(const coh_metric *self, tally *sums, samples s);

/* NULL with an error, or with a refusal. The scope owns the result. */
coh_metric *metric_from_json(json_object *json, refusals *refused);
json_object *metric_to_json(const coh_metric *self);

#endif
