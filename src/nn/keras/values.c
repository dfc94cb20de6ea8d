#include "nn/keras/values.h"

#include "base/error.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

json_object *value_with_tag(const char *tag, json_object *config) {
    const error_mark mark = error_mark_now();
    json_object *tagged = json_object_new_object();
    json_put_text(tagged, "class_name", tag);
    json_put(tagged, "config", config);
    return json_unless_failed(tagged, error_since(mark));
}

json_object *value_tagged(json_object *value, const char *tag) {
    const char *name = json_member_text(value, "class_name");
    return name && strcmp(name, tag) == 0 ? json_member(value, "config") : NULL;
}

json_object *value_list(json_object *value) {
    json_object *tuple = json_member(value_tagged(value, "__tuple__"), "value");
    json_object *list = tuple ? tuple : value;
    return json_object_is_type(list, json_type_array) ? list : NULL;
}

static coh_status rewrite_list(json_object *list, const value_rewriter *rewriter,
                               json_object *copy) {
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *item = NULL;
        TRY(value_rewrite(json_item(list, i), rewriter, &item));
        TRY(item ? json_append(copy, item) : json_append_null(copy));
    }
    return COH_OK;
}

static coh_status rewrite_entry(json_object *map, const char *key, const value_rewriter *rewriter,
                                json_object *copy) {
    json_object *entry = NULL, *item = NULL;
    if (!json_object_object_get_ex(map, key, &entry) || json_object_object_get_ex(copy, key, NULL))
        return COH_OK;
    TRY(value_rewrite(entry, rewriter, &item));
    return item ? json_put(copy, key, item) : json_put_null(copy, key);
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static coh_status rewrite_map(json_object *map, const value_rewriter *rewriter, json_object *copy) {
    for (const char *const *key = rewriter->first_keys; key && *key; key++)
        TRY(rewrite_entry(map, *key, rewriter, copy));
    const char **keys = scoped_memory((size_t)json_object_object_length(map), sizeof *keys);
    if (!keys)
        return COH_ERROR_MEMORY;
    size_t count = 0;
    for (struct lh_entry *entry = json_entries(map); entry; entry = lh_entry_next(entry))
        keys[count++] = lh_entry_k(entry);
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        TRY(rewrite_entry(map, keys[i], rewriter, copy));
    return COH_OK;
}

coh_status value_rewrite(json_object *value, const value_rewriter *rewriter, json_object **copy) {
    const bool is_list = json_object_is_type(value, json_type_array);
    if (value && rewriter->wants(value)) {
        *copy = rewriter->replace(value, rewriter->user);
    } else if (is_list || json_object_is_type(value, json_type_object)) {
        json_object *made = json_made(is_list ? json_object_new_array() : json_object_new_object());
        *copy = made ? json_unless_failed(
                           made, (is_list ? rewrite_list : rewrite_map)(value, rewriter, made))
                     : NULL;
    } else {
        *copy = json_object_get(value);
    }
    return *copy || !value ? COH_OK : error_pending();
}

json_object *value_from_shape(const coh_shape *shape) {
    json_object *list = json_object_new_array();
    coh_status status = COH_OK;
    for (int axis = 0; axis < shape->rank && status == COH_OK; axis++) {
        const int64_t extent = shape->dims[axis];
        status =
            extent < 0 ? json_append_null(list) : json_append(list, json_object_new_int64(extent));
    }
    return json_unless_failed(list, status);
}

bool value_to_shape(json_object *value, coh_shape *shape) {
    json_object *list = value_list(value);
    if (!list || json_length(list) > COH_MAX_RANK)
        return false;
    coh_shape result = {.rank = (int)json_length(list)};
    for (int axis = 0; axis < result.rank; axis++) {
        json_object *extent = json_item(list, (size_t)axis);
        result.dims[axis] = -1;
        if (extent && (!json_to_integer(extent, &result.dims[axis]) || result.dims[axis] < 0))
            return false;
    }
    *shape = result;
    return true;
}

coh_dtype value_to_dtype(const char *name) {
    static const struct {
        const char *name;
        coh_dtype dtype;
    } types[] = {
        {"float32", COH_FLOAT32},  {"float64", COH_FLOAT32}, {"float16", COH_FLOAT32},
        {"bfloat16", COH_FLOAT32}, {"int8", COH_INT32},      {"int16", COH_INT32},
        {"uint16", COH_INT32},     {"int32", COH_INT32},     {"uint32", COH_INT64},
        {"int64", COH_INT64},      {"uint64", COH_INT64},    {"uint8", COH_UINT8},
        {"bool", COH_BOOL},
    };
    for (size_t i = 0; name && i < sizeof types / sizeof types[0]; i++)
        if (strcmp(name, types[i].name) == 0)
            return types[i].dtype;
    return COH_NO_DTYPE;
}

/* Checks that the lists have the shape, and finds the widest kind of element among them. */
static bool check_elements(json_object *value, const coh_shape *shape, int axis,
                           coh_dtype *widest) {
    if (axis == shape->rank) {
        if (json_object_is_type(value, json_type_double))
            *widest = COH_FLOAT32;
        else if (json_object_is_type(value, json_type_int) && *widest != COH_FLOAT32)
            *widest = COH_INT32;
        return json_is_number(value) || json_object_is_type(value, json_type_boolean);
    }
    json_object *list = value_list(value);
    if (!list || (int64_t)json_length(list) != shape->dims[axis])
        return false;
    for (size_t i = 0; i < json_length(list); i++)
        if (!check_elements(json_item(list, i), shape, axis + 1, widest))
            return false;
    return true;
}

static coh_status store_elements(json_object *value, tensor *result, int64_t *next) {
    json_object *list = value_list(value);
    if (list) {
        for (size_t i = 0; i < json_length(list); i++)
            TRY(store_elements(json_item(list, i), result, next));
        return COH_OK;
    }
    const coh_dtype dtype = result->spec.dtype;
    const double number = json_object_get_double(value);
    if (dtype != COH_FLOAT32 && !dtype_holds(dtype, number))
        return coh_fail(COH_ERROR_DATA, "the constant %g is no %s", number, coh_dtype_name(dtype));
    element_store(dtype, result->storage->data, (*next)++, number);
    return COH_OK;
}

coh_tensor value_to_tensor(json_object *value, coh_dtype dtype) {
    json_object *saved = value_tagged(value, "__numpy__");
    saved = saved ? saved : value_tagged(value, "__tensor__");
    json_object *elements = saved ? json_member(saved, "value") : value;

    coh_shape shape = {0};
    for (json_object *list = value_list(elements); list && shape.rank < COH_MAX_RANK;
         list = value_list(json_item(list, 0)))
        shape.dims[shape.rank++] = (int64_t)json_length(list);
    coh_dtype own = COH_BOOL;
    if (!check_elements(elements, &shape, 0, &own))
        return FAIL_TENSOR(COH_ERROR_DATA,
                           "a constant is not a number or a regular array of numbers");
    const coh_dtype declared = value_to_dtype(json_member_text(saved, "dtype"));
    dtype = dtype ? dtype : declared;
    tensor *result = tensor_new(dtype ? dtype : own, &shape);
    int64_t next = 0;
    return result && store_elements(elements, result, &next) == COH_OK ? result->handle
                                                                       : INVALID_TENSOR;
}

static json_object *nest_elements(const coh_spec *spec, const void *data, int axis, int64_t *next) {
    if (axis == spec->shape.rank) {
        const double number = element_load(spec->dtype, data, (*next)++);
        if (spec->dtype == COH_BOOL)
            return json_made(json_object_new_boolean(number != 0));
        return json_made(spec->dtype == COH_FLOAT32 ? json_object_new_double(number)
                                                    : json_object_new_int64((int64_t)number));
    }
    json_object *list = json_object_new_array();
    coh_status status = COH_OK;
    for (int64_t i = 0; i < spec->shape.dims[axis] && status == COH_OK; i++)
        status = json_append(list, nest_elements(spec, data, axis + 1, next));
    return json_unless_failed(list, status);
}

json_object *value_from_tensor(coh_tensor x) {
    const void *data = coh_data(x);
    if (!data)
        return NULL;
    const coh_spec spec = {coh_dtype_of(x), coh_shape_of(x)};
    int64_t next = 0;
    return nest_elements(&spec, data, 0, &next);
}
