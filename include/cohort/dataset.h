/* Datasets. A dataset describes a sequence of elements and never changes; iterator.h walks it.
 *
 *     coh_batch(coh_repeat(coh_shuffle(coh_load(folder, "train"), 10000)), 200)
 *
 * An element has one tensor for each of the dataset's columns. */
#ifndef COHORT_DATASET_H
#define COHORT_DATASET_H

#include <cohort/function.h>

COH_BEGIN_DECLS

/* A description of a sequence of elements. */
typedef struct coh_dataset coh_dataset;

/* The most columns that a dataset can have. */
#define COH_MAX_COLUMNS 256

/* What a column is to a model. */
typedef enum coh_role {
    COH_ROLE_BY_NAME = 0, /* the input or the target of whatever has its name in the model */
    COH_ROLE_INPUT,
    COH_ROLE_TARGET,
    COH_ROLE_WEIGHT, /* sample weights for the output of its name, or without a name for all */
} coh_role;

/* Sources. An element is one row: a slice of each array along its first axis. */

/* An array with a role, and perhaps a name. */
typedef struct coh_column {
    coh_role role;
    const char *name; /* NULL if its place among the columns of its role says enough */
    coh_tensor values;
} coh_column;

/* The rows of inputs and targets, of inputs alone, or of any columns. No values are copied. */
COH_API coh_dataset *coh_dataset_from(coh_tensor x, coh_tensor y);
COH_API coh_dataset *coh_dataset_from_inputs(coh_tensor x);
COH_API coh_dataset *coh_dataset_from_columns(const coh_column *columns, int count);

/* Sets one tensor for each column of row `index`. It runs in a scope of its own, is asked for rows
 * in any order, and must give the same values whenever it is asked for the same row. */
typedef coh_status (*coh_row_function)(int64_t index, coh_tensor *row, void *user);

typedef struct coh_row_options {
    size_t size;
    void *user;
    void (*release)(void *user); /* called when the dataset is released, or cannot be made */
    /* Or COH_ENDLESS. By default it is unknown, and the function gives COH_END past the last. */
    int64_t rows;
    const coh_role *roles;    /* by default, by name; without names, an input and then targets */
    const char *const *names; /* may be NULL */
    bool parallel;            /* several threads may call the function at once */
} coh_row_options;
#define COH_ROW_DEFAULTS .rows = COH_UNKNOWN_CARDINALITY
COH_API void coh_row_defaults(coh_row_options *options, size_t size);

/* Rows that your function gives. `specs` are those of one row of each column. */
COH_API coh_dataset *coh_dataset_from_callback_with(coh_row_function function,
                                                    const coh_spec *specs, int columns,
                                                    const coh_row_options *options);

/* Reads what `path` holds, which is recognised by its content. Nothing is rescaled.
 *
 *   a folder of IDX files   images and labels, named as MNIST's are, plain or gzipped
 *   an IDX file             inputs, with the labels that lie beside it, if any
 *   .npz                    x or an array per input name, y or an array per output name, and
 *                           sample_weight; or x_train, y_train, x_test and so on
 *   .npy                    inputs
 *   CSV, TSV or TFRecord    a file, a pattern or a folder of them: a column by name for each of
 *                           theirs, streamed. table.h has more ways to read them
 *   images                  a folder or one file, as coh_image_folder gives them
 *   TensorFlow Datasets     a folder or a name, as coh_tfds_load gives it, supervised if it can be,
 *                           with any of its splits or slices
 *   subfolders of those     named after their splits
 *
 * `split` is "train", "validation" or "test"; the last two stand in for each other. Data without
 * splits is all "train". NULL means "train", or else the split that there is. */
COH_API coh_dataset *coh_load(const char *path, const char *split);
/* Whether the data has that split. Unreadable data has none. Only lack of memory is an error. */
COH_API bool coh_has_split(const char *path, const char *split);

/* Transformations. Each gives a new dataset. */

typedef struct coh_map_options {
    size_t size;
    void *user;
    void (*release)(void *user); /* called when the dataset is released, or cannot be made */
    /* To give other columns than the map takes: how many, their roles, and perhaps names. */
    int columns;
    const coh_role *roles;
    const char *const *names;
    /* One row's spec for each output. With these the callback is not traced: it is plain C, which
     * is called for every element and may read its values, strings and lists too. */
    const coh_spec *specs;
    bool parallel; /* the rows of a batch are shared among threads, which call it at once */
    /* One more input follows the columns: an int64 for each row, which depends on coh_seed, the
     * epoch and the row alone. Random choices are to be made from it. */
    bool seeded;
} coh_map_options;
COH_API void coh_map_defaults(coh_map_options *options, size_t size);

