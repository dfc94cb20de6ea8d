/* The source whose rows lie in memory. */
#include "data/dataset.h"

#include "base/error.h"

#include <inttypes.h>
#include <string.h>

static int64_t draw_row(cursor *self, int64_t *positions) {
    if (self->drawn == self->dataset->cardinality)
        return 0;
    positions[0] = self->drawn++;
    return 1;
}

static tensor *read_column(const column *self, const int64_t *positions, int64_t rows,
                           bool consecutive) {
    if (consecutive) {
        const coh_shape shape = shape_insert(&self->row.shape, 0, rows);
        return column_view(self, self->values, positions[0], &shape);
    }
    tensor *batch = column_new_rows(self, rows);
    if (!batch)
        return NULL;
    const size_t bytes = column_row_bytes(self);
    const char *from = self->values->data;
    char *to = batch->storage->data;
    for (int64_t row = 0; row < rows; row++)
        memcpy(to + row * bytes, from + positions[row] * bytes, bytes);
    return batch;
}

static coh_status read_rows(const coh_dataset *self, const int64_t *positions, int64_t rows,
                            coh_tensor *values) {
    bool consecutive = true;
    for (int64_t row = 1; consecutive && row < rows; row++)
        consecutive = positions[row] == positions[0] + row;
    for (int i = 0; i < self->schema->count; i++) {
        const tensor *batch = read_column(&self->schema->columns[i], positions, rows, consecutive);
        if (!batch)
            return error_pending();
        values[i] = batch->handle;
    }
    return COH_OK;
}

static const stage arrays = {.draw = draw_row, .read = read_rows};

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
    self->cardinality = shape.dims[0];
    added->row = (coh_spec){values->spec.dtype, shape_remove(&shape, 0)};
    added->values = coh_object_keep(values->storage);
    return COH_OK;
}

coh_dataset *dataset_of_columns(const coh_column *columns, int count, const char *description) {
    const error_mark mark = error_mark_now();
    coh_dataset *self = dataset_source(&arrays, schema_new(count), description);
    for (int i = 0; self && i < count; i++)
        if (add_column(self, i, &columns[i]) != COH_OK)
            self = NULL;
    if (!self)
        error_add_context(mark, "%s", description);
    return self;
}

coh_dataset *coh_dataset_from_columns(const coh_column *columns, int count) {
    if (columns)
        return dataset_of_columns(columns, count, "the dataset");
    error_invalid("the list of columns");
    return NULL;
}

coh_dataset *coh_dataset_from(coh_tensor x, coh_tensor y) {
    const coh_column columns[] = {{COH_ROLE_INPUT, NULL, x}, {COH_ROLE_TARGET, NULL, y}};
    return coh_dataset_from_columns(columns, 2);
}

coh_dataset *coh_dataset_from_inputs(coh_tensor x) {
    return coh_dataset_from_columns(&(coh_column){COH_ROLE_INPUT, NULL, x}, 1);
}
