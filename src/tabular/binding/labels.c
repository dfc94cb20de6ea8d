/* Which columns are the labels of each output, and how its loss wants them. */
#include "tabular/binding/binding.h"

#include "base/error.h"
#include "base/notice.h"
#include "base/text.h"
#include "nn/losses/loss.h"
#include "train/compile.h"

#include <inttypes.h>
#include <string.h>

label_use label_use_of(const coh_model *model, int output) {
    const compile_settings *settings = training_settings(model);
    if (!settings || !output_needs_targets(&settings->outputs[output]))
        return LABEL_UNUSED;
    const coh_loss *loss = settings->outputs[output].loss.object;
    static const label_use uses[] = {[TARGETS_ANY] = LABEL_VALUES,
                                     [TARGETS_BINARY] = LABEL_BINARY,
                                     [TARGETS_SPARSE] = LABEL_SPARSE,
                                     [TARGETS_CATEGORICAL] = LABEL_CATEGORICAL};
    return loss ? uses[loss->kind->targets] : LABEL_VALUES;
}

static bool wants_labels(const binding *self, int output) {
    return self->options.purpose == COH_FOR_PREDICTION ||
           label_use_of(self->model, output) != LABEL_UNUSED;
}

/* One output takes all the labels. Several take one each, by name or else in order. */
static coh_status deal_labels(binding *self, const column_list *given, int wanted) {
    const int outputs = coh_model_output_count(self->model);
    const bool is_dealt = wanted > 1 && self->options.purpose != COH_FOR_PREDICTION;
    if (is_dealt && given->count != (size_t)wanted)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "the model scores %d outputs, so --label needs as many columns, not %zu",
                        wanted, given->count);
    for (int by_name = is_dealt; by_name >= 0; by_name--) {
        for (size_t i = 0; i < given->count; i++) {
            const int field = given->items[i];
            for (int output = 0; self->is_free[field] && output < outputs; output++) {
                const char *name = coh_model_output_name(self->model, output);
                if (!wants_labels(self, output) || (is_dealt && self->labels[output].count) ||
                    (by_name && coh_table_find_column(self->table, name) != field))
                    continue;
                TRY(LIST_PUSH(self->labels[output], field));
                self->is_free[field] = false;
            }
        }
    }
    return COH_OK;
}

int table_usual_label(const coh_table *table, const bool *among) {
    static const char *const usual[] = {"label", "labels", "target", "y"};
    for (size_t i = 0; i < table->columns.count; i++)
        if (table->columns.items[i].role == COH_ROLE_TARGET && (!among || among[i]))
            return (int)i;
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        const int field = coh_table_find_column(table, usual[i]);
        if (field < 0 || (among && !among[field]))
            continue;
        /* In a sheet, y may as well be a coordinate. */
        if (table->kind != COH_TABLE_CSV || strcmp(usual[i], "y") != 0)
            return field;
    }
    return -1;
}

coh_status table_fail_unlabelled(const coh_table *table, const bool *among) {
    if (table->kind == COH_TABLE_IMAGES)
        return coh_fail(COH_ERROR_DATA, "%s has no labels: it needs a subfolder for each class",
                        table->path);
    return coh_fail(COH_ERROR_DATA, "%s: name the column to predict with --label; it has %s",
                    table->path, describe_names(&table->names, among).text);
}

static coh_status find_unasked(binding *self, int output, bool is_only) {
    const char *name = coh_model_output_name(self->model, output), *absent = NULL;
    column_list *found = &self->labels[output];
    const bool predicts = self->options.purpose == COH_FOR_PREDICTION;
    if (predicts && !self->table->has_header)
        return COH_OK;
    TRY(binding_find_noted(self, noted_list(self->model, "labels", name), found, &absent));
    if (absent)
        found->count = 0;
    /* The notes on the inputs say all that prediction needs. */
    if (!found->count && !(predicts && json_member(model_data_notes(self->model), "inputs"))) {
        int field = coh_table_find_column(self->table, name);
        if ((field < 0 || !self->is_free[field]) && is_only)
            field = table_usual_label(self->table, self->is_free);
        if (field >= 0 && self->is_free[field])
            TRY(LIST_PUSH(*found, field));
    }
    for (size_t i = 0; i < found->count; i++)
        self->is_free[found->items[i]] = false;
    if (found->count || predicts)
        return COH_OK;
    if (absent && self->table->kind != COH_TABLE_IMAGES)
        return coh_fail(
            COH_ERROR_DATA,
            "%s has no column \"%s\", the label in training; name another with --label. "
            "It has %s",
            self->table->path, absent, describe_names(&self->table->names, NULL).text);
    return table_fail_unlabelled(self->table, self->is_free);
}

