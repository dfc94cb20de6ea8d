/* The source whose rows lie in memory. */
#include "data/sources/source.h"

#include "base/error.h"

#include <inttypes.h>
#include <string.h>

static tensor *read_column(const column *self, const row_ref *rows, int64_t count,
                           bool consecutive) {
    if (consecutive) {
        const coh_shape shape = shape_insert(&self->row.shape, 0, count);
        return column_view(self, self->values, rows[0].position, &shape);
    }
    tensor *batch = column_new_rows(self, count);
    if (!batch || (dtype_is_span(self->row.dtype) && spans_hold(batch, self->values) != COH_OK))
        return NULL;
    const size_t bytes = column_row_bytes(self);
    const char *from = self->values->data;
    char *to = batch->storage->data;
    for (int64_t row = 0; row < count; row++)
        memcpy(to + row * bytes, from + rows[row].position * bytes, bytes);
    return batch;
}

static coh_status read_rows(const row_request *request) {
    const row_ref *rows = request->rows;
    const schema *columns = request->dataset->schema;
    bool consecutive = true;
    for (int64_t row = 1; consecutive && row < request->count; row++)
        consecutive = rows[row].position == rows[0].position + row;
    for (int i = 0; i < columns->count; i++) {
        const tensor *batch = read_column(&columns->columns[i], rows, request->count, consecutive);
        if (!batch)
            return error_pending();
        request->values[i] = batch->handle;
    }
    return COH_OK;
}

static coh_status add_column(coh_dataset *self, int index, const coh_column *given) {
    const tensor *values = tensor_get(given->values);
    if (!values)
        return error_pending();
    coh_shape shape;
    TRY(tensor_readable_shape(values, &shape));
    TRY(schema_label(self->schema, index, given->role, given->name));
    column *added = &self->schema->columns[index];
    if (shape.rank == 0)
        return coh_fail(COH_ERROR_SHAPE, "%s is a scalar, so it has no rows",
                        describe_column(added).text);
    if (index > 0 && shape.dims[0] != self->cardinality)
        return coh_fail(COH_ERROR_SHAPE, "%s has %" PRId64 " rows, but %s has %" PRId64,
                        describe_column(self->schema->columns).text, self->cardinality,
                        describe_column(added).text, shape.dims[0]);
    self->cardinality = self->walk.units = shape.dims[0];
    added->row = (coh_spec){values->spec.dtype, shape_remove(&shape, 0)};
    added->values = coh_object_keep(values->storage);
    return COH_OK;
}

coh_dataset *dataset_of_columns(const coh_column *columns, int count, const char *description) {
    const error_mark mark = error_mark_now();
    coh_dataset *self = source_indexed(read_rows, NULL, schema_new(count), 0, description);
    for (int i = 0; self && i < count; i++)
        if (add_column(self, i, &columns[i]) != COH_OK)
            self = NULL;
    if (self)
        dataset_set_facts(self, "%" PRId64 " rows", self->cardinality);
    else if (error_since(mark) != COH_ERROR_MEMORY)
        error_add_context(mark, "%s", description);
    return self;
}

coh_dataset *coh_dataset_from_columns(const coh_column *columns, int count) {
    if (!check_given(columns, "the list of columns"))
        return NULL;
    return dataset_of_columns(columns, count, "the dataset");
}

coh_dataset *coh_dataset_from(coh_tensor x, coh_tensor y) {
    const coh_column columns[] = {{COH_ROLE_INPUT, NULL, x}, {COH_ROLE_TARGET, NULL, y}};
    return coh_dataset_from_columns(columns, 2);
}

coh_dataset *coh_dataset_from_inputs(coh_tensor x) {
    return coh_dataset_from_columns(&(coh_column){COH_ROLE_INPUT, NULL, x}, 1);
}
