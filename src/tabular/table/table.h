/* A table is a dataset of rows that have not been interpreted, and a way to see each row as a value
 * for each column. Statistics, dumps and the selections that feed a model all work on those values,
 * whatever the files are. */
#ifndef COHORT_TABULAR_TABLE_TABLE_H
#define COHORT_TABULAR_TABLE_TABLE_H

#include "base/file.h"
#include "base/vocabulary.h"
#include "data/sources/source.h"
#include "formats/csv_cell.h"
#include "formats/csv_date.h"

#include <cohort/image.h>
#include <cohort/table.h>
#include <cohort/tfds.h>

#include <limits.h>

/* Enough to know TFRecord files by, where nothing calls for reading them twice. */
enum { TABLE_SAMPLE_ROWS = 1000 };

/* The texts are a cell's place and content. Only columns whose values are listed have these. */
typedef struct date_stats {
    int64_t count, others;
    bool order_matters;
    char *first_doubt, *first_short; /* that can be read month first too, or year first */
    struct date_reading {
        int64_t fits;
        double least, greatest, latest;
        char *first_misfit, *first_fall; /* the second is earlier than the date before it */
    } readings[DATE_ORDERS];
} date_stats;

/* What a scan of the table has found in a column. */
typedef struct column_stats {
    coh_column_facts facts;
    vocabulary distinct;
    bool was_asked, is_listed; /* for `distinct`, and whether that is complete */
    bool has_words;            /* such as "true", which count as numbers too */
    bool has_text;             /* that is no number */
    bool has_fraction;         /* or a number that is written as one */
    decimal_mark decimal;
    bool has_huge; /* a whole number that 64 bits cannot hold */
    int64_t numbers, integers;
    int64_t least_integer, greatest_integer; /* which a double would round */
    date_stats dates;
    const char *unit;             /* of the first text that is an amount, */
    int64_t amounts;              /* and how many have it */
    int64_t dashes;               /* and other cells that are gaps only among numbers */
    double squares;               /* the sum of squared distances from the mean */
    int64_t most_bytes;           /* in a string */
    int64_t most_items;           /* in a row, if cells are read as lists */
    char *first_gap, *first_text; /* of a CSV file: the error that each would be among numbers */
    char *first_doubt;            /* the same for a number such as 1,234 */
} column_stats;

/* A few words among many numbers stand for gaps, or are slips. */
static inline bool stats_are_numeric(const column_stats *self, int64_t rows) {
    return self->numbers && !self->has_huge &&
           (!self->has_text ||
            self->numbers * 10 >= 9 * (rows - self->facts.missing - self->dashes));
}

/* From the least number to the greatest. */
static inline double stats_span(const column_stats *self) {
    return self->integers < self->numbers
               ? self->facts.greatest - self->facts.least
               : (double)((uint64_t)self->greatest_integer - (uint64_t)self->least_integer);
}

typedef struct table_column {
    char *name;
    coh_role role;          /* if the data says so */
    coh_dtype dtype;        /* of a value; COH_NO_DTYPE for the cells of a CSV file */
    coh_shape shape;        /* of a row of an array */
    vocabulary class_names; /* that the data lists; for numbers, those of 0, 1 and so on */
    const char *unit;       /* that its cells are read without, or NULL: see table_set_unit */
    column_stats stats;
} table_column;

static inline bool column_is_coded(const table_column *self) {
    return vocabulary_count(&self->class_names) && self->dtype != COH_STRING;
}

struct coh_table {
    object base;
    char *path;
    coh_table_kind kind;
    coh_table_options options; /* without its strings, once the table is open */
    date_order date_order;     /* DATE_ORDERS unless the options gave one */
    bool has_own_separator;
    coh_dataset *rows;    /* for table_read_row */
    coh_dataset *records; /* of TFRecord files, as they are stored */
    struct csv_files *csv;
    file_names images;
    int64_t file_count;
    bool has_header; /* false if the names of the columns are made up */
    LIST(table_column) columns;
    vocabulary names; /* of the columns, each once */

    int64_t scanned, skipped; /* good and damaged rows */
    bool skips_numbers;       /* a CSV file has empty rows between the others */
    bool has_stats, stats_are_whole;
};

/* What a row has in a column. */
typedef struct table_value {
    coh_dtype
        dtype; /* COH_NO_DTYPE for a cell, whose items are its bytes, with a zero after them */
    decimal_mark decimal;
    const void *items;
    int64_t count;
} table_value;

/* Reads rows from a batch of the table's `rows`. */
typedef struct table_row {
    const coh_table *table;
    const void **batch; /* each column's elements */
    table_value *values;
    const char *file;   /* of a CSV row or an image */
    int64_t line;       /* of a CSV row */
    int64_t number;     /* of a CSV row in its file, from 1 */
    LIST(char) amounts; /* its cells that had a unit, without it */
    char path[PATH_MAX];
} table_row;

/* Free the row after a failure too. */
coh_status table_row_start(table_row *self, const coh_table *table, const coh_tensor *batch);
/* A CSV row of the wrong length is COH_ERROR_DATA. */
coh_status table_row_read(table_row *self, int64_t index);
void table_row_free(table_row *self);
/* 'PATH: line 7, column 2 ("mass")'. `request` may be NULL. */
row_text table_row_place(const table_row *self, int field, const row_request *request,
                         int64_t index);

/* Calls `visit` for up to `limit` rows, or all for 0, in a scope that ends soon after. If the table
 * skips damaged rows, `skipped` counts them. */
typedef coh_status (*table_visitor)(const table_row *row, void *context);
coh_status table_walk(const coh_table *self, int64_t limit, table_visitor visit, void *context,
                      int64_t *skipped);
