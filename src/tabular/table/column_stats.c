/* One pass over a table that finds out what each column holds. */
#include "tabular/table/dates.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/notice.h"

#include <math.h>
#include <string.h>

/* A column is given up as one of dates once other values lead by so many. */
enum { DATE_PATIENCE = 16 };
/* These keep a scan's memory from growing with the files. */
enum { MOST_LISTED = 1 << 16, LISTED_IN_ALL = 1 << 20, LONGEST_LISTED = 256 };
/* What a shuffle's buffer needs for a record, beyond its bytes. */

typedef struct scan {
    coh_table *table;
    int most_listed;
    int64_t number; /* of the latest row */
} scan;

void column_stats_free(column_stats *self) {
    vocabulary_free(&self->distinct);
    memory_free((void *)self->facts.values);
    memory_free(self->first_gap);
    memory_free(self->first_text);
    memory_free(self->first_doubt);
    memory_free(self->dates.first_doubt);
    memory_free(self->dates.first_short);
    for (date_order order = 0; order < DATE_ORDERS; order++) {
        memory_free(self->dates.readings[order].first_misfit);
        memory_free(self->dates.readings[order].first_fall);
    }
    *self = (column_stats){0};
}

static void stop_listing(column_stats *self) {
    self->is_listed = false;
    vocabulary_free(&self->distinct);
}

static coh_status list_text(const scan *job, column_stats *self, coh_span text) {
    if (text.count > LONGEST_LISTED || memchr(text.data, 0, text.count)) {
        stop_listing(self);
        return COH_OK;
    }
    TRY(vocabulary_tally(&self->distinct, text, 1));
    if (vocabulary_count(&self->distinct) > job->most_listed)
        stop_listing(self);
    return COH_OK;
}

/* By Welford's method. */
static void add_number(column_stats *self, cell_value value) {
    if (value.kind == CELL_INTEGER) {
        const bool is_first = !self->integers++;
        self->least_integer = is_first ? value.integer : min64(self->least_integer, value.integer);
        self->greatest_integer =
            is_first ? value.integer : max64(self->greatest_integer, value.integer);
    }
    const double number = value.real;
    coh_column_facts *facts = &self->facts;
    if (!self->numbers++ || number < facts->least)
        facts->least = number;
    if (self->numbers == 1 || number > facts->greatest)
        facts->greatest = number;
    const double before = number - facts->mean;
    facts->mean += before / (double)self->numbers;
    self->squares += before * (number - facts->mean);
}

static void add_length(column_stats *self, int64_t length) {
    self->facts.fewest = self->facts.most ? min64(self->facts.fewest, length) : length;
    self->facts.most = max64(self->facts.most, length);
    self->most_items = max64(self->most_items, length);
}

static coh_status note_first(char **first, const table_row *row, int field, cell_kind kind) {
    if (!*first)
        *first = memory_format("%s: %s", table_row_place(row, field, NULL, 0).text,
                               value_fault(value_bytes(&row->values[field], 0), kind).text);
    return *first ? COH_OK : COH_ERROR_MEMORY;
}

static void add_amount(column_stats *self, const table_value *cell) {
    const char *unit = cell_unit(cell->items, cell->count, cell->decimal);
    self->unit = self->unit ? self->unit : unit;
    self->amounts += unit && unit == self->unit;
}

