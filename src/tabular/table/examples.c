/* TFRecord files as a table. Each feature is parsed as a list, whatever its length. */
#include "tabular/table/table.h"

#include "base/error.h"
#include "base/notice.h"

#include <string.h>

typedef struct feature_search {
    vocabulary names;
    /* Of the first list with values, or else of the first. One more shows that there are too many.
     */
    coh_dtype types[COH_MAX_COLUMNS + 1];
    bool has_values[COH_MAX_COLUMNS + 1];
} feature_search;

static coh_status add_features(feature_search *self, coh_span record) {
    int count = 0;
    const coh_column *features = coh_decode_example(record, &count);
    if (!features)
        return error_pending();
    for (const coh_column *each = features; each < features + count; each++) {
        const int known = vocabulary_find(&self->names, text_token(each->name));
        const bool has_values = coh_size(each->values) > 0;
        const int next = vocabulary_count(&self->names);
        if (next > COH_MAX_COLUMNS)
            break;
        if (known < 0) {
            self->types[next] = coh_dtype_of(each->values);
            self->has_values[next] = has_values;
            TRY(vocabulary_tally(&self->names, text_token(each->name), 1));
        } else if (has_values &&
                   (!self->has_values[known] || (self->types[known] == COH_INT64 &&
                                                 coh_dtype_of(each->values) == COH_FLOAT32))) {
            self->types[known] = coh_dtype_of(each->values);
            self->has_values[known] = true;
        }
    }
    return COH_OK;
}

/* What cannot be read is passed over here. It fails in its turn, when the rows before it are out.
 */
static coh_status search(feature_search *self, const coh_table *table) {
    coh_dataset *records =
        table->options.skip_damaged ? coh_skip_damaged(table->records) : table->records;
    coh_iterator *iterator = coh_iterate(
        table->options.find_all_features ? records : coh_take(records, TABLE_SAMPLE_ROWS));
    coh_status status = iterator ? COH_OK : error_pending();
    while (status == COH_OK && vocabulary_count(&self->names) <= COH_MAX_COLUMNS) {
        const coh_scope scope = coh_scope_begin();
        const error_mark mark = error_mark_now();
        coh_tensor record;
        status = coh_next(iterator, &record);
        if (status == COH_OK) {
            status = add_features(self, *(const coh_span *)coh_data(record));
            if (status == COH_ERROR_DATA && table->options.skip_damaged) {
                error_rewind(mark);
                status = COH_OK;
            } else if (status != COH_OK) {
                error_add_context(mark, "%s", table->path);
            }
        }
        if (status == COH_ERROR_DATA && vocabulary_count(&self->names)) {
            error_rewind(mark);
            status = COH_END;
        }
        coh_scope_end(scope);
    }
    return status == COH_END ? COH_OK : status;
}

static coh_status add_columns(coh_table *self, const feature_search *found, vocabulary *sorted) {
    TRY(names_add_all(sorted, &found->names));
    TRY(names_sort(sorted, false));
    const int count = vocabulary_count(sorted);
    if (count > COH_MAX_COLUMNS)
        return coh_fail(COH_ERROR_UNSUPPORTED, "%s: has more features than the limit of %d",
                        self->path, COH_MAX_COLUMNS);
    if (!count)
        return table_set_rows(self, self->records);
    coh_feature *features = memory_new(count, sizeof *features);
    coh_status status = features ? COH_OK : COH_ERROR_MEMORY;
    for (int i = 0; status == COH_OK && i < count; i++) {
        const char *name = vocabulary_text(sorted, i);
        const coh_dtype dtype = found->types[vocabulary_find(&found->names, text_token(name))];
        features[i] =
            (coh_feature){.name = name, .role = COH_ROLE_INPUT, .dtype = coh_ragged_dtype(dtype)};
        status = table_add_column(self, name, dtype) ? COH_OK : COH_ERROR_MEMORY;
    }
    if (status == COH_OK)
        status = table_set_rows(self, coh_parse_examples(self->records, features, count));
    memory_free(features);
    return status;
}

coh_status table_of_examples(coh_table *self, coh_dataset *records) {
    if (!records)
        return error_pending();
    self->kind = COH_TABLE_EXAMPLES;
    self->records = coh_object_keep(records);
    feature_search found = {0};
    vocabulary sorted = {0};
    const bool was_muted = notice_mute(true);
    coh_status status = search(&found, self);
    notice_mute(was_muted);
    if (status == COH_OK)
        status = add_columns(self, &found, &sorted);
    vocabulary_free(&sorted);
    vocabulary_free(&found.names);
    return status;
}
