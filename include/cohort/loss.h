/* Losses, with Keras's options, defaults and arithmetic. */
#ifndef COHORT_LOSS_H
#define COHORT_LOSS_H

#include <cohort/ops.h>

COH_BEGIN_DECLS

/* Scores predictions against their targets; lower is better. */
typedef struct coh_loss coh_loss;

/* How the weighted losses of a global batch become one number. */
typedef enum coh_loss_reduction {
    COH_SUM_OVER_BATCH_SIZE, /* divided by their count, not by the weights */
    COH_MEAN_WITH_SAMPLE_WEIGHT,
    COH_SUM,
} coh_loss_reduction;

/* COH_NUMBERS(0.25, 0.5) */
typedef struct coh_numbers {
    int count;
    const double *items;
} coh_numbers;

/* Probabilities that come straight from a softmax or sigmoid are not used: the loss is computed
 * from the logits behind them. Any others are clipped to [1e-7, 1 - 1e-7]. */
typedef struct coh_crossentropy_options {
    size_t size;
    coh_loss_reduction reduction;
    bool from_logits;
    int axis; /* of the classes */
    double label_smoothing;
    int ignore_class; /* only for the sparse loss: a label that does not count */
} coh_crossentropy_options;
#define COH_NO_CLASS INT32_MIN
#define COH_CROSSENTROPY_DEFAULTS .axis = (-1), .ignore_class = COH_NO_CLASS
COH_API void coh_crossentropy_defaults(coh_crossentropy_options *options, size_t size);

/* Cross-entropy whose targets are class numbers, and one that is no class is an error. */
COH_API coh_loss *coh_sparse_categorical_crossentropy_with(const coh_crossentropy_options *options);
/* Cross-entropy among classes, or of each value by itself. Targets have the predictions' shape. */
COH_API coh_loss *coh_categorical_crossentropy_with(const coh_crossentropy_options *options);
COH_API coh_loss *coh_binary_crossentropy_with(const coh_crossentropy_options *options);

typedef struct coh_focal_options {
    size_t size;
    coh_loss_reduction reduction;
    bool from_logits;
    int axis;
    double label_smoothing; /* not for the sparse loss */
    int ignore_class;       /* only for the sparse loss */
    double alpha, gamma;
    coh_numbers class_alphas; /* one for each class, in place of `alpha`; not for the binary loss */
    bool apply_class_balancing; /* the binary loss uses `alpha` only with this */
} coh_focal_options;
#define COH_FOCAL_DEFAULTS COH_CROSSENTROPY_DEFAULTS, .alpha = 0.25, .gamma = 2
COH_API void coh_focal_defaults(coh_focal_options *options, size_t size);
/* The cross-entropies times alpha * (1 - p)^gamma, so that easy rows count less. */
COH_API coh_loss *coh_sparse_categorical_focal_crossentropy_with(const coh_focal_options *options);
COH_API coh_loss *coh_categorical_focal_crossentropy_with(const coh_focal_options *options);
COH_API coh_loss *coh_binary_focal_crossentropy_with(const coh_focal_options *options);

typedef struct coh_generalized_crossentropy_options {
    size_t size;
    coh_loss_reduction reduction;
    double q;
} coh_generalized_crossentropy_options;
#define COH_GENERALIZED_CROSSENTROPY_DEFAULTS .q = 0.5
COH_API void coh_generalized_crossentropy_defaults(coh_generalized_crossentropy_options *options,
                                                   size_t size);
/* (1 - p^q) / q for the probability p of each target, which is a class number. */
COH_API coh_loss *
coh_generalized_crossentropy_with(const coh_generalized_crossentropy_options *options);

