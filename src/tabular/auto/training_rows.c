/* The statistics and vocabularies of the columns, from the rows that are not held out. */
#include "tabular/auto/design.h"

#include "base/error.h"
#include "base/notice.h"

enum { MOST_HELD_OUT = 5000, MOST_TEXTS = 1 << 16, LONGEST_CATEGORY = 256 };

double design_usual_split(const design *self) {
    return fmin(0.2, (double)MOST_HELD_OUT / (double)self->rows);
}

static bool needs_value(const design *self, int field) {
    const column_use use = self->features[field].use;
    return field == self->label ||
           (self->options.missing == COH_MISSING_SKIP && (use == USE_NUMBER || use == USE_DATE));
}

/* True of the rows that coh_table_for gives, so that a split of either takes the same ones. */
static bool is_kept(const coh_tensor *element, void *user) {
    const design *self = user;
    const error_mark mark = error_mark_now();
    table_row row;
    bool kept =
        table_row_start(&row, self->table, element) == COH_OK && table_row_read(&row, 0) == COH_OK;
    for (int i = 0; kept && i < (int)self->table->columns.count; i++) {
        const bool is_number =
            i == self->label ? !self->classifies : self->features[i].use == USE_NUMBER;
        const bool as_text = design_column(self, i)->stats.facts.dtype == COH_STRING && !is_number;
        kept = !needs_value(self, i) || !value_is_missing(&row.values[i], as_text);
        if (kept && i == self->label && is_number)
            kept = value_number(&row.values[i], 0).kind != CELL_TEXT;
    }
    if (coh_error_status() == COH_ERROR_DATA)
        error_rewind(mark);
    table_row_free(&row);
    return kept;
}

static coh_status find_training_rows(design *self) {
    coh_table *table = self->table;
    const coh_auto_options *options = &self->options;
    const double asked = options->validation_split;
    self->validation_split = asked ? fmax(asked, 0) : design_usual_split(self);
    self->training = table->rows;
    if (options->old_defaults)
        return COH_OK;
    if (options->window) {
        const int64_t lead = options->window - 1 + (options->horizon ? options->horizon : 1);
        const double windows = fmax((double)(table->scanned - lead), 0);
        self->training =
            coh_take(table->rows, lead + (int64_t)(windows * (1 - self->validation_split)));
        return self->training ? COH_OK : error_pending();
    }
    bool has_gaps = table->options.skip_damaged;
    for (int i = 0; i < (int)table->columns.count; i++) {
        const column_stats *stats = &design_column(self, i)->stats;
        has_gaps |= needs_value(self, i) && (stats->facts.missing || stats->dashes);
    }
    coh_dataset *rows = table->options.skip_damaged ? coh_skip_damaged(table->rows) : table->rows;
    self->training =
        has_gaps ? coh_filter(rows, is_kept, .user = self) : dataset_counted(rows, table->scanned);
    if (!self->validation_split || !self->training)
        return self->training ? COH_OK : error_pending();
    return (options->in_order ? coh_ordered_split : coh_random_split)(
        self->training, self->validation_split, &self->training, &rows);
}

/* By Welford's method. */
static void count_in(moments *self, double value) {
    const double before = value - self->mean;
    self->mean += before / ++self->count;
    self->squares += before * (value - self->mean);
}

/* With `holds_ends`, the least and the greatest value wait for add_ends. */
static void add_value(moments *self, double value, bool holds_ends) {
    const double least = self->seen ? self->least : value,
                 greatest = self->seen ? self->greatest : value;
    self->least = fmin(least, value);
    self->greatest = fmax(greatest, value);
    if (++self->seen > 2 || !holds_ends)
        count_in(self, holds_ends ? fmax(least, fmin(value, greatest)) : value);
}

/* One far-out value would set the scale, and leave all others looking alike. */
static void add_ends(moments *self) {
    enum { FEWEST_OTHERS = 20, FAR_OUT = 50 };
    const moments others = *self;
    for (int i = 0; i < 2 && i < self->seen; i++) {
        const double end = i ? self->greatest : self->least;
        if (others.count < FEWEST_OTHERS || !others.squares ||
            fabs(end - others.mean) < FAR_OUT * sqrt(moments_variance(&others)))
            count_in(self, end);
    }
}

static bool is_number(cell_value value) {
    return value.kind == CELL_INTEGER || value.kind == CELL_REAL;
}

static coh_status tally_number(feature *self, cell_value number, coh_dtype dtype) {
    return vocabulary_tally(&self->texts, text_token(value_number_name(number, dtype).text), 1);
}

