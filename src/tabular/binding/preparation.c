/* What is done to the inputs on their way into a model. Training notes it, so that later data gets
 * the same. */
#include "tabular/binding/binding.h"

#include "base/error.h"
#include "base/notice.h"
#include "nn/layer.h"
#include "nn/model/topology.h"

#include <cohort/layers.h>

static json_object *noted(const binding *self, const char *key) {
    return json_member(model_data_notes(self->model), key);
}

static char letter_of(json_object *text) {
    return json_text(text) ? *json_text(text) : '\0';
}

static bool is_near(double a, double b) {
    return fabs(a - b) <= 0.01 * fabs(b);
}

/* Whether a Rescaling layer with this factor comes before any layer with weights. */
static bool model_rescales(const coh_model *model, double factor) {
    for (int i = 0; i < coh_model_layer_count(model); i++) {
        const coh_layer *layer = coh_model_layer(model, i);
        if (layer->weights.count)
            return false;
        if (strcmp(coh_layer_class(layer), "Rescaling") == 0)
            return is_near(((const coh_rescaling_options *)layer->options)->scale, factor);
    }
    return false;
}

static void recall_rescale(binding *self) {
    const coh_table_for_options *options = &self->options;
    const double asked = options->rescale, own = json_object_get_double(noted(self, "own_rescale"));
    self->rescale = asked ? asked : json_object_get_double(noted(self, "rescale"));
    if (!asked && self->rescale && options->verbose)
        notice_send("the inputs are multiplied by %g, as in training", self->rescale);
    if (!asked || !model_rescales(self->model, asked) ||
        is_near(asked, json_object_get_double(noted(self, "rescale"))))
        return;
    /* A model of version 0.1 may really have been trained on inputs scaled twice. */
    const bool is_old = options->old_defaults ||
                        (self->model->is_from_version_0_1 && options->purpose != COH_FOR_TRAINING);
    if (is_old && !is_near(asked, own)) {
        notice_send("warning: the model multiplies its input by %g itself, on top of --rescale",
                    asked);
        return;
    }
    notice_send("the model multiplies its input by %g itself, so --rescale does not do it again",
                asked);
    self->rescale = 0;
    self->own_rescale = asked;
}

static coh_status recall_reading(const binding *self) {
    coh_table *table = self->table;
    const char separator = letter_of(noted(self, "list_separator"));
    if (separator && !table->has_own_separator && table->options.list_separator != separator) {
        table->options.list_separator = separator;
        table->has_stats = false;
    }
    for (const char *const *unit = cell_units; *unit; unit++) {
        json_object *names = json_member(json_member(raw_notes(self), "units"), *unit);
        for (int i = 0; i < list_length(names); i++) {
            const int field = coh_table_find_column(table, list_text(names, i));
            if (field >= 0)
                table_set_unit(table, field, *unit);
        }
    }
    if (table->kind != COH_TABLE_CSV || !noted(self, "has_header"))
        return COH_OK;
    return table_csv_follow(
        table, (csv_habits){letter_of(noted(self, "delimiter")), letter_of(noted(self, "decimal")),
                            self->options.purpose == COH_FOR_TRAINING ||
                                json_object_get_boolean(noted(self, "has_header")),
                            json_object_get_boolean(noted(self, "has_total"))});
}

coh_status binding_recall(binding *self) {
    const coh_table_for_options *options = &self->options;
    self->window = options->window;
    self->horizon = options->horizon;
    if (!self->window)
        json_to_integer(noted(self, "window"), &self->window);
    if (!self->horizon && !json_to_integer(noted(self, "horizon"), &self->horizon))
        self->horizon = 1;
    if (self->window < 0 || self->horizon < 1 || !isfinite(options->rescale))
        return coh_fail(COH_ERROR_ARGUMENT, "the window, horizon or rescale is out of range");
    if (options->horizon && !self->window)
        return coh_fail(COH_ERROR_ARGUMENT, "--horizon needs --window");
    recall_rescale(self);
    return recall_reading(self);
}

static coh_status put_number(json_object *notes, const char *key, double number) {
    if (number)
        return json_put(notes, key, json_object_new_double(number));
    json_object_object_del(notes, key);
    return COH_OK;
}

static coh_status put_letter(json_object *notes, const char *key, char letter) {
    return letter > 0 ? json_put_text(notes, key, (char[]){letter, '\0'}) : COH_OK;
}

