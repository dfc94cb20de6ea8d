/* tf.Example, a protocol buffer that maps names to lists of bytes, floats or int64, and
 * tf.SequenceExample, which adds names with such a list for each step. They are read in place,
 * without allocating, which a generated parser cannot do. */
#ifndef COHORT_FORMATS_EXAMPLE_H
#define COHORT_FORMATS_EXAMPLE_H

#include "formats/protobuf.h"

#include <cohort/records.h>

typedef struct byte_range {
    const uint8_t *at, *end;
} byte_range;

typedef struct example_reader {
    byte_range example, features;
    bool in_sequences; /* `features` are a SequenceExample's feature lists */
    bool has_known, has_unknown;
} example_reader;

typedef struct example_feature {
    coh_span name;
    coh_dtype kind; /* COH_STRING, COH_FLOAT32 or COH_INT64; COH_NO_DTYPE if it has no list */
    bool is_sequence;
    byte_range lists; /* or the steps, each of which has such lists */
} example_feature;

/* The readers below raise no error: COH_ERROR_DATA says that the bytes are no tf.Example. */

example_reader example_open(coh_span record);
/* Gives COH_END after the last. Of two features with one name, the later counts. */
coh_status example_next(example_reader *self, example_feature *feature);
/* Stores the first `room` values as spans, floats or int64, and counts them all. Those of a
 * sequence come step after step. */
coh_status example_values(const example_feature *feature, void *values, int64_t room,
                          int64_t *count);

/* The values of one feature to write. */
typedef struct example_list {
    const char *name;
    coh_dtype dtype; /* any but a ragged one */
    const void *values;
    int64_t count;
} example_list;

/* Makes `record` hold the features, in this order. */
coh_status example_write(protobuf *record, const example_list *features, int count);

#endif
