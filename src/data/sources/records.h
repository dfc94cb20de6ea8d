/* What the sources and decoders of records share. */
#ifndef COHORT_DATA_SOURCES_RECORDS_H
#define COHORT_DATA_SOURCES_RECORDS_H

#include "base/file.h"
#include "data/sources/source.h"
#include "formats/example.h"
#include "formats/stored_array.h"

/* The caller's options over the defaults. */
coh_records_options records_complete_options(const coh_records_options *given);
/* The caller owns the reference. */
schema *schema_of_one_input(const coh_spec *row);
/* Fails, in the name of `call`, unless the dataset's only column has a string for each row. */
coh_status records_check_strings(const coh_dataset *dataset, const char *call);
/* The sorted paths of PREFIX-00000.tfrecord and so on, but not those of PREFIX-2024-00000. */
coh_status records_list_series(const char *prefix, file_names *paths);

/* Of two features with one name the later counts, but not if just one of them is a sequence. */
coh_status examples_check_twins(const example_feature *earlier, const example_feature *later);

/* What is known of a feature beyond its records. */
typedef struct feature_encoding {
    number_type type; /* of the little-endian numbers in its bytes values; or zeroed */
    bool is_zlib;     /* each of those values is compressed */
    bool is_label;    /* a list of just -1 is an empty one */
} feature_encoding;

/* For a column of a dataset that coh_parse_examples has just made. Accepts NULL. */
void examples_set_encoding(coh_dataset *parsed, int index, feature_encoding encoding);

#endif
