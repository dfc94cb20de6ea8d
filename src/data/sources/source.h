/* How to add a source or a decoder. Order, sharding, prefetching and saved positions come with it.
 *
 * Both are asked only for the rows that are used, a batch at a time and perhaps from several
 * threads at once, and must give the same values for the same row each time. A row that is bad in
 * itself fails with COH_ERROR_DATA, which coh_skip_damaged can pass over. */
#ifndef COHORT_DATA_SOURCES_SOURCE_H
#define COHORT_DATA_SOURCES_SOURCE_H

#include "data/dataset.h"
#include "formats/byte_stream.h"
#include "tensor/spans.h"

#include <cohort/records.h>

/* The rows that are wanted, and the place for their values. */
typedef struct row_request {
    const coh_dataset *dataset; /* the source or decoder: see its `schema` and `state` */
    const row_ref *rows;
    int64_t count;            /* at least 1 */
    const coh_tensor *inputs; /* a decoder's: each column of its input, stacked */
    coh_tensor *values;       /* to set: each column, stacked; see column_new_rows */
} row_request;

typedef coh_status (*row_reader)(const row_request *request);

/* The makers take over the caller's references to `columns` and to `state`, which is an object or
 * NULL. They give a dataset that the scope owns. `columns` may be NULL after a failure. */

/* A source whose rows have the positions 0 to `rows` - 1 and can be read in any order. */
coh_dataset *source_indexed(row_reader read, void *state, schema *columns, int64_t rows,
                            const char *description);

/* How it draws and saves rows, for other stages whose rows are numbered so. */
coh_status indexed_draw(cursor *self, row_list *rows);
coh_status indexed_keep_row(const coh_dataset *self, iterator_state *positions, row_ref *row);

/* A stage that turns the values of each row into others. `name` is a constant. It works before and
 * after coh_batch alike, so the specs of `columns` have no batch axis. */
coh_dataset *source_decoder(coh_dataset *input, const char *name, row_reader read, void *state,
                            schema *columns);

/* The key for the random choices about row `index` of a request: see random_fold. It depends on
 * coh_seed when the stage was made, the stage's place in the pipeline, the epoch and the row. */
uint64_t request_key(const row_request *request, int64_t index);
/* Where that row comes from, for messages: "PATH: the record at byte 120" or "PATH: row 7". */
row_text request_place(const row_request *request, int64_t index);

/* A file of records, or a run of the records in it. */
typedef struct record_file {
    const char *path;
    int64_t skip; /* records to pass over, */
    int64_t rows; /* and to give; or COH_UNKNOWN_CARDINALITY for all the rest */
} record_file;

/* An open file of records. */
typedef struct record_input {
    byte_stream *stream;
    const coh_records_options *options;
    const void *state; /* the source's */
    int64_t line;      /* the format's own count, for messages; it starts at 0 */
    bool skips;        /* damaged records are to be passed over, so looking for the next pays */
    bool goes_on;      /* set with COH_ERROR_DATA if the stream stands after the damaged record */
} record_input;

/* Where a record is. The line and the number are its format's own counts. */
typedef struct record_place {
    int64_t file, offset, line, number;
} record_place;

typedef struct record_format {
    const char *name;
    bool is_text; /* a file that is marked as UTF-16 or UTF-32 comes as UTF-8 */
    /* Gives the bytes that `next` is to see, in place of the file's own. May be NULL. */
    struct reader *(*open)(const char *path, const void *state);
    /* Passes over what comes before the first record. May be NULL. */
    coh_status (*start)(record_input *self);
    /* Gives the next record, which lies in the stream's window, or COH_END. It must depend on the
     * stream's offset and on `line` alone, since a restored iterator comes back with just those. */
    coh_status (*next)(record_input *self, coh_span *record);

    /* A format with `open` needs these to be shuffled by position. The first sets the offset in the
     * file itself, the line and the number, or gives false if the file cannot be read so. */
    bool (*locate)(coh_span record, record_place *place);
    coh_status (*fetch)(record_input *self, const record_place *place, coh_span *record);
    /* Closes the file until the next fetch, but keeps what was learnt about it. */
    void (*pause)(record_input *self);
} record_format;

extern const record_format tfrecord_format;

/* A source with one column, each record as a string, for a decoder to follow. The cardinality is
 * known if the lengths of all runs are, and a file with too few records is then an error. Copies
 * the files, and takes over the reference to `state`. `options` may be NULL. */
coh_dataset *source_records(const record_format *format, void *state, const record_file *files,
                            int64_t count, const char *description,
                            const coh_records_options *options);

/* For a decoder of such records: the file's path, and `line` as it was before the record. */
const char *request_file(const row_request *request, int64_t index, int64_t *line);

#endif
