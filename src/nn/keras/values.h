/* The JSON forms that Keras gives to tuples, shapes, types and arrays. */
#ifndef COHORT_NN_KERAS_VALUES_H
#define COHORT_NN_KERAS_VALUES_H

#include "base/json.h"

#include <cohort/tensor.h>

/* {"class_name": tag, "config": config}; consumes `config`. */
json_object *value_with_tag(const char *tag, json_object *config);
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
