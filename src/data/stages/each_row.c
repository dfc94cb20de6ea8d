#include "data/stages/each_row.h"

#include "base/threads.h"
#include "data/cursor.h"

#include <pthread.h>

coh_status column_check(const column *self, int64_t rows, coh_tensor result) {
    if (!coh_is_valid(result))
        return coh_fail(coh_error_status() ? coh_error_status() : COH_ERROR_ARGUMENT,
                        "%s was not set", describe_column(self).text);
    const coh_spec got = {coh_dtype_of(result), coh_shape_of(result)};
    coh_spec wanted = self->row;
    if (rows >= 0)
        wanted.shape = shape_insert(&wanted.shape, 0, rows);
    for (int axis = 1; axis < wanted.shape.rank && axis < got.shape.rank; axis++)
        if (self->varying >> (axis - 1) & 1)
            wanted.shape.dims[axis] = got.shape.dims[axis];
    if (spec_equal(&wanted, &got))
        return coh_data(result) ? COH_OK : error_pending();
    return coh_fail(COH_ERROR_SHAPE, "%s should be %s, but is %s", describe_column(self).text,
                    describe_spec(&wanted).text, describe_spec(&got).text);
}

coh_status column_declare(column *self, const coh_spec *row) {
    if (!dtype_is_span(row->dtype))
        TRY(dtype_check(row->dtype));
    TRY(shape_check(&row->shape, false));
    if (row->shape.rank == COH_MAX_RANK)
        return coh_fail(COH_ERROR_SHAPE, "%s has %d axes, which leaves none for the batch",
                        describe_column(self).text, row->shape.rank);
    self->row = *row;
    return COH_OK;
}

typedef struct job {
    const row_request *request;
    row_maker make;
    bool parallel;
    pthread_mutex_t lock; /* over what the batch's spans hold */
} job;

static coh_status make_row(job *self, int64_t index) {
    const schema *columns = self->request->dataset->schema;
    coh_tensor row[COH_MAX_COLUMNS];
    for (int i = 0; i < columns->count; i++)
        row[i] = INVALID_TENSOR;
    TRY(self->make(self->request, index, row));
    for (int i = 0; i < columns->count; i++) {
        const column *output = &columns->columns[i];
        TRY(column_check(output, -1, row[i]));
        const int64_t width = shape_count(&output->row.shape);
        const bool is_shared = dtype_is_span(output->row.dtype);
        if (is_shared)
            pthread_mutex_lock(&self->lock);
        const coh_status status = tensor_copy_elements(tensor_get(self->request->values[i]),
                                                       index * width, tensor_get(row[i]), 0, width);
        if (is_shared)
            pthread_mutex_unlock(&self->lock);
        TRY(status);
    }
    return COH_OK;
}

static coh_status run_row(void *pointer, int64_t index) {
    job *self = pointer;
    const bool was_alone = self->parallel && threads_set_alone(true);
    const coh_status status = IN_SCOPE(make_row(self, index));
    if (self->parallel)
        threads_set_alone(was_alone);
    return status;
}

coh_status request_each_row(const row_request *request, row_maker make, bool parallel) {
    const schema *columns = request->dataset->schema;
    for (int i = 0; i < columns->count; i++) {
        request->values[i] = tensor_handle(column_new_rows(&columns->columns[i], request->count));
        if (!request->values[i].id)
            return error_pending();
    }
    job self = {request, make, parallel, PTHREAD_MUTEX_INITIALIZER};
    const coh_status status =
        parallel_try(parallel ? coh_threads() : 1, request->count, run_row, &self);
    pthread_mutex_destroy(&self.lock);
    return status;
}
