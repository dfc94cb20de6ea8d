/* Plain JSON values as Keras writes them. A maker gives a reference that the caller owns, or NULL
 * with an error; a reader borrows and accepts NULL. */
#ifndef COHORT_NN_KERAS_VALUES_H
#define COHORT_NN_KERAS_VALUES_H

#include <cohort/tensor.h>

#include <json-c/json.h>

json_object *value_parse(const char *text, size_t length);
/* Compact text, which lasts until the value changes. NULL on failure. */
const char *value_format(json_object *value);
/* Raises the error for a json-c maker that gave NULL. */
json_object *value_made(json_object *value);
/* These two consume `value`, also when they fail. NULL is a failure to make either argument. */
coh_status value_put(json_object *map, const char *key, json_object *value);
coh_status value_append(json_object *list, json_object *value);
coh_status value_put_null(json_object *map, const char *key);
coh_status value_put_text(json_object *map, const char *key, const char *text);
/* {"class_name": tag, "config": config}; consumes `config`. */
json_object *value_with_tag(const char *tag, json_object *config);
/* Gives `value` if the status is COH_OK, and releases it otherwise. */
json_object *value_unless_failed(json_object *value, coh_status status);

/* NULL if `map` is no object or lacks the key. */
json_object *value_get(json_object *map, const char *key);
/* NULL if it is no string. */
const char *value_text(json_object *value);
bool value_is_number(json_object *value);
/* False, with no error, unless it is a whole number of at most 2^53. */
bool value_to_integer(json_object *value, int64_t *integer);
/* The array behind a list or a tuple, or NULL. */
json_object *value_list(json_object *value);
/* The config of {"class_name": tag, "config": ...}, for tags such as "__slice__"; or NULL. */
json_object *value_tagged(json_object *value, const char *tag);

/* A negative extent is null. */
json_object *value_from_shape(const coh_shape *shape);
/* False, with no error, if it is not a list of lengths and nulls. */
bool value_to_shape(json_object *value, coh_shape *shape);

/* The type that holds a Keras type's values here, or COH_NO_DTYPE. */
coh_dtype value_to_dtype(const char *name);
/* A number, nested lists of numbers, or a saved NumPy array or tensor. COH_NO_DTYPE asks for the
 * type that the value has. */
coh_tensor value_to_tensor(json_object *value, coh_dtype dtype);
/* Nested lists, or a number for a scalar. */
json_object *value_from_tensor(coh_tensor x);

#endif