static coh_status add_cell(const scan *job, column_stats *self, const table_row *row, int field) {
    const table_value *value = &row->values[field];
    const coh_span text = value_bytes(value, 0);
    const cell_value cell = value_number(value, 0);
    if (cell.kind == CELL_MISSING) {
        TRY(note_first(&self->first_gap, row, field, cell.kind));
        const bool may_be_name = !value_is_missing(value, true);
        self->facts.missing += !may_be_name;
        self->dashes += may_be_name;
        if (!may_be_name)
            return COH_OK;
    } else if (cell.kind == CELL_TEXT) {
        TRY(note_first(&self->first_text, row, field, cell.kind));
        if (self->unit || !self->has_text || job->table->scanned <= TABLE_SAMPLE_ROWS)
            add_amount(self, value);
        self->has_text = true;
        int64_t items = 0;
        for (coh_span rest = text, item;
             list_take(&rest, job->table->options.list_separator, &item);)
            items++;
        self->most_items = max64(self->most_items, items);
    } else if (cell.kind == CELL_AMBIGUOUS) {
        TRY(note_first(&self->first_doubt, row, field, cell.kind));
    } else {
        add_number(self, cell);
        const bool is_huge = cell.kind == CELL_REAL && cell.real > 0x1p62 &&
                             strspn(text.data, "0123456789") == (size_t)text.count;
        self->has_huge |= is_huge;
        self->has_fraction |= cell.kind == CELL_REAL && !is_huge;
        self->has_words |= strchr("tTfF", *(const char *)text.data) != NULL;
    }
    add_length(self, 1);
    self->decimal = value->decimal;
    return self->is_listed ? list_text(job, self, text) : COH_OK;
}

static coh_status add_strings(const scan *job, column_stats *self, const table_value *value) {
    self->has_text = true;
    for (int64_t i = 0; i < value->count; i++) {
        const coh_span bytes = value_bytes(value, i);
        self->facts.is_image |= coh_is_image(bytes);
        self->most_bytes = max64(self->most_bytes, bytes.count);
        if (self->is_listed)
            TRY(list_text(job, self, bytes));
    }
    return COH_OK;
}

static coh_status add_numbers(const scan *job, column_stats *self, const table_value *value) {
    for (int64_t i = 0; i < value->count; i++) {
        const cell_value number = value_number(value, i);
        if (number.kind != CELL_MISSING)
            add_number(self, number);
    }
    if (value->count > 1)
        stop_listing(self);
    if (!self->is_listed)
        return COH_OK;
    const element_text name = value_number_name(value_number(value, 0), value->dtype);
    return list_text(job, self, text_token(name.text));
}

static coh_status add_row(const table_row *row, void *context) {
    scan *job = context;
    coh_table *table = job->table;
    table->scanned++;
    table->skips_numbers |= row->number > job->number + 1;
    job->number = row->number;
    for (int i = 0; i < (int)table->columns.count; i++) {
        column_stats *stats = &table->columns.items[i].stats;
        const table_value *value = &row->values[i];
        if (stats->was_asked && (value->dtype == COH_NO_DTYPE || value->count == 1) &&
            stats->dates.others <= stats->dates.count + DATE_PATIENCE &&
            !value_is_missing(value, false))
            TRY(dates_add(&stats->dates, row, i));
        if (value->dtype == COH_NO_DTYPE) {
            TRY(add_cell(job, stats, row, i));
        } else if (value_is_missing(value, true)) {
            stats->facts.missing++;
        } else {
            add_length(stats, value->count);
            TRY((value->dtype == COH_STRING ? add_strings : add_numbers)(job, stats, value));
        }
    }
    return COH_OK;
}

/* Cells such as 1 and 1.0 are one value, and a dash is none. */
static coh_status merge_spellings(column_stats *self) {
    vocabulary merged = {0};
    coh_status status = COH_OK;
    for (int i = 0; status == COH_OK && i < vocabulary_count(&self->distinct); i++) {
        const char *text = vocabulary_text(&self->distinct, i);
        const cell_value number = cell_read(text, strlen(text), self->decimal);
        const element_text name = value_number_name(number, COH_NO_DTYPE);
        if (number.kind != CELL_MISSING)
            status =
                vocabulary_tally(&merged, text_token(name.text), self->distinct.counts.items[i]);
    }
    vocabulary_free(&self->distinct);
    self->distinct = merged;
    return status;
}