coh_status binding_find_labels(binding *self) {
    const int outputs = coh_model_output_count(self->model);
    int wanted = 0;
    for (int output = 0; output < outputs; output++)
        wanted += wants_labels(self, output);
    if (!wanted)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "compile the model first: its loss decides how the "
                        "labels of %s are read",
                        self->table->path);
    if (!self->options.label) {
        for (int output = 0; output < outputs; output++)
            if (wants_labels(self, output))
                TRY(find_unasked(self, output, wanted == 1));
        return COH_OK;
    }
    column_list given = {0};
    coh_status status = binding_find_listed(self, self->options.label, "--label", &given);
    const bool needs_all = self->options.purpose != COH_FOR_PREDICTION;
    if (status == COH_OK && needs_all && !given.count)
        status = coh_fail(COH_ERROR_ARGUMENT, "--label names no column");
    if (status == COH_OK)
        status = deal_labels(self, &given, wanted);
    memory_free(given.items);
    for (int output = 0; status == COH_OK && needs_all && output < outputs; output++)
        if (wants_labels(self, output) && !self->labels[output].count)
            status = coh_fail(COH_ERROR_ARGUMENT, "a column of --label is named twice or ignored");
    return status;
}

/* One column of labels, and the output that is to tell them apart. */
typedef struct classing {
    const binding *job;
    pick *target;
    const table_column *source;
    int64_t room; /* for classes */
} classing;

static bool are_class_numbers(const vocabulary *names, int64_t room) {
    for (int i = 0; i < vocabulary_count(names); i++) {
        const char *name = vocabulary_text(names, i);
        const cell_value number = cell_read(name, strlen(name), DECIMAL_POINT);
        if (number.kind != CELL_INTEGER || *name > '9' || number.integer < 0 ||
            number.integer >= room)
            return false;
    }
    return true;
}

static bool holds_names(const table_column *source) {
    return source->stats.has_text || source->stats.has_words ||
           vocabulary_count(&source->class_names);
}

static const vocabulary *labels_of(const table_column *source) {
    return vocabulary_count(&source->class_names) ? &source->class_names : &source->stats.distinct;
}

/* Takes the model's classes if they serve. Outside training they always do, and a label that is
 * none of them fails in its row. */
static coh_status take_noted_classes(const classing *self, bool *taken) {
    vocabulary *classes = &self->target->classes;
    json_object *noted = noted_list(self->job->model, "classes", self->target->name);
    for (int i = 0; i < list_length(noted) && i < self->room; i++)
        TRY(vocabulary_tally(classes, text_token(list_text(noted, i)), 1));
    const vocabulary *labels = labels_of(self->source);
    const char *stranger = NULL;
    if (json_member(raw_notes(self->job), "merges_classes"))
        TRY(spellings_index(classes, &self->target->keys));
    for (int i = 0, found = 0; !stranger && i < vocabulary_count(labels); i++) {
        TRY(spellings_find(classes, &self->target->keys, vocabulary_token(labels, i), &found));
        stranger = found < 0 ? vocabulary_text(labels, i) : NULL;
    }
    const bool are_numbers = !holds_names(self->source) && are_class_numbers(labels, self->room) &&
                             list_length(noted) && !strchr("-0123456789", *list_text(noted, 0));
    const bool trains = self->job->options.purpose == COH_FOR_TRAINING;
    *taken = vocabulary_count(classes) && !are_numbers && (!stranger || !trains);
    if (vocabulary_count(classes) && !*taken && !are_numbers)
        notice_send("%s has the label \"%s\", which the model did not have, so its classes are "
                    "numbered anew",
                    self->job->table->path, stranger);
    if (!*taken) {
        vocabulary_free(classes);
        vocabulary_free(&self->target->keys);
    }
    return COH_OK;
}

static coh_status fail_class_count(const classing *self) {
    const column_stats *stats = &self->source->stats;
    const vocabulary *labels = labels_of(self->source);
    if (stats->first_text && stats->numbers > self->job->table->scanned / 2)
        return coh_fail(COH_ERROR_DATA, "%s", stats->first_text);
    const char *path = self->job->table->path;
    if (!stats->is_listed && !vocabulary_count(labels))
        return coh_fail(COH_ERROR_DATA,
                        "%s: the values of \"%s\" are too many or too long to be "
                        "classes",
                        path, self->source->name);
    return coh_fail(COH_ERROR_DATA,
                    "%s: \"%s\" has %d class%s, but the model's output \"%s\" tells %" PRId64
                    " apart%s. They are %s",
                    path, self->source->name, vocabulary_count(labels),
                    vocabulary_count(labels) == 1 ? "" : "es", self->target->name, self->room,
                    vocabulary_count(labels) < self->room ? ", and was saved without their names"
                                                          : "",
                    describe_names(labels, NULL).text);
}

