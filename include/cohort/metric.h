/* Metrics, with Keras's names, options and arithmetic. A metric keeps running sums over all the
 * rows that all replicas have given it since it was last reset. */
#ifndef COHORT_METRIC_H
#define COHORT_METRIC_H

#include <cohort/loss.h>

COH_BEGIN_DECLS

/* Running sums, and the result that they give. */
typedef struct coh_metric coh_metric;

/* In all of these, `name` is the key in logs, and by default Keras's. */
typedef struct coh_metric_options {
    size_t size;
    const char *name;
} coh_metric_options;
COH_API void coh_metric_defaults(coh_metric_options *options, size_t size);

/* These two take values, through coh_metric_add. */
COH_API coh_metric *coh_mean_metric_with(const coh_metric_options *options);
COH_API coh_metric *coh_sum_metric_with(const coh_metric_options *options);
/* How often predictions equal their targets. */
COH_API coh_metric *coh_accuracy_with(const coh_metric_options *options);
COH_API coh_metric *coh_categorical_accuracy_with(const coh_metric_options *options);
COH_API coh_metric *coh_sparse_categorical_accuracy_with(const coh_metric_options *options);
COH_API coh_metric *coh_root_mean_squared_error_with(const coh_metric_options *options);
/* The weighted mean of a loss's values: coh_loss_metric(coh_mean_absolute_error()). */
COH_API coh_metric *coh_loss_metric_with(coh_loss *loss, const coh_metric_options *options);

typedef struct coh_binary_accuracy_options {
    size_t size;
    const char *name;
    double threshold;
} coh_binary_accuracy_options;
#define COH_BINARY_ACCURACY_DEFAULTS .threshold = 0.5
COH_API void coh_binary_accuracy_defaults(coh_binary_accuracy_options *options, size_t size);
/* How often a prediction lies on its target's side of the threshold. */
COH_API coh_metric *coh_binary_accuracy_with(const coh_binary_accuracy_options *options);

typedef struct coh_top_k_options {
    size_t size;
    const char *name;
    int k;
} coh_top_k_options;
#define COH_TOP_K_DEFAULTS .k = 5
COH_API void coh_top_k_defaults(coh_top_k_options *options, size_t size);
/* How often the target, one-hot or a class number, is among the k highest predictions. */
COH_API coh_metric *coh_top_k_categorical_accuracy_with(const coh_top_k_options *options);
COH_API coh_metric *coh_sparse_top_k_categorical_accuracy_with(const coh_top_k_options *options);

typedef struct coh_precision_options {
    size_t size;
    const char *name;
    double threshold;       /* negative for the default: 0.5, or none beside `top_k` */
    int top_k;              /* only a row's highest predictions count as positive; 0 for all */
    int class_id;           /* only this class counts */
    coh_numbers thresholds; /* several, in place of `threshold`: see coh_metric_results */
} coh_precision_options;
#define COH_PRECISION_DEFAULTS .threshold = (-1), .class_id = COH_NO_CLASS
COH_API void coh_precision_defaults(coh_precision_options *options, size_t size);
/* The true positives as a share of the predicted positives, and of the actual ones. */
COH_API coh_metric *coh_precision_with(const coh_precision_options *options);
COH_API coh_metric *coh_recall_with(const coh_precision_options *options);
/* The cells of the confusion matrix. They take no `top_k` or `class_id`. */
COH_API coh_metric *coh_true_positives_with(const coh_precision_options *options);
COH_API coh_metric *coh_false_positives_with(const coh_precision_options *options);
COH_API coh_metric *coh_true_negatives_with(const coh_precision_options *options);
COH_API coh_metric *coh_false_negatives_with(const coh_precision_options *options);

/* How the results of the classes, or of the predicted columns, become one. */
typedef enum coh_average {
    COH_NO_AVERAGE, /* each has its own: see coh_metric_results */
    COH_MACRO,      /* their mean */
    COH_WEIGHTED,   /* weighted by each class's count, or each column's variance */
    COH_MICRO,      /* one F-score of all classes' counts */
} coh_average;

typedef struct coh_f_score_options {
    size_t size;
    coh_average average;
    double beta;      /* recall counts this many times as much as precision */
    double threshold; /* negative for none: a row's highest prediction is then its positive */
    const char *name;
} coh_f_score_options;
#define COH_F_SCORE_DEFAULTS .beta = 1, .threshold = (-1)
COH_API void coh_f_score_defaults(coh_f_score_options *options, size_t size);
/* Keras's F1Score and FBetaScore. Targets are one-hot, or class numbers. */
COH_API coh_metric *coh_f_score_with(const coh_f_score_options *options);

