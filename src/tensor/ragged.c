/* The public calls on strings and ragged lists. */
#include "base/error.h"
#include "base/integers.h"
#include "base/memory.h"
#include "tensor/spans.h"

#include <inttypes.h>
#include <string.h>

static const struct {
    coh_dtype ragged, item;
} pairs[] = {{COH_RAGGED_FLOAT32, COH_FLOAT32},
             {COH_RAGGED_INT32, COH_INT32},
             {COH_RAGGED_INT64, COH_INT64},
             {COH_RAGGED_STRING, COH_STRING}};

coh_dtype coh_item_dtype(coh_dtype ragged) {
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i].ragged == ragged)
            return pairs[i].item;
    return COH_NO_DTYPE;
}

coh_dtype coh_ragged_dtype(coh_dtype item) {
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i].item == item)
            return pairs[i].ragged;
    return COH_NO_DTYPE;
}

coh_tensor coh_tensor_from_spans(coh_dtype dtype, coh_shape shape, const coh_span *spans) {
    if (!dtype_is_span(dtype))
        return FAIL_TENSOR(COH_ERROR_ARGUMENT, "spans make strings or lists, not %s",
                           coh_dtype_name(dtype));
    tensor *self = tensor_new_any(dtype, &shape);
    for (int64_t i = 0; self && i < shape_count(&shape); i++)
        if ((spans ? spans_set(self, i, spans[i]) : error_invalid("the list of spans")) != COH_OK)
            self = NULL;
    return tensor_handle(self);
}

coh_tensor coh_strings(coh_shape shape, const char *const *texts) {
    tensor *self = tensor_new_any(COH_STRING, &shape);
    for (int64_t i = 0; self && i < shape_count(&shape); i++) {
        const coh_status status =
            texts && texts[i] ? spans_set(self, i, (coh_span){texts[i], (int64_t)strlen(texts[i])})
                              : error_invalid("a text");
        self = status == COH_OK ? self : NULL;
    }
    return tensor_handle(self);
}

coh_tensor coh_string(const char *text) {
    return coh_strings(COH_SCALAR_SHAPE, &text);
}

/* A tensor whose values can be read, with their shape, or NULL. */
static const tensor *readable(coh_tensor x, coh_shape *shape) {
    const tensor *self = tensor_get(x);
    return self && tensor_readable_shape(self, shape) == COH_OK ? self : NULL;
}

static const tensor *readable_lists(coh_tensor x, coh_shape *shape) {
    const tensor *self = readable(x, shape);
    if (!self || coh_item_dtype(self->spec.dtype))
        return self;
    return FAIL_NULL(COH_ERROR_SHAPE, "a ragged tensor is needed, not %s",
                     describe_spec(&self->spec).text);
}

const char *coh_text(coh_tensor strings, int64_t index) {
    coh_shape shape;
    const tensor *self = readable(strings, &shape);
    if (!self)
        return NULL;
    if (self->spec.dtype != COH_STRING || index < 0 || index >= shape_count(&shape))
        return FAIL_NULL(COH_ERROR_SHAPE, "text: %s has no string %" PRId64,
                         describe_spec(&self->spec).text, index);
    const coh_span string = ((const coh_span *)self->storage->data)[index];
    char *text = memory_new(string.count + 1, 1);
    return scope_adopt_text(text ? memcpy(text, string.data, string.count) : NULL);
}

static coh_status cut_into_lists(tensor *self, const tensor *values, int64_t total,
                                 const tensor *lengths) {
    /* A copy, since the values may be a variable's. */
    tensor *items = tensor_new_any(values->spec.dtype, &COH_SHAPE(total));
    if (!items)
        return error_pending();
    TRY(tensor_copy_elements(items, 0, values, 0, total));
    coh_span *lists = self->storage->data;
    int64_t used = 0;
    for (int64_t i = 0; used >= 0 && i < shape_count(&self->spec.shape); i++) {
        const double length = element_load(lengths->spec.dtype, lengths->storage->data, i);
        const bool fits = length >= 0 && length <= (double)(total - used);
        lists[i].data = (char *)items->storage->data + used * coh_dtype_size(items->spec.dtype);
        lists[i].count = fits ? (int64_t)length : 0;
        used = fits ? used + lists[i].count : -1;
    }
    if (used != total)
        return coh_fail(COH_ERROR_SHAPE,
                        "ragged: the lengths must not be negative, and must add up to the %" PRId64
                        " values",
                        total);
    return spans_hold(self, items->storage);
}

