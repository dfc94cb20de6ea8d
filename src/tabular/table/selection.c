#include "tabular/table/selection.h"

#include "base/error.h"
#include "base/notice.h"
#include "data/identity.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void destroy_selection(void *pointer) {
    selection *self = pointer;
    for (size_t i = 0; i < self->picks.count; i++) {
        memory_free(self->picks.items[i].name);
        memory_free(self->picks.items[i].columns.items);
        vocabulary_free(&self->picks.items[i].classes);
        vocabulary_free(&self->picks.items[i].categories);
        vocabulary_free(&self->picks.items[i].keys);
    }
    memory_free(self->picks.items);
    memory_free(self->fills);
    memory_free(self->required);
    memory_free(self->as_text);
    coh_object_release(self->table);
}

selection *selection_new(coh_table *table) {
    selection *self = scope_adopt(object_new(sizeof *self, destroy_selection));
    if (!self)
        return NULL;
    self->table = coh_object_keep(table);
    self->fills = memory_new(table->columns.count, sizeof *self->fills);
    self->required = memory_new(table->columns.count, sizeof *self->required);
    self->as_text = memory_new(table->columns.count, sizeof *self->as_text);
    for (size_t i = 0; self->fills && i < table->columns.count; i++)
        self->fills[i] = NAN;
    return self->fills && self->required && self->as_text ? self : NULL;
}

pick *selection_add(selection *self, const char *name, coh_role role) {
    char *copy = memory_copy_text(name);
    if (copy && LIST_PUSH(self->picks, (pick){.name = copy, .role = role}) == COH_OK)
        return &self->picks.items[self->picks.count - 1];
    memory_free(copy);
    return NULL;
}

int table_require(const coh_table *self, const char *name, const char *what) {
    const int found = coh_table_find_column(self, name);
    if (found < 0)
        coh_fail(COH_ERROR_DATA, "%s has no column \"%s\" for %s; it has %s", self->path, name,
                 what, describe_names(&self->names, NULL).text);
    return found;
}

static bool takes_numbers(const pick *self) {
    return self->kind == PICK_VALUES && self->row.dtype != COH_STRING && !pick_reads_list(self);
}

static bool takes_label(const pick *self) {
    return self->kind == PICK_CLASS || self->kind == PICK_ONE_HOT;
}

static coh_status plan_gaps(selection *self, const pick *each, int field, coh_missing missing) {
    const coh_table *table = self->table;
    const table_column *subject = &table->columns.items[field];
    const column_stats *stats = &subject->stats;
    self->as_text[field] = stats->facts.dtype == COH_STRING && !takes_numbers(each);
    const bool has_gaps = stats->facts.missing || (stats->dashes && !self->as_text[field]);
    const bool is_input = each->role != COH_ROLE_TARGET && each->role != COH_ROLE_WEIGHT;
    const bool takes_mean = is_input && takes_numbers(each) && each->row.dtype == COH_FLOAT32;
    if (missing == COH_MISSING_MEAN && takes_mean && isnan(self->fills[field]))
        self->fills[field] = stats->facts.mean;
    if (!has_gaps || !isnan(self->fills[field]))
        return COH_OK;
    if (missing == COH_MISSING_MEAN && is_input)
        return coh_fail(COH_ERROR_DATA,
                        "%s: the column \"%s\" has gaps, and no mean that could fill them; use "
                        "--missing skip or --ignore",
                        table->path, subject->name);
    self->required[field] = missing == COH_MISSING_MEAN || missing == COH_MISSING_SKIP;
    if (self->required[field] || !stats->first_gap || table->options.skip_damaged)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA, "%s", stats->first_gap);
}

static coh_status check_numbers(const selection *self, int field) {
    const coh_table *table = self->table;
    const column_stats *stats = &table->columns.items[field].stats;
    if (stats->first_doubt)
        return coh_fail(COH_ERROR_DATA, "%s", stats->first_doubt);
    if (!stats->first_text || self->fills[field] == FILL_NAN_FOR_WORDS ||
        (table->options.skip_damaged && stats->numbers))
        return COH_OK;
    return coh_fail(COH_ERROR_DATA, "%s%s", stats->first_text,
                    stats->numbers ? "" : "; the column holds text, which --ignore leaves out");
}