typedef struct coh_r2_score_options {
    size_t size;
    coh_average class_aggregation;
    int num_regressors; /* above 0, it gives the adjusted score */
    const char *name;
} coh_r2_score_options;
#define COH_R2_SCORE_DEFAULTS .class_aggregation = COH_MACRO
COH_API void coh_r2_score_defaults(coh_r2_score_options *options, size_t size);
/* The share of the targets' variance that the predictions explain. */
COH_API coh_metric *coh_r2_score_with(const coh_r2_score_options *options);

typedef struct coh_similarity_options {
    size_t size;
    const char *name;
    int axis;
} coh_similarity_options;
#define COH_SIMILARITY_DEFAULTS .axis = (-1)
COH_API void coh_similarity_defaults(coh_similarity_options *options, size_t size);
/* How alike a row's targets and predictions are along the axis, from -1 to 1. */
COH_API coh_metric *coh_cosine_similarity_metric_with(const coh_similarity_options *options);
COH_API coh_metric *coh_pearson_correlation_with(const coh_similarity_options *options);
COH_API coh_metric *coh_concordance_correlation_with(const coh_similarity_options *options);

/* The receiver operating characteristic, precision against recall, or their gains. */
typedef enum coh_curve { COH_ROC, COH_PR, COH_PR_GAIN } coh_curve;
/* How the area between two thresholds is estimated. */
typedef enum coh_summation { COH_INTERPOLATION, COH_MINORING, COH_MAJORING } coh_summation;

typedef struct coh_auc_options {
    size_t size;
    const char *name;
    int num_thresholds;     /* evenly spaced, with both ends */
    coh_numbers thresholds; /* between 0 and 1, instead of those */
    coh_curve curve;
    coh_summation summation_method;
    bool multi_label; /* a curve for each label, and the mean of their areas */
    bool from_logits;
    coh_numbers label_weights;
} coh_auc_options;
#define COH_AUC_DEFAULTS .num_thresholds = 200
COH_API void coh_auc_defaults(coh_auc_options *options, size_t size);
/* The area under a curve, estimated at a number of thresholds. */
COH_API coh_metric *coh_auc_with(const coh_auc_options *options);

typedef struct coh_operating_point_options {
    size_t size;
    double target;
    int num_thresholds, class_id;
    const char *name;
} coh_operating_point_options;
#define COH_OPERATING_POINT_DEFAULTS .num_thresholds = 200, .class_id = COH_NO_CLASS
COH_API void coh_operating_point_defaults(coh_operating_point_options *options, size_t size);
/* The best of one rate, among the thresholds at which the other reaches the target:
 * coh_precision_at_recall(0.9). */
COH_API coh_metric *coh_precision_at_recall_with(const coh_operating_point_options *options);
COH_API coh_metric *coh_recall_at_precision_with(const coh_operating_point_options *options);
COH_API coh_metric *coh_sensitivity_at_specificity_with(const coh_operating_point_options *options);
COH_API coh_metric *coh_specificity_at_sensitivity_with(const coh_operating_point_options *options);

/* Intersection over union, averaged over the classes that have come up: coh_mean_iou(21). Cells
 * with a number that is no class do not count. */
typedef struct coh_mean_iou_options {
    size_t size;
    int num_classes;
    const char *name;
    int ignore_class; /* nor do targets of this class */
    /* True by default: class numbers. Otherwise scores along `axis`, of which the highest wins. */
    bool sparse_y_true, sparse_y_pred;
    int axis;                     /* -1 by default */
    coh_numbers target_class_ids; /* the classes to average over; all by default */
} coh_mean_iou_options;
#define COH_MEAN_IOU_DEFAULTS \
    .ignore_class = COH_NO_CLASS, .sparse_y_true = true, .sparse_y_pred = true, .axis = (-1)
COH_API void coh_mean_iou_defaults(coh_mean_iou_options *options, size_t size);
COH_API coh_metric *coh_mean_iou_with(const coh_mean_iou_options *options);