/* Passes each element through ops, traced as function.h describes. Unless the columns change, each
 * output starts out as its input. The result must depend on the element alone. After coh_batch, a
 * map gets whole batches, which is faster, and must keep their first axis. */
COH_API coh_dataset *coh_map_with(coh_dataset *dataset, coh_function_body body,
                                  const coh_map_options *options);

typedef struct coh_filter_options {
    size_t size;
    void *user;
    void (*release)(void *user); /* called when the dataset is released, or cannot be made */
} coh_filter_options;
COH_API void coh_filter_defaults(coh_filter_options *options, size_t size);

/* Plain C, in a scope of its own. It must depend on the element alone. */
typedef bool (*coh_predicate)(const coh_tensor *element, void *user);

/* Keeps the elements for which `keep` is true. Every worker reads them all to find out. */
COH_API coh_dataset *coh_filter_with(coh_dataset *dataset, coh_predicate keep,
                                     const coh_filter_options *options);

/* Leaves out the rows that are damaged or cannot be decoded, where they would be errors, and counts
 * them: see coh_iterator_skipped. It comes before coh_batch. */
COH_API coh_dataset *coh_skip_damaged(coh_dataset *dataset);

typedef struct coh_cache_options {
    size_t size;
    const char *path; /* a local file to hold the values, in place of memory */
} coh_cache_options;
COH_API void coh_cache_defaults(coh_cache_options *options, size_t size);

/* Reads the first epoch now, and from then on gives those values in that order. A file that the
 * same pipeline left earlier, from the same data, is used as it is. */
COH_API coh_dataset *coh_cache_with(coh_dataset *dataset, const coh_cache_options *options);

/* A buffer that holds the whole dataset. */
#define COH_SHUFFLE_ALL INT64_MAX
/* The best mix in bounded memory. Arrays, images and plain local files are shuffled as a whole, the
 * files by position. Compressed and remote files go through a buffer of 512 MiB. */
#define COH_SHUFFLE_AUTO (INT64_MAX - 1)

typedef struct coh_shuffle_options {
    size_t size;
    bool same_each_epoch;
} coh_shuffle_options;
COH_API void coh_shuffle_defaults(coh_shuffle_options *options, size_t size);

/* Draws each element at random from the next `buffer` ones. The order depends on the epoch and on
 * what coh_seed is now, and on nothing else. The buffer holds positions or undecoded records. */
COH_API coh_dataset *coh_shuffle_with(coh_dataset *dataset, int64_t buffer,
                                      const coh_shuffle_options *options);

typedef struct coh_repeat_options {
    size_t size;
    int64_t count; /* 0, the default, means without end */
} coh_repeat_options;
COH_API void coh_repeat_defaults(coh_repeat_options *options, size_t size);

/* Goes through the dataset again and again. Each pass is an epoch of its own to the shuffles
 * inside. An empty dataset is an error. */
COH_API coh_dataset *coh_repeat_with(coh_dataset *dataset, const coh_repeat_options *options);

typedef struct coh_batch_options {
    size_t size;
    bool drop_remainder; /* leaves out a last batch that is short */
} coh_batch_options;
COH_API void coh_batch_defaults(coh_batch_options *options, size_t size);

/* Stacks `rows` elements along a new first axis. This is the global batch of all replicas. */
COH_API coh_dataset *coh_batch_with(coh_dataset *dataset, int64_t rows,
                                    const coh_batch_options *options);

typedef struct coh_padded_batch_options {
    size_t size;
    bool drop_remainder;
    /* What every list is padded to. By default it is the longest in the batch, rounded up to a
     * `multiple`; the column's spec then has 0 for that extent. */
    int64_t length, multiple;
    bool truncate; /* cuts a list that is longer than `length`, which is otherwise an error */
    double value;  /* the padding; strings are padded with empty ones */
} coh_padded_batch_options;
#define COH_PADDED_BATCH_DEFAULTS .multiple = 1
COH_API void coh_padded_batch_defaults(coh_padded_batch_options *options, size_t size);

/* coh_batch, after which each ragged column is an ordinary one with one more axis. */
COH_API coh_dataset *coh_padded_batch_with(coh_dataset *dataset, int64_t rows,
                                           const coh_padded_batch_options *options);

/* At most the first `count` elements, and all but those. */
COH_API coh_dataset *coh_take(coh_dataset *dataset, int64_t count);
COH_API coh_dataset *coh_skip(coh_dataset *dataset, int64_t count);
/* Every `count`th element, from the one at `index` on. The shards 0 to count - 1 hold each element
 * once. */
COH_API coh_dataset *coh_shard(coh_dataset *dataset, int64_t count, int64_t index);

/* Parts the rows at random, by coh_seed, into `share` of them and the rest. Both keep the order
 * that the dataset has in its first epoch. Rows are counted first if their number is unknown. */
