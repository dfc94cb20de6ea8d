/* What each column is good for. */
#include "tabular/auto/design.h"

#include "base/error.h"
#include "base/notice.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_TEXTS = 1 << 16, LONGEST_CATEGORY = 256 };
enum { MOST_CODES = 32, ROWS_OF_A_CODE = 20, LARGEST_CODE = 1 << 22, FEW_CATEGORIES = 20 };

static const char CONSTANT[] = "it is constant", IDENTIFIER[] = "it is a row identifier";
static const char UNIQUE_TEXT[] = "it is a row identifier, or other text that never repeats";

static bool is_picture(const table_column *subject) {
    enum { LEAST_SIDE = 8 };
    const coh_shape *shape = &subject->shape;
    return subject->stats.facts.is_image ||
           ((shape->rank == 2 || (shape->rank == 3 && shape->dims[2] <= 4)) &&
            shape->dims[0] >= LEAST_SIDE && shape->dims[1] >= LEAST_SIDE);
}

static bool never_repeats(const design *self, const coh_column_facts *facts) {
    const int64_t filled = self->table->scanned - facts->missing;
    return facts->distinct < 0 || facts->distinct * 100 >= filled * 98;
}

static bool counts_rows(const design *self, const table_column *subject) {
    static const char *const times[] = {"year", "month", "week", "day",
                                        "hour", "time",  "age",  NULL};
    if (self->table->columns.count <= 2 || name_ends_with(subject->name, times))
        return false;
    const coh_column_facts *facts = &subject->stats.facts;
    const double span = facts->greatest - facts->least + 1, rows = (double)self->table->scanned;
    return span >= 0.98 * rows && span <= 1.1 * rows;
}

static void judge_numbers(const design *self, const table_column *subject, feature *each) {
    static const char *const numbering[] = {"id",  "index",  "idx", "key",    "no",  "nr",
                                            "row", "number", "ref", "serial", "uid", NULL};
    static const char *const coding[] = {"id", "code", "zip", "zipcode", "postcode", NULL};
    const coh_column_facts *facts = &subject->stats.facts;
    const bool is_whole = each->width == 1 && stats_are_integers(&subject->stats);
    if (facts->least == facts->greatest && !(facts->missing || subject->stats.has_text)) {
        each->fault = CONSTANT;
    } else if (is_whole && never_repeats(self, facts) &&
               (name_ends_with(subject->name, numbering) || counts_rows(self, subject))) {
        each->fault = IDENTIFIER;
    } else if (is_whole && facts->distinct > MOST_CODES && name_ends_with(subject->name, coding)) {
        each->use = USE_CATEGORY;
    } else if (facts->least == facts->greatest) {
        each->fault = "it is constant but for gaps";
    } else {
        each->use = USE_NUMBER;
        each->has_words = subject->stats.has_text;
        each->is_skewed = each->width == 1 && facts->least >= 0 && facts->greatest > 10 &&
                          facts->deviation > 1.5 * facts->mean;
        each->is_coded = is_whole && !subject->stats.has_words &&
                         fmax(-facts->least, facts->greatest) < LARGEST_CODE &&
                         facts->distinct > 2 && facts->distinct <= MOST_CODES &&
                         facts->distinct * ROWS_OF_A_CODE <= self->rows;
    }
}

/* By the statistics alone. Text counts as categories until it has been read. */
static coh_status judge_first(design *self, int field) {
    const table_column *subject = design_column(self, field);
    const coh_column_facts *facts = &subject->stats.facts;
    feature *each = &self->features[field];
    each->width = facts->most;
    if (facts->missing == self->table->scanned) {
        each->fault = "it is empty";
    } else if (self->image >= 0) {
        each->use = field == self->image ? USE_IMAGE : USE_NONE;
        each->fault = field == self->image ? NULL : "the images are used alone";
    } else if (facts->fewest != facts->most || (facts->dtype == COH_STRING && facts->most > 1)) {
        each->fault = "it holds lists";
    } else if (stats_are_numeric(&subject->stats, self->table->scanned)) {
        judge_numbers(self, subject, each);
    } else {
        TRY(table_check_doubt(subject));
        each->use = USE_CATEGORY;
    }
    if (each->use == USE_NUMBER && !(each->values = memory_new(each->width, sizeof(moments))))
        return COH_ERROR_MEMORY;
    return COH_OK;
}

static void add_moment(moments *self, double value) {
    const double before = value - self->mean;
    self->mean += before / ++self->count;
    self->squares += before * (value - self->mean);
}

