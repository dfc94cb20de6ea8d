/* The places of the records that a dataset gives, in two to five bytes each, and a reader that
 * visits them in a random order. Together they shuffle files of any size as a whole. */
#ifndef COHORT_DATA_SOURCES_RECORD_INDEX_H
#define COHORT_DATA_SOURCES_RECORD_INDEX_H

#include "data/sources/record_source.h"

typedef struct record_index {
    object base;
    const record_source *source;
    bool is_usable; /* false if some record cannot be read by its place */
    int64_t count, bytes;
    damage damage; /* that was left out */
    struct file_index *files;
    int64_t file_count;
} record_index;

/* Walks an epoch of `rows`, which must come from `source` and keep each file's records in order.
 * The caller owns the reference, and must keep the source alive. */
record_index *record_index_new(const coh_dataset *rows, const record_source *source,
                               cursor_setup setup, uint64_t epoch);

/* Gives the index's records in the order of `key`, from the one at `first` on. */
typedef struct record_shuffler record_shuffler;
record_shuffler *record_shuffler_new(const record_index *index, uint64_t key, int64_t first,
                                     uint64_t pass);
coh_status record_shuffler_draw(record_shuffler *self, row_list *rows);
/* Accepts NULL. */
void record_shuffler_free(record_shuffler *self);

#endif
