/* A row's values as one run of bytes: each column in turn, with a count before each span. */
#ifndef COHORT_DATA_PACKED_ROW_H
#define COHORT_DATA_PACKED_ROW_H

#include "data/dataset.h"

#include <cohort/ragged.h>

/* Makes `bytes` hold one row of a batch. */
coh_status row_pack(byte_list *bytes, const schema *columns, const coh_tensor *batch, int64_t row);
/* The reverse, into tensors from column_new_rows. */
coh_status row_unpack(coh_span bytes, const schema *columns, const coh_tensor *batch, int64_t row);

#endif