/* The same for a dataset of some of its rows. */
coh_status table_walk_rows(const coh_table *self, coh_dataset *rows, int64_t limit,
                           table_visitor visit, void *context, int64_t *skipped);

/* Gathers the column statistics, unless they are at hand: of all rows, or at least of a sample,
 * with the different values of the `listed` columns, or of all if that is NULL. CSV files and
 * images are always scanned whole. */
coh_status table_scan(coh_table *self, bool whole, const bool *listed);
/* These two list no more values than before. */
coh_status table_scan_whole(coh_table *self);
coh_status table_scan_types(coh_table *self);
/* Fails if the column holds numbers, and one of them depends on the decimal mark. */
coh_status table_check_doubt(const table_column *subject);
void column_stats_free(column_stats *self);

/* What the CSV files of a training showed, and a few rows of a later file may leave open. */
typedef struct csv_habits {
    char delimiter, decimal; /* the second is 0 if they did not show it */
    bool has_header, has_total;
} csv_habits;
/* Scan the table before the first, and after the second. */
csv_habits table_csv_habits(const coh_table *self);
coh_status table_csv_follow(coh_table *self, csv_habits habits);

/* From now on, a CSV column's amounts in this one of cell_units are numbers. Scan again. */
void table_set_unit(coh_table *self, int field, const char *unit);

/* Appends tallied names, with their counts. */
coh_status names_add_all(vocabulary *self, const vocabulary *others);
/* Sorts them by their bytes, or as the numbers that they spell. */
coh_status names_sort(vocabulary *self, bool as_numbers);
/* '"a", "b" and 7 more', for messages. Only those that `among` marks, unless it is NULL. */
typedef struct names_text {
    char text[400];
} names_text;
names_text describe_names(const vocabulary *names, const bool *among);
/* Sends a notice, unless the count is 0. */
void table_tell_skipped(const coh_table *self, int64_t damaged);
/* Each column as it is, for coh_load. NULL passes through. */
coh_dataset *table_select_all(coh_table *table);

/* Images, upright and of the height, width and channels in `size`. */
coh_status table_decode_image(coh_span bytes, const int64_t *size, uint8_t *pixels);
/* The height and width of the first row's. */
coh_status table_first_image_size(const coh_table *self, int field, int64_t *size);
/* The bytes of an image file. Free them with memory_free. */
char *table_image_file(const char *path, size_t *size);
coh_status table_read_image(const coh_table *self, int64_t row, const int64_t *size,
                            uint8_t *pixels);

/* Values. */

/* An empty list, a NaN, or a cell that stands for no number or no text. */
bool value_is_missing(const table_value *self, bool as_text);
/* Item `index` of numbers or of a cell. A string is CELL_TEXT. */
cell_value value_number(const table_value *self, int64_t index);
/* The bytes of a cell or of the string at `index`. */
coh_span value_bytes(const table_value *self, int64_t index);
/* A number's name as a class, which is the same for 1, 1.0 and 1,0. */
element_text value_number_name(cell_value number, coh_dtype dtype);
/* The bytes of the first item, or the name of a number, which then lies in `room`. Empty if there
 * is no value. */
coh_span value_as_text(const table_value *self, element_text *room);
/* The difference is exact also for integers of 64 bits. */
static inline double value_from_origin(cell_value number, double origin) {
    return origin && number.kind == CELL_INTEGER ? (double)((long double)number.integer - origin)
                                                 : number.real - origin;
}
/* The start of a text, cut between letters and unable to steer a terminal. */
typedef struct shown_text {
    char text[64];
} shown_text;
shown_text describe_text(coh_span text);
/* Why a cell is no number. It fits after a place and a colon. */
typedef struct cause_text {
    char text[240];
} cause_text;
cause_text value_fault(coh_span text, cell_kind kind);
/* Takes the next item off a list in a cell, and gives false at its end. */
bool list_take(coh_span *rest, char separator, coh_span *item);

/* Spellings: texts that differ only in letter case, Unicode form or kind of space. */

/* Leaves the commonest spelling of each tallied name, with the count of all. */
coh_status spellings_merge(vocabulary *names);
/* Makes the keys by which any spelling finds one of such names. */
coh_status spellings_index(const vocabulary *names, vocabulary *keys);
/* Gives the name's number, or -1. Without keys, only its own spelling finds it. */
coh_status spellings_find(const vocabulary *names, const vocabulary *keys, coh_span text,
                          int *found);

/* For the formats, which fill in a new table. */

/* The column lasts until the next is added. */
table_column *table_add_column(coh_table *self, const char *name, coh_dtype dtype);
/* Makes the dataset, which may be NULL after a failure, the table's rows. */
coh_status table_set_rows(coh_table *self, coh_dataset *rows);
/* The files' records, mixed if the table's options say so. `state` is retained. */
coh_dataset *table_records(const coh_table *self, const record_format *format, void *state,
                           const file_names *paths);
/* The same rows, now that their number is known. NULL passes through. */
coh_dataset *dataset_counted(coh_dataset *rows, int64_t count);

coh_status table_of_arrays(coh_table *self, coh_dataset *arrays);
coh_status table_of_csv(coh_table *self, const file_names *paths);
coh_status table_of_examples(coh_table *self, coh_dataset *records, const coh_tfds_info *info);
coh_status table_of_images(coh_table *self, const coh_image_list *list);
coh_status table_of_image_files(coh_table *self, const file_names *paths);
coh_status table_of_tfds(coh_table *self, const char *name, const char *split);

coh_status csv_read_row(table_row *row, coh_span record);

#endif
