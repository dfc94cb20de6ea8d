/* Plain JSON values as Keras writes them. A maker gives a reference that the caller owns, or NULL
 * with an error; a reader borrows and accepts NULL. */
#ifndef COHORT_NN_KERAS_VALUES_H
#define COHORT_NN_KERAS_VALUES_H

#include <cohort/tensor.h>

#include <json-c/json.h>

/* True if a file that starts with these bytes is meant to hold a JSON object, quoted or not. */
bool value_recognise(const char *start, size_t length);
/* Takes UTF-8, with or without a byte order mark. */
json_object *value_parse(const char *text, size_t length);
/* Makes the scope own the caller's reference; fails for NULL. */
coh_status value_hand_to_scope(json_object *value);
/* Compact text, which lasts until the value changes. NULL on failure. */
const char *value_format(json_object *value);
/* Raises the error for a json-c maker that gave NULL. */
json_object *value_made(json_object *value);
/* These two consume `value`, also when they fail. NULL is a failure to make either argument. */
coh_status value_put(json_object *map, const char *key, json_object *value);
coh_status value_append(json_object *list, json_object *value);
coh_status value_append_null(json_object *list);
coh_status value_put_null(json_object *map, const char *key);
coh_status value_put_text(json_object *map, const char *key, const char *text);
/* {"class_name": tag, "config": config}; consumes `config`. */
json_object *value_with_tag(const char *tag, json_object *config);
/* Gives `value` if the status is COH_OK, and releases it otherwise. */
json_object *value_unless_failed(json_object *value, coh_status status);

/* NULL if `map` is no object or lacks the key. */
json_object *value_get(json_object *map, const char *key);
/* The first entry of an object, for lh_entry_next; NULL if there is none. */
struct lh_entry *value_entries(json_object *map);
/* NULL if it is no string. */
const char *value_text(json_object *value);
bool value_is_number(json_object *value);
/* False, with no error, unless it is a whole number of at most 2^53. */
bool value_to_integer(json_object *value, int64_t *integer);
/* The array behind a list or a tuple, or NULL. */
json_object *value_list(json_object *value);
/* The config of {"class_name": tag, "config": ...}, for tags such as "__slice__"; or NULL. */
json_object *value_tagged(json_object *value, const char *tag);

/* Copies a tree with some of its values replaced, visiting them as Keras flattens a structure: a
 * dict's keys in sorted order. */
typedef struct value_rewriter {
    bool (*wants)(json_object *value);
    json_object *(*replace)(json_object *value, void *user); /* a maker */
    void *user;
    const char *const *first_keys; /* NULL, or keys to visit before the others, ending with NULL */
} value_rewriter;
/* Here alone a NULL value is JSON's null. */
coh_status value_rewrite(json_object *value, const value_rewriter *rewriter, json_object **copy);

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