static coh_status read_numbers(feature *self, const table_value *value, bool holds_ends) {
    const bool is_cell = value->dtype == COH_NO_DTYPE;
    self->has_gaps |= !value->count;
    for (int64_t i = 0; i < self->width && (is_cell || i < value->count); i++) {
        const cell_value number = value_number(value, i);
        self->has_gaps |= !is_number(number);
        if (!is_number(number))
            continue;
        if (self->needs_origin && !self->values->seen)
            self->origin = floor(number.real);
        add_value(&self->values[i], value_from_origin(number, self->origin), holds_ends);
        if (self->width == 1 && number.real >= 0)
            count_in(&self->logarithms, log1p(number.real));
        if (self->is_coded)
            TRY(tally_number(self, number, value->dtype));
    }
    return COH_OK;
}

static void read_date(feature *self, const table_value *value) {
    const double days = value_date(value, self->date);
    self->has_gaps |= isnan(days);
    if (isnan(days))
        return;
    self->origin = self->values->seen ? self->origin : floor(days);
    float features[DATE_FEATURES];
    date_features(days, self->origin, features);
    for (int i = 0; i < DATE_FEATURES; i++)
        add_value(&self->values[i], features[i], i == 0);
}

static coh_status read_text(feature *self, const table_value *value) {
    if (value_is_missing(value, true))
        return COH_OK;
    element_text room;
    const coh_span text = value_as_text(value, &room);
    const unsigned char *bytes = text.data;
    self->filled++;
    self->bytes += text.count;
    for (int64_t i = 0; i < text.count; i++) {
        self->words += bytes[i] > ' ' && (i == 0 || bytes[i - 1] <= ' ');
        self->ideographs += bytes[i] >= 0xe3 && bytes[i] <= 0xe9; /* UTF-8's kana and Han */
    }
    if (text.count > LONGEST_CATEGORY || memchr(bytes, 0, text.count) ||
        (vocabulary_count(&self->texts) >= MOST_TEXTS && vocabulary_find(&self->texts, text) < 0))
        return COH_OK;
    return vocabulary_tally(&self->texts, text, 1);
}

static coh_status read_label(design *self, const table_value *value) {
    const table_column *label = design_column(self, self->label);
    if (value_is_missing(value, true))
        return COH_OK;
    const cell_value number = value_number(value, 0);
    if (!self->classifies) {
        if (is_number(number))
            add_value(&self->target, number.real, false);
        return COH_OK;
    }
    element_text room;
    coh_span text = value_as_text(value, &room);
    if (label->stats.facts.dtype != COH_STRING && !label->stats.has_words) {
        room = value_number_name(number, value->dtype);
        text = text_token(room.text);
    }
    int64_t found = number.integer;
    if (!column_is_coded(label)) {
        int place = -1;
        TRY(spellings_find(&self->classes, &self->class_keys, text, &place));
        found = place;
    }
    if (found >= 0 && found < vocabulary_count(&self->classes))
        self->class_rows[found]++;
    return COH_OK;
}

static coh_status read_row(const table_row *row, void *context) {
    design *self = context;
    self->training_rows++;
    for (size_t i = 0; i < self->table->columns.count; i++) {
        feature *each = &self->features[i];
        const table_value *value = &row->values[i];
        if (each->use == USE_NUMBER)
            TRY(read_numbers(each, value, !self->options.old_defaults));
        else if (each->use == USE_DATE)
            read_date(each, value);
        else if (each->use == USE_CATEGORY)
            TRY(read_text(each, value));
        else if (each->use == USE_IMAGE && value->dtype != COH_STRING)
            for (int64_t at = 0; at < value->count; at++)
                if (is_number(value_number(value, at)))
                    count_in(&self->pixels, element_load(value->dtype, value->items, at));
    }
    return read_label(self, &row->values[self->label]);
}

coh_status design_read_training_rows(design *self) {
    self->class_rows = memory_new(vocabulary_count(&self->classes), sizeof *self->class_rows);
    if (!self->class_rows)
        return COH_ERROR_MEMORY;
    int64_t skipped = 0;
    const bool was_muted = notice_mute(true);
    coh_status status = find_training_rows(self);
    if (status == COH_OK)
        status = table_walk_rows(self->table, self->training, 0, read_row, self, &skipped);
    notice_mute(was_muted);
    for (size_t i = 0; !self->options.old_defaults && i < self->table->columns.count; i++) {
        const feature *each = &self->features[i];
        const int64_t held = each->use == USE_NUMBER ? each->width : each->use == USE_DATE;
        for (int64_t place = 0; place < held; place++)
            add_ends(&each->values[place]);
    }
    return status;
}