/* Leaves the classes empty if the labels are class numbers. */
static coh_status find_classes(const classing *self) {
    const table_column *source = self->source;
    bool taken = false;
    const bool trains = self->job->options.purpose == COH_FOR_TRAINING;
    const bool is_numbered = !holds_names(source) && source->stats.is_listed &&
                             are_class_numbers(labels_of(source), self->room);
    const bool is_known = !trains && noted_list(self->job->model, "classes", self->target->name);
    if (!is_numbered && !is_known && !column_is_coded(source))
        TRY(table_scan_whole(self->job->table));
    TRY(take_noted_classes(self, &taken));
    const vocabulary *labels = labels_of(source);
    const int count = vocabulary_count(labels);
    if (taken || is_numbered)
        return COH_OK;
    if (!holds_names(source)) {
        /* Such as 1 to 3, or -1 and 1. If they are too many or too few, a row's error says more. */
        if (count != self->room)
            return COH_OK;
        notice_send("%s: the labels %s are the model's classes 0 to %d", self->job->table->path,
                    describe_names(labels, NULL).text, count - 1);
    } else if (count != self->room && count && !column_is_coded(source) &&
               are_class_numbers(labels, self->room)) {
        return COH_OK;
    } else if (!count || count > self->room ||
               (count < self->room && !trains && !column_is_coded(source))) {
        return fail_class_count(self);
    } else if (count < self->room && trains) {
        notice_send("%s has %d class%s, and the model has room for %" PRId64,
                    self->job->table->path, count, count == 1 ? "" : "es", self->room);
    }
    for (int i = 0; i < count; i++)
        if (!text_is_utf8(vocabulary_text(labels, i)))
            return coh_fail(COH_ERROR_DATA, "%s: the labels in \"%s\" are not UTF-8 text",
                            self->job->table->path, source->name);
    return names_add_all(&self->target->classes, labels);
}

static coh_status add_values(const binding *self, pick *target, label_use use, coh_shape shape) {
    int64_t given = 0;
    for (size_t i = 0; i < target->columns.count; i++)
        given += binding_width(self, target->columns.items[i]);
    const column_stats *first = &pick_column(self->table, target, 0)->stats;
    if (use == LABEL_SPARSE && shape.rank)
        shape.rank--;
    bool is_open = false;
    for (int axis = 0; axis < shape.rank; axis++)
        is_open |= shape.dims[axis] <= 0;
    target->row = (coh_spec){use == LABEL_SPARSE ? COH_INT32 : COH_FLOAT32,
                             is_open ? COH_SHAPE(given) : shape};
    target->is_binary = use == LABEL_BINARY;
    const int64_t wanted = shape_count(&target->row.shape);
    const bool is_packed =
        target->columns.count == 1 && (first->most_items == wanted || first->most_bytes);
    if (given == wanted || is_packed)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA,
                    "%s: the model's output \"%s\" needs %" PRId64
                    " values a row under its loss, but "
                    "the label has %" PRId64,
                    self->table->path, target->name, wanted, given);
}

static coh_status add_label(binding *self, int output) {
    pick *target =
        selection_add(self->chosen, coh_model_output_name(self->model, output), COH_ROLE_TARGET);
    if (!target)
        return COH_ERROR_MEMORY;
    for (size_t i = 0; i < self->labels[output].count; i++)
        TRY(LIST_PUSH(target->columns, self->labels[output].items[i]));
    const label_use use = label_use_of(self->model, output);
    const coh_spec spec = coh_model_output_spec(self->model, output);
    const coh_shape shape = shape_remove(&spec.shape, 0);
    const table_column *source = pick_column(self->table, target, 0);
    const column_stats *stats = &source->stats;
    const int64_t units = shape.rank ? shape.dims[0] : 1;

    const bool is_list = units > 1 && use != LABEL_SPARSE && stats->most_items == units;
    const bool is_one = target->columns.count == 1 && stats->facts.most <= 1 && !is_list;
    const bool is_fraction = stats->facts.least >= 0 && stats->facts.greatest <= 1;
    /* A word among many numbers is a bad cell, and no class. */
    const bool has_names = holds_names(source) && (stats->has_words || !stats->numbers);
    const bool is_class = use == LABEL_VALUES ? has_names
                                              : use != LABEL_BINARY || units > 1 ||
                                                    holds_names(source) || !is_fraction;
    if (!is_one || !is_class || shape.rank > 1 || units < 1)
        return add_values(self, target, use, shape);

    target->kind = use == LABEL_SPARSE || units == 1 ? PICK_CLASS : PICK_ONE_HOT;
    target->row =
        use == LABEL_SPARSE ? (coh_spec){.dtype = COH_INT32} : (coh_spec){COH_FLOAT32, shape};
    target->outputs = units == 1 && use != LABEL_SPARSE ? 2 : units;
    if (self->table->options.skip_damaged && stats->has_text &&
        stats->numbers > self->table->scanned / 2)
        return COH_OK;
    return find_classes(&(classing){self, target, source, target->outputs});
}

