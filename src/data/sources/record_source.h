/* The inside of the source of records, for the files that read it out of order. */
#ifndef COHORT_DATA_SOURCES_RECORD_SOURCE_H
#define COHORT_DATA_SOURCES_RECORD_SOURCE_H

#include "data/cursor.h"
#include "data/file_set.h"
#include "data/sources/source.h"

extern const stage records_stage;

/* The state of a dataset with that stage. */
typedef struct record_source {
    object base;
    const record_format *format;
    void *state;
    coh_records_options options;
    file_set *set; /* which owns the paths */
    int64_t count;
    record_file files[];
} record_source;

/* Marks an offset that the format's `locate` gave. Any other is one in the file's stream. */
#define RECORD_LOCATED (INT64_C(1) << 55)

/* What a row holds. */
typedef struct record {
    object base;
    record_place place;
    int64_t size;
    bool is_packed;
    uint8_t bytes[];
} record;

/* About what a record takes in a buffer besides its bytes. It decides orders, so it must stay. */
enum { RECORD_OVERHEAD = 160 };

/* Its `held` is NULL after a failure. */
row_ref record_row(const record_place *place, coh_span bytes, bool is_packed, uint64_t pass);
coh_status record_open(const record_source *source, int64_t file, record_input *input);
/* Fails if a local file has changed, in place of any error since the mark, which it has caused. */
coh_status record_check_file(const record_source *source, int64_t file, error_mark mark);

/* Reads records by their places, which rise from one pause to the next. Zero all but `source`. */
typedef struct record_fetcher {
    const record_source *source;
    record_input *inputs; /* for each file */
    record_input *current;
} record_fetcher;

/* The bytes last until the next call. */
coh_status record_fetch(record_fetcher *self, const record_place *place, coh_span *bytes);
/* Lets go of the open file, and fails if that changed while it was read. */
coh_status record_fetcher_pause(record_fetcher *self);
void record_fetcher_free(record_fetcher *self);

/* The stage's keep_row. */
coh_status record_keep(const coh_dataset *self, iterator_state *positions, row_ref *row);

#endif