typedef struct coh_loss_options {
    size_t size;
    coh_loss_reduction reduction;
} coh_loss_options;
COH_API void coh_loss_defaults(coh_loss_options *options, size_t size);
/* The mean of the squared, or of the absolute, differences along the last axis. */
COH_API coh_loss *coh_mean_squared_error_with(const coh_loss_options *options);
COH_API coh_loss *coh_mean_absolute_error_with(const coh_loss_options *options);
/* The mean of the error in per cent of the target, of the squared error of log(1 + x), of the
 * error's log(cosh(x)), and of prediction - target * log(prediction). */
COH_API coh_loss *coh_mean_absolute_percentage_error_with(const coh_loss_options *options);
COH_API coh_loss *coh_mean_squared_logarithmic_error_with(const coh_loss_options *options);
COH_API coh_loss *coh_log_cosh_with(const coh_loss_options *options);
COH_API coh_loss *coh_poisson_with(const coh_loss_options *options);
/* The hinge losses. Targets are -1 or 1, or 0 or 1; for the categorical one they are one-hot. */
COH_API coh_loss *coh_hinge_with(const coh_loss_options *options);
COH_API coh_loss *coh_squared_hinge_with(const coh_loss_options *options);
COH_API coh_loss *coh_categorical_hinge_with(const coh_loss_options *options);
/* The Kullback-Leibler divergence of the predicted distribution from the target. */
COH_API coh_loss *coh_kl_divergence_with(const coh_loss_options *options);
/* Connectionist temporal classification, of logits (batch, steps, classes) against labels (batch,
 * length). Class 0 is the blank, and pads the labels at their end. */
COH_API coh_loss *coh_ctc_with(const coh_loss_options *options);

typedef struct coh_huber_options {
    size_t size;
    coh_loss_reduction reduction;
    double delta;
} coh_huber_options;
#define COH_HUBER_DEFAULTS .delta = 1
COH_API void coh_huber_defaults(coh_huber_options *options, size_t size);
/* Half the squared error up to `delta`, and linear beyond it. */
COH_API coh_loss *coh_huber_with(const coh_huber_options *options);

typedef struct coh_cosine_similarity_options {
    size_t size;
    coh_loss_reduction reduction;
    int axis;
} coh_cosine_similarity_options;
#define COH_COSINE_SIMILARITY_DEFAULTS .axis = (-1)
COH_API void coh_cosine_similarity_defaults(coh_cosine_similarity_options *options, size_t size);
/* Minus the cosine of the angle between target and prediction. */
COH_API coh_loss *coh_cosine_similarity_with(const coh_cosine_similarity_options *options);

typedef struct coh_overlap_options {
    size_t size;
    coh_loss_reduction reduction;
    coh_axes axis;      /* of a row; by default one overlap is taken of the whole global batch */
    double alpha, beta; /* Tversky's weights of the false positives and the false negatives */
} coh_overlap_options;
#define COH_OVERLAP_DEFAULTS .alpha = 0.5, .beta = 0.5
COH_API void coh_overlap_defaults(coh_overlap_options *options, size_t size);
/* One minus the overlap of targets and probabilities, for segmentation. */
COH_API coh_loss *coh_dice_with(const coh_overlap_options *options);
COH_API coh_loss *coh_tversky_with(const coh_overlap_options *options);

typedef struct coh_circle_options {
    size_t size;
    coh_loss_reduction reduction;
    double gamma, margin;
    bool remove_diagonal; /* no row is paired with itself */
} coh_circle_options;
#define COH_CIRCLE_DEFAULTS .gamma = 80, .margin = 0.4, .remove_diagonal = true
COH_API void coh_circle_defaults(coh_circle_options *options, size_t size);
/* For embeddings of unit length and class numbers: draws the rows of one class in the global batch
 * together, and the others apart. */
COH_API coh_loss *coh_circle_with(const coh_circle_options *options);

/* Your own loss or metric, written in ops. It gets float32 tensors and gives a value for each row,
 * or more of them. It is traced, and cannot be saved. */
typedef coh_tensor (*coh_score_function)(coh_tensor targets, coh_tensor predictions, void *user);

