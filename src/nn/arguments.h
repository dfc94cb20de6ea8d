/* The arguments of one application of a layer or op, in Keras's form: {"args": [...], "kwargs":
 * {...}}. They hold constants, nested lists, and markers for the tensors among the call's inputs.
 * Most layers need only `inputs`, where those tensors come in the order of the class's
 * `parameters`. */
#ifndef COHORT_NN_ARGUMENTS_H
#define COHORT_NN_ARGUMENTS_H

#include "nn/layer.h"

/* One of the class's `parameters`, however it was passed. NULL if it is absent or null. See
 * keras/values.h for lists, slices and the like. */
json_object *argument_get(const coh_context *context, const char *parameter);
/* The same outside a call. */
json_object *arguments_find(const layer_class *type, json_object *arguments, const char *parameter);
/* True for the marker of one of the call's inputs. */
bool argument_is_input(json_object *value);
/* An input as it is, or a constant as `dtype`, for which COH_NO_DTYPE is the constant's own. */
coh_tensor argument_tensor(const coh_context *context, json_object *value, coh_dtype dtype);

/* The class's `parameters`, or the default ones. */
const char *const *arguments_names(const layer_class *type);
/* The arguments for a layer that is applied to `count` tensors alone. A `structure` of markers, if
 * there is one, is the only argument. */
json_object *arguments_for_inputs(const coh_layer *layer, int count, json_object *structure);
json_object *arguments_marker_list(int count);
json_object *argument_marker(int input);
/* Which input a marker stands for. */
int argument_input(json_object *marker);

#endif