typedef struct coh_binary_iou_options {
    size_t size;
    const char *name;
    coh_numbers target_class_ids; /* 0 and 1 by default */
    double threshold;
} coh_binary_iou_options;
#define COH_BINARY_IOU_DEFAULTS .threshold = 0.5
COH_API void coh_binary_iou_defaults(coh_binary_iou_options *options, size_t size);
/* The same for two classes, where a prediction from the threshold up is class 1. */
COH_API coh_metric *coh_binary_iou_with(const coh_binary_iou_options *options);

/* The weighted mean of your function's values. */
typedef struct coh_custom_metric_options {
    size_t size;
    const char *name;
    void *user;
    void (*release)(void *user); /* called when the metric is released, or cannot be made */
} coh_custom_metric_options;
COH_API void coh_custom_metric_defaults(coh_custom_metric_options *options, size_t size);
COH_API coh_metric *coh_custom_metric_with(coh_score_function function,
                                           const coh_custom_metric_options *options);

/* A metric with its defaults, by any of Keras's names: "auc", "AUC", "mae". As in Keras, "accuracy"
 * picks the binary, categorical or sparse accuracy by the shapes that it meets. */
COH_API coh_metric *coh_metric_named(const char *name);
/* The names that it takes, for help and suggestions; NULL past the last. */
COH_API const char *coh_metric_name_at(int index);
/* Its key in logs. */
COH_API const char *coh_metric_name(const coh_metric *metric);

/* These add a batch to the sums. Inside a step, they take in all replicas' rows. */
COH_API coh_status coh_metric_update_with(coh_metric *metric, coh_tensor targets,
                                          coh_tensor predictions,
                                          const coh_sample_options *options);
COH_API coh_status coh_metric_add_with(coh_metric *metric, coh_tensor values,
                                       const coh_sample_options *options);
/* Outside a step, these give the result and start anew. The result is 0 before any update, and NaN
 * on failure. */
COH_API double coh_metric_result(const coh_metric *metric);
COH_API coh_status coh_metric_reset(coh_metric *metric);
/* A vector with the result for each class or threshold, where a metric has those. coh_metric_result
 * and logs give their mean. */
COH_API coh_tensor coh_metric_results(const coh_metric *metric);

COH_END_DECLS

#ifndef __cplusplus
/* coh_mean_metric(.name = "loss"), coh_auc(.curve = COH_PR) */
#define coh_mean_metric(...) COH_METRIC_(mean_metric, metric, __VA_ARGS__)
#define coh_sum_metric(...) COH_METRIC_(sum_metric, metric, __VA_ARGS__)
#define coh_accuracy(...) COH_METRIC_(accuracy, metric, __VA_ARGS__)
#define coh_categorical_accuracy(...) COH_METRIC_(categorical_accuracy, metric, __VA_ARGS__)
#define coh_sparse_categorical_accuracy(...) \
    COH_METRIC_(sparse_categorical_accuracy, metric, __VA_ARGS__)
#define coh_root_mean_squared_error(...) COH_METRIC_(root_mean_squared_error, metric, __VA_ARGS__)
#define coh_binary_accuracy(...) \
    COH_METRIC_OVER_(binary_accuracy, binary_accuracy, COH_BINARY_ACCURACY, __VA_ARGS__)
#define coh_top_k_categorical_accuracy(...) \
    COH_CHECKED_(                           \
        "i:" #__VA_ARGS__, NULL,            \
        COH_METRIC_OVER_(top_k_categorical_accuracy, top_k, COH_TOP_K, .name = NULL, __VA_ARGS__))
#define coh_sparse_top_k_categorical_accuracy(...)                                     \
    COH_CHECKED_("i:" #__VA_ARGS__, NULL,                                              \
                 COH_METRIC_OVER_(sparse_top_k_categorical_accuracy, top_k, COH_TOP_K, \
                                  .name = NULL, __VA_ARGS__))
#define coh_precision(...)                \
    COH_CHECKED_("n:" #__VA_ARGS__, NULL, \
                 COH_METRIC_OVER_(precision, precision, COH_PRECISION, .name = NULL, __VA_ARGS__))
#define coh_recall(...)                   \
    COH_CHECKED_("n:" #__VA_ARGS__, NULL, \
                 COH_METRIC_OVER_(recall, precision, COH_PRECISION, .name = NULL, __VA_ARGS__))
