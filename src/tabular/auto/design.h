/* The steps from a table to a plan. Each says what it decides. */
#ifndef COHORT_TABULAR_AUTO_DESIGN_H
#define COHORT_TABULAR_AUTO_DESIGN_H

#include "tabular/binding/binding.h"

#include <cohort/auto.h>
#include <cohort/layers.h>

typedef enum column_use {
    USE_NONE,
    USE_NUMBER, /* or a list of as many in each row */
    USE_DATE,
    USE_CATEGORY,
    USE_TEXT,
    USE_IMAGE,
} column_use;

typedef struct moments {
    double count, mean, squares;
    int64_t seen; /* `count` leaves out a value that is far from all others */
    double least, greatest;
} moments;

static inline double moments_variance(const moments *self) {
    return self->squares > 0 ? self->squares / self->count : 1;
}

/* What the statistics do not tell about a column. */
typedef struct feature {
    column_use use;
    const char *fault; /* why it is left out, unless the user asked for that */
    int64_t width;
    /* Of numbers and dates. */
    moments *values; /* for each place in a row */
    moments logarithms;
    bool has_gaps, has_words;
    bool is_skewed, is_coded; /* it also goes in as its logarithm, or as one of a few values */
    bool needs_origin;        /* float32 could not tell its values apart */
    double origin;
    date_format date;
    /* Of text. */
    vocabulary texts; /* the first so many different ones, or else the codes */
    int64_t filled, words, bytes, ideographs;
    bool has_no_spaces;
} feature;

typedef struct design {
    coh_table *table;
    coh_auto_options options;
    LIST(char) description;

    int label;
    int64_t rows; /* that have a label */
    bool classifies;
    vocabulary classes;    /* with their rows */
    vocabulary class_keys; /* if other spellings count too */
    feature *features;     /* for each column */
    int image;             /* the column that is one, or -1 */

    /* The rows that are not held out, and what their labels and images are like. */
    double validation_split;
    coh_dataset *training;
    int64_t training_rows, *class_rows;
    moments target, pixels;

    LIST(coh_symbol *) inputs;
    coh_regularizer penalty; /* for the layers that read the columns */
    json_object *notes;      /* for the model: see binding.h */
    int64_t row_bytes;       /* once decoded */
} design;

/* Adds to the description. A failure is left pending. */
void design_say(design *self, const char *format, ...) COH_PRINTF(2, 3);
/* An input with this row, named after the column, or else "numbers". The caller notes which columns
 * fill it. */
coh_symbol *design_input(design *self, int field, coh_spec row, const char **name);

static inline const table_column *design_column(const design *self, int field) {
    return &self->table->columns.items[field];
}

/* Whether the name's last word, as in "user_id" or "userId", is among these; they end with NULL. */
bool name_ends_with(const char *name, const char *const *words);
/* Whether all the column's values are whole numbers, even if written as 3.0. */
bool stats_are_integers(const column_stats *self);

coh_status design_judge_label(design *self, const bool *is_ignored);
coh_status design_judge_columns(design *self, const bool *is_ignored);
double design_usual_split(const design *self);
/* Gathers what the columns hold in those rows, once each has its use. */
coh_status design_read_training_rows(design *self);
/* Keeps values within these bounds. */
coh_layer *design_clip(double least, double greatest);
/* Each gives what the output layer reads. */
coh_symbol *design_table_network(design *self);
coh_symbol *design_image_network(design *self);

#endif
