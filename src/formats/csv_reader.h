/* CSV and TSV files as people save them, read one row at a time. */
#ifndef COHORT_FORMATS_CSV_READER_H
#define COHORT_FORMATS_CSV_READER_H

#include "formats/csv_layout.h"

enum { CSV_MAX_COLUMNS = 1 << 16 };

/* The kinds of line that cannot be data, and are passed over. */
typedef enum csv_extra {
    CSV_TITLE,
    CSV_COMMENT,
    CSV_UNITS,
    CSV_HEADER_AGAIN,
    CSV_EMPTY_ROW,
    CSV_TOTALS,
    CSV_EXTRA_KINDS,
} csv_extra;

typedef struct csv_reader {
    csv_layout layout;
    /* One for each column. Without a header they are "1", "2" and so on. A column that holds an
     * index or has no name gets an empty one. */
    const char **names;
    int64_t number; /* of the latest row, from 1. Empty rows count, so that it matches the sheet */
    struct {
        int64_t count, first_line;
    } extras[CSV_EXTRA_KINDS]; /* so far */
    bool has_total;            /* a row of data has started with that word */

    csv_hints hints;
    reader *file;
    char *buffer;
    csv_scanner scanner;
    csv_cells header;
    bool header_has_words; /* so that a row cannot be like it by chance */
} csv_reader;

/* The file may be gzipped. The reader borrows the encoding's name. */
csv_reader *csv_reader_open(const char *path, const csv_hints *hints);
/* Gives a row with at least a cell for each column, or COH_END. It lasts until the next call.
 * After a row of the wrong length, `can_go_on` is set, and the next call gives the next row. */
coh_status csv_reader_next(csv_reader *self, csv_cells *row, bool *can_go_on);
/* Goes to a row that was read with this offset and line, if text_reader_can_seek. From then on,
 * `number` and `extras` mean nothing. */
coh_status csv_reader_seek(csv_reader *self, int64_t offset, int64_t line);
/* Closes the file and frees the buffers, but keeps the layout. After resuming, seek. */
void csv_reader_pause(csv_reader *self);
coh_status csv_reader_resume(csv_reader *self, const char *path);
/* Accepts NULL. */
void csv_reader_close(csv_reader *self);

#endif
