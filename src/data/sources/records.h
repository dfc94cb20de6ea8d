/* What the sources and decoders of records share. */
#ifndef COHORT_DATA_SOURCES_RECORDS_H
#define COHORT_DATA_SOURCES_RECORDS_H

#include "base/file.h"
#include "data/sources/source.h"

/* The caller's options over the defaults. */
coh_records_options records_complete_options(const coh_records_options *given);
/* The caller owns the reference. */
schema *schema_of_one_input(const coh_spec *row);
/* Fails, in the name of `call`, unless the dataset's only column has a string for each row. */
coh_status records_check_strings(const coh_dataset *dataset, const char *call);
/* The sorted paths of PREFIX-00000.tfrecord and so on, but not those of PREFIX-2024-00000. */
coh_status records_list_series(const char *prefix, file_names *paths);

#endif
