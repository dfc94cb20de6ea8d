#include "tabular/table/table.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/notice.h"
#include "base/options.h"
#include "base/text.h"
#include "data/sources/load.h"
#include "tabular/table/dates.h"

#include <inttypes.h>
#include <string.h>

enum { WALK_ROWS = 64, MIXED_FILES = 16 };

DEFINE_OPTIONS(table, .split = NULL);

static void destroy_table(void *pointer) {
    coh_table *self = pointer;
    for (size_t i = 0; i < self->columns.count; i++) {
        memory_free(self->columns.items[i].name);
        vocabulary_free(&self->columns.items[i].class_names);
        column_stats_free(&self->columns.items[i].stats);
    }
    memory_free(self->columns.items);
    vocabulary_free(&self->names);
    memory_free(self->path);
    file_names_free(&self->images);
    coh_object_release(self->rows);
    coh_object_release(self->records);
    coh_object_release(self->csv);
}

static coh_status check_options(const coh_table_options *options) {
    if (options->decimal && options->decimal != '.' && options->decimal != ',')
        return coh_fail(COH_ERROR_ARGUMENT, "the decimal mark is a point or a comma");
    if (options->delimiter && strchr("\"\r\n", options->delimiter))
        return coh_fail(COH_ERROR_ARGUMENT, "a quote or a line end cannot be the delimiter");
    if (options->date_order && date_order_named(options->date_order) == DATE_ORDERS)
        return coh_fail(COH_ERROR_ARGUMENT, "the order of a date is dmy, mdy or ymd");
    if ((unsigned)options->header > COH_HEADER_NO)
        return coh_fail(COH_ERROR_ARGUMENT, "%d is not a coh_header", (int)options->header);
    return COH_OK;
}

coh_table *coh_table_open_with(const char *path, const coh_table_options *options) {
    const coh_table_options full = table_options(options);
    if (file_check_path(path) != COH_OK || check_options(&full) != COH_OK)
        return NULL;
    coh_table *self = object_new(sizeof *self, destroy_table);
    if (!self)
        return NULL;
    self->options = full;
    self->options.list_separator = full.list_separator ? full.list_separator : '|';
    self->has_own_separator = full.list_separator;
    self->date_order = date_order_named(full.date_order);
    self->has_header = true;
    self->path = memory_copy_text(path);
    const coh_status status =
        IN_SCOPE(self->path ? load_table(self, path, full.split) : COH_ERROR_MEMORY);
    self->options.split = self->options.encoding = self->options.date_order = NULL;
    if (status == COH_OK)
        return scope_adopt(self);
    coh_object_release(self);
    return NULL;
}

table_column *table_add_column(coh_table *self, const char *name, coh_dtype dtype) {
    char *copy = memory_copy_text(name);
    if (!copy || LIST_PUSH(self->columns, (table_column){.name = copy, .dtype = dtype}) != COH_OK) {
        memory_free(copy);
        return NULL;
    }
    const coh_status status = vocabulary_tally(&self->names, text_token(name), 1);
    return status == COH_OK ? &self->columns.items[self->columns.count - 1] : NULL;
}

coh_status table_set_rows(coh_table *self, coh_dataset *rows) {
    self->rows = coh_object_keep(rows);
    return rows ? COH_OK : error_pending();
}

coh_dataset *table_records(const coh_table *self, const record_format *format, void *state,
                           const file_names *paths) {
    record_file *runs = scoped_memory(paths->count, sizeof *runs);
    if (!runs)
        return NULL;
    for (size_t i = 0; i < paths->count; i++)
        runs[i] = (record_file){paths->items[i], 0, COH_UNKNOWN_CARDINALITY};
    const int64_t count = (int64_t)paths->count;
    const bool mixes = self->options.mix_files && count > 1;
    coh_records_options options;
    coh_records_defaults(&options, sizeof options);
    options.shuffle_files = mixes;
    options.cycle = mixes ? min64(count, MIXED_FILES) : 1;
    return source_records(format, coh_object_keep(state), runs, count, self->path, &options);
}

coh_dataset *dataset_counted(coh_dataset *rows, int64_t count) {
    static const stage counted = {0};
    coh_dataset *self = dataset_after(rows, &counted);
    if (self)
        self->cardinality = count;
    return self;
}

coh_status table_of_arrays(coh_table *self, coh_dataset *arrays) {
    static const char *const nameless[] = {
        [COH_ROLE_INPUT] = "x", [COH_ROLE_TARGET] = "y", [COH_ROLE_WEIGHT] = "sample_weight"};
    TRY(table_set_rows(self, arrays));
    self->kind = COH_TABLE_ARRAYS;
    bool has_values = !arrays->cardinality;
    for (int i = 0; i < arrays->schema->count; i++) {
        const column *array = &arrays->schema->columns[i];
        table_column *added = table_add_column(
            self, *array->name ? array->name : nameless[array->role], array->row.dtype);
        if (!added)
            return COH_ERROR_MEMORY;
        added->role = array->role;
        added->shape = array->row.shape;
        has_values |= shape_count(&added->shape) > 0;
    }
    /* A few bytes can declare more such rows than could ever be walked. */
    return has_values ? COH_OK
                      : coh_fail(COH_ERROR_DATA, "%s: its rows have no values", self->path);
}

coh_table_kind coh_table_kind_of(const coh_table *table) {
    return check_given(table, "a table") ? table->kind : COH_TABLE_ARRAYS;
}

