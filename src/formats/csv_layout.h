/* Works out from a file's first rows how it was saved. */
#ifndef COHORT_FORMATS_CSV_LAYOUT_H
#define COHORT_FORMATS_CSV_LAYOUT_H

#include "formats/csv_cell.h"
#include "formats/csv_scanner.h"

typedef enum csv_header { CSV_HEADER_GUESS, CSV_HEADER_YES, CSV_HEADER_NO } csv_header;

/* What is known beforehand. Zero leaves all to be found out. */
typedef struct csv_hints {
    const char *encoding;
    char delimiter, decimal;
    csv_header header;
    char usual_decimal; /* it holds unless the file shows otherwise */
    bool keeps_totals;  /* "Total" is known to be a value like any other */
    bool old_defaults;  /* a last "Total" is no data, whatever it holds, as in version 0.1 */
} csv_hints;

/* What the first row looks like. Words that nothing else speaks for are taken for the header. */
typedef enum csv_verdict { CSV_IS_HEADER, CSV_IS_WORDS, CSV_IS_IN_DOUBT, CSV_IS_DATA } csv_verdict;

typedef struct csv_layout {
    char delimiter, quote; /* the quote is 0 in a file that quotes no cells */
    decimal_mark decimal;
    int columns;
    int64_t first_line; /* of the header, or of the first row if there is no header */
    int64_t units_line; /* of a row of units below the header, or 0 */
    csv_verdict verdict;
    bool has_header;
    /* The column of the header's first cell: 1 if it has none above the row names, as R writes it,
     * and -1 if that cell is the # of a comment. */
    int first_named;
} csv_layout;

/* `text` is the start of the file, or all of it if `is_whole`. */
coh_status csv_layout_find(const char *name, char *text, size_t size, bool is_whole,
                           const csv_hints *hints, csv_layout *found);

#endif
