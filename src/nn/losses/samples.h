/* Targets, predictions and sample weights: bringing their shapes together as Keras does. */
#ifndef COHORT_NN_LOSSES_SAMPLES_H
#define COHORT_NN_LOSSES_SAMPLES_H

#include <cohort/loss.h>

typedef struct samples {
    coh_tensor targets, predictions;
    coh_tensor weights; /* optional */
} samples;

typedef enum target_kind {
    TARGETS_ANY,
    TARGETS_BINARY,
    TARGETS_SPARSE,
    TARGETS_CATEGORICAL,
} target_kind;

/* A value for each row, or more of them, and optionally whether each counts. */
typedef struct scores {
    coh_tensor values, mask;
    bool is_one_value; /* of the whole global batch, which `values` repeats */
} scores;

coh_tensor sample_weight_in(const coh_sample_options *options);
samples samples_from(coh_tensor targets, coh_tensor predictions, const coh_sample_options *options);
/* Checks that the tensors exist, and makes the predictions float32. */
coh_status samples_prepare(samples *s);

/* Gives both one rank, by a last axis of length 1, and makes the targets float32. Fails unless the
 * shapes are then equal. A row keeps at least one axis. */
coh_status samples_match_shapes(samples *s);
/* For targets that are class numbers: gives them the predictions' shape without `axis`. */
coh_status samples_match_labels(samples *s, int axis);
/* Which kind of targets these seem to be. */
target_kind samples_target_kind(const samples *s);

/* Leaves out the steps that the predictions' mask, if it is not the zero handle, rules out. */
coh_status scores_restrict(scores *scored, coh_tensor mask);
/* The sample weights and the mask as one factor that broadcasts against the values. It stays the
 * zero handle if there is neither. */
coh_status scores_weights(const scores *scored, coh_tensor sample_weights, coh_tensor *weights);

/* A user's own loss or metric. */
typedef struct custom_score {
    coh_score_function function;
    void *user;
    void (*release)(void *user);
} custom_score;

coh_status custom_score_call(const custom_score *custom, samples *s, scores *scored);
void custom_score_release(const custom_score *custom);

#endif
