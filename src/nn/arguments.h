/* The arguments of one application of a layer or op. Keras's JSON for them, {"args": [...],
 * "kwargs": {...}}, is parsed once, when the layer is applied. In that JSON a marker stands for
 * each of the call's input tensors. Most layers need only those inputs, which come in the order of
 * the class's `parameters`. */
#ifndef COHORT_NN_ARGUMENTS_H
#define COHORT_NN_ARGUMENTS_H

#include "nn/layer.h"

/* The keyword arguments that fix the mode of one call, and that give the inputs' masks. */
#define TRAINING_KEY "training"
#define MASK_KEY "mask"

typedef enum argument_kind {
    ARGUMENT_NONE, /* absent or None */
    ARGUMENT_INPUT,
    ARGUMENT_INTEGER,
    ARGUMENT_FLOAT,
    ARGUMENT_LIST, /* or tuple */
    ARGUMENT_SLICE,
    ARGUMENT_ELLIPSIS,
    ARGUMENT_OTHER,
} argument_kind;

typedef struct argument {
    argument_kind kind;
    int input;           /* which of the call's inputs it is */
    double number;       /* also of a bool */
    coh_tensor constant; /* set if it is a number or a regular array of numbers */
    int64_t slice[3];    /* start, stop and step */
    int count;
    struct argument *items; /* of a list that is not inside another */
} argument;

struct call_arguments {
    object base;
    json_object *json; /* kept only to be written to a file again */
    argument training;
    argument masks; /* a list with an item for each input, or none */
    int mask_count; /* the last so many of the call's inputs are there only as masks */
    int count;
    argument parameters[]; /* in the class's order */
};

/* Retains `json`. The scope owns the result. */
call_arguments *arguments_from_json(const coh_layer *layer, json_object *json);
/* One of the class's `parameters`, however it was passed. Never NULL. */
const argument *arguments_find(const layer_class *type, const call_arguments *arguments,
                               const char *parameter);

static inline const argument *argument_get(const coh_context *context, const char *parameter) {
    return arguments_find(context->layer->type, context->arguments, parameter);
}

static inline bool argument_is_number(const argument *self) {
    return self->kind == ARGUMENT_INTEGER || self->kind == ARGUMENT_FLOAT;
}

/* The input or the constant; fails for any other argument. */
coh_tensor argument_tensor(const coh_context *context, const argument *self);

/* The class's `parameters`, or the default ones. */
const char *const *arguments_names(const layer_class *type);
/* The JSON for a layer that is applied to `count` tensors alone. A `structure` of markers, if there
 * is one, is the only argument. */
json_object *arguments_for_inputs(const coh_layer *layer, int count, json_object *structure);

json_object *marker_new(int input);
json_object *marker_list(int count);
bool is_marker(json_object *value);
/* Which input a marker stands for. */
int marker_input(json_object *marker);

#endif
