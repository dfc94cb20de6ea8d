/* The class that a label stands for. */
#include "tabular/table/selection.h"

#include "base/error.h"

#include <inttypes.h>

static coh_status find_named(const pick *self, const table_column *source, const table_value *value,
                             cell_value number, int *found) {
    element_text room;
    coh_span text = value_as_text(value, &room);
    const vocabulary *given = &source->class_names;
    if (number.kind == CELL_INTEGER && column_is_coded(source) && number.integer >= 0 &&
        number.integer < vocabulary_count(given))
        text = vocabulary_token(given, (int)number.integer);
    TRY(spellings_find(&self->classes, &self->keys, text, found));
    if (*found < 0 && number.kind != CELL_TEXT)
        *found = vocabulary_find(&self->classes,
                                 text_token(value_number_name(number, value->dtype).text));
    if (*found >= 0)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA, "the label \"%s\" is none of the model's classes: %s",
                    describe_text(text).text, describe_names(&self->classes, NULL).text);
}

coh_status pick_find_class(const pick *self, const table_column *source, const table_value *value,
                           int64_t *chosen) {
    const bool is_text = value->dtype == COH_NO_DTYPE || value->dtype == COH_STRING;
    const coh_span text = is_text && value->count ? value_bytes(value, 0) : text_token("");
    if (value_is_missing(value, true))
        return coh_fail(COH_ERROR_DATA, "%s", value_fault(text, CELL_MISSING).text);
    if (value->dtype != COH_NO_DTYPE && value->count > 1)
        return coh_fail(COH_ERROR_DATA, "it has %" PRId64 " labels, not one", value->count);
    const cell_value number =
        is_text ? cell_read(text.data, text.count, value->decimal) : value_number(value, 0);
    if (vocabulary_count(&self->classes)) {
        int found = -1;
        TRY(find_named(self, source, value, number, &found));
        *chosen = found;
        return COH_OK;
    }
    if (number.kind != CELL_INTEGER && number.kind != CELL_REAL)
        return coh_fail(COH_ERROR_DATA, "%s", value_fault(text, number.kind).text);
    if (!(number.real >= 0 && number.real < (double)self->outputs &&
          number.real == floor(number.real)))
        return coh_fail(COH_ERROR_DATA,
                        "the label %.15g is none of the model's classes, 0 to %" PRId64,
                        number.real, self->outputs - 1);
    *chosen = (int64_t)number.real;
    return COH_OK;
}

/* Gaps are for the selection to judge. */
static coh_status check_label(const table_row *row, void *context) {
    const pick *self = context;
    const int field = self->columns.items[0];
    const table_column *source = &row->table->columns.items[field];
    const table_value *value = &row->values[field];
    if (value_is_missing(value, source->stats.facts.dtype == COH_STRING))
        return COH_OK;
    const error_mark mark = error_mark_now();
    const coh_status status = pick_find_class(self, source, value, &(int64_t){0});
    if (status != COH_OK)
        error_add_context(mark, "%s", table_row_place(row, field, NULL, 0).text);
    return status;
}

coh_status pick_check_labels(const pick *self, const coh_table *table) {
    return table_walk(table, 0, check_label, (pick *)self, &(int64_t){0});
}
