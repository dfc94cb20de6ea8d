#include "nn/model/settings.h"

#include "base/object.h"
#include "nn/keras/values.h"

#include <stdio.h>
#include <string.h>

coh_status setting_in_range(const char *owner, const char *name, double value, double low,
                            double high) {
    if (value >= low && value <= high)
        return COH_OK;
    if (high == SETTING_UNBOUNDED)
        return coh_fail(COH_ERROR_ARGUMENT, "%s: %s must be finite and at least %g, not %g", owner,
                        name, low, value);
    return coh_fail(COH_ERROR_ARGUMENT, "%s: %s must be from %g to %g, not %g", owner, name, low,
                    high, value);
}

coh_status setting_positive(const char *owner, const char *name, double value) {
    if (value > 0 && value <= SETTING_UNBOUNDED)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "%s: %s must be finite and above 0, not %g", owner, name,
                    value);
}

void *setting_unknown(const char *kind, const char *name, const char *(*name_at)(int index)) {
    char known[2048] = "";
    size_t used = 0;
    for (int i = 0; name_at(i) && used < sizeof known; i++)
        used += snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", name_at(i));
    return FAIL_NULL(COH_ERROR_ARGUMENT, "no %s is named '%s'; the names are %s", kind, name,
                     known);
}

bool setting_open(json_object *json, const char *kind, refusals *refused, config_object *opened) {
    if (!config_open_object(json, opened)) {
        coh_fail(COH_ERROR_UNSUPPORTED, "the %s is neither a name nor a Keras object: %.200s", kind,
                 json_object_to_json_string(json));
        return false;
    }
    /* A wrapper around one of Keras's functions has that function's options as its own. */
    config_object function;
    if (!opened->is_custom && strstr(opened->class_name, "Wrapper") &&
        config_open_object(json_member(opened->config, "fn"), &function) && !function.config) {
        opened->class_name = function.class_name;
        opened->is_custom = function.is_custom;
    }
    if (opened->is_custom)
        setting_refuse(kind, opened, refused);
    return !opened->is_custom;
}

void *setting_refuse(const char *kind, const config_object *opened, refusals *refused) {
    refusals_add(refused, "the compile settings", "%s%s %s", opened->is_custom ? "custom " : "",
                 kind, opened->class_name);
    return NULL;
}

json_object *setting_custom_to_json(const char *name) {
    const char *module = "builtins", *class_name = "function";
    const char *registered = "cohort>function"; /* so that no name passes for a built-in's */
    config c = config_writer();
    config_text(&c, "module", &module);
    config_text(&c, "class_name", &class_name);
    config_text(&c, "config", &name);
    config_text(&c, "registered_name", &registered);
    return config_written(&c);
}

coh_status number_list_copy(number_list *list, const double *items, int count) {
    *list = (number_list){0};
    if (!items || count <= 0)
        return COH_OK;
    list->items = memory_copy(items, count * sizeof *items);
    if (!list->items)
        return error_pending();
    list->count = count;
    return COH_OK;
}

coh_tensor number_list_tensor(const number_list *list) {
    float *values = scoped_memory(list->count, sizeof *values);
    if (!values)
        return (coh_tensor){0};
    for (int i = 0; i < list->count; i++)
        values[i] = (float)list->items[i];
    return coh_floats(COH_SHAPE(list->count), values);
}

static json_object *numbers_to_json(const number_list *list) {
    json_object *array = json_made(json_object_new_array());
    coh_status status = COH_OK;
    for (int i = 0; i < list->count && status == COH_OK; i++)
        status = json_append(array, json_object_new_double(list->items[i]));
    return json_unless_failed(array, status);
}

/* Through a tensor, because Keras saves some of these lists as arrays. */
static void numbers_from_json(config *c, const char *key, json_object *json, number_list *list) {
    const coh_scope scope = coh_scope_begin();
    const error_mark mark = error_mark_now();
    const coh_tensor numbers = value_to_tensor(json, COH_FLOAT32);
    error_add_context(mark, "%s: option %s", c->owner, key);
    const float *values = coh_data(numbers);
    if (values && coh_rank(numbers) > 1)
        config_reject(c, key, "a list of numbers");
    else if (values && (list->items = memory_new(coh_size(numbers), sizeof *list->items))) {
        list->count = (int)coh_size(numbers);
        for (int i = 0; i < list->count; i++)
            list->items[i] = values[i];
    }
    coh_scope_end(scope);
}

void number_list_map(config *c, const char *key, number_list *list) {
    json_object *json = config_take(c, key);
    if (json)
        numbers_from_json(c, key, json, list);
    else if (c->writing && list->count)
        config_put(c, key, numbers_to_json(list));
    else
        config_put_null(c, key);
}
