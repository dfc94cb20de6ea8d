/* What a dataset holds, in words that checkpoints store and that workers compare. It depends on no
 * path, so moved files are the same data. Stored texts must stay as they are in later releases. */
#ifndef COHORT_DATA_IDENTITY_H
#define COHORT_DATA_IDENTITY_H

#include "data/dataset.h"

enum { IDENTITY_TEXT = 320 };

/* Each is one line, which fits into a message. A long one is cut, and ends in a checksum. */
typedef struct data_identity {
    char columns[IDENTITY_TEXT]; /* "a, b, label" */
    char classes[IDENTITY_TEXT]; /* "bee, cat", or "none" */
    char content[IDENTITY_TEXT]; /* "2 files with the checksum 0123456789abcdef" */
} data_identity;

/* Reads all of the data up to 1 GiB, and a spread of samples above that; files only once. Of a
 * callback it knows just the number of rows. It is not collective, and takes a distributed dataset
 * for its first part. */
coh_status dataset_identify(const coh_dataset *dataset, data_identity *identity);

/* Reads the first batch, so these checksums also cover what callbacks compute. They stay 0 if there
 * is none or it is damaged, which is for its real reader to report. */
coh_status dataset_sample_start(coh_dataset *batches, uint64_t *of_row, uint64_t *of_batch);

/* For the maker of a stage that knows more names than its source. The last such stage counts. */
void dataset_name_column(coh_dataset *self, const char *name);
void dataset_name_class(coh_dataset *self, const char *name);
/* For a source that holds the rows of `origin`. `values` is a checksum of those. */
void dataset_inherit_identity(coh_dataset *self, const coh_dataset *origin, uint64_t values);

#endif
