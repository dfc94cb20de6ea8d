/* An optimizer is an elementwise rule, and around it what all optimizers share: the learning rate,
 * gradient accumulation, clipping, weight decay and moving averages. */
#ifndef COHORT_NN_OPTIMIZERS_OPTIMIZER_H
#define COHORT_NN_OPTIMIZERS_OPTIMIZER_H

#include "base/object.h"
#include "graph/embedding.h"
#include "nn/config.h"
#include "nn/weight_settings.h"

#include <cohort/optimizer.h>

typedef struct optimizer_common {
    COH_OPTIMIZER_FIELDS;
} optimizer_common;

typedef union optimizer_options {
    optimizer_common common;
    coh_sgd_options sgd;
    coh_adam_options adam;
    coh_rmsprop_options rmsprop;
    coh_adagrad_options adagrad;
} optimizer_options;

enum { OPTIMIZER_MAX_SLOTS = 3 };

/* The state that a rule keeps for each weight. */
typedef struct slot_layout {
    int count;
    int alternating; /* Keras lists this many first slots weight by weight, and the rest by kind */
    double initial;
} slot_layout;

typedef struct optimizer_class {
    const char *class_name, *name;
    optimizer_options defaults;
    void (*map)(config *c, optimizer_options *options);
    coh_status (*check)(const char *owner, const optimizer_options *options);
    slot_layout (*slots)(const optimizer_options *options);
    /* Folds what depends on the number of updates, this one included, into the rate. May be NULL.
     */
    coh_tensor (*step_size)(const optimizer_options *options, coh_tensor rate, coh_tensor updates);
    /* Replaces the slots' values and gives the new weight. */
    coh_tensor (*rule)(const optimizer_options *options, coh_tensor step_size, coh_tensor gradient,
                       coh_tensor weight, coh_tensor *slots);
    /* The same rule for some rows of an embedding, if it leaves the others as they are. May be
     * NULL. */
    row_rule (*for_rows)(const optimizer_options *options);
    bool is_lazy; /* it leaves an embedding's row alone if that has no gradient */
} optimizer_class;

struct coh_optimizer {
    object base;
    const optimizer_class *kind;
    optimizer_options options; /* holds the schedule */
    coh_tensor steps;          /* counts those that only accumulate too */
    coh_tensor rate;           /* unless there is a schedule */
    bool built;
    LIST(coh_tensor) weights;
    LIST(coh_tensor) state;          /* in Keras's order: averages, accumulators, slots */
    LIST(coh_optimizer *) delegates; /* embeddings' own, whose embeddings are not among `weights` */
};

/* NULL, with no error, for an unknown name. */
const optimizer_class *optimizer_class_named(const char *name);
coh_optimizer *optimizer_new(const optimizer_class *kind, const optimizer_options *options);

/* ROW_RULE_NONE if, with its settings, a step may change rows that have no gradient. */
row_rule optimizer_row_rule(const coh_optimizer *self);

/* The state for the weight at this place among `weights`. */
coh_tensor optimizer_average(const coh_optimizer *self, size_t place);
coh_tensor optimizer_accumulator(const coh_optimizer *self, size_t place);
coh_tensor optimizer_slot(const coh_optimizer *self, size_t place, int slot);
coh_tensor optimizer_rate(const coh_optimizer *self);

/* coh_apply_gradients, for gradients that have been summed over the replicas. It overwrites them.
 */
coh_status optimizer_apply_sums(coh_optimizer *self, coh_tensor *gradients,
                                const coh_tensor *variables, int count);

/* Until it is set to NULL, this thread's optimizers hand their gradients to `sink` and apply none.
 * The gradients are clipped, unless they are to be accumulated first. */
typedef coh_status (*gradient_sink)(coh_optimizer *optimizer, const coh_tensor *gradients,
                                    const coh_tensor *variables, int count, void *user);
void optimizer_divert(gradient_sink sink, void *user);

/* How many variables it has once it is built for this many weights. */
int optimizer_variables_for(const coh_optimizer *self, int weights);

/* NULL with an error, or with a refusal. The scope owns the result. */
coh_optimizer *optimizer_from_json(json_object *json, refusals *refused);
json_object *optimizer_to_json(const coh_optimizer *self);

#endif
