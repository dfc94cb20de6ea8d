/* Splits delimited text into rows of cells, with libcsv. It knows nothing of headers. */
#ifndef COHORT_FORMATS_CSV_SCANNER_H
#define COHORT_FORMATS_CSV_SCANNER_H

#include "base/memory.h"
#include "formats/reader.h"

#include <csv.h>

enum { CSV_MAX_ROW_BYTES = 1 << 24 };

typedef struct csv_cells {
    const char *text; /* the trimmed cells, each with a zero after it */
    size_t size;
    int count;
    int reach;           /* the number of cells up to the last that is not empty */
    int filled;          /* the number that are not empty */
    int64_t line;        /* on which the row starts, from 1 */
    int64_t offset;      /* of its first byte in the text */
    int64_t blank_lines; /* right above it */
} csv_cells;

typedef struct csv_scanner {
    struct csv_parser parser;
    const char *name;
    char *buffer;
    size_t at, size, capacity;
    reader *more;      /* NULL if the buffer is all there is */
    int64_t offset;    /* of the buffer in the text */
    int64_t line;      /* of the next byte */
    bool after_return; /* a line feed would not start another line */
    bool by_spaces;

    LIST(char) text;
    csv_cells row;
    bool row_is_done;
    coh_status status; /* of libcsv's callbacks */
} csv_scanner;

/* Scans the `size` bytes in `buffer`, and then what `more` gives, for which it reuses the buffer.
 * It borrows all three. The delimiter ' ' stands for any run of spaces and tabs, and the
 * quote 0 for none. */
void csv_scanner_start(csv_scanner *self, const char *name, char delimiter, char quote,
                       char *buffer, size_t size, reader *more);
/* Starts again at a row. Gives false if that is not in the buffer: the caller must then move `more`
 * to it, which is read in small pieces from then on. */
bool csv_scanner_restart(csv_scanner *self, int64_t offset, int64_t line);
/* Gives the next row, which lasts until the next call, or COH_END. A blank line is no row. */
coh_status csv_scanner_next(csv_scanner *self, csv_cells *row);
/* Accepts a zeroed scanner. */
void csv_scanner_free(csv_scanner *self);

static inline const char *csv_next_cell(const char *cell) {
    while (*cell)
        cell++;
    return cell + 1;
}

#endif