coh_status binding_note_scale(const binding *self, json_object *notes) {
    const double own = self->own_rescale;
    TRY(put_number(notes, "rescale", self->rescale == 1 ? 0 : self->rescale));
    return put_number(notes, "own_rescale",
                      own ? own : json_object_get_double(noted(self, "own_rescale")));
}

coh_status binding_note_reading(const binding *self, json_object *notes) {
    const coh_table *table = self->table;
    TRY(json_put(notes, "has_header", json_object_new_boolean(table->has_header)));
    if (self->window) {
        TRY(json_put(notes, "window", json_object_new_int64(self->window)));
        TRY(json_put(notes, "horizon", json_object_new_int64(self->horizon)));
    }
    if (table->options.list_separator != '|')
        TRY(put_letter(notes, "list_separator", table->options.list_separator));
    if (table->kind != COH_TABLE_CSV)
        return COH_OK;
    const csv_habits habits = table_csv_habits(table);
    if (habits.has_total)
        TRY(json_put(notes, "has_total", json_object_new_boolean(true)));
    TRY(put_letter(notes, "delimiter", habits.delimiter));
    return put_letter(notes, "decimal", habits.decimal);
}

/* What auto has noted about single columns. */

static coh_status take_date(const binding *self, pick *input, json_object *notes) {
    input->kind = PICK_DATE;
    input->date.per_day = json_object_get_double(json_member(notes, "per_day"));
    if (input->row.dtype != COH_FLOAT32 || shape_count(&input->row.shape) != DATE_FEATURES)
        return coh_fail(COH_ERROR_DATA, "the model's input \"%s\" cannot take a date", input->name);
    if (input->date.per_day)
        return COH_OK;
    return column_date_order(self->table, input->columns.items[0],
                             date_order_named(json_member_text(notes, "order")),
                             &input->date.order);
}

coh_status binding_prepare_input(const binding *self, pick *input) {
    json_object *raw = raw_notes(self);
    json_object *columns = noted_list(self->model, "inputs", input->name);
    if (list_length(columns) != 1 || input->columns.count != 1)
        return COH_OK;
    const char *name = list_text(columns, 0);
    input->origin = json_object_get_double(json_member(json_member(raw, "origins"), name));
    json_object *date = json_member(json_member(raw, "dates"), name);
    if (date)
        return take_date(self, input, date);
    json_object *categories = json_member(json_member(raw, "categories"), name);
    for (int i = 0; i < list_length(categories); i++)
        TRY(vocabulary_tally(&input->categories, text_token(list_text(categories, i)), 1));
    return spellings_index(&input->categories, &input->keys);
}

/* Windows. */

static coh_status check_time_order(binding *self, int field) {
    date_order order = DATE_DMY;
    const date_stats *dates = &self->table->columns.items[field].stats.dates;
    self->is_free[field] = false;
    /* The dates are no input, so any reading that leaves them in order will do. */
    for (date_order each = 0; each < DATE_ORDERS; each++) {
        if (!dates->readings[each].first_misfit && !dates->readings[each].first_fall)
            return COH_OK;
        order = dates->readings[each].fits > dates->readings[order].fits ? each : order;
    }
    if (!dates->readings[order].first_fall)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA,
                    "%s is earlier than the date above it, but --window needs the rows in time "
                    "order; sort them, or --ignore the column if it is not their time",
                    dates->readings[order].first_fall);
}

coh_status binding_start_windows(binding *self) {
    const coh_table *table = self->table;
    if (table->file_count > 1 || table->kind == COH_TABLE_IMAGES)
        return coh_fail(COH_ERROR_DATA, "%s: --window takes the rows of one file", table->path);
    bool has_time = false;
    for (int i = 0; i < (int)table->columns.count; i++) {
        if (!self->is_free[i] || !column_holds_dates(&table->columns.items[i]))
            continue;
        if (!has_time)
            TRY(check_time_order(self, i));
        self->is_free[i] = false;
        has_time = true;
    }
    /* Earlier values of a label may be inputs. */
    for (int output = 0; output < coh_model_output_count(self->model); output++) {
        for (size_t i = 0; i < self->labels[output].count; i++) {
            const int field = self->labels[output].items[i];
            const table_column *label = &table->columns.items[field];
            self->is_free[field] = stats_are_numeric(&label->stats, table->scanned);
            if (self->options.purpose != COH_FOR_PREDICTION && label->stats.facts.missing)
                return coh_fail(COH_ERROR_DATA,
                                "%s: --window needs a label in each row, but \"%s\" has gaps",
                                table->path, label->name);
        }
    }
    return COH_OK;
}