static void read_numbers(feature *self, const table_value *value) {
    const bool is_cell = value->dtype == COH_NO_DTYPE;
    self->has_gaps |= !value->count;
    for (int64_t i = 0; i < self->width && (is_cell || i < value->count); i++) {
        const cell_value number = value_number(value, i);
        const bool is_number = number.kind == CELL_INTEGER || number.kind == CELL_REAL;
        self->has_gaps |= !is_number;
        if (is_number)
            add_moment(&self->values[i], number.real);
        if (is_number && self->is_skewed)
            add_moment(&self->logarithms, log1p(number.real));
    }
}

static coh_status read_text(feature *self, const table_value *value) {
    if (value_is_missing(value, true))
        return COH_OK;
    const bool is_text = value->dtype == COH_NO_DTYPE || value->dtype == COH_STRING;
    element_text number = {""};
    if (!is_text)
        number = value_number_name(value_number(value, 0), value->dtype);
    const coh_span text = is_text ? value_bytes(value, 0) : text_token(number.text);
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

static coh_status read_row(const table_row *row, void *context) {
    const design *self = context;
    for (size_t i = 0; i < self->table->columns.count; i++) {
        if (self->features[i].use == USE_NUMBER)
            read_numbers(&self->features[i], &row->values[i]);
        else if (self->features[i].use == USE_CATEGORY)
            TRY(read_text(&self->features[i], &row->values[i]));
    }
    return COH_OK;
}

static void judge_text(const design *self, feature *each) {
    const int distinct = vocabulary_count(&each->texts);
    int64_t listed = 0, repeated = 0;
    for (int i = 0; i < distinct; i++) {
        listed += each->texts.counts.items[i];
        repeated += each->texts.counts.items[i] > 1 ? each->texts.counts.items[i] : 0;
    }
    each->has_no_spaces =
        each->ideographs >= 6 * each->filled && each->ideographs > 3 * each->words;
    const bool is_wordy = each->words * 2 >= each->filled * 5 || each->has_no_spaces;
    const bool is_varied = distinct > FEW_CATEGORIES || repeated * 2 < each->filled;
    if (distinct == 1 && listed == self->table->scanned)
        each->fault = CONSTANT;
    else if (is_wordy && is_varied)
        each->use = USE_TEXT;
    else if (repeated * 50 <= each->filled && each->filled * 2 > self->table->scanned)
        each->fault = UNIQUE_TEXT;
    else if (repeated * 5 < each->filled)
        each->fault = "its values hardly ever repeat";
    if (each->fault)
        each->use = USE_NONE;
}

/* An example shows the user an amount or a date that was taken for text. */
static void tell_fault(design *self, int field) {
    const feature *each = &self->features[field];
    design_say(self, "  left out \"%s\": %s", design_column(self, field)->name, each->fault);
    if (vocabulary_count(&each->texts) > 1) {
        const char *first = vocabulary_text(&each->texts, 0);
        design_say(self, ", such as \"%s\"", describe_text(text_token(first)).text);
    }
    design_say(self, "\n");
}

coh_status design_judge_columns(design *self, const bool *is_ignored) {
    coh_table *table = self->table;
    const int count = (int)table->columns.count,
              weights = coh_table_find_column(table, "sample_weight");
    self->image = -1;
    for (int i = count - 1; i >= 0; i--)
        if (i != self->label && !is_ignored[i] && is_picture(design_column(self, i)))
            self->image = i;
    for (int i = 0; i < count; i++)
        if (i != self->label && i != weights && !is_ignored[i])
            TRY(judge_first(self, i));
    int64_t skipped = 0;
    const bool was_muted = notice_mute(true);
    const coh_status status =
        self->image < 0 ? table_walk(table, 0, read_row, self, &skipped) : COH_OK;
    notice_mute(was_muted);
    TRY(status);

    int used = 0, faulty = -1;
    for (int i = 0; i < count; i++) {
        feature *each = &self->features[i];
        if (each->use == USE_CATEGORY)
            judge_text(self, each);
        used += each->use != USE_NONE;
        faulty = each->fault && faulty < 0 ? i : faulty;
        if (each->fault)
            tell_fault(self, i);
    }
    if (used)
        return COH_OK;
    if (faulty < 0)
        return coh_fail(COH_ERROR_DATA, "%s has no column to learn from besides the label",
                        table->path);
    return coh_fail(COH_ERROR_DATA,
                    "%s has no column to learn from; \"%s\", for one, is left out because %s",
                    table->path, design_column(self, faulty)->name, self->features[faulty].fault);
}
