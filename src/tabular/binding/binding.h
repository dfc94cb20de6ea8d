/* Finds a table's columns for a model's inputs and labels.
 *
 * Training leaves these notes with the model, which its file keeps:
 *
 *     {"inputs": {INPUT: [COLUMN, ...]}, "labels": {OUTPUT: [COLUMN, ...]},
 *      "classes": {OUTPUT: [NAME, ...]}, "means": {COLUMN: NUMBER}, "has_header": true}
 *
 * Where they apply, there are also "rescale", "window", "horizon", "list_separator", the members of
 * csv_habits, and "own_rescale": a factor that was asked for and left to the model's own layer.
 *
 * A model from auto takes NaN for a gap, and resizes images itself. It also has
 *
 *     "raw": {"words_are_gaps": [COLUMN, ...], "units": {SIGN: [COLUMN, ...]},
 *             "categories": {COLUMN: [SPELLING, ...]}, "merges_classes": true,
 *             "dates": {COLUMN: {"order": "dmy", "per_day": 86400}}, "origins": {COLUMN: NUMBER},
 *             "image_size": [HEIGHT, WIDTH]} */
#ifndef COHORT_TABULAR_BINDING_BINDING_H
#define COHORT_TABULAR_BINDING_BINDING_H

#include "nn/keras/values.h"
#include "nn/model/model.h"
#include "tabular/table/selection.h"

#include <cohort/table_model.h>

#define RAW_NOTES "raw"
/* The columns that say which row a prediction is for. The last goes on with the id's name. */
#define ORIGIN_FILE ":file"
#define ORIGIN_ROW ":row"
#define ORIGIN_ID ":id:"

typedef struct binding {
    coh_table *table;
    coh_model *model;
    coh_table_for_options options;
    selection *chosen;
    bool *is_free;       /* for each column: not ignored, and neither a label nor a weight */
    column_list *labels; /* for each output */
    /* The options of these names, or else what training noted. */
    int64_t window, horizon;
    double rescale, own_rescale;
} binding;

/* The list that the notes have for an input or an output, or NULL. */
static inline json_object *noted_list(const coh_model *model, const char *part, const char *name) {
    return value_list(json_member(json_member(model_data_notes(model), part), name));
}

static inline json_object *raw_notes(const binding *self) {
    return json_member(model_data_notes(self->model), RAW_NOTES);
}

static inline int list_length(json_object *list) {
    return list ? (int)json_object_array_length(list) : 0;
}

static inline const char *list_text(json_object *list, int index) {
    const char *text = json_text(json_object_array_get_idx(list, index));
    return text ? text : "";
}

/* The object under this key, which is made if need be. NULL after a failure. */
json_object *notes_part(json_object *notes, const char *part);
/* Adds a name to such a list, which is made if need be. */
coh_status notes_append(json_object *notes, const char *part, const char *key, const char *name);

/* The label where none is named, or -1. It is `among` the marked columns, unless that is NULL. */
int table_usual_label(const coh_table *table, const bool *among);
coh_status table_fail_unlabelled(const coh_table *table, const bool *among);

/* Appends the table's free columns of these names, as far as it has them. Gives the first name
 * that it lacks through `absent`, or else NULL. */
coh_status binding_find_noted(const binding *self, json_object *names, column_list *found,
                              const char **absent);
/* The same for names with commas between them. Only in training must they all be there. */
coh_status binding_find_listed(const binding *self, const char *names, const char *option,
                               column_list *found);
/* How many numbers or strings a column gives to a row. */
int64_t binding_width(const binding *self, int field);

coh_status binding_find_labels(binding *self);
coh_status binding_add_inputs(binding *self);
coh_status binding_add_labels(binding *self);
/* Reads all labels, and fails for one that the model has no class for. */
coh_status binding_check_labels(const binding *self);

/* The steps of preparation.c, in the order in which they are taken. */
coh_status binding_recall(binding *self);
coh_status binding_start_windows(binding *self);
coh_status binding_prepare_input(const binding *self, pick *input);
/* NULL passes through. */
coh_dataset *binding_prepare_rows(const binding *self, coh_dataset *rows);
coh_status binding_note_scale(const binding *self, json_object *notes);
coh_status binding_note_reading(const binding *self, json_object *notes);

coh_status binding_leave_notes(const binding *self);

typedef enum label_use {
    LABEL_UNUSED, /* the output has no loss or metric */
    LABEL_SPARSE,
    LABEL_CATEGORICAL,
    LABEL_BINARY,
    LABEL_VALUES,
} label_use;
label_use label_use_of(const coh_model *model, int output);

#endif