COH_API coh_status coh_random_split(coh_dataset *dataset, double share, coh_dataset **rest,
                                    coh_dataset **held_out);
/* The same, but the last rows are held out, as by Keras's validation_split. */
COH_API coh_status coh_ordered_split(coh_dataset *dataset, double share, coh_dataset **rest,
                                     coh_dataset **held_out);

typedef struct coh_windows_options {
    size_t size;
    int64_t horizon; /* how many rows after a window's last its targets are; 1 */
    int64_t shift;   /* from the start of one window to that of the next; 1 */
} coh_windows_options;
#define COH_WINDOWS_DEFAULTS .horizon = 1, .shift = 1
COH_API void coh_windows_defaults(coh_windows_options *options, size_t size);

/* For forecasting: each element is `length` consecutive rows, which its inputs have as a new first
 * axis, with the targets and sample weights of one later row. Rows that cannot be read by number,
 * such as those of a CSV file, are cached in memory now. */
COH_API coh_dataset *coh_windows_with(coh_dataset *dataset, int64_t length,
                                      const coh_windows_options *options);

/* Elements with the columns of all the datasets, until the shortest ends. */
COH_API coh_dataset *coh_zip(coh_dataset *const *datasets, int count);

/* Runs in a scope of its own. It must depend on the element alone, and all its datasets must have
 * the same columns. */
typedef coh_dataset *(*coh_dataset_opener)(const coh_tensor *element, void *user);

typedef struct coh_interleave_options {
    size_t size;
    void *user;
    void (*release)(void *user); /* called when the dataset is released, or cannot be made */
    int64_t cycle;               /* how many datasets are open at a time; 4 */
    int64_t block;               /* how many rows each gives in its turn; 1 */
} coh_interleave_options;
#define COH_INTERLEAVE_DEFAULTS .cycle = 4, .block = 1
COH_API void coh_interleave_defaults(coh_interleave_options *options, size_t size);

/* Makes a dataset of each row, and takes rows from those in turn. The first is opened now. */
COH_API coh_dataset *coh_interleave_with(coh_dataset *dataset, coh_dataset_opener open,
                                         const coh_interleave_options *options);

typedef struct coh_prefetch_options {
    size_t size;
    int elements; /* how many are made ahead; 4 */
    int threads;  /* that make them; by default coh_threads, but no more than `elements` */
} coh_prefetch_options;
#define COH_PREFETCH_DEFAULTS .elements = 4
COH_API void coh_prefetch_defaults(coh_prefetch_options *options, size_t size);

/* Iterators make the elements of the whole pipeline ahead, on threads of their own, which also run
 * its callbacks. It changes no element and no order. */
COH_API coh_dataset *coh_prefetch_with(coh_dataset *dataset, const coh_prefetch_options *options);

/* When this is distributed, its files are dealt to the replicas, and each replica fills its share
 * of every batch from its own. So the cluster reads each byte once, and the batches depend on the
 * number of replicas, though not on that of workers. With fewer files than replicas, rows are
 * shared out as usual. */
COH_API coh_dataset *coh_shard_by_files(coh_dataset *dataset);

/* What a dataset holds. Strings live as long as it does. */

/* The cardinality of a dataset that never ends, and of one whose length is not known. */
#define COH_ENDLESS (-1)
#define COH_UNKNOWN_CARDINALITY (-2)

/* The number of elements (batches, if it is batched), or one of the two values above. */
COH_API int64_t coh_dataset_cardinality(const coh_dataset *dataset);
/* The same, but an unknown number is found by walking the first epoch, which decodes only what a
 * filter needs. It stays unknown after a failure. */
COH_API int64_t coh_dataset_count(coh_dataset *dataset);
/* The most rows in a batch; 0 if the dataset is not batched. */
COH_API int64_t coh_dataset_batch_size(const coh_dataset *dataset);
/* Where the data comes from, for messages: a path, or "the dataset". */
COH_API const char *coh_dataset_description(const coh_dataset *dataset);
/* The number of tensors in an element. */
COH_API int coh_dataset_column_count(const coh_dataset *dataset);
/* A column's name, which is empty if it has none. */
COH_API const char *coh_dataset_column_name(const coh_dataset *dataset, int index);
/* Whether it holds inputs, targets or sample weights. */
COH_API coh_role coh_dataset_column_role(const coh_dataset *dataset, int index);
/* Its type and shape. If the dataset is batched, the first extent is COH_BATCH. */
COH_API coh_spec coh_dataset_column_spec(const coh_dataset *dataset, int index);

/* Finds the columns for a model with these input and output names. `columns` gets one index for
 * each input, then one for each output's target, then one for each output's sample weights, which
 * is -1 if it has none. To predict, give no outputs.
 *
 * Columns go by name. Failing that, those of a role go in order, if they have no names or the model
 * wants only one. The error says what is missing and what there is. */