int coh_table_column_count(const coh_table *table) {
    return check_given(table, "a table") ? (int)table->columns.count : 0;
}

static bool has_column(const coh_table *table, int field) {
    if (check_given(table, "a table") && (size_t)field >= table->columns.count)
        coh_fail(COH_ERROR_ARGUMENT, "%s has no column %d", table->path, field);
    return table && (size_t)field < table->columns.count;
}

const char *coh_table_column_name(const coh_table *table, int field) {
    return has_column(table, field) ? table->columns.items[field].name : NULL;
}

int coh_table_find_column(const coh_table *table, const char *name) {
    const int count = check_given(table, "a table") && name ? (int)table->columns.count : 0;
    const int first = count ? vocabulary_find(&table->names, text_token(name)) : -1;
    for (int i = first; i >= 0 && i < count; i++)
        if (strcmp(table->columns.items[i].name, name) == 0)
            return i;
    int found = -1, alike = 0;
    for (int i = 0; i < count; i++)
        if (text_names_alike(table->columns.items[i].name, name) && !alike++)
            found = i;
    return alike == 1 ? found : -1;
}

void table_tell_skipped(const coh_table *self, int64_t damaged) {
    if (damaged)
        notice_send("%s: skipped %" PRId64 " damaged row%s", self->path, damaged,
                    damaged == 1 ? "" : "s");
}

int64_t coh_table_row_count(coh_table *table) {
    return check_given(table, "a table") && table_scan_whole(table) == COH_OK ? table->scanned : 0;
}

const coh_column_facts *coh_table_facts(coh_table *table, int field) {
    if (!has_column(table, field) || table_scan(table, true, NULL) != COH_OK)
        return NULL;
    return &table->columns.items[field].stats.facts;
}

int64_t coh_table_shuffle_buffer(const coh_table *table) {
    return check_given(table, "a table") ? COH_SHUFFLE_AUTO : 0;
}

coh_status table_row_start(table_row *self, const coh_table *table, const coh_tensor *batch) {
    const int parts = coh_dataset_column_count(table->rows);
    *self = (table_row){.table = table,
                        .batch = memory_new(parts, sizeof *self->batch),
                        .values = memory_new(table->columns.count, sizeof *self->values)};
    if (!self->batch || !self->values)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < parts; i++)
        if (!(self->batch[i] = coh_data(batch[i])))
            return error_pending();
    return COH_OK;
}

void table_row_free(table_row *self) {
    memory_free(self->amounts.items);
    memory_free(self->batch);
    memory_free(self->values);
}

static const char *image_path(table_row *self, coh_span path) {
    snprintf(self->path, sizeof self->path, "%.*s", (int)path.count, (const char *)path.data);
    return self->path;
}

coh_status table_row_read(table_row *self, int64_t index) {
    const coh_table *table = self->table;
    if (table->kind == COH_TABLE_CSV)
        return csv_read_row(self, ((const coh_span *)self->batch[0])[index]);
    for (size_t i = 0; i < table->columns.count; i++) {
        const table_column *each = &table->columns.items[i];
        table_value *value = &self->values[i];
        value->dtype = each->dtype;
        if (table->kind == COH_TABLE_EXAMPLES) {
            const coh_span list = ((const coh_span *)self->batch[i])[index];
            value->items = list.data;
            value->count = list.count;
        } else {
            value->count = shape_count(&each->shape);
            value->items =
                (const char *)self->batch[i] + index * value->count * coh_dtype_size(each->dtype);
        }
    }
    if (table->kind == COH_TABLE_IMAGES)
        self->file = image_path(self, ((const coh_span *)self->batch[0])[index]);
    return COH_OK;
}

static coh_status visit_batch(const coh_table *self, const coh_tensor *batch, table_visitor visit,
                              void *context, int64_t *skipped) {
    table_row row;
    coh_status status = table_row_start(&row, self, batch);
    const int64_t rows = coh_dim(batch[0], 0);
    for (int64_t i = 0; status == COH_OK && i < rows; i++) {
        const error_mark mark = error_mark_now();
        status = table_row_read(&row, i);
        if (status == COH_OK) {
            status = visit(&row, context);
        } else if (self->options.skip_damaged) {
            status = error_forgive(mark);
            ++*skipped;
        }
    }
    table_row_free(&row);
    return status;
}

coh_status table_walk_rows(const coh_table *self, coh_dataset *rows, int64_t limit,
                           table_visitor visit, void *context, int64_t *skipped) {
    const coh_scope scope = coh_scope_begin();
    rows = self->options.skip_damaged ? coh_skip_damaged(rows) : rows;
    coh_iterator *iterator =
        coh_iterate(coh_batch(limit ? coh_take(rows, limit) : rows, WALK_ROWS));
    coh_status status = iterator ? COH_OK : error_pending();
    *skipped = 0;
    while (status == COH_OK) {
        const coh_scope step = coh_scope_begin();
        coh_tensor batch[COH_MAX_COLUMNS];
        status = coh_next(iterator, batch);
        if (status == COH_OK)
            status = visit_batch(self, batch, visit, context, skipped);
        coh_scope_end(step);
    }
    if (iterator)
        *skipped += coh_iterator_skipped(iterator);
    coh_scope_end(scope);
    return status == COH_END ? COH_OK : status;
}

coh_status table_walk(const coh_table *self, int64_t limit, table_visitor visit, void *context,
                      int64_t *skipped) {
    return table_walk_rows(self, self->rows, limit, visit, context, skipped);
}