coh_status binding_add_labels(binding *self) {
    for (int output = 0; output < coh_model_output_count(self->model); output++)
        if (wants_labels(self, output))
            TRY(add_label(self, output));
    return COH_OK;
}

/* Arrays go to the model as they are, so they have no picks. */
static coh_status check_array_labels(const binding *self) {
    if (coh_model_output_count(self->model) != 1 || label_use_of(self->model, 0) != LABEL_SPARSE)
        return COH_OK;
    const coh_loss *loss = training_settings(self->model)->outputs[0].loss.object;
    int field = table_usual_label(self->table, NULL);
    const pick target = {.columns = {.items = &field, .count = 1},
                         .outputs = coh_confusion_class_count(self->model)};
    const bool is_plain = field >= 0 && target.outputs &&
                          loss->settings.ignore_class == COH_NO_CLASS &&
                          shape_count(&self->table->columns.items[field].shape) == 1;
    return is_plain ? pick_check_labels(&target, self->table) : COH_OK;
}

coh_status binding_check_labels(const binding *self) {
    if (self->table->options.skip_damaged)
        return COH_OK;
    if (!self->chosen)
        return check_array_labels(self);
    for (size_t i = 0; i < self->chosen->picks.count; i++) {
        const pick *each = &self->chosen->picks.items[i];
        if (each->kind == PICK_CLASS || each->kind == PICK_ONE_HOT)
            TRY(pick_check_labels(each, self->table));
    }
    return COH_OK;
}

static bool is_all_minus_one(const coh_dataset *arrays, int field) {
    const column *array = &arrays->schema->columns[field];
    if (!array->values || dtype_is_span(array->row.dtype))
        return false;
    const int64_t count = arrays->cardinality * shape_count(&array->row.shape);
    for (int64_t i = 0; i < count; i++)
        if (element_load(array->row.dtype, array->values->data, i) != -1)
            return false;
    return count > 0;
}

static bool is_filled(const coh_table *table, int field) {
    if (field < 0 || table->kind == COH_TABLE_ARRAYS)
        return field >= 0 && !is_all_minus_one(table->rows, field);
    const column_stats *stats = &table->columns.items[field].stats;
    const bool is_placeholder =
        !stats->has_text && stats->facts.least == -1 && stats->facts.greatest == -1;
    return stats->facts.missing < table->scanned && !is_placeholder;
}

bool coh_table_has_labels(coh_table *table, const coh_model *model) {
    if (!check_given(table && model, table ? "the model" : "a table"))
        return false;
    if (table->kind != COH_TABLE_ARRAYS && table_scan_types(table) != COH_OK)
        return false;
    /* Without a header, only the number of columns can tell. */
    size_t wanted = 0;
    for (int i = 0; i < coh_model_input_count(model); i++)
        wanted += list_length(noted_list(model, "inputs", coh_model_input_name(model, i)));
    bool found = false;
    for (int i = 0; i < coh_model_output_count(model); i++) {
        const char *name = coh_model_output_name(model, i);
        json_object *names = noted_list(model, "labels", name);
        /* Arrays that go to the model as they are leave the notes of an earlier table in place. */
        const bool is_open = !names || table->kind == COH_TABLE_ARRAYS;
        found |= (names && is_filled(table, coh_table_find_column(table, list_text(names, 0)))) ||
                 (is_open && is_filled(table, coh_table_find_column(table, name))) ||
                 (is_open && is_filled(table, table_usual_label(table, NULL)));
    }
    return found && (table->has_header || table->columns.count > wanted);
}