typedef struct coh_custom_loss_options {
    size_t size;
    coh_loss_reduction reduction;
    const char *name;
    void *user;
    void (*release)(void *user); /* called when the loss is released, or cannot be made */
} coh_custom_loss_options;
COH_API void coh_custom_loss_defaults(coh_custom_loss_options *options, size_t size);
/* A loss whose values your function gives. */
COH_API coh_loss *coh_custom_loss_with(coh_score_function function,
                                       const coh_custom_loss_options *options);

/* A loss with its defaults, by any of Keras's names: "mse", "mean_squared_error" or
 * "MeanSquaredError". */
COH_API coh_loss *coh_loss_named(const char *name);
/* The names that it takes, for help and suggestions; NULL past the last. */
COH_API const char *coh_loss_name_at(int index);
/* Its name, such as "mean_squared_error". */
COH_API const char *coh_loss_name(const coh_loss *loss);

typedef struct coh_sample_options {
    size_t size;
    coh_tensor sample_weight; /* one for each row, or for each value that is averaged */
} coh_sample_options;
COH_API void coh_sample_defaults(coh_sample_options *options, size_t size);

/* The reduced loss. Inside a replica it is that replica's part: the parts add up to the global
 * batch's loss, so its gradients are ready for coh_apply_gradients. */
COH_API coh_tensor coh_loss_call_with(const coh_loss *loss, coh_tensor targets,
                                      coh_tensor predictions, const coh_sample_options *options);
/* The losses before they are weighted and reduced. */
COH_API coh_tensor coh_loss_values(const coh_loss *loss, coh_tensor targets,
                                   coh_tensor predictions);

COH_END_DECLS

#ifndef __cplusplus
#define COH_NUMBERS(...) COH_LIST_(coh_numbers, double, __VA_ARGS__)

/* coh_sparse_categorical_crossentropy(.from_logits = true), coh_huber(2). As in Keras, a value
 * without a name is the loss's own first option, not its reduction. */
#define coh_sparse_categorical_crossentropy(...) \
    COH_CHECKED_(                                \
        "b:" #__VA_ARGS__, NULL,                 \
        COH_CROSSENTROPY_(coh_sparse_categorical_crossentropy_with, .reduction = 0, __VA_ARGS__))
#define coh_categorical_crossentropy(...) \
    COH_CHECKED_(                         \
        "b:" #__VA_ARGS__, NULL,          \
        COH_CROSSENTROPY_(coh_categorical_crossentropy_with, .reduction = 0, __VA_ARGS__))
#define coh_binary_crossentropy(...)      \
    COH_CHECKED_("b:" #__VA_ARGS__, NULL, \
                 COH_CROSSENTROPY_(coh_binary_crossentropy_with, .reduction = 0, __VA_ARGS__))
#define coh_sparse_categorical_focal_crossentropy(...) \
    COH_CHECKED_(                                      \
        ":" #__VA_ARGS__, NULL,                        \
        COH_LOSS_OVER_(sparse_categorical_focal_crossentropy, focal, COH_FOCAL, __VA_ARGS__))
#define coh_categorical_focal_crossentropy(...) \
    COH_CHECKED_(":" #__VA_ARGS__, NULL,        \
                 COH_LOSS_OVER_(categorical_focal_crossentropy, focal, COH_FOCAL, __VA_ARGS__))
#define coh_binary_focal_crossentropy(...) \
    COH_CHECKED_(":" #__VA_ARGS__, NULL,   \
                 COH_LOSS_OVER_(binary_focal_crossentropy, focal, COH_FOCAL, __VA_ARGS__))
#define coh_generalized_crossentropy(...)                                           \
    COH_CHECKED_("n:" #__VA_ARGS__, NULL,                                           \
                 COH_LOSS_OVER_(generalized_crossentropy, generalized_crossentropy, \
                                COH_GENERALIZED_CROSSENTROPY, .reduction = 0, __VA_ARGS__))
