/* What a model has been compiled with, and what its runs leave behind. */
#ifndef COHORT_TRAIN_COMPILE_H
#define COHORT_TRAIN_COMPILE_H

#include "base/memory.h"
#include "base/object.h"

#include <cohort/train.h>

#include <json-c/json.h>

/* An optimizer, loss or metric. For one from a file that cannot be made, the JSON is kept: it does
 * no harm until it is needed, and is saved again as it came. */
typedef struct compile_part {
    void *object;
    json_object *unsupported;
} compile_part;

typedef LIST(compile_part) part_list;

enum { PLAIN_METRICS, WEIGHTED_METRICS, METRIC_GROUPS };

typedef struct output_settings {
    compile_part loss;
    double loss_weight;
    part_list metrics[METRIC_GROUPS];
} output_settings;

/* The user's steps, which several settings may share. */
typedef struct own_steps {
    object base;
    coh_compile_steps_options given;
} own_steps;

/* These never change once a model has them, so a failed compile, or one inside a callback, disturbs
 * nothing. */
typedef struct compile_settings {
    object base;
    compile_part optimizer;
    int64_t steps_per_execution;
    bool run_eagerly;
    own_steps *steps; /* or NULL */
    int output_count;
    output_settings outputs[];
} compile_settings;

typedef enum step_mode { STEP_TRAIN, STEP_TEST, STEP_PREDICT, STEP_MODES } step_mode;

typedef struct training_state {
    object base;
    compile_settings *settings; /* NULL until it is compiled */
    struct step *steps[STEP_MODES];
    LIST(coh_logs *) history;
    bool fitting;
    uint64_t loaded; /* among several tasks, the checksum of the weights in its file; or 0 */
} training_state;

/* Made on first use. NULL on failure. */
training_state *training_of(coh_model *model);
/* NULL, with no error, if the model is not compiled. */
compile_settings *training_settings(const coh_model *model);
coh_status training_set(coh_model *model, compile_settings *settings);
void training_clear_history(training_state *self);

/* The defaults. The scope owns the result. */
compile_settings *compile_settings_new(const coh_model *model);
/* These retain the value. */
void part_set(compile_part *self, compile_part value);
coh_status part_list_add(part_list *list, compile_part value);

static inline bool part_is_set(compile_part self) {
    return self.object || self.unsupported;
}

/* NULL for the built-in step. */
static inline coh_step_function own_step_of(const compile_settings *settings, step_mode mode) {
    if (mode == STEP_PREDICT || !settings->steps)
        return NULL;
    return mode == STEP_TRAIN ? settings->steps->given.train : settings->steps->given.test;
}

bool output_needs_targets(const output_settings *output);

/* Whether a classifier's output needs a softmax or sigmoid to become probabilities. */
bool training_output_is_logits(const coh_model *model, int output);

/* Fails unless the model has been compiled with all that this mode needs. */
coh_status training_check(const coh_model *model, step_mode mode);
/* An object option that failed to be made must not pass for one that was left out. */
coh_status training_check_no_error(void);

#endif
