/* Which of a table's columns make up each column of a dataset, and how. */
#ifndef COHORT_TABULAR_TABLE_SELECTION_H
#define COHORT_TABULAR_TABLE_SELECTION_H

#include "tabular/table/dates.h"

#include <math.h>

typedef enum pick_kind {
    PICK_VALUES,  /* the columns' numbers or strings side by side, or one column as a list */
    PICK_IMAGE,   /* uint8 of height, width and channels */
    PICK_DATE,    /* see date_features */
    PICK_CLASS,   /* the number of the label's class */
    PICK_ONE_HOT, /* a float32 for each class */
    PICK_ROW,     /* the row's number in its file, from 1 */
    PICK_FILE,
    PICK_ID, /* a column's text as it is */
} pick_kind;

typedef LIST(int) column_list;

/* One column of the dataset. */
typedef struct pick {
    char *name;
    coh_role role;
    pick_kind kind;
    coh_spec row;
    column_list columns;
    int64_t
        step; /* unless 0, a list may be short by whole steps of so many values, which are zeros */
    double origin; /* is taken off each number, or off a date's days */
    date_format date;
    coh_shape image;       /* its height, width and channels */
    vocabulary classes;    /* empty if the labels are class numbers, */
    int64_t outputs;       /* which are below this */
    bool is_binary;        /* the numbers lie between 0 and 1 */
    vocabulary categories; /* the spellings that a string is brought to */
    vocabulary keys; /* of those or of the classes, if other spellings count: see spellings_find */
} pick;

/* Two special values of `fills`, which are infinite so that no mean equals them. With the first, a
 * gap reaches the model as NaN. With the second, so does a word among numbers. */
#define FILL_NAN ((double)INFINITY)
#define FILL_NAN_FOR_WORDS (-(double)INFINITY)

typedef struct selection {
    object base;
    coh_table *table;
    LIST(pick) picks;
    double *fills;  /* for each of the table's columns, what stands for a gap; or NaN */
    bool *required; /* for each, whether a row is left out if it has a gap there */
    bool *as_text;  /* for each, whether only text such as NA is a gap */
} selection;

/* The scope owns it. */
selection *selection_new(coh_table *table);
/* The pick lasts until the next is added. */
pick *selection_add(selection *self, const char *name, coh_role role);
/* Fills gaps that have no fill yet as `missing` says, and reports what the statistics show to be
 * wrong before any row is read. */
coh_dataset *selection_dataset(selection *self, coh_missing missing);

/* The picks of some of the table's rows, with no checks ahead. */
coh_dataset *selection_over(selection *self, coh_dataset *rows);
/* The number of a label's class. An error gives the cause, but not the place. */
coh_status pick_find_class(const pick *self, const table_column *source, const table_value *value,
                           int64_t *chosen);
/* Fails for the first label, if any, that is none of the pick's classes. */
coh_status pick_check_labels(const pick *self, const coh_table *table);

/* The row_reader of those datasets. */
coh_status selection_decode(const row_request *request);

static inline const table_column *pick_column(const coh_table *table, const pick *self, int index) {
    return &table->columns.items[self->columns.items[index]];
}

/* Whether one cell holds all the values of a row. */
static inline bool pick_reads_list(const pick *self) {
    return self->kind == PICK_VALUES && self->columns.count == 1 &&
           (coh_item_dtype(self->row.dtype) || self->step || shape_count(&self->row.shape) > 1);
}

/* The column of that name, or -1 with an error that lists the others. `what` is like "--label". */
int table_require(const coh_table *self, const char *name, const char *what);

#endif
