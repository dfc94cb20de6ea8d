/* What each column is good for. */
#include "tabular/auto/design.h"

#include "base/error.h"

#include <math.h>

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
    const double span = stats_span(&subject->stats) + 1, rows = (double)self->table->scanned;
    return span >= 0.98 * rows && span <= 1.1 * rows;
}

static void judge_numbers(const design *self, const table_column *subject, feature *each) {
    static const char *const numbering[] = {"id",  "index",  "idx", "key",    "no",  "nr",
                                            "row", "number", "ref", "serial", "uid", NULL};
    static const char *const coding[] = {"id", "code", "zip", "zipcode", "postcode", NULL};
    const coh_column_facts *facts = &subject->stats.facts;
    const column_stats *stats = &subject->stats;
    const bool is_whole = each->width == 1 && stats_are_integers(stats),
               is_new = !self->options.old_defaults;
    const double size = fmax(-facts->least, facts->greatest);
    const bool is_constant = is_new ? stats_span(stats) == 0 : facts->least == facts->greatest;
    /* No amount has over 15 digits, and one that float32 rounds is likelier an id if it repeats. */
    const bool is_long = is_new && is_whole && size > 0x1p53;
    const bool is_blurred =
        is_new && each->width == 1 && size > 0x1p24 && size > 1e4 * stats_span(stats);
    const bool is_id = is_long || (is_blurred && is_whole && facts->distinct > 0 &&
                                   facts->distinct * 3 <= self->rows);
    if (is_constant && !(facts->missing || stats->has_text)) {
        each->fault = CONSTANT;
    } else if (is_whole && never_repeats(self, facts) &&
               (is_long || name_ends_with(subject->name, numbering) ||
                counts_rows(self, subject))) {
        each->fault = IDENTIFIER;
    } else if (is_id || (is_whole && facts->distinct > MOST_CODES &&
                         name_ends_with(subject->name, coding))) {
        each->use = USE_CATEGORY;
    } else if (is_constant) {
        each->fault = "it is constant but for gaps";
    } else {
        each->use = USE_NUMBER;
        each->has_words = stats->has_text;
        each->needs_origin = is_blurred;
        each->is_coded = is_whole && !stats->has_words && size < LARGEST_CODE &&
                         facts->distinct > 2 && facts->distinct <= MOST_CODES &&
                         !self->options.window;
    }
}

/* The units in a day if the column holds Unix time from 1973 to 2096, or else 0. */
static double unix_units(const table_column *subject) {
    static const char *const names[] = {"time",     "timestamp", "ts", "date",
                                        "datetime", "epoch",     "at", NULL};
    const coh_column_facts *facts = &subject->stats.facts;
    for (int i = 0; i < 4 && !subject->stats.has_text && name_ends_with(subject->name, names); i++)
        if (facts->least > 1e8 * pow(1000, i) && facts->greatest < 4e9 * pow(1000, i))
            return 86400 * pow(1000, i);
    return 0;
}

static coh_status judge_dates(design *self, int field) {
    const table_column *subject = design_column(self, field);
    feature *each = &self->features[field];
    each->use = USE_DATE;
    each->width = DATE_FEATURES;
    each->date.per_day = unix_units(subject);
    if (each->date.per_day || self->options.window)
        return COH_OK;
    each->has_words = subject->stats.dates.others > 0;
    return column_date_order(self->table, field, DATE_ORDERS, &each->date.order);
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
    } else if (field == self->label) {
        each->use = USE_NUMBER;
    } else if (!self->options.old_defaults && facts->most == 1 && facts->distinct != 1 &&
               (column_holds_dates(subject) || unix_units(subject))) {
        TRY(judge_dates(self, field));
    } else if (stats_are_numeric(&subject->stats, self->table->scanned)) {
        judge_numbers(self, subject, each);
    } else {
        TRY(table_check_doubt(subject));
        each->use = USE_CATEGORY;
    }
    if (self->options.window && each->use != USE_NONE && each->use != USE_NUMBER)
        *each = (feature){.fault = "windows take only numbers"};
    const bool has_moments = each->use == USE_NUMBER || each->use == USE_DATE;
    each->values = has_moments ? memory_new(each->width, sizeof(moments)) : NULL;
    return has_moments && !each->values ? COH_ERROR_MEMORY : COH_OK;
}

static coh_status judge_values(const design *self, feature *each) {
    const moments *values = each->values;
    const int codes = vocabulary_count(&each->texts);
    each->is_skewed = each->width == 1 && !each->needs_origin && values->least >= 0 &&
                      values->greatest > 10 &&
                      sqrt(values->squares / values->count) > 1.5 * values->mean;
    each->is_coded &= codes > 2 && (int64_t)codes * ROWS_OF_A_CODE <= self->rows;
    return names_sort(&each->texts, true);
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
    if (distinct == 1 && listed == self->training_rows)
        each->fault = CONSTANT;
    else if (is_wordy && is_varied)
        each->use = USE_TEXT;
    else if (repeated * 50 <= each->filled && each->filled * 2 > self->training_rows)
        each->fault = UNIQUE_TEXT;
    else if (repeated * 5 < each->filled)
        each->fault = "its values hardly ever repeat";
    if (each->fault)
        each->use = USE_NONE;
}

/* An example shows the user an amount that was taken for text. */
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
        if ((i != self->label || (self->options.window && !self->classifies)) && i != weights &&
            !is_ignored[i])
            TRY(judge_first(self, i));
    TRY(design_read_training_rows(self));

    int used = 0, faulty = -1;
    for (int i = 0; i < count; i++) {
        feature *each = &self->features[i];
        if (each->use == USE_NUMBER)
            TRY(judge_values(self, each));
        if (each->use == USE_CATEGORY && !self->options.old_defaults)
            TRY(spellings_merge(&each->texts));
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