COH_API coh_status coh_dataset_match(const coh_dataset *dataset, const char *const *inputs,
                                     int input_count, const char *const *outputs, int output_count,
                                     int *columns);

COH_END_DECLS

#ifndef __cplusplus
/* coh_map(dataset, scale, .user = &factor) */
#define coh_map(...) COH_MAP_(__VA_ARGS__, )
#define COH_MAP_(dataset, body, ...) \
    COH_CALL(coh_map_with(dataset, body, COH_OPTIONS(coh_map_options, __VA_ARGS__)))

/* coh_shuffle(dataset, 10000) */
#define coh_shuffle(...) COH_CHECKED_("**b:" #__VA_ARGS__, NULL, COH_SHUFFLE_(__VA_ARGS__, ))
#define COH_SHUFFLE_(dataset, buffer, ...) \
    COH_CALL(coh_shuffle_with(dataset, buffer, COH_OPTIONS(coh_shuffle_options, __VA_ARGS__)))

/* coh_repeat(dataset) or coh_repeat(dataset, .count = 3) */
#define coh_repeat(...) COH_REPEAT_(__VA_ARGS__, )
#define COH_REPEAT_(dataset, ...) \
    COH_CALL(coh_repeat_with(dataset, COH_OPTIONS(coh_repeat_options, __VA_ARGS__)))

/* coh_batch(dataset, 200, .drop_remainder = true) */
#define coh_batch(...) COH_BATCH_(__VA_ARGS__, )
#define COH_BATCH_(dataset, rows, ...) \
    COH_CALL(coh_batch_with(dataset, rows, COH_OPTIONS(coh_batch_options, __VA_ARGS__)))

/* coh_padded_batch(dataset, 32, .length = 200) */
#define coh_padded_batch(...) COH_PADDED_BATCH_(__VA_ARGS__, )
#define COH_PADDED_BATCH_(dataset, rows, ...) \
    COH_CALL(coh_padded_batch_with(           \
        dataset, rows,                        \
        COH_OPTIONS_OVER(coh_padded_batch_options, COH_PADDED_BATCH_DEFAULTS, __VA_ARGS__)))

/* coh_windows(dataset, 24, .horizon = 6) */
#define coh_windows(...) COH_CHECKED_("**:" #__VA_ARGS__, NULL, COH_WINDOWS_(__VA_ARGS__, ))
#define COH_WINDOWS_(dataset, length, ...) \
    COH_CALL(coh_windows_with(             \
        dataset, length,                   \
        COH_OPTIONS_OVER(coh_windows_options, COH_WINDOWS_DEFAULTS, __VA_ARGS__)))

/* coh_filter(dataset, is_labelled) */
#define coh_filter(...) COH_FILTER_(__VA_ARGS__, )
#define COH_FILTER_(dataset, keep, ...) \
    COH_CALL(coh_filter_with(dataset, keep, COH_OPTIONS(coh_filter_options, __VA_ARGS__)))

/* coh_cache(dataset) or coh_cache(dataset, .path = "train.cache") */
#define coh_cache(...) COH_CACHE_(__VA_ARGS__, )
#define COH_CACHE_(dataset, ...) \
    COH_CALL(coh_cache_with(dataset, COH_OPTIONS(coh_cache_options, __VA_ARGS__)))

/* coh_interleave(coh_list_files("part-*"), open_part, .cycle = 8) */
#define coh_interleave(...) COH_INTERLEAVE_(__VA_ARGS__, )
#define COH_INTERLEAVE_(dataset, open, ...) \
    COH_CALL(coh_interleave_with(           \
        dataset, open,                      \
        COH_OPTIONS_OVER(coh_interleave_options, COH_INTERLEAVE_DEFAULTS, __VA_ARGS__)))

/* coh_prefetch(dataset) */
#define coh_prefetch(...) COH_PREFETCH_(__VA_ARGS__, )
#define COH_PREFETCH_(dataset, ...) \
    COH_CALL(coh_prefetch_with(     \
        dataset, COH_OPTIONS_OVER(coh_prefetch_options, COH_PREFETCH_DEFAULTS, __VA_ARGS__)))

/* coh_dataset_from_callback(make_row, specs, 2, .rows = 1000) */
#define coh_dataset_from_callback(...) COH_DATASET_FROM_CALLBACK_(__VA_ARGS__, )
#define COH_DATASET_FROM_CALLBACK_(function, specs, columns, ...) \
    COH_CALL(coh_dataset_from_callback_with(                      \
        function, specs, columns,                                 \
        COH_OPTIONS_OVER(coh_row_options, COH_ROW_DEFAULTS, __VA_ARGS__)))
#endif

#endif