static coh_status plan(selection *self, coh_missing missing) {
    for (const pick *each = self->picks.items; each < self->picks.items + self->picks.count;
         each++) {
        const bool may_be_empty =
            each->row.dtype == COH_STRING || coh_item_dtype(each->row.dtype) || each->step;
        for (size_t i = 0; i < each->columns.count; i++) {
            if (takes_numbers(each) || (takes_label(each) && !vocabulary_count(&each->classes)))
                TRY(check_numbers(self, each->columns.items[i]));
            if (!may_be_empty)
                TRY(plan_gaps(self, each, each->columns.items[i], missing));
        }
    }
    return COH_OK;
}

/* A row that cannot be read stays, so that it fails or is counted as damaged later. */
static bool is_complete(const coh_tensor *element, void *user) {
    const selection *self = user;
    const error_mark mark = error_mark_now();
    table_row row;
    bool complete = true;
    if (table_row_start(&row, self->table, element) == COH_OK && table_row_read(&row, 0) == COH_OK)
        for (size_t i = 0; complete && i < self->table->columns.count; i++)
            complete = !self->required[i] || !value_is_missing(&row.values[i], self->as_text[i]);
    if (coh_error_status() == COH_ERROR_DATA)
        error_rewind(mark);
    table_row_free(&row);
    return complete;
}

static coh_dataset *without_gaps(selection *self) {
    const coh_table *table = self->table;
    bool leaves_out = false;
    for (size_t i = 0; i < table->columns.count; i++)
        leaves_out |= self->required[i];
    if (!leaves_out)
        return table->rows;
    return coh_filter(table->rows, is_complete, .user = coh_object_keep(self),
                      .release = coh_object_release);
}

static schema *describe(const selection *self) {
    schema *columns = schema_new((int)self->picks.count);
    for (int i = 0; columns && i < columns->count; i++) {
        const pick *each = &self->picks.items[i];
        columns->columns[i].row = each->row;
        if (schema_label(columns, i, each->role, each->name) != COH_OK) {
            coh_object_release(columns);
            return NULL;
        }
    }
    return columns;
}

static void name_identity(const selection *self, coh_dataset *rows) {
    for (const pick *each = self->picks.items; each < self->picks.items + self->picks.count;
         each++) {
        for (size_t i = 0; i < each->columns.count; i++)
            dataset_name_column(rows, pick_column(self->table, each, (int)i)->name);
        for (int i = 0; i < vocabulary_count(&each->classes); i++)
            dataset_name_class(rows, vocabulary_text(&each->classes, i));
    }
}

/* Walks the rows once, so that the user learns at the start how many are left out. */
static coh_status count_rows(coh_dataset *rows, int64_t *good, int64_t *damaged) {
    enum { ROWS_AT_ONCE = 64 };
    coh_iterator *iterator = coh_iterate(coh_batch(rows, ROWS_AT_ONCE));
    coh_status status = iterator ? COH_OK : error_pending();
    for (*good = 0; status == COH_OK;) {
        const coh_scope scope = coh_scope_begin();
        coh_tensor batch[COH_MAX_COLUMNS];
        status = coh_next(iterator, batch);
        *good += status == COH_OK ? coh_dim(batch[0], 0) : 0;
        coh_scope_end(scope);
    }
    if (status != COH_END)
        return status;
    *damaged = coh_iterator_skipped(iterator);
    return COH_OK;
}

coh_dataset *selection_over(selection *self, coh_dataset *rows) {
    return source_decoder(rows, "select", selection_decode, coh_object_keep(self), describe(self));
}

