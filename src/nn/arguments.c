#include "nn/arguments.h"

#include "nn/keras/values.h"
#include "tensor/tensor.h"

#include <string.h>

#define MARKER_TAG "__input__"

json_object *argument_marker(int input) {
    return value_with_tag(MARKER_TAG, json_object_new_int(input));
}

bool argument_is_input(json_object *value) {
    return value_tagged(value, MARKER_TAG) != NULL;
}

int argument_input(json_object *marker) {
    return json_object_get_int(value_tagged(marker, MARKER_TAG));
}

const char *const *arguments_names(const layer_class *type) {
    static const char *const usual[] = {"inputs", NULL};
    return type->parameters ? type->parameters : usual;
}

json_object *arguments_find(const layer_class *type, json_object *arguments,
                            const char *parameter) {
    json_object *positional = value_get(arguments, "args");
    const char *const *names = arguments_names(type);
    for (size_t i = 0; positional && names[i] && i < json_object_array_length(positional); i++)
        if (strcmp(names[i], parameter) == 0)
            return json_object_array_get_idx(positional, i);
    return value_get(value_get(arguments, "kwargs"), parameter);
}

json_object *argument_get(const coh_context *context, const char *parameter) {
    return arguments_find(context->layer->type, context->arguments, parameter);
}

coh_tensor argument_tensor(const coh_context *context, json_object *value, coh_dtype dtype) {
    if (!value) {
        coh_fail(COH_ERROR_DATA, "an argument is missing");
        return INVALID_TENSOR;
    }
    return argument_is_input(value) ? context->inputs[argument_input(value)]
                                    : value_to_tensor(value, dtype);
}

json_object *arguments_marker_list(int count) {
    json_object *list = json_object_new_array();
    coh_status status = COH_OK;
    for (int i = 0; i < count && status == COH_OK; i++)
        status = value_append(list, argument_marker(i));
    return value_unless_failed(list, status);
}

json_object *arguments_for_inputs(const coh_layer *layer, int count, json_object *structure) {
    const error_mark mark = error_mark_now();
    json_object *positional = structure ? json_object_get(structure) : arguments_marker_list(count);
    if (structure || layer->type->takes_list) {
        json_object *only = positional;
        positional = json_object_new_array();
        value_append(positional, only);
    }
    json_object *arguments = json_object_new_object();
    value_put(arguments, "args", positional);
    value_put(arguments, "kwargs", json_object_new_object());
    if (error_since(mark) == COH_OK && layer->type->keywords)
        layer->type->keywords(layer, arguments);
    return value_unless_failed(arguments, error_since(mark));
}