#define coh_auc(...)                      \
    COH_CHECKED_("i:" #__VA_ARGS__, NULL, \
                 COH_METRIC_OVER_(auc, auc, COH_AUC, .name = NULL, __VA_ARGS__))
#define coh_mean_iou(...) COH_METRIC_OVER_(mean_iou, mean_iou, COH_MEAN_IOU, __VA_ARGS__)
#define coh_true_positives(...)  \
    COH_CHECKED_(                \
        "n:" #__VA_ARGS__, NULL, \
        COH_METRIC_OVER_(true_positives, precision, COH_PRECISION, .name = NULL, __VA_ARGS__))
#define coh_false_positives(...) \
    COH_CHECKED_(                \
        "n:" #__VA_ARGS__, NULL, \
        COH_METRIC_OVER_(false_positives, precision, COH_PRECISION, .name = NULL, __VA_ARGS__))
#define coh_true_negatives(...)  \
    COH_CHECKED_(                \
        "n:" #__VA_ARGS__, NULL, \
        COH_METRIC_OVER_(true_negatives, precision, COH_PRECISION, .name = NULL, __VA_ARGS__))
#define coh_false_negatives(...) \
    COH_CHECKED_(                \
        "n:" #__VA_ARGS__, NULL, \
        COH_METRIC_OVER_(false_negatives, precision, COH_PRECISION, .name = NULL, __VA_ARGS__))
#define coh_precision_at_recall(...) \
    COH_METRIC_OVER_(precision_at_recall, operating_point, COH_OPERATING_POINT, __VA_ARGS__)
#define coh_recall_at_precision(...) \
    COH_METRIC_OVER_(recall_at_precision, operating_point, COH_OPERATING_POINT, __VA_ARGS__)
#define coh_sensitivity_at_specificity(...) \
    COH_METRIC_OVER_(sensitivity_at_specificity, operating_point, COH_OPERATING_POINT, __VA_ARGS__)
#define coh_specificity_at_sensitivity(...) \
    COH_METRIC_OVER_(specificity_at_sensitivity, operating_point, COH_OPERATING_POINT, __VA_ARGS__)
#define coh_cosine_similarity_metric(...) \
    COH_METRIC_OVER_(cosine_similarity_metric, similarity, COH_SIMILARITY, __VA_ARGS__)
#define coh_pearson_correlation(...) \
    COH_METRIC_OVER_(pearson_correlation, similarity, COH_SIMILARITY, __VA_ARGS__)
#define coh_concordance_correlation(...) \
    COH_METRIC_OVER_(concordance_correlation, similarity, COH_SIMILARITY, __VA_ARGS__)
#define coh_f_score(...) COH_METRIC_OVER_(f_score, f_score, COH_F_SCORE, __VA_ARGS__)
#define coh_r2_score(...) COH_METRIC_OVER_(r2_score, r2_score, COH_R2_SCORE, __VA_ARGS__)
#define coh_binary_iou(...) COH_METRIC_OVER_(binary_iou, binary_iou, COH_BINARY_IOU, __VA_ARGS__)
#define coh_loss_metric(...) COH_METRIC_OF_(loss_metric, metric, __VA_ARGS__, )
#define coh_custom_metric(...) COH_METRIC_OF_(custom_metric, custom_metric, __VA_ARGS__, )
/* coh_metric_update(metric, targets, predictions, .sample_weight = w) */
#define coh_metric_update(...) COH_SAMPLE_CALL_(coh_metric_update_with, __VA_ARGS__, )
#define coh_metric_add(...) COH_METRIC_ADD_(__VA_ARGS__, )

#define COH_METRIC_(name, kind, ...) \
    COH_CALL(coh_##name##_with(COH_OPTIONS(coh_##kind##_options, __VA_ARGS__)))
#define COH_METRIC_OVER_(name, kind, KIND, ...) \
    COH_CALL(                                   \
        coh_##name##_with(COH_OPTIONS_OVER(coh_##kind##_options, KIND##_DEFAULTS, __VA_ARGS__)))
#define COH_METRIC_OF_(name, kind, source, ...) \
    COH_CALL(coh_##name##_with(source, COH_OPTIONS(coh_##kind##_options, __VA_ARGS__)))
#define COH_METRIC_ADD_(metric, values, ...) \
    COH_CALL(coh_metric_add_with(metric, values, COH_OPTIONS(coh_sample_options, __VA_ARGS__)))
#endif

#endif
