/* LSTM, GRU and SimpleRNN, their cells, and RNN. A class's variant is its cell_kind. */
#ifndef COHORT_NN_LAYERS_RECURRENT_H
#define COHORT_NN_LAYERS_RECURRENT_H

#include "nn/layer.h"

#include <cohort/layers/recurrent.h>

typedef enum cell_kind { CELL_SIMPLE, CELL_GRU, CELL_LSTM } cell_kind;

enum { MAX_GATES = 4, MAX_STATES = 2 };

typedef struct recurrent {
    coh_recurrent_options options;
    bool unroll;        /* what a file said: it changes no result */
    bool flips_outputs; /* as the second half of a Bidirectional */
    bool is_cell;       /* the weights are its own, and an RNN gives it its other options */
    coh_layer *cell;    /* of an RNN: a cell, or a stack of them */
} recurrent;

static inline int recurrent_gates(const coh_layer *self) {
    return self->type->variant == CELL_LSTM ? 4 : self->type->variant == CELL_GRU ? 3 : 1;
}

static inline int recurrent_states(const coh_layer *self) {
    return self->max_inputs - 1;
}

/* NULL for a layer of any other class. */
recurrent *recurrent_of(const coh_layer *layer);

/* The options of the loop, as against those of its cell. */
void recurrent_map_loop(coh_layer *self, config *c);
/* For a stateful layer: the last call's states, and keeping this call's for the next. */
coh_tensor recurrent_recall(const coh_layer *self, int state, coh_tensor sequences);
coh_status recurrent_remember(const coh_layer *self, int state, coh_tensor values);
coh_status recurrent_add_states(coh_layer *self);

/* What a Bidirectional has in common with these: its arguments. */
extern const char *const recurrent_parameters[];
coh_status recurrent_keywords(const coh_layer *self, json_object *arguments);
coh_status recurrent_applied(coh_layer *self, const call_arguments *arguments);
/* Fails unless there are no initial states among `inputs` tensors, or all of them. */
coh_status recurrent_check_states(const coh_layer *self, int inputs);

/* The sequences with the mask that the steps heed. Keras passes none on by itself to a layer that
 * also gets initial states. */
coh_tensor recurrent_sequences(const coh_context *context);

/* The `call`, in recurrent_steps.c. */
void recurrent_call(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                    coh_tensor *outputs);

#endif
