#ifndef COHORT_NN_LOSSES_LOSS_H
#define COHORT_NN_LOSSES_LOSS_H

#include "base/object.h"
#include "nn/losses/samples.h"
#include "nn/model/settings.h"

#include <cohort/layer.h>

typedef struct loss_settings {
    coh_loss_reduction reduction;
    bool from_logits, apply_class_balancing, remove_diagonal;
    int axis, ignore_class;
    coh_axes axes;
    double label_smoothing, delta, alpha, beta, gamma, margin, q;
    /* Unless it is zero, a probability below 0 or above this fails the step. */
    double most_probable;
} loss_settings;

/* What a loss takes the predictions for. */
typedef enum loss_input { TAKES_NUMBERS, TAKES_PROBABILITIES, TAKES_EITHER } loss_input;

typedef struct loss_class {
    const char *class_name; /* NULL if Keras knows it only by name */
    const char *name, *short_name;
    coh_status (*score)(const coh_loss *self, samples *s, scores *scored);
    void (*map)(config *c, loss_settings *settings); /* NULL if it has no options of its own */
    const char *metric_class; /* in keras.metrics, if one there is the mean of this loss */
    loss_input input;         /* for TAKES_EITHER, logits if `from_logits` is set */
    target_kind targets;
    loss_settings defaults; /* apart from those that loss_defaults sets for all */
} loss_class;

struct coh_loss {
    object base;
    const loss_class *kind;
    loss_settings settings;
    number_list class_alphas; /* of a focal loss, in place of `alpha` */
    char *custom_name;
    custom_score custom;
};

/* Each list ends with a class that has no name. */
extern const loss_class entropy_losses[], regression_losses[], structured_losses[];

/* NULL, with no error, for an unknown name. */
const loss_class *loss_class_named(const char *name);
loss_settings loss_defaults(const loss_class *kind);
coh_loss *loss_new(const loss_class *kind, loss_settings settings);
/* The same cross-entropy, but of logits. */
coh_loss *loss_from_logits(const coh_loss *self);
/* A loss that is not a custom one, with other settings. */
coh_loss *loss_changed(const coh_loss *self, loss_settings settings);

static inline bool loss_wants_probabilities(const coh_loss *self) {
    return self->kind->input != TAKES_NUMBERS && !self->settings.from_logits;
}

/* Defines the public coh_NAME_with for a loss that has no option but its reduction. */
#define DEFINE_PLAIN_LOSS(name)                                    \
    coh_loss *coh_##name##_with(const coh_loss_options *options) { \
        return loss_with_reduction(#name, options);                \
    }                                                              \
    _Static_assert(sizeof(coh_loss_options) > 0, "the options exist")
coh_loss *loss_with_reduction(const char *name, const coh_loss_options *options);

/* For `score`. */

/* Gives the class axis counted from the start, and fails if it is the batch axis. */
coh_status loss_class_axis(const coh_loss *self, const samples *s, int *axis);
/* Turns labels into indices that are safe to use, and fails the step if one is no class. Sets
 * `counted` if the loss has an ignore_class. */
coh_status loss_index_labels(const coh_loss *self, coh_tensor *labels, int64_t classes,
                             coh_tensor *counted);

/* Its errors do not name the loss yet. */
coh_status loss_score(const coh_loss *self, samples s, scores *scored);
/* This replica's part of the reduced loss. */
coh_tensor loss_part(const coh_loss *self, const samples *s);

/* The options of a loss, or of the metric that averages it. */
void loss_map_options(config *c, coh_loss *self);
/* NULL with an error, or with a refusal. The scope owns the result. */
coh_loss *loss_from_json(json_object *json, refusals *refused);
coh_loss *loss_from_config(const loss_class *kind, json_object *json, refusals *refused);
json_object *loss_to_json(const coh_loss *self);

#endif
