#include "nn/arguments.h"

#include "base/error.h"
#include "nn/keras/values.h"
#include "nn/model/topology.h"

#include <string.h>

#define MARKER_TAG "__input__"

json_object *marker_new(int input) {
    return value_with_tag(MARKER_TAG, json_object_new_int(input));
}

bool is_marker(json_object *value) {
    return value_tagged(value, MARKER_TAG) != NULL;
}

int marker_input(json_object *marker) {
    return json_object_get_int(value_tagged(marker, MARKER_TAG));
}

const char *const *arguments_names(const layer_class *type) {
    static const char *const usual[] = {"inputs", NULL};
    return type->parameters ? type->parameters : usual;
}

static bool parse_slice(json_object *json, int64_t *slice) {
    static const char *const keys[] = {"start", "stop", "step"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        slice[i] = i < 2 ? COH_OPEN : 1;
        if (json_member(json, keys[i]) && !json_to_integer(json_member(json, keys[i]), &slice[i]))
            return false;
    }
    return true;
}

static argument_kind kind_of(json_object *json, int64_t *slice) {
    if (!json || is_marker(json))
        return json ? ARGUMENT_INPUT : ARGUMENT_NONE;
    if (json_is_number(json))
        return json_object_is_type(json, json_type_int) ? ARGUMENT_INTEGER : ARGUMENT_FLOAT;
    if (value_tagged(json, "__slice__") && parse_slice(value_tagged(json, "__slice__"), slice))
        return ARGUMENT_SLICE;
    if (value_tagged(json, "__ellipsis__"))
        return ARGUMENT_ELLIPSIS;
    return value_list(json) ? ARGUMENT_LIST : ARGUMENT_OTHER;
}

static coh_status parse_value(json_object *json, argument *self) {
    self->kind = kind_of(json, self->slice);
    self->input = marker_input(json);
    self->number = json_text(json) ? 0 : json_object_get_double(json);
    if (self->kind <= ARGUMENT_INPUT)
        return COH_OK;
    const error_mark mark = error_mark_now();
    const coh_tensor constant = value_to_tensor(json, COH_NO_DTYPE);
    self->constant = constant.id ? coh_keep(constant) : constant;
    return error_forgive(mark);
}

static coh_status add_items(argument *self, int count) {
    self->items = memory_new((size_t)count, sizeof *self->items);
    self->count = self->items ? count : 0;
    return self->items ? COH_OK : COH_ERROR_MEMORY;
}

static coh_status parse_argument(json_object *json, argument *self) {
    TRY(parse_value(json, self));
    json_object *list = value_list(json);
    if (list)
        TRY(add_items(self, (int)json_length(list)));
    for (int i = 0; i < self->count; i++)
        TRY(parse_value(json_item(list, i), &self->items[i]));
    return COH_OK;
}

/* A model's masks come in the form of its inputs: one, a list or a dict. */
static coh_status parse_masks(call_arguments *self, const coh_layer *layer, json_object *json) {
    const coh_model *model = model_of(layer);
    json_object *list = value_list(json);
    TRY(add_items(&self->masks, model ? model->inputs.count : layer->max_inputs));
    for (int i = 0; i < self->masks.count; i++) {
        json_object *mask = is_marker(json)  ? (i == 0 ? json : NULL)
                            : list || !model ? json_item(list, i)
                                             : json_member(json, model->inputs.items[i].name);
        TRY(parse_value(mask, &self->masks.items[i]));
        self->mask_count += is_marker(mask);
    }
    return COH_OK;
}

static void free_argument(argument *self) {
    for (int i = 0; i < self->count; i++)
        free_argument(&self->items[i]);
    memory_free(self->items);
    coh_release(self->constant);
}

static void destroy_arguments(void *arguments) {
    call_arguments *self = arguments;
    for (int i = 0; i < self->count; i++)
        free_argument(&self->parameters[i]);
    free_argument(&self->training);
    free_argument(&self->masks);
    json_object_put(self->json);
}

call_arguments *arguments_from_json(const coh_layer *layer, json_object *json) {
    const char *const *names = arguments_names(layer->type);
    int count = 0;
    while (names[count])
        count++;
    call_arguments *self =
        scope_adopt(object_new(sizeof *self + count * sizeof(argument), destroy_arguments));
    if (!self)
        return NULL;
    self->json = json_object_get(json);
    self->count = count;
    json_object *positional = json_member(json, "args"), *keywords = json_member(json, "kwargs");
    coh_status status = parse_value(json_member(keywords, TRAINING_KEY), &self->training);
    for (int i = 0; i < count && status == COH_OK; i++)
        status =
            parse_argument((size_t)i < json_length(positional) ? json_item(positional, i)
                                                               : json_member(keywords, names[i]),
                           &self->parameters[i]);
    if (status == COH_OK && layer->type->takes_mask && json_member(keywords, MASK_KEY))
        status = parse_masks(self, layer, json_member(keywords, MASK_KEY));
    return status == COH_OK ? self : NULL;
}

const argument *arguments_find(const layer_class *type, const call_arguments *arguments,
                               const char *parameter) {
    static const argument none;
    const char *const *names = arguments_names(type);
    for (int i = 0; arguments && i < arguments->count && names[i]; i++)
        if (strcmp(names[i], parameter) == 0)
            return &arguments->parameters[i];
    return &none;
}

coh_tensor argument_tensor(const coh_context *context, const argument *self) {
    if (self->kind == ARGUMENT_INPUT)
        return context->inputs[self->input];
    if (!self->constant.id)
        coh_fail(COH_ERROR_DATA,
                 self->kind ? "a constant is not a number or a regular array of numbers of one type"
                            : "an argument is missing");
    return self->constant;
}

json_object *marker_list(int count) {
    json_object *list = json_object_new_array();
    coh_status status = COH_OK;
    for (int i = 0; i < count && status == COH_OK; i++)
        status = json_append(list, marker_new(i));
    return json_unless_failed(list, status);
}

json_object *arguments_for_inputs(const coh_layer *layer, int count, json_object *structure) {
    const error_mark mark = error_mark_now();
    json_object *positional = structure ? json_object_get(structure) : marker_list(count);
    if (structure || layer->type->takes_list) {
        json_object *only = positional;
        positional = json_object_new_array();
        json_append(positional, only);
    }
    json_object *arguments = json_object_new_object();
    json_put(arguments, "args", positional);
    json_put(arguments, "kwargs", json_object_new_object());
    if (error_since(mark) == COH_OK && layer->type->keywords)
        layer->type->keywords(layer, arguments);
    return json_unless_failed(arguments, error_since(mark));
}
