/* A table's rows as lines of JSON. */
#include "tabular/table/table.h"

#include "base/error.h"
#include "base/text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static void write_text(FILE *stream, coh_span text) {
    fputc('"', stream);
    for (const uint8_t *byte = text.data, *end = byte + text.count; byte < end; byte++) {
        /* Terminals obey U+0080 to U+009F too. */
        const bool is_c1 = *byte == 0xc2 && byte + 1 < end && byte[1] >> 5 == 4;
        byte += is_c1;
        if (*byte < ' ' || *byte == 0x7f || is_c1)
            fprintf(stream, "\\u%04x", *byte);
        else
            fprintf(stream, *byte == '"' || *byte == '\\' ? "\\%c" : "%c", *byte);
    }
    fputc('"', stream);
}

static void write_path(FILE *stream, const char *path) {
    const shown_path shown = text_show_path(path);
    write_text(stream, text_token(shown.text));
}

static void write_base64(FILE *stream, coh_span bytes) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const uint8_t *data = bytes.data;
    fputc('"', stream);
    for (int64_t at = 0; at < bytes.count; at += 3) {
        const int64_t left = bytes.count - at;
        const uint32_t group = (uint32_t)data[at] << 16 | (left > 1 ? data[at + 1] << 8 : 0) |
                               (left > 2 ? data[at + 2] : 0);
        for (int i = 0; i < 4; i++)
            fputc(i <= left ? digits[group >> (18 - 6 * i) & 63] : '=', stream);
    }
    fputc('"', stream);
}

/* It reads back exactly. What is not finite is spelled as Python spells it. */
static void write_real(FILE *stream, double value, bool is_single) {
    char text[32];
    if (!isfinite(value)) {
        fputs(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity", stream);
        return;
    }
    for (int digits = is_single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        text_print(text, sizeof text, "%.*g", digits, value);
        const double back = text_to_double(text);
        if (is_single ? fabs(back) <= FLT_MAX && (float)back == value : back == value)
            break;
    }
    fprintf(stream, strpbrk(text, ".e") ? "%s" : "%s.0", text);
}

static void write_items(FILE *stream, const table_value *value, bool is_text) {
    for (int64_t i = 0; i < value->count; i++) {
        fputs(i ? ", " : "", stream);
        if (value->dtype == COH_STRING)
            (is_text ? write_text : write_base64)(stream, value_bytes(value, i));
        else if (value->dtype == COH_FLOAT32)
            write_real(stream, ((const float *)value->items)[i], true);
        else
            fprintf(stream, "%" PRId64, value_number(value, i).integer);
    }
}

static void write_cell(FILE *stream, const table_value *value, coh_dtype dtype) {
    const cell_value number = value_number(value, 0);
    if (value_is_missing(value, dtype == COH_STRING))
        return;
    if (dtype == COH_STRING || number.kind == CELL_TEXT || number.kind == CELL_AMBIGUOUS)
        write_text(stream, value_bytes(value, 0));
    else if (number.kind == CELL_INTEGER && (dtype == COH_INT64 || fabs(number.real) >= 0x1p53))
        fprintf(stream, "%" PRId64, number.integer);
    else
        write_real(stream, number.real, false);
}

static void start_field(FILE *stream, int index, const char *name) {
    fputs(index ? ", " : "", stream);
    write_text(stream, text_token(name));
    fputs(": [", stream);
}

static coh_status end_line(FILE *stream) {
    fputs("}\n", stream);
    return ferror(stream) ? coh_fail(COH_ERROR_IO, "cannot write the rows") : COH_OK;
}

static coh_status write_row(const table_row *row, void *context) {
    FILE *stream = context;
    const coh_table *table = row->table;
    fputc('{', stream);
    for (int i = 0; i < (int)table->columns.count; i++) {
        const table_column *each = &table->columns.items[i];
        start_field(stream, i, each->name);
        if (table->kind == COH_TABLE_CSV)
            write_cell(stream, &row->values[i], each->stats.facts.dtype);
        else if (table->kind == COH_TABLE_IMAGES && each->role == COH_ROLE_INPUT)
            write_path(stream, row->file);
        else
            write_items(stream, &row->values[i], true);
        fputc(']', stream);
    }
    return end_line(stream);
}

/* A record shows the features that it has, be they the table's columns or not. */
static coh_status write_record(FILE *stream, coh_tensor record) {
    int count = 0;
    const coh_column *features = coh_decode_example(*(const coh_span *)coh_data(record), &count);
    if (!features)
        return error_pending();
    fputc('{', stream);
    for (int i = 0; i < count; i++) {
        const coh_tensor list = features[i].values;
        start_field(stream, i, features[i].name);
        write_items(stream, &(table_value){coh_dtype_of(list), 0, coh_data(list), coh_size(list)},
                    false);
        fputc(']', stream);
    }
    return end_line(stream);
}

static coh_status write_records(const coh_table *self, FILE *stream, int64_t limit,
                                int64_t *skipped) {
    const bool skips = self->options.skip_damaged;
    coh_dataset *records = skips ? coh_skip_damaged(self->records) : self->records;
    coh_iterator *iterator = coh_iterate(limit ? coh_take(records, limit) : records);
    coh_status status = iterator ? COH_OK : error_pending();
    for (int64_t number = 1; status == COH_OK; number++) {
        const coh_scope scope = coh_scope_begin();
        const error_mark mark = error_mark_now();
        coh_tensor record;
        status = coh_next(iterator, &record);
        if (status == COH_OK && (status = write_record(stream, record)) == COH_ERROR_DATA) {
            error_add_context(mark, "%s: record %" PRId64, self->path, number);
            if (skips) {
                error_rewind(mark);
                status = COH_OK;
                ++*skipped;
            }
        }
        coh_scope_end(scope);
    }
    *skipped += iterator ? coh_iterator_skipped(iterator) : 0;
    return status == COH_END ? COH_OK : status;
}

coh_status coh_table_dump(coh_table *table, FILE *stream, int64_t rows) {
    if (!table || !stream)
        return error_invalid(table ? "the stream" : "a table");
    if (table->kind == COH_TABLE_CSV) {
        TRY(table_scan_types(table));
        for (size_t i = 0; i < table->columns.count; i++)
            TRY(table_check_doubt(&table->columns.items[i]));
    }
    int64_t skipped = 0;
    const coh_status status = IN_SCOPE(table->kind == COH_TABLE_EXAMPLES
                                           ? write_records(table, stream, rows, &skipped)
                                           : table_walk(table, rows, write_row, stream, &skipped));
    if (status == COH_OK)
        table_tell_skipped(table, skipped);
    return status;
}
