#include "tabular/binding/binding.h"

#include "base/error.h"
#include "base/notice.h"
#include "base/options.h"

#include <string.h>

DEFINE_OPTIONS(table_for, .label = NULL);

coh_status binding_find_noted(const binding *self, json_object *names, column_list *found,
                              const char **absent) {
    *absent = NULL;
    for (int i = 0; i < list_length(names); i++) {
        const int field = coh_table_find_column(self->table, list_text(names, i));
        if (field >= 0 && self->is_free[field])
            TRY(LIST_PUSH(*found, field));
        else if (!*absent)
            *absent = list_text(names, i);
    }
    return COH_OK;
}

coh_status binding_find_listed(const binding *self, const char *names, const char *option,
                               column_list *found) {
    const int whole = coh_table_find_column(self->table, names);
    if (whole >= 0)
        return LIST_PUSH(*found, whole);
    const bool may_lack = self->options.purpose == COH_FOR_PREDICTION;
    for (coh_span rest = {names, (int64_t)strlen(names)}, item; list_take(&rest, ',', &item);) {
        char *name = memory_format("%.*s", (int)item.count, (const char *)item.data);
        if (!name)
            return COH_ERROR_MEMORY;
        const int field = may_lack ? coh_table_find_column(self->table, name)
                                   : table_require(self->table, name, option);
        memory_free(name);
        if (field >= 0)
            TRY(LIST_PUSH(*found, field));
        else if (!may_lack)
            return error_pending();
    }
    return COH_OK;
}

int64_t binding_width(const binding *self, int field) {
    const int64_t most = self->table->columns.items[field].stats.facts.most;
    return most ? most : 1;
}

static coh_status leave_out_ignored(binding *self) {
    column_list ignored = {0};
    const char *names = self->options.ignore;
    const coh_status status =
        names ? binding_find_listed(self, names, "--ignore", &ignored) : COH_OK;
    for (size_t i = 0; i < ignored.count; i++)
        self->is_free[ignored.items[i]] = false;
    memory_free(ignored.items);
    return status;
}

/* The values of labels and dates are listed in the same pass that finds out about the others. */
static coh_status scan_table(const binding *self) {
    bool *listed = scoped_memory(self->table->columns.count, sizeof *listed);
    if (!listed)
        return COH_ERROR_MEMORY;
    for (int output = 0; output < coh_model_output_count(self->model); output++)
        if (self->labels[output].count == 1 && self->options.purpose != COH_FOR_PREDICTION)
            listed[self->labels[output].items[0]] = true;
    for (size_t i = 0; i < self->table->columns.count; i++)
        listed[i] |= self->window > 0;
    json_object *dates = json_member(raw_notes(self), "dates");
    for (struct lh_entry *entry = json_entries(dates); entry; entry = lh_entry_next(entry)) {
        const int field = coh_table_find_column(self->table, lh_entry_k(entry));
        if (field >= 0)
            listed[field] = true;
    }
    const bool is_whole = self->options.missing >= COH_MISSING_SKIP || self->window || dates;
    return table_scan(self->table, is_whole, listed);
}

static coh_status add_weights(binding *self) {
    const int field = coh_table_find_column(self->table, "sample_weight");
    if (field < 0 || !self->is_free[field])
        return COH_OK;
    self->is_free[field] = false;
    if (self->options.purpose == COH_FOR_PREDICTION)
        return COH_OK;
    pick *weights = selection_add(self->chosen, "", COH_ROLE_WEIGHT);
    if (!weights)
        return COH_ERROR_MEMORY;
    weights->row.dtype = COH_FLOAT32;
    return LIST_PUSH(weights->columns, field);
}

/* Predictions say which row they are for, wherever counting them would not tell. */
static coh_status add_origin(binding *self) {
    const coh_table *table = self->table;
    if (!table->options.skip_damaged && self->options.missing != COH_MISSING_SKIP &&
        !table->skips_numbers && !self->window)
        return COH_OK;
    const bool is_images = table->kind == COH_TABLE_IMAGES;
    for (int i = 0; i < 2; i++) {
        const bool is_file = i == 0;
        if (is_file ? !is_images && table->file_count < 2 : is_images)
            continue;
        pick *origin =
            selection_add(self->chosen, is_file ? ORIGIN_FILE : ORIGIN_ROW, COH_ROLE_BY_NAME);
        if (!origin)
            return COH_ERROR_MEMORY;
        origin->kind = is_file ? PICK_FILE : PICK_ROW;
        origin->row.dtype = is_file ? COH_STRING : COH_INT64;
    }
    return COH_OK;
}

