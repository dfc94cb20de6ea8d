/* One call of a whole model: what its layers share while it lasts. */
#ifndef COHORT_NN_MODEL_RUN_H
#define COHORT_NN_MODEL_RUN_H

#include "nn/layer.h"

struct model_run {
    uint64_t seed;
    coh_tensor counter;
    coh_tensor step;   /* the counter's value for this call, read when a layer first draws */
    bool finds_shapes; /* while a model is put together */
    const coh_tensor *from_host;    /* in a fed call, the next result of a host step */
    coh_activation step_activation; /* behind the output of the latest run_on_steps */
    const coh_layer *fitted;        /* the model, if this is its built-in training step */
    bool wants_penalty;
    coh_tensor penalty; /* invalid until there is one */
};

void run_add_penalty(model_run *run, coh_tensor penalty);

/* Converts one input of a layer that needs the host for it. */
coh_tensor run_on_host(const coh_layer *layer, int input, coh_tensor values);

/* Calls context.layer on context.inputs, and adds its activity penalty. */
coh_status run_layer(coh_context context, coh_tensor *outputs);
/* Calls a sublayer, with the layer, inputs and arguments of `call`. */
coh_status run_inner(coh_context *context, const coh_context *call, coh_tensor *outputs);
/* Calls a sublayer on rows that are each one of `steps` steps. As in Keras, the steps' penalties
 * add up, and the sublayer's own activity regularizer does not count. */
coh_status run_on_steps(coh_context *context, const coh_layer *inner, coh_tensor rows,
                        int64_t steps, coh_tensor *output);

#endif