coh_tensor coh_ragged(coh_tensor values, coh_tensor lengths) {
    coh_shape flat, shape;
    const tensor *items = readable(values, &flat), *counts = readable(lengths, &shape);
    if (!items || !counts)
        return INVALID_TENSOR;
    const coh_dtype dtype = coh_ragged_dtype(items->spec.dtype);
    if (!dtype || flat.rank != 1 || !dtype_is_integer(counts->spec.dtype))
        return FAIL_TENSOR(
            COH_ERROR_SHAPE,
            "ragged: needs a vector of float32, int32, int64 or strings, and whole lengths, "
            "not %s and %s",
            describe_spec(&items->spec).text, describe_spec(&counts->spec).text);
    tensor *self = tensor_new_any(dtype, &shape);
    return self && cut_into_lists(self, items, flat.dims[0], counts) == COH_OK ? self->handle
                                                                               : INVALID_TENSOR;
}

static coh_status count_by_row(const tensor *indices, const coh_shape *shape, int64_t *lengths,
                               int64_t rows) {
    if (shape->rank != 2 || shape->dims[1] != 2 || !dtype_is_integer(indices->spec.dtype))
        return coh_fail(COH_ERROR_SHAPE, "sparse: the indices must be pairs of integers, not %s",
                        describe_spec(&indices->spec).text);
    memset(lengths, 0, (size_t)rows * sizeof *lengths);
    double previous = 0;
    for (int64_t i = 0; i < shape->dims[0]; i++) {
        const double row = element_load(indices->spec.dtype, indices->storage->data, 2 * i);
        if (row < previous || row >= (double)rows)
            return coh_fail(COH_ERROR_DATA,
                            "sparse: value %" PRId64 " is in row %.0f, but the rows must be sorted "
                            "and below %" PRId64,
                            i, row, rows);
        lengths[(int64_t)row]++;
        previous = row;
    }
    return COH_OK;
}

coh_tensor coh_ragged_from_sparse(coh_tensor indices, coh_tensor values, int64_t rows) {
    coh_shape shape;
    const tensor *places = readable(indices, &shape);
    const tensor *lengths = places ? tensor_new(COH_INT64, &COH_SHAPE(rows)) : NULL;
    return lengths && count_by_row(places, &shape, lengths->storage->data, rows) == COH_OK
               ? coh_ragged(values, lengths->handle)
               : INVALID_TENSOR;
}

/* A tensor for the items of `lists`, which keeps their strings alive. */
static tensor *new_items(const tensor *lists, const coh_shape *shape) {
    tensor *self = tensor_new_any(coh_item_dtype(lists->spec.dtype), shape);
    if (self && self->spec.dtype == COH_STRING && spans_hold(self, lists->storage) != COH_OK)
        return NULL;
    return self;
}

coh_tensor coh_ragged_values(coh_tensor ragged) {
    coh_shape shape;
    const tensor *self = readable_lists(ragged, &shape);
    if (!self)
        return INVALID_TENSOR;
    const coh_span *lists = self->storage->data;
    const int64_t count = shape_count(&shape);
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++)
        total += lists[i].count;
    const tensor *values = new_items(self, &COH_SHAPE(total));
    const size_t size = span_item_size(self->spec.dtype);
    for (int64_t i = 0, at = 0; values && i < count; at += lists[i++].count)
        memcpy((char *)values->storage->data + at * size, lists[i].data, lists[i].count * size);
    return tensor_handle(values);
}

coh_tensor coh_ragged_lengths(coh_tensor ragged) {
    coh_shape shape;
    const tensor *self = readable_lists(ragged, &shape);
    const tensor *lengths = self ? tensor_new(COH_INT64, &shape) : NULL;
    for (int64_t i = 0; lengths && i < shape_count(&shape); i++)
        ((int64_t *)lengths->storage->data)[i] = ((const coh_span *)self->storage->data)[i].count;
    return tensor_handle(lengths);
}

coh_tensor coh_ragged_to_dense(coh_tensor ragged, int64_t length, double padding) {
    coh_shape shape;
    const tensor *self = readable_lists(ragged, &shape);
    if (!self)
        return INVALID_TENSOR;
    const coh_dtype dtype = coh_item_dtype(self->spec.dtype);
    if (length < 0 || shape.rank == COH_MAX_RANK ||
        (dtype != COH_STRING && !dtype_holds(dtype, padding)))
        return FAIL_TENSOR(COH_ERROR_ARGUMENT,
                           "%s cannot be padded with %g to a length of %" PRId64,
                           describe_spec(&self->spec).text, padding, length);
    const coh_shape padded = shape_insert(&shape, shape.rank, length);
    const tensor *dense = new_items(self, &padded);
    const coh_span *lists = self->storage->data;
    const size_t size = coh_dtype_size(dtype);
    for (int64_t i = 0; dense && i < shape_count(&shape); i++) {
        char *row = (char *)dense->storage->data + i * length * size;
        const int64_t kept = min64(lists[i].count, length);
        memcpy(row, lists[i].data, kept * size);
        for (int64_t j = kept; dtype != COH_STRING && j < length; j++)
            element_store(dtype, row, j, padding);
    }
    return tensor_handle(dense);
}
