/* TFRecord files as a table. Each feature is parsed as a list, whatever its length. TensorFlow
 * Datasets adds what its description knows: encodings, roles and the names of classes. */
#include "tabular/table/table.h"

#include "base/error.h"
#include "base/notice.h"
#include "data/sources/tfds/tfds.h"

#include <string.h>

typedef struct feature_search {
    const coh_tfds_info *info; /* or NULL */
    vocabulary names;
    /* The room for one more feature than the limit shows that there are too many. */
    coh_dtype types[COH_MAX_COLUMNS + 1]; /* of the first list with values, or else of the first */
    bool has_values[COH_MAX_COLUMNS + 1];
    int64_t records, minus_ones[COH_MAX_COLUMNS + 1];
} feature_search;

static bool is_minus_one(coh_tensor values) {
    return coh_size(values) == 1 && coh_dtype_of(values) != COH_STRING &&
           element_load(coh_dtype_of(values), coh_data(values), 0) == -1;
}

static coh_status add_features(feature_search *self, coh_span record) {
    int count = 0;
    const coh_column *features = coh_decode_example(record, &count);
    if (!features)
        return error_pending();
    self->records++;
    for (const coh_column *each = features; each < features + count; each++) {
        const int known = vocabulary_find(&self->names, text_token(each->name));
        const bool has_values = coh_size(each->values) > 0;
        const int next = vocabulary_count(&self->names);
        if (next > COH_MAX_COLUMNS)
            break;
        self->minus_ones[known < 0 ? next : known] += is_minus_one(each->values);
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

static const coh_tfds_feature *declared(const coh_tfds_info *info, const char *name) {
    for (int i = 0; info && i < info->feature_count; i++)
        if (strcmp(info->features[i]->name, name) == 0)
            return info->features[i];
    return NULL;
}

/* TensorFlow Datasets writes -1 for a label that is withheld, also where that is a number to
 * predict. It stores records in a random order, so a sample speaks for its split. */
static bool is_withheld(const feature_search *found, const coh_tfds_feature *feature, int index) {
    enum { TOO_MANY_FOR_CHANCE = 20 };
    return feature && found->minus_ones[index] == found->records &&
           (tfds_encoding(feature).is_label ||
            (feature == found->info->target && found->records >= TOO_MANY_FOR_CHANCE));
}

static coh_status describe_feature(table_column *subject, const coh_tfds_info *info,
                                   const coh_tfds_feature *feature) {
    subject->role = feature == info->input    ? COH_ROLE_INPUT
                    : feature == info->target ? COH_ROLE_TARGET
                                              : COH_ROLE_BY_NAME;
    for (int64_t i = 0; feature->class_names && i < feature->class_count; i++)
        TRY(vocabulary_tally(&subject->class_names, text_token(feature->class_names[i]), 1));
    /* Names that repeat cannot tell classes apart. */
    if (vocabulary_count(&subject->class_names) != feature->class_count)
        vocabulary_free(&subject->class_names);
    return COH_OK;
}

static coh_status add_column(coh_table *self, const feature_search *found, const char *name) {
    const int index = vocabulary_find(&found->names, text_token(name));
    const coh_tfds_feature *feature = declared(found->info, name);
    if (is_withheld(found, feature, index)) {
        notice_send("%s: the split is unlabelled: every \"%s\" is -1", self->path, name);
        return COH_OK;
    }
    const number_type stored = feature ? tfds_encoding(feature).type : (number_type){0};
    table_column *added = table_add_column(self, name,
                                           !stored.size                  ? found->types[index]
                                           : stored.kind >= NUMBER_FLOAT ? COH_FLOAT32
                                                                         : COH_INT64);
    if (!added)
        return COH_ERROR_MEMORY;
    return feature ? describe_feature(added, found->info, feature) : COH_OK;
}

static coh_status parse_columns(coh_table *self, const coh_tfds_info *info) {
    const int count = (int)self->columns.count;
    if (!count)
        return table_set_rows(self, self->records);
    coh_feature *features = scoped_memory(count, sizeof *features);
    if (!features)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < count; i++)
        features[i] = (coh_feature){.name = self->columns.items[i].name,
                                    .role = COH_ROLE_INPUT,
                                    .dtype = coh_ragged_dtype(self->columns.items[i].dtype)};
    coh_dataset *rows = coh_parse_examples(self->records, features, count);
    bool is_encoded = false;
    for (int i = 0; i < count; i++) {
        const coh_tfds_feature *feature = declared(info, self->columns.items[i].name);
        const feature_encoding encoding = feature ? tfds_encoding(feature) : (feature_encoding){0};
        examples_set_encoding(rows, i, encoding);
        is_encoded |= encoding.type.size > 0;
    }
    TRY(table_set_rows(self, rows));
    if (!is_encoded)
        return COH_OK;
    /* Records that are dumped or converted leave the description behind, so they need the values.
     */
    coh_object_release(self->records);
    self->records = coh_object_keep(coh_encode_examples(rows));
    return self->records ? COH_OK : error_pending();
}

static coh_status add_columns(coh_table *self, const feature_search *found, vocabulary *sorted) {
    TRY(names_add_all(sorted, &found->names));
    TRY(names_sort(sorted, false));
    if (vocabulary_count(sorted) > COH_MAX_COLUMNS)
        return coh_fail(COH_ERROR_UNSUPPORTED, "%s: has more features than the limit of %d",
                        self->path, COH_MAX_COLUMNS);
    for (int i = 0; i < vocabulary_count(sorted); i++)
        TRY(add_column(self, found, vocabulary_text(sorted, i)));
    return parse_columns(self, found->info);
}

coh_status table_of_examples(coh_table *self, coh_dataset *records, const coh_tfds_info *info) {
    if (!records)
        return error_pending();
    self->kind = COH_TABLE_EXAMPLES;
    self->records = coh_object_keep(records);
    feature_search found = {.info = info};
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

coh_status table_of_tfds(coh_table *self, const char *name, const char *split) {
    const coh_tfds_info *info = coh_tfds_info_of(name);
    if (!info)
        return error_pending();
    /* The sets that download themselves are arrays. */
    if (!coh_is_tfds(info->folder))
        return table_of_arrays(self, coh_tfds_load(name, split, .supervised = true));
    for (int i = 0; i < info->split_count; i++)
        self->file_count += info->splits[i]->files;
    return table_of_examples(
        self, coh_tfds_load(name, split, .raw = true, .shuffle_files = self->options.mix_files),
        info);
}
