#include "nn/config.h"

#include "nn/keras/values.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

/* Stands for a file's seed of 0, since 0 means that there is none. */
#define SEED_ZERO INT64_MIN

config config_reader(json_object *json, refusals *refused, const char *format, ...) {
    config c = {.json = json, .refused = refused, .start = error_mark_now()};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(c.owner, sizeof c.owner, format, arguments);
    va_end(arguments);
    if (json && !json_object_is_type(json, json_type_object)) {
        coh_fail(COH_ERROR_DATA, "%s: the config is not a JSON object", c.owner);
        c.json = NULL;
    }
    return c;
}

coh_status config_finish(config *c) {
    if (c->json && !c->writing) {
        size_t index = 0;
        for (struct lh_entry *entry = json_entries(c->json); entry;
             entry = lh_entry_next(entry), index++)
            if (index >= CONFIG_MAX_KEYS || !c->taken[index])
                config_refuse_value(c, lh_entry_k(entry));
    }
    return error_since(c->start);
}

config config_writer(void) {
    config c = {.writing = true, .start = error_mark_now()};
    c.json = json_made(json_object_new_object());
    return c;
}

json_object *config_written(config *c) {
    json_object *json = c->json;
    c->json = NULL;
    return json_unless_failed(json, error_since(c->start));
}

json_object *config_written_object(config *c, const char *module, const char *class_name) {
    config outer = config_writer();
    config_text(&outer, "module", &module);
    config_text(&outer, "class_name", &class_name);
    config_put(&outer, "config", config_written(c));
    config_put_null(&outer, "registered_name");
    return config_written(&outer);
}

json_object *config_take(config *c, const char *key) {
    if (c->writing)
        return NULL;
    size_t index = 0;
    for (struct lh_entry *entry = json_entries(c->json); entry && index < CONFIG_MAX_KEYS;
         entry = lh_entry_next(entry), index++)
        if (strcmp(lh_entry_k(entry), key) == 0) {
            c->taken[index] = true;
            return lh_entry_v(entry);
        }
    return NULL;
}

void config_put(config *c, const char *key, json_object *value) {
    if (c->writing)
        json_put(c->json, key, value);
    else
        json_object_put(value);
}

void config_put_null(config *c, const char *key) {
    if (c->writing)
        json_put_null(c->json, key);
}

void config_refuse(config *c, const char *format, ...) {
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    if (c->refused)
        refusals_add(c->refused, c->owner, "%s", what);
    else
        coh_fail(COH_ERROR_UNSUPPORTED, "not supported: %s", what);
}

/* A serialized object goes by its class. */
static const char *describe_value(json_object *value) {
    config_object opened;
    if (!json_text(value) && config_open_object(value, &opened))
        return opened.class_name;
    const char *text = json_format(value);
    return text ? text : "?";
}

void config_refuse_value(config *c, const char *key) {
    config_refuse(c, "option %.80s=%.80s", key, describe_value(json_member(c->json, key)));
}

void config_reject(config *c, const char *key, const char *expected) {
    coh_fail(COH_ERROR_DATA, "%s: %s must be %s, not %.80s", c->owner, key, expected,
             describe_value(json_member(c->json, key)));
}

void config_bool(config *c, const char *key, bool *value) {
    json_object *json = config_take(c, key);
    if (c->writing)
        config_put(c, key, json_object_new_boolean(*value));
    else if (json_object_is_type(json, json_type_boolean) ||
             json_object_is_type(json, json_type_int))
        *value = json_object_get_boolean(json);
    else if (json)
        config_reject(c, key, "true or false");
}

static bool read_int(json_object *json, int *value) {
    int64_t wide = 0;
    if (!json_to_integer(json, &wide) || wide < -INT_MAX || wide > INT_MAX)
        return false;
    *value = (int)wide;
    return true;
}

void config_int(config *c, const char *key, int *value) {
    json_object *json = config_take(c, key);
    if (c->writing)
        config_put(c, key, json_object_new_int(*value));
    else if (json && !read_int(json, value))
        config_reject(c, key, "a 32-bit integer");
}

void config_number(config *c, const char *key, double *value) {
    json_object *json = config_take(c, key);
    if (c->writing)
        config_put(c, key, json_object_new_double(*value));
    else if (json_is_number(json))
        *value = json_object_get_double(json);
    else if (json)
        config_reject(c, key, "a number");
}

bool config_is_null(const config *c, const char *key) {
    return !c->writing && json_member_is_null(c->json, key);
}

void config_optional_int(config *c, const char *key, int *value, int unset) {
    if (config_is_null(c, key))
        *value = unset;
    if (c->writing && *value == unset)
        config_put_null(c, key);
    else
        config_int(c, key, value);
}

void config_optional_number(config *c, const char *key, double *value, double unset) {
    if (config_is_null(c, key))
        *value = unset;
    if (c->writing && (*value == unset || (isnan(*value) && isnan(unset))))
        config_put_null(c, key);
    else
        config_number(c, key, value);
}