coh_dataset *selection_dataset(selection *self, coh_missing missing) {
    coh_table *table = self->table;
    if ((unsigned)missing > COH_MISSING_MEAN)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "%d is not a coh_missing", (int)missing);
    if ((missing >= COH_MISSING_SKIP ? table_scan_whole : table_scan_types)(table) != COH_OK ||
        plan(self, missing) != COH_OK)
        return NULL;
    coh_dataset *complete = without_gaps(self);
    coh_dataset *rows = selection_over(self, complete);
    name_identity(self, rows);
    if (!rows || (complete == table->rows && !table->options.skip_damaged))
        return table->stats_are_whole ? dataset_counted(rows, table->scanned) : rows;

    rows = table->options.skip_damaged ? coh_skip_damaged(rows) : rows;
    int64_t good = 0, damaged = 0;
    if (count_rows(rows, &good, &damaged) != COH_OK)
        return NULL;
    const int64_t lacking = table->scanned + table->skipped - good - damaged;
    if (complete != table->rows && lacking > 0)
        notice_send("%s: skipped %" PRId64 " row%s with missing values", table->path, lacking,
                    lacking == 1 ? "" : "s");
    return dataset_counted(rows, good);
}

static coh_status add_feature(selection *self, const coh_feature *feature) {
    if (!feature->name)
        return error_invalid("the name of a feature");
    const int field = table_require(self->table, feature->name, "a feature");
    pick *added = field >= 0 ? selection_add(self, feature->name, feature->role) : NULL;
    if (!added)
        return error_pending();
    const bool is_ragged = coh_item_dtype(feature->dtype) != COH_NO_DTYPE;
    if (!is_ragged && feature->dtype != COH_STRING)
        TRY(dtype_check(feature->dtype));
    bool is_valid =
        feature->shape.rank >= 0 && feature->shape.rank < (is_ragged ? 1 : COH_MAX_RANK);
    for (int axis = 0; is_valid && axis < feature->shape.rank; axis++)
        is_valid = feature->shape.dims[axis] > 0;
    if (!is_valid)
        return coh_fail(COH_ERROR_SHAPE, "the feature \"%s\" has a shape that no row can have",
                        feature->name);
    TRY(shape_check(&feature->shape, false));
    added->row = (coh_spec){feature->dtype, feature->shape};
    if (feature->default_value.id &&
        !isfinite(self->fills[field] = coh_item(feature->default_value)))
        return error_invalid("a feature's default value");
    if (self->table->columns.items[field].stats.facts.is_image && feature->dtype == COH_UINT8 &&
        feature->shape.rank == 3) {
        added->kind = PICK_IMAGE;
        added->image = feature->shape;
    }
    return LIST_PUSH(added->columns, field);
}

coh_dataset *coh_table_select_with(coh_table *table, const coh_feature *features, int count,
                                   size_t feature_size, coh_missing missing) {
    if (!check_given(table && features, table ? "the list of features" : "a table"))
        return NULL;
    selection *self = selection_new(table);
    if (!self || table_scan_types(table) != COH_OK)
        return NULL;
    for (int i = 0; i < count; i++) {
        coh_feature feature = {0};
        memcpy(&feature, (const char *)features + i * feature_size,
               feature_size < sizeof feature ? feature_size : sizeof feature);
        if (add_feature(self, &feature) != COH_OK)
            return NULL;
    }
    return selection_dataset(self, missing);
}

coh_dataset *table_select_all(coh_table *table) {
    selection *self = table ? selection_new(table) : NULL;
    if (!self || table_scan_types(table) != COH_OK)
        return NULL;
    if (table->columns.count < 1 || table->columns.count > COH_MAX_COLUMNS)
        return FAIL_NULL(COH_ERROR_DATA,
                         "%s has %zu columns, and a dataset 1 to %d; use coh_table_for",
                         table->path, table->columns.count, COH_MAX_COLUMNS);
    for (int i = 0; i < (int)table->columns.count; i++) {
        const table_column *each = &table->columns.items[i];
        const coh_column_facts *facts = &each->stats.facts;
        coh_feature feature = {.name = each->name, .role = each->role, .dtype = facts->dtype};
        /* A text that is missing can be empty, and as a list it would be cut at each separator. */
        const bool is_text = facts->dtype == COH_STRING && facts->most <= 1;
        if (table->kind == COH_TABLE_EXAMPLES && !is_text &&
            (facts->missing || facts->fewest != facts->most))
            feature.dtype = coh_ragged_dtype(facts->dtype);
        else if (facts->most > 1)
            feature.shape = COH_SHAPE(facts->most);
        if (add_feature(self, &feature) != COH_OK)
            return NULL;
    }
    return selection_dataset(self, COH_MISSING_ERROR);
}
