/* Tables: data as rows with named columns. table_model.h fits them to a model.
 *
 * All that coh_load reads is a table. A CSV or TSV file has its columns, TFRecord files have their
 * features, sorted by name, and a folder of images has "image" and perhaps "label". Files are
 * streamed. One thread at a time may use a table, but its datasets are like any others.
 *
 * Messages spell an option as the command does, such as --missing. */
#ifndef COHORT_TABLE_H
#define COHORT_TABLE_H

#include <cohort/records.h>

COH_BEGIN_DECLS

/* An open source of rows. */
typedef struct coh_table coh_table;

/* Whether the first row of a CSV file names the columns. */
typedef enum coh_header { COH_HEADER_AUTO = 0, COH_HEADER_YES, COH_HEADER_NO } coh_header;

typedef struct coh_table_options {
    size_t size;
    const char *split; /* as for coh_load */
    bool skip_damaged; /* leaves out damaged records and rows with a bad cell, with a notice */
    bool mix_files; /* for training: reads from several files in turn, in a new order each epoch */
    /* Takes the features of TFRecord files from all their records, not the first 1,000. */
    bool find_all_features;
    /* For CSV. What is left at zero is worked out from each file's first rows. */
    const char *encoding; /* a name that iconv knows; by default a byte order mark, or else UTF-8 */
    char delimiter, decimal;
    coh_header header;      /* without one, the columns are called "1", "2" and so on */
    char list_separator;    /* between the items of a cell that is read as a list; '|' */
    const char *date_order; /* "dmy", "mdy" or "ymd", for dates such as 03/04/21 */
    bool old_defaults; /* takes the images and totals as version 0.1 did, to go on with its run */
} coh_table_options;
COH_API void coh_table_defaults(coh_table_options *options, size_t size);

/* Opens what coh_load would, and finds its columns. */
COH_API coh_table *coh_table_open_with(const char *path, const coh_table_options *options);

/* The name of the split that serves for `split`, such as "test" for "validation"; or NULL, where
 * coh_has_split is false. */
COH_API const char *coh_find_split(const char *path, const char *split);

/* The kinds of file that a table can come from. */
typedef enum coh_table_kind {
    COH_TABLE_ARRAYS = 1, /* IDX, .npy or .npz */
    COH_TABLE_CSV,
    COH_TABLE_EXAMPLES, /* TFRecord files, also those of TensorFlow Datasets */
    COH_TABLE_IMAGES,
} coh_table_kind;

/* The kind of its files. */
COH_API coh_table_kind coh_table_kind_of(const coh_table *table);
/* The number of columns, and the name of each. */
COH_API int coh_table_column_count(const coh_table *table);
COH_API const char *coh_table_column_name(const coh_table *table, int column);
/* The column of that name, or else the only one that differs from it just in letter case, spaces,
 * hyphens and underscores. -1, with no error, if there is none. */
COH_API int coh_table_find_column(const coh_table *table, const char *name);

/* What a column holds. */
typedef struct coh_column_facts {
    coh_dtype dtype;      /* of a value. In a CSV file, one word among numbers makes it a string */
    bool is_image;        /* the values are image files */
    int64_t missing;      /* rows with no value: an empty cell, NA, NaN or an absent feature */
    int64_t fewest, most; /* values in each of the other rows */
    double least, greatest, mean, deviation; /* of the numbers; NaN if there are none */
    /* The different values as text, sorted, with how often each occurs. The count is -1 if there
     * are too many to list: over 65,536, or fewer in a wide table, or long ones. */
    int64_t distinct;
    const char *const *values;
    const int64_t *counts;
} coh_column_facts;

/* The number of rows, and what a column holds. These read the whole table, once. The facts last as
 * long as it does. */
COH_API int64_t coh_table_row_count(coh_table *table);
COH_API const coh_column_facts *coh_table_facts(coh_table *table, int column);
/* Prints the number of rows, and the facts of each column. */
COH_API coh_status coh_table_summary(coh_table *table, FILE *stream);

/* Prints the first `rows` rows, or all for 0, each as a line of JSON with a list for each column.
 * The bytes of TFRecord features are in base64. */
COH_API coh_status coh_table_dump(coh_table *table, FILE *stream, int64_t rows);
/* Each row as a tf.Example, for coh_save_tfrecords. A missing value is an absent feature. */
COH_API coh_dataset *coh_table_examples(coh_table *table);

/* What becomes of a row that lacks a number or a label. Text that is missing is an empty string,
 * and a list an empty list. */
typedef enum coh_missing {
    COH_MISSING_DEFAULT = 0, /* an error, unless the model was trained with COH_MISSING_MEAN */
    COH_MISSING_ERROR,
    COH_MISSING_SKIP, /* the row is left out */
    COH_MISSING_MEAN, /* the column's mean in training; a row without its label is left out */
} coh_missing;

/* A column for each feature, from the table's column of that name. A cell such as Comedy|Drama
 * fills a ragged feature, or one of several values. A default value must be one number. */
COH_API coh_dataset *coh_table_select_with(coh_table *table, const coh_feature *features, int count,
                                           size_t feature_size, coh_missing missing);

/* The buffer for coh_shuffle that suits a table, which is COH_SHUFFLE_AUTO. */
COH_API int64_t coh_table_shuffle_buffer(const coh_table *table);

COH_END_DECLS

#define coh_table_select(table, features, count, missing) \
    coh_table_select_with(table, features, count, sizeof(coh_feature), missing)

#ifndef __cplusplus
/* coh_table_open("sales.csv", .encoding = "windows-1252") */
#define coh_table_open(...) COH_TABLE_OPEN_(__VA_ARGS__, )
#define COH_TABLE_OPEN_(path, ...) \
    COH_CALL(coh_table_open_with(path, COH_OPTIONS(coh_table_options, __VA_ARGS__)))
#endif

#endif