static coh_status add_id(binding *self) {
    const int field = table_require(self->table, self->options.id, "--id");
    if (field < 0)
        return error_pending();
    const char *name = self->table->columns.items[field].name;
    const char *title = scope_adopt_text(memory_format(ORIGIN_ID "%s", name));
    pick *id = title ? selection_add(self->chosen, title, COH_ROLE_BY_NAME) : NULL;
    if (!id)
        return COH_ERROR_MEMORY;
    id->kind = PICK_ID;
    id->row.dtype = COH_STRING;
    /* It stays an input only if the model asks for it by name. */
    bool is_input = false;
    for (int i = 0; i < coh_model_input_count(self->model); i++) {
        const char *input = coh_model_input_name(self->model, i);
        json_object *names = noted_list(self->model, "inputs", input);
        is_input |= coh_table_find_column(self->table, input) == field;
        for (int place = 0; place < list_length(names); place++)
            is_input |= coh_table_find_column(self->table, list_text(names, place)) == field;
    }
    self->is_free[field] &= is_input;
    return LIST_PUSH(id->columns, field);
}

/* The means go by the names that the columns had in training. */
static void take_noted_means(binding *self) {
    json_object *means = json_member(model_data_notes(self->model), "means");
    const selection *chosen = self->chosen;
    for (const pick *each = chosen->picks.items; each < chosen->picks.items + chosen->picks.count;
         each++) {
        json_object *names = noted_list(self->model, "inputs", each->name);
        if (each->role != COH_ROLE_INPUT || list_length(names) != (int)each->columns.count)
            continue;
        for (int i = 0; i < list_length(names); i++) {
            json_object *mean = json_member(means, list_text(names, i));
            if (json_is_number(mean))
                chosen->fills[each->columns.items[i]] = json_object_get_double(mean);
        }
    }
}

static void pass_gaps_on(binding *self) {
    const selection *chosen = self->chosen;
    const coh_missing missing = self->options.missing;
    if (missing == COH_MISSING_ERROR || missing == COH_MISSING_SKIP)
        return;
    for (const pick *each = chosen->picks.items; each < chosen->picks.items + chosen->picks.count;
         each++)
        if (each->role == COH_ROLE_INPUT && each->row.dtype == COH_FLOAT32)
            for (size_t i = 0; i < each->columns.count; i++)
                chosen->fills[each->columns.items[i]] = FILL_NAN;
    json_object *wordy = noted_list(self->model, RAW_NOTES, "words_are_gaps");
    for (int i = 0; i < list_length(wordy); i++) {
        const int field = coh_table_find_column(self->table, list_text(wordy, i));
        if (field >= 0 && chosen->fills[field] == FILL_NAN)
            chosen->fills[field] = FILL_NAN_FOR_WORDS;
    }
}

static coh_status choose_columns(binding *self) {
    const coh_table_for_options *options = &self->options;
    for (size_t i = 0; i < self->table->columns.count; i++)
        self->is_free[i] = true;
    if (self->table->columns.count) {
        TRY(leave_out_ignored(self));
        TRY(binding_find_labels(self));
        TRY(scan_table(self));
    }
    if (!self->table->scanned)
        return coh_fail(COH_ERROR_DATA, "%s is empty: it has no rows", self->table->path);
    if (self->window)
        TRY(binding_start_windows(self));
    if (options->id && options->purpose == COH_FOR_PREDICTION)
        TRY(add_id(self));
    TRY(add_weights(self));
    TRY(binding_add_inputs(self));
    TRY((options->purpose == COH_FOR_PREDICTION ? add_origin : binding_add_labels)(self));
    if (options->purpose == COH_FOR_VALIDATION)
        TRY(binding_check_labels(self));
    if (raw_notes(self))
        pass_gaps_on(self);
    else if (options->missing == COH_MISSING_DEFAULT ||
             (options->missing == COH_MISSING_MEAN && options->purpose != COH_FOR_TRAINING))
        take_noted_means(self);
    return COH_OK;
}