static coh_status finish_column(const coh_table *table, table_column *subject) {
    column_stats *self = &subject->stats;
    coh_column_facts *facts = &self->facts;
    /* Only as text do such numbers stay exact. They are ids, unless others have fractions. */
    self->has_huge &= !self->has_fraction;
    const bool is_numeric = !self->has_text && !self->has_words && !self->has_huge;
    facts->dtype = subject->dtype;
    facts->is_image |= table->kind == COH_TABLE_IMAGES && subject->role == COH_ROLE_INPUT;
    if (subject->dtype == COH_NO_DTYPE && (self->has_text || self->has_huge)) {
        facts->dtype = COH_STRING;
    } else if (subject->dtype == COH_NO_DTYPE) {
        const bool is_real = self->has_fraction || self->first_doubt || !self->numbers;
        facts->dtype = is_real ? COH_FLOAT32 : COH_INT64;
        facts->missing += self->dashes;
        if (is_numeric)
            TRY(merge_spellings(self));
    }
    if (self->numbers)
        facts->deviation = sqrt(self->squares / (double)self->numbers);
    else
        facts->least = facts->greatest = facts->mean = facts->deviation = NAN;
    TRY(names_sort(&self->distinct, is_numeric));
    facts->distinct = self->is_listed ? vocabulary_count(&self->distinct) : -1;
    facts->counts = self->distinct.counts.items;
    const char **values = memory_new(vocabulary_count(&self->distinct), sizeof *values);
    for (int i = 0; values && i < vocabulary_count(&self->distinct); i++)
        values[i] = vocabulary_text(&self->distinct, i);
    facts->values = values;
    return values ? COH_OK : COH_ERROR_MEMORY;
}

static bool is_covered(const coh_table *self, bool whole, const bool *listed) {
    bool covered = self->has_stats && (self->stats_are_whole || !whole);
    for (size_t i = 0; covered && i < self->columns.count; i++)
        covered = self->columns.items[i].stats.was_asked || (listed && !listed[i]);
    return covered;
}

coh_status table_scan(coh_table *self, bool whole, const bool *listed) {
    whole |= self->kind != COH_TABLE_EXAMPLES || self->stats_are_whole;
    if (is_covered(self, whole, listed))
        return COH_OK;
    int64_t asked = 0;
    for (size_t i = 0; i < self->columns.count; i++) {
        column_stats *stats = &self->columns.items[i].stats;
        const bool is_wanted = !listed || listed[i] || stats->was_asked;
        column_stats_free(stats);
        stats->is_listed = stats->was_asked = is_wanted;
        asked += is_wanted;
    }
    scan job = {self, (int)min64(MOST_LISTED, LISTED_IN_ALL / max64(asked, 1)), 0};
    self->has_stats = self->stats_are_whole = false;
    self->scanned = 0;
    /* Damage is told of by the pass that uses the rows. */
    const bool was_muted = notice_mute(true);
    const coh_status status =
        table_walk(self, whole ? 0 : TABLE_SAMPLE_ROWS, add_row, &job, &self->skipped);
    notice_mute(was_muted);
    TRY(status);
    for (size_t i = 0; i < self->columns.count; i++)
        TRY(finish_column(self, &self->columns.items[i]));
    self->has_stats = true;
    self->stats_are_whole = whole || self->scanned < TABLE_SAMPLE_ROWS;
    return COH_OK;
}

static coh_status scan_unlisted(coh_table *self, bool whole) {
    bool *none = scoped_memory(self->columns.count, sizeof *none);
    return none ? table_scan(self, whole, none) : COH_ERROR_MEMORY;
}

coh_status table_scan_whole(coh_table *self) {
    return scan_unlisted(self, true);
}

coh_status table_scan_types(coh_table *self) {
    return scan_unlisted(self, false);
}

coh_status table_check_doubt(const table_column *subject) {
    if (!subject->stats.first_doubt || subject->stats.has_text)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA, "%s", subject->stats.first_doubt);
}
