/* Writing CSV. */
#ifndef COHORT_FORMATS_CSV_H
#define COHORT_FORMATS_CSV_H

#include <cohort/tensor.h>

#include <stdio.h>

/* One cell, quoted if need be, which no spreadsheet takes for a formula. */
void csv_write_text(FILE *stream, const char *text);
/* The lines of coh_save_csv. */
coh_status csv_write_tensors(FILE *stream, const char *const *names, const coh_tensor *tensors,
                             int count);

#endif