#define coh_huber(...)                    \
    COH_CHECKED_("n:" #__VA_ARGS__, NULL, \
                 COH_LOSS_OVER_(huber, huber, COH_HUBER, .reduction = 0, __VA_ARGS__))
#define coh_cosine_similarity(...)                                                           \
    COH_CHECKED_("i:" #__VA_ARGS__, NULL,                                                    \
                 COH_LOSS_OVER_(cosine_similarity, cosine_similarity, COH_COSINE_SIMILARITY, \
                                .reduction = 0, __VA_ARGS__))
#define coh_dice(...) \
    COH_CHECKED_(":" #__VA_ARGS__, NULL, COH_LOSS_OVER_(dice, overlap, COH_OVERLAP, __VA_ARGS__))
#define coh_tversky(...) \
    COH_CHECKED_(":" #__VA_ARGS__, NULL, COH_LOSS_OVER_(tversky, overlap, COH_OVERLAP, __VA_ARGS__))
#define coh_circle(...)                     \
    COH_CHECKED_("nnb:" #__VA_ARGS__, NULL, \
                 COH_LOSS_OVER_(circle, circle, COH_CIRCLE, .reduction = 0, __VA_ARGS__))
#define coh_mean_squared_error(...) COH_LOSS_(mean_squared_error, __VA_ARGS__)
#define coh_mean_absolute_error(...) COH_LOSS_(mean_absolute_error, __VA_ARGS__)
#define coh_mean_absolute_percentage_error(...) \
    COH_LOSS_(mean_absolute_percentage_error, __VA_ARGS__)
#define coh_mean_squared_logarithmic_error(...) \
    COH_LOSS_(mean_squared_logarithmic_error, __VA_ARGS__)
#define coh_log_cosh(...) COH_LOSS_(log_cosh, __VA_ARGS__)
#define coh_poisson(...) COH_LOSS_(poisson, __VA_ARGS__)
#define coh_hinge(...) COH_LOSS_(hinge, __VA_ARGS__)
#define coh_squared_hinge(...) COH_LOSS_(squared_hinge, __VA_ARGS__)
#define coh_categorical_hinge(...) COH_LOSS_(categorical_hinge, __VA_ARGS__)
#define coh_kl_divergence(...) COH_LOSS_(kl_divergence, __VA_ARGS__)
#define coh_ctc(...) COH_LOSS_(ctc, __VA_ARGS__)
/* coh_custom_loss(function, .name = "hinge") */
#define coh_custom_loss(...) COH_CUSTOM_LOSS_(__VA_ARGS__, )
/* coh_loss_call(loss, targets, predictions, .sample_weight = w) */
#define coh_loss_call(...) COH_SAMPLE_CALL_(coh_loss_call_with, __VA_ARGS__, )

#define COH_LOSS_(name, ...) COH_CALL(coh_##name##_with(COH_OPTIONS(coh_loss_options, __VA_ARGS__)))
#define COH_LOSS_OVER_(name, kind, KIND, ...) \
    COH_CALL(                                 \
        coh_##name##_with(COH_OPTIONS_OVER(coh_##kind##_options, KIND##_DEFAULTS, __VA_ARGS__)))
#define COH_CROSSENTROPY_(make, ...) \
    COH_CALL(                        \
        make(COH_OPTIONS_OVER(coh_crossentropy_options, COH_CROSSENTROPY_DEFAULTS, __VA_ARGS__)))
#define COH_CUSTOM_LOSS_(function, ...) \
    COH_CALL(coh_custom_loss_with(function, COH_OPTIONS(coh_custom_loss_options, __VA_ARGS__)))
#define COH_SAMPLE_CALL_(call, self, targets, predictions, ...) \
    COH_CALL(call(self, targets, predictions, COH_OPTIONS(coh_sample_options, __VA_ARGS__)))
#endif

#endif
