/* What is to be predicted: a class or a number. */
#include "tabular/auto/design.h"

#include "base/error.h"
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { FEWEST_ROWS = 10, MOST_PLAIN_CODES = 20, ROWS_OF_A_CODE = 3 };

bool name_ends_with(const char *name, const char *const *words) {
    const size_t length = strlen(name);
    for (; *words; words++) {
        if (strlen(*words) > length)
            continue;
        const unsigned char *end = (const unsigned char *)name + length - strlen(*words);
        const bool starts_word = end == (const unsigned char *)name ||
                                 (end[-1] < 0x80 && !isalpha(end[-1])) ||
                                 (islower(end[-1]) && isupper(*end));
        if (starts_word && strcasecmp((const char *)end, *words) == 0)
            return true;
    }
    return false;
}

bool stats_are_integers(const column_stats *self) {
    if (self->has_text || self->facts.dtype != COH_FLOAT32)
        return !self->has_text;
    for (int64_t i = 0; i < self->facts.distinct; i++)
        if (strpbrk(self->facts.values[i], ".e"))
            return false;
    return self->facts.distinct > 0;
}

static coh_status find_label(design *self, const bool *is_ignored) {
    const coh_table *table = self->table;
    const char *name = self->options.label;
    /* The subfolders of images are their label, whatever the user calls it. */
    const bool is_named = name && table->kind != COH_TABLE_IMAGES;
    if (is_named && strchr(name, ',') && coh_table_find_column(table, name) < 0)
        return coh_fail(COH_ERROR_ARGUMENT, "auto predicts one column, and --label names several");
    self->label = is_named ? table_require(table, name, "--label") : table_usual_label(table, NULL);
    if (self->label >= 0 && is_ignored[self->label])
        return coh_fail(COH_ERROR_ARGUMENT, "the label is among the columns of --ignore");
    if (self->label >= 0)
        return COH_OK;
    return is_named ? error_pending() : table_fail_unlabelled(table, NULL);
}

static bool holds_classes(const design *self, const table_column *label) {
    static const char *const telling[] = {"label", "labels", "class", "category", "type",
                                          "code",  "id",     "group", NULL};
    const column_stats *stats = &label->stats;
    const int64_t distinct = stats->facts.distinct;
    if (vocabulary_count(&label->class_names) || !stats_are_numeric(stats, self->table->scanned))
        return true;
    if (distinct < 0 || distinct * ROWS_OF_A_CODE > self->rows)
        return false;
    if (stats->has_text)
        return distinct <= MOST_PLAIN_CODES;
    const bool is_told = name_ends_with(label->name, telling) ||
                         (self->table->kind == COH_TABLE_ARRAYS && stats->facts.least == 0 &&
                          stats->facts.dtype != COH_FLOAT32);
    return distinct <= 2 ||
           (stats_are_integers(stats) && (distinct <= MOST_PLAIN_CODES || is_told));
}

/* Classes that the data names keep its order, also those without rows. */
static coh_status list_classes(design *self, const table_column *label) {
    const vocabulary *given = &label->class_names, *found = &label->stats.distinct;
    const bool is_named = vocabulary_count(given) > 0;
    for (int i = 0; i < vocabulary_count(is_named ? given : found); i++) {
        const char *name = vocabulary_text(is_named ? given : found, i);
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        const char *key = column_is_coded(label) ? number : name;
        const int place = vocabulary_find(found, text_token(key));
        if (!text_is_utf8(name))
            return coh_fail(COH_ERROR_DATA, "%s: the labels in \"%s\" are not UTF-8 text",
                            self->table->path, label->name);
        TRY(vocabulary_tally(&self->classes, text_token(name),
                             place < 0 ? 0 : found->counts.items[place]));
    }
    return COH_OK;
}

static shown_text shown_class(const design *self, int index) {
    const char *name = vocabulary_text(&self->classes, index);
    return describe_text(text_token(name));
}

/* An alphabet has both "a" and "A", and other labels differ so only by a slip. Classes that the
 * data lists are meant as they are. */
static coh_status merge_classes(design *self, const table_column *label) {
    enum { MOST_SLIPS = 5 };
    const int before = vocabulary_count(&self->classes);
    int capitals = 0;
    for (int i = 0; i < before; i++) {
        const char *name = vocabulary_text(&self->classes, i);
        capitals +=
            *name >= 'A' && *name <= 'Z' && !name[1] &&
            vocabulary_find(&self->classes, text_token((char[]){(char)(*name | 0x20), '\0'})) >= 0;
    }
    if (self->options.old_defaults || vocabulary_count(&label->class_names) ||
        capitals > MOST_SLIPS || !(label->stats.has_text || label->stats.has_words))
        return COH_OK;
    TRY(spellings_merge(&self->classes));
    TRY(names_sort(&self->classes, false));
    return spellings_index(&self->classes, &self->class_keys);
}

