/* Finds a table's columns for a model's inputs and labels.
 *
 * Training leaves these notes with the model, which its file keeps:
 *
 *     {"inputs": {INPUT: [COLUMN, ...]}, "labels": {OUTPUT: [COLUMN, ...]},
 *      "classes": {OUTPUT: [NAME, ...]}, "means": {COLUMN: NUMBER}, "has_header": true}
 *
 * A model that takes NaN for a gap, and resizes images itself, also has
 *
 *     "raw": {"words_are_gaps": [COLUMN, ...], "units": {SIGN: [COLUMN, ...]},
 *             "image_size": [HEIGHT, WIDTH]} */
#ifndef COHORT_TABULAR_BINDING_BINDING_H
#define COHORT_TABULAR_BINDING_BINDING_H

#include "nn/keras/values.h"
#include "nn/model/model.h"
#include "tabular/table/selection.h"

#include <cohort/table_model.h>

#define RAW_NOTES "raw"

typedef struct binding {
    coh_table *table;
    coh_model *model;
    coh_table_for_options options;
    selection *chosen;
    bool *is_free;       /* for each column: not ignored, and neither a label nor a weight */
    column_list *labels; /* for each output */
} binding;

/* The list that the notes have for an input or an output, or NULL. */
static inline json_object *noted_list(const coh_model *model, const char *part, const char *name) {
    return value_list(value_get(value_get(model_data_notes(model), part), name));
}

static inline int list_length(json_object *list) {
    return list ? (int)json_object_array_length(list) : 0;
}

static inline const char *list_text(json_object *list, int index) {
    const char *text = value_text(json_object_array_get_idx(list, index));
    return text ? text : "";
}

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

typedef enum label_use {
    LABEL_UNUSED, /* the output has no loss or metric */
    LABEL_SPARSE,
    LABEL_CATEGORICAL,
    LABEL_BINARY,
    LABEL_VALUES,
} label_use;
label_use label_use_of(const coh_model *model, int output);

#endif
