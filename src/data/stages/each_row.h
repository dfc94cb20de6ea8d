/* Makes a batch from code that gives one row at a time. */
#ifndef COHORT_DATA_STAGES_EACH_ROW_H
#define COHORT_DATA_STAGES_EACH_ROW_H

#include "data/sources/source.h"

/* Sets a tensor for each column of row `index` of the request. It runs in a scope of its own. */
typedef coh_status (*row_maker)(const row_request *request, int64_t index, coh_tensor *row);

/* Sets the request's values. If several rows fail, the error is that of the first. */
coh_status request_each_row(const row_request *request, row_maker make, bool parallel);

/* Fails unless a callback's result fits the column: `rows` of them, or one without that axis if
 * `rows` is negative. */
coh_status column_check(const column *self, int64_t rows, coh_tensor result);
/* Sets the spec that a user has declared for a row. */
coh_status column_declare(column *self, const coh_spec *row);

#endif