/* Arrays are made for a model, and go to it as they are, unless their labels need encoding. */
static bool takes_as_it_is(const binding *self) {
    const coh_table *table = self->table;
    if (table->kind != COH_TABLE_ARRAYS || self->options.label || self->options.ignore ||
        self->options.missing >= COH_MISSING_SKIP || raw_notes(self) || self->window ||
        self->options.id)
        return false;
    if (self->options.purpose == COH_FOR_PREDICTION || coh_model_output_count(self->model) > 1 ||
        label_use_of(self->model, 0) != LABEL_CATEGORICAL)
        return true;
    for (size_t i = 0; i < table->columns.count; i++) {
        const table_column *each = &table->columns.items[i];
        if (each->role == COH_ROLE_TARGET && shape_count(&each->shape) == 1)
            return false;
    }
    return true;
}

static coh_dataset *arrays_for(const binding *self) {
    if (self->options.purpose == COH_FOR_VALIDATION && binding_check_labels(self) != COH_OK)
        return NULL;
    coh_dataset *rows = binding_prepare_rows(self, scope_adopt(coh_object_keep(self->table->rows)));
    json_object *notes = model_data_notes(self->model);
    if (!rows || self->options.purpose != COH_FOR_TRAINING ||
        !(notes || self->rescale || self->own_rescale))
        return rows;
    notes = notes ? json_object_get(notes) : json_made(json_object_new_object());
    const bool is_noted = notes && binding_note_scale(self, notes) == COH_OK;
    if (is_noted)
        model_set_data_notes(self->model, notes);
    json_object_put(notes);
    return is_noted ? rows : NULL;
}

static coh_status tell_columns(const binding *self) {
    const selection *chosen = self->chosen;
    for (size_t index = 0; index < chosen->picks.count; index++) {
        const pick *each = &chosen->picks.items[index];
        if (each->role != COH_ROLE_INPUT && each->role != COH_ROLE_TARGET)
            continue;
        vocabulary names = {0};
        coh_status status = COH_OK;
        for (int i = 0; status == COH_OK && i < (int)each->columns.count; i++)
            status = vocabulary_add(&names, text_token(pick_column(self->table, each, i)->name),
                                    &(int){0});
        if (status == COH_OK)
            notice_send(each->role == COH_ROLE_INPUT ? "the input \"%s\" is fed by %s"
                                                     : "the output \"%s\" is compared with %s",
                        each->name, describe_names(&names, NULL).text);
        vocabulary_free(&names);
        TRY(status);
    }
    return COH_OK;
}

coh_dataset *coh_table_for_with(coh_table *table, coh_model *model,
                                const coh_table_for_options *options) {
    if (!check_given(table && model, table ? "the model" : "a table"))
        return NULL;
    binding self = {.table = table, .model = model, .options = table_for_options(options)};
    if (binding_recall(&self) != COH_OK)
        return NULL;
    if (takes_as_it_is(&self))
        return arrays_for(&self);
    const int outputs = coh_model_output_count(model);
    self.chosen = selection_new(table);
    self.is_free = memory_new(table->columns.count, sizeof *self.is_free);
    self.labels = memory_new(outputs, sizeof *self.labels);
    /* Such a model has a use for every row but one without a label. */
    const bool skips = !self.options.missing && raw_notes(&self);
    coh_dataset *rows = NULL;
    if (self.chosen && self.is_free && self.labels && choose_columns(&self) == COH_OK)
        rows = selection_dataset(self.chosen, skips ? COH_MISSING_MEAN : self.options.missing);
    rows = binding_prepare_rows(&self, rows);
    /* In a model from auto, each input has the name of its column. */
    if (rows && self.chosen && self.options.verbose && !raw_notes(&self) &&
        tell_columns(&self) != COH_OK)
        rows = NULL;
    if (rows && self.options.purpose == COH_FOR_TRAINING && binding_leave_notes(&self) != COH_OK)
        rows = NULL;
    for (int i = 0; self.labels && i < outputs; i++)
        memory_free(self.labels[i].items);
    memory_free(self.labels);
    memory_free(self.is_free);
    return rows;
}
