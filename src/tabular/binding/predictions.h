/* Predictions as a table for people. */
#ifndef COHORT_TABULAR_BINDING_PREDICTIONS_H
#define COHORT_TABULAR_BINDING_PREDICTIONS_H

#include "tabular/binding/binding.h"

typedef struct prediction_report {
    const coh_model *model;
    const coh_table *table;
    coh_dataset *rows;
    int file_column, row_column, id_column; /* of `rows`, or -1 */
    const char *id;                         /* the name of the last, or NULL */
    coh_iterator *origins;                  /* over `rows`, if it has one of those */
    int64_t written;
} prediction_report;

/* The scope owns what the report holds. */
coh_status prediction_report_start(prediction_report *self, const coh_model *model,
                                   const coh_table *table, coh_dataset *rows);
/* Writes the next rows, and the header before the first. */
coh_status prediction_report_add(prediction_report *self, FILE *stream, const coh_tensor *outputs);

#endif