void config_seed(config *c, const char *key, int64_t *seed) {
    json_object *json = config_take(c, key);
    if (c->writing && *seed == 0)
        config_put_null(c, key);
    else if (c->writing)
        config_put(c, key, json_object_new_int64(*seed == SEED_ZERO ? 0 : *seed));
    else if (json_object_is_type(json, json_type_int))
        *seed = json_object_get_int64(json) ? json_object_get_int64(json) : SEED_ZERO;
    else if (json)
        config_refuse_value(c, key);
}

void config_text(config *c, const char *key, const char **value) {
    json_object *json = config_take(c, key);
    if (c->writing && *value)
        json_put_text(c->json, key, *value);
    else if (c->writing)
        config_put_null(c, key);
    else if (json_text(json))
        *value = json_text(json);
    else if (json)
        config_reject(c, key, "a string");
}

void config_choice(config *c, const char *key, void *value, const char *const *names) {
    int index = 0;
    memcpy(&index, value, sizeof index);
    const char *name = c->writing ? names[index] : NULL;
    config_text(c, key, &name);
    if (c->writing || !name)
        return;
    for (index = 0; names[index]; index++)
        if (strcmp(names[index], name) == 0) {
            memcpy(value, &index, sizeof index);
            return;
        }
    config_refuse_value(c, key);
}

void config_int_list(config *c, const char *key, int *values, int *count, int capacity) {
    json_object *json = config_take(c, key);
    if (c->writing && *count <= 0) {
        config_put_null(c, key);
    } else if (c->writing) {
        json_object *list = json_object_new_array();
        for (int i = 0; i < *count; i++)
            json_append(list, json_object_new_int(values[i]));
        config_put(c, key, list);
    } else if (json) {
        json_object *list = value_list(json);
        const size_t length = list ? json_length(list) : 1;
        bool valid = length <= (size_t)capacity;
        for (size_t i = 0; valid && i < length; i++)
            valid = read_int(list ? json_item(list, i) : json, &values[i]);
        if (valid)
            *count = (int)length;
        else
            config_reject(c, key, "a short list of integers");
    }
}

void config_ints(config *c, const char *key, int *values, int count) {
    int found = count;
    config_int_list(c, key, values, &found, count);
    if (found == count)
        return;
    if (value_list(json_member(c->json, key)))
        config_reject(c, key, "an integer for each axis");
    for (int i = 1; i < count; i++)
        values[i] = values[0];
}

void config_shape(config *c, const char *key, coh_shape *shape) {
    json_object *json = config_take(c, key);
    if (c->writing && shape->rank == 0)
        config_put_null(c, key);
    else if (c->writing)
        config_put(c, key, value_from_shape(shape));
    else if (json && !value_to_shape(json, shape))
        config_reject(c, key, "a shape of at most 8 axes");
}

void config_number_or_array(config *c, const char *key, double *number, coh_tensor *array) {
    json_object *json = config_take(c, key);
    if (c->writing && array->id) {
        config_put(c, key, value_from_tensor(*array));
    } else if (json && !json_is_number(json)) {
        const error_mark mark = error_mark_now();
        *array = value_to_tensor(json, COH_FLOAT32);
        error_add_context(mark, "%s: %s", c->owner, key);
    } else {
        config_number(c, key, number);
    }
}

void config_require(config *c, const char *key, const char *allowed) {
    json_object *json = config_take(c, key);
    if (!json)
        return;
    json_object *wanted =
        strcmp(allowed, "null") == 0 ? NULL : json_parse(allowed, strlen(allowed));
    const bool same = json_is_number(json) && json_is_number(wanted)
                          ? json_object_get_double(json) == json_object_get_double(wanted)
                          : json_object_equal(json, wanted);
    json_object_put(wanted);
    if (!same)
        config_refuse_value(c, key);
}

static bool is_keras_module(const char *module) {
    return strcmp(module, "keras") == 0 || strncmp(module, "keras.", strlen("keras.")) == 0;
}

bool config_open_object(json_object *json, config_object *opened) {
    *opened = (config_object){.class_name = json_text(json), .module = ""};
    if (opened->class_name)
        return true;
    opened->class_name = json_member_text(json, "class_name");
    if (!opened->class_name)
        return false;
    const char *function = json_text(value_tagged(json, "function"));
    if (function)
        opened->class_name = function;
    else
        opened->config = json_member(json, "config");

    /* Keras writes a null module for what the main program defines, and "builtins" for some of its
     * own functions. */
    json_object *module = NULL;
    if (json_object_object_get_ex(json, "module", &module)) {
        opened->module = json_text(module) ? json_text(module) : "";
        opened->is_custom = !is_keras_module(opened->module) &&
                            !(function && strcmp(opened->module, "builtins") == 0);
    }
    const char *registered = json_member_text(json, "registered_name");
    opened->is_custom |= registered && strchr(registered, '>');
    return true;
}

bool config_take_object(config *c, const char *key, const char *expected, config_object *opened) {
    json_object *json = config_take(c, key);
    const bool is_object = config_open_object(json, opened);
    if (json && !is_object)
        config_reject(c, key, expected);
    return is_object;
}
