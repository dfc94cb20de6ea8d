#include "tensor/shape.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

coh_status shape_check(const coh_shape *shape, bool allow_batch) {
    if (shape->rank < 0 || shape->rank > COH_MAX_RANK)
        return coh_fail(COH_ERROR_SHAPE, "a shape has 0 to %d axes, not %d", COH_MAX_RANK,
                        shape->rank);
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const double extent = (double)shape->dims[axis];
        if (extent < 0 && !allow_batch)
            return coh_fail(COH_ERROR_SHAPE, "axis %d of a shape has the negative length %" PRId64,
                            axis, shape->dims[axis]);
        /* An empty axis must not hide an overflow among the others. */
        count *= extent < 0 ? -extent : extent > 0 ? extent : 1;
    }
    if (count > (double)SHAPE_MAX_ELEMENTS)
        return coh_fail(COH_ERROR_MEMORY, "a tensor of shape %s is too large for any memory",
                        describe_shape(shape).text);
    return COH_OK;
}

bool shape_equal(const coh_shape *a, const coh_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof a->dims[0]) == 0;
}

bool spec_equal(const coh_spec *a, const coh_spec *b) {
    return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
}

unsigned shape_batch_axes(const coh_shape *shape) {
    unsigned axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        axes |= (unsigned)(shape->dims[axis] < 0) << axis;
    return axes;
}

int64_t shape_span(const coh_shape *shape, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= llabs(shape->dims[axis]);
    return count;
}

bool shape_same_size(const coh_shape *a, const coh_shape *b) {
    return shape_count(a) == shape_count(b) &&
           __builtin_popcount(shape_batch_axes(a)) == __builtin_popcount(shape_batch_axes(b));
}

coh_shape shape_with_rows(const coh_shape *shape, int64_t rows) {
    coh_shape result = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0)
            result.dims[axis] *= -rows;
    return result;
}

int64_t shape_count_with_rows(const coh_shape *shape, int64_t rows) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= shape->dims[axis] < 0 ? -rows * shape->dims[axis] : shape->dims[axis];
    return count;
}

coh_shape shape_insert(const coh_shape *shape, int axis, int64_t extent) {
    coh_shape result = {.rank = shape->rank + 1};
    for (int i = 0; i < result.rank; i++)
        result.dims[i] = i == axis ? extent : shape->dims[i - (i > axis)];
    return result;
}

coh_shape shape_remove(const coh_shape *shape, int axis) {
    coh_shape result = {.rank = shape->rank - 1};
    for (int i = 0; i < result.rank; i++)
        result.dims[i] = shape->dims[i + (i >= axis)];
    return result;
}

bool shape_broadcast(const coh_shape *a, const coh_shape *b, coh_shape *result) {
    const coh_shape *shorter = a->rank < b->rank ? a : b;
    coh_shape joined = a->rank < b->rank ? *b : *a;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t *extent = &joined.dims[joined.rank - shorter->rank + axis];
        if (*extent == 1)
            *extent = shorter->dims[axis];
        else if (shorter->dims[axis] != 1 && shorter->dims[axis] != *extent)
            return false;
    }
    *result = joined;
    return true;
}

coh_status shape_resolve_axis(const char *op, const coh_shape *shape, int rank, int *axis) {
    if (*axis < -rank || *axis >= rank)
        return coh_fail(COH_ERROR_SHAPE, "%s: axis %d is out of range for shape %s", op, *axis,
                        describe_shape(shape).text);
    *axis += *axis < 0 ? rank : 0;
    return COH_OK;
}

static shape_text describe(const char *prefix, const coh_shape *shape, bool name_batch) {
    shape_text result;
    char *const end = result.text + sizeof result.text;
    char *at = result.text;
    at += snprintf(at, end - at, "%s%s(", prefix, *prefix ? " " : "");
    for (int axis = 0; axis < shape->rank && axis < COH_MAX_RANK; axis++) {
        const int64_t extent = shape->dims[axis];
        const char *comma = axis ? ", " : "";
        if (extent >= 0 || !name_batch)
            at += snprintf(at, end - at, "%s%" PRId64, comma, extent);
        else if (extent == COH_BATCH)
            at += snprintf(at, end - at, "%sbatch", comma);
        else
            at += snprintf(at, end - at, "%s%" PRIu64 "*batch", comma, -(uint64_t)extent);
    }
    snprintf(at, end - at, ")");
    return result;
}

shape_text describe_shape(const coh_shape *shape) {
    return describe("", shape, true);
}

shape_text describe_request(const coh_shape *shape) {
    return describe("", shape, false);
}

shape_text describe_spec(const coh_spec *spec) {
    return describe(coh_dtype_name(spec->dtype), &spec->shape, true);
}
