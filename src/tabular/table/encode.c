/* A table's rows as tf.Example records. */
#include "tabular/table/table.h"

#include "base/error.h"

#include <float.h>
#include <math.h>

/* Gives an invalid tensor and no error for a cell that is missing. */
static coh_status encode_cell(const table_row *row, int field, coh_tensor *feature) {
    const table_value *value = &row->values[field];
    const coh_dtype dtype = row->table->columns.items[field].stats.facts.dtype;
    const coh_span text = value_bytes(value, 0);
    *feature = INVALID_TENSOR;
    if (value_is_missing(value, dtype == COH_STRING))
        return COH_OK;
    const cell_value number = value_number(value, 0);
    if (dtype == COH_STRING)
        *feature = coh_tensor_from_spans(COH_STRING, COH_SCALAR_SHAPE, &text);
    else if (dtype == COH_INT64 && number.kind == CELL_INTEGER)
        *feature = coh_tensor_from(COH_INT64, COH_SCALAR_SHAPE, &number.integer);
    else if (dtype == COH_FLOAT32 && number.kind != CELL_TEXT && fabs(number.real) <= FLT_MAX)
        *feature = coh_floats(COH_SCALAR_SHAPE, &(float){(float)number.real});
    else
        return coh_fail(COH_ERROR_DATA, "%s: \"%s\" does not fit the type %s",
                        table_row_place(row, field, NULL, 0).text, describe_text(text).text,
                        coh_dtype_name(dtype));
    return coh_is_valid(*feature) ? COH_OK : error_pending();
}

static coh_status encode_file(const char *path, coh_tensor *feature) {
    size_t size = 0;
    char *bytes = table_image_file(path, &size);
    if (bytes)
        *feature =
            coh_tensor_from_spans(COH_STRING, COH_SCALAR_SHAPE, &(coh_span){bytes, (int64_t)size});
    memory_free(bytes);
    return bytes && coh_is_valid(*feature) ? COH_OK : error_pending();
}

static coh_status encode_row(const table_row *row, coh_column *features, tensor *records,
                             int64_t index) {
    const coh_table *table = row->table;
    int count = 0;
    for (int i = 0; i < (int)table->columns.count; i++) {
        const table_column *each = &table->columns.items[i];
        coh_tensor values = INVALID_TENSOR;
        if (table->kind == COH_TABLE_CSV)
            TRY(encode_cell(row, i, &values));
        else if (each->role == COH_ROLE_INPUT)
            TRY(encode_file(row->file, &values));
        else if (!coh_is_valid(values = coh_tensor_from_spans(COH_STRING, COH_SCALAR_SHAPE,
                                                              row->values[i].items)))
            return error_pending();
        if (values.id)
            features[count++] = (coh_column){.name = each->name, .values = values};
    }
    const coh_span *record = coh_data(coh_encode_example(features, count));
    return record ? spans_set(records, index, *record) : error_pending();
}

static coh_status encode_rows(const row_request *request) {
    const coh_table *table = request->dataset->state;
    tensor *records = tensor_new_any(COH_STRING, &COH_SHAPE(request->count));
    if (!records)
        return error_pending();
    request->values[0] = records->handle;
    coh_column *features = memory_new(table->columns.count, sizeof *features);
    table_row row;
    coh_status status = table_row_start(&row, table, request->inputs);
    for (int64_t i = 0; features && status == COH_OK && i < request->count; i++) {
        status = table_row_read(&row, i);
        if (status == COH_OK)
            status = IN_SCOPE(encode_row(&row, features, records, i));
    }
    table_row_free(&row);
    memory_free(features);
    return features ? status : COH_ERROR_MEMORY;
}

static coh_dataset *encode(coh_table *table) {
    if (table->kind == COH_TABLE_ARRAYS)
        return coh_encode_examples(table->rows);
    if (table->kind == COH_TABLE_EXAMPLES)
        return table->records;
    if (table_scan_types(table) != COH_OK)
        return NULL;
    for (size_t i = 0; i < table->columns.count; i++)
        if (table_check_doubt(&table->columns.items[i]) != COH_OK)
            return NULL;
    schema *columns = schema_new(1);
    if (!columns || schema_label(columns, 0, COH_ROLE_INPUT, NULL) != COH_OK) {
        coh_object_release(columns);
        return NULL;
    }
    columns->columns[0].row = (coh_spec){.dtype = COH_STRING};
    return source_decoder(table->rows, "encode", encode_rows, coh_object_keep(table), columns);
}

coh_dataset *coh_table_examples(coh_table *table) {
    if (!check_given(table, "a table"))
        return NULL;
    coh_dataset *records = encode(table);
    return table->options.skip_damaged ? coh_skip_damaged(records) : records;
}