static coh_dataset *windows_of(const binding *self, coh_dataset *rows) {
    const coh_table *table = self->table;
    const bool has_holes = table->skipped || (table->skips_numbers && table->columns.count == 1);
    if (!has_holes && coh_dataset_cardinality(rows) == table->scanned)
        return coh_windows(rows, self->window, .horizon = self->horizon);
    return FAIL_NULL(
        COH_ERROR_DATA,
        "%s: windows would span the rows that are left out; fill them in, or use --missing mean",
        table->path);
}

/* Rescaling. It is a stage without a random key, so that it changes no order of rows. */

typedef struct rescaling {
    object base;
    float factor;
    bool applies[COH_MAX_COLUMNS];
} rescaling;

static coh_status read_rescaled(const coh_dataset *self, const row_ref *rows, int64_t count,
                                coh_tensor *values) {
    const rescaling *state = self->state;
    const float factor = state->factor;
    TRY(dataset_read(self->input, rows, count, values));
    for (int i = 0; i < self->schema->count; i++) {
        if (!state->applies[i])
            continue;
        const void *from = coh_data(values[i]);
        tensor *scaled = from ? column_new_rows(&self->schema->columns[i], count) : NULL;
        if (!scaled)
            return error_pending();
        float *to = scaled->storage->data;
        const coh_dtype dtype = coh_dtype_of(values[i]);
        for (int64_t at = 0, size = coh_size(values[i]); at < size; at++)
            to[at] = factor * (dtype == COH_UINT8     ? (float)((const uint8_t *)from)[at]
                               : dtype == COH_FLOAT32 ? ((const float *)from)[at]
                                                      : (float)element_load(dtype, from, at));
        values[i] = scaled->handle;
    }
    return COH_OK;
}

/* Only float inputs are scaled, since integer ones hold ids. */
static coh_status mark_float_inputs(coh_dataset *self, const coh_model *model) {
    const int inputs = coh_model_input_count(model);
    if (inputs > COH_MAX_COLUMNS)
        return coh_fail(COH_ERROR_UNSUPPORTED, "the model has over %d inputs", COH_MAX_COLUMNS);
    const char *names[COH_MAX_COLUMNS] = {0};
    int columns[COH_MAX_COLUMNS], marked = 0;
    for (int i = 0; i < inputs; i++)
        names[i] = coh_model_input_name(model, i);
    TRY(coh_dataset_match(self->input, names, inputs, NULL, 0, columns));
    for (int i = 0; i < inputs; i++) {
        coh_spec *row = &self->schema->columns[columns[i]].row;
        if (coh_model_input_spec(model, i).dtype != COH_FLOAT32 || coh_item_dtype(row->dtype))
            continue;
        row->dtype = COH_FLOAT32;
        ((rescaling *)self->state)->applies[columns[i]] = true;
        marked++;
    }
    return marked ? COH_OK
                  : coh_fail(COH_ERROR_ARGUMENT, "--rescale needs a model with a float input");
}

static coh_dataset *rescaled(const binding *self, coh_dataset *rows) {
    static const stage rescale_stage = {.name = "rescale", .read = read_rescaled};
    coh_dataset *scaled = dataset_after(rows, &rescale_stage);
    rescaling *state = scaled ? object_new(sizeof *state, NULL) : NULL;
    if (!state)
        return NULL;
    scaled->state = state;
    state->factor = (float)self->rescale;
    dataset_set_facts(scaled, "(%.9g)", self->rescale);
    const bool is_made = dataset_set_schema(scaled, schema_copy(rows->schema)) &&
                         mark_float_inputs(scaled, self->model) == COH_OK;
    return is_made ? scaled : NULL;
}

coh_dataset *binding_prepare_rows(const binding *self, coh_dataset *rows) {
    if (rows && self->rescale)
        rows = rescaled(self, rows);
    return rows && self->window ? windows_of(self, rows) : rows;
}