static coh_status fail_one_class(const design *self, const char *name) {
    return coh_fail(
        COH_ERROR_DATA,
        "%s has only one class: \"%s\" is always \"%s\", so there is nothing to tell apart",
        self->table->path, design_column(self, self->label)->name,
        describe_text(text_token(name)).text);
}

static void tell_small_class(design *self) {
    enum { FEW_ROWS = 5 };
    for (int i = 0; i < vocabulary_count(&self->classes); i++) {
        if (self->classes.counts.items[i] < FEW_ROWS) {
            design_say(self, "  \"%s\" has under %d rows, too few both to learn and to check\n",
                       shown_class(self, i).text, FEW_ROWS);
            return;
        }
    }
}

static coh_status judge_classes(design *self, const table_column *label) {
    enum { SHOWN = 12 };
    const int64_t distinct = label->stats.facts.distinct;
    if (distinct < 0 || distinct * 2 > self->rows)
        return coh_fail(COH_ERROR_DATA,
                        "%s: too few rows for each class: most of the %" PRId64
                        " values of \"%s\" occur only once or twice%s%s",
                        self->table->path, self->rows, label->name,
                        label->stats.first_text ? ". Nor are they numbers: " : "",
                        label->stats.first_text ? label->stats.first_text : "");
    TRY(list_classes(self, label));
    TRY(merge_classes(self, label));
    const int count = vocabulary_count(&self->classes);
    if (count == 1)
        return fail_one_class(self, vocabulary_text(&self->classes, 0));
    design_say(self, "Classification: \"%s\" has %d classes in %" PRId64 " rows:", label->name,
               count, self->rows);
    for (int i = 0; i < count && i < SHOWN; i++)
        design_say(self, "%s %s (%" PRId64 ")", i ? "," : "", shown_class(self, i).text,
                   self->classes.counts.items[i]);
    design_say(self, "%s\n", count > SHOWN ? " and more" : "");
    if (count < distinct)
        design_say(self,
                   "  Labels that differ only in case, Unicode form or spaces are one class\n");
    tell_small_class(self);
    if (!self->options.problem && count > 2 && !label->stats.has_text && !column_is_coded(label))
        design_say(self, "  If these numbers are amounts, give --task regression\n");
    return COH_OK;
}

coh_status design_judge_label(design *self, const bool *is_ignored) {
    TRY(find_label(self, is_ignored));
    const table_column *label = design_column(self, self->label);
    const coh_column_facts *facts = &label->stats.facts;
    const char *path = self->table->path;
    self->rows = self->table->scanned - facts->missing;
    if (self->rows < FEWEST_ROWS)
        return coh_fail(COH_ERROR_DATA,
                        "%s has too few rows: %" PRId64 " with a label. To learn from some and "
                        "hold others out takes at least %d, and good results take hundreds",
                        path, self->rows, FEWEST_ROWS);
    if (facts->most > 1 || facts->is_image)
        return coh_fail(COH_ERROR_DATA,
                        "%s: auto predicts one class or number, but \"%s\" holds %s", path,
                        label->name, facts->is_image ? "images" : "several in a row");
    if (facts->distinct == 1)
        return fail_one_class(self, *facts->values);
    TRY(table_check_doubt(label));

    const coh_problem asked = self->options.problem;
    self->classifies = asked ? asked == COH_CLASSIFICATION : holds_classes(self, label);
    if (self->classifies)
        return judge_classes(self, label);
    if (!stats_are_numeric(&label->stats, self->table->scanned))
        return coh_fail(COH_ERROR_DATA, "%s: regression needs numbers, but \"%s\" holds text", path,
                        label->name);
    design_say(self, "Regression: \"%s\" goes from %.6g to %.6g in %" PRId64 " rows\n", label->name,
               facts->least, facts->greatest, self->rows);
    if (!asked && stats_are_integers(&label->stats) && facts->distinct > 0 &&
        facts->distinct * ROWS_OF_A_CODE <= self->rows)
        design_say(self, "  If these numbers stand for classes, give --task classification\n");
    return COH_OK;
}
