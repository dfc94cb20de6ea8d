/* Datasets. A dataset describes a sequence of elements and never changes; an iterator walks it.
 *
 *     coh_batch(coh_repeat(coh_shuffle(coh_load(folder, "train"), 10000)), 200)
 *
 * An element has one tensor for each of the dataset's columns. */
#ifndef COHORT_DATASET_H
#define COHORT_DATASET_H

#include <cohort/function.h>

COH_BEGIN_DECLS

typedef struct coh_dataset coh_dataset;
typedef struct coh_iterator coh_iterator;

#define COH_MAX_COLUMNS 256

typedef enum coh_role {
    COH_ROLE_BY_NAME = 0, /* the input or the target of whatever has its name in the model */
    COH_ROLE_INPUT,
    COH_ROLE_TARGET,
    COH_ROLE_WEIGHT, /* sample weights for the output of its name, or without a name for all */
} coh_role;

/* Sources. An element is one row: a slice of each array along its first axis. */

typedef struct coh_column {
    coh_role role;
    const char *name; /* NULL if its place among the columns of its role says enough */
    coh_tensor values;
} coh_column;

/* None of these copies the values. */
COH_API coh_dataset *coh_dataset_from(coh_tensor x, coh_tensor y);
COH_API coh_dataset *coh_dataset_from_inputs(coh_tensor x);
COH_API coh_dataset *coh_dataset_from_columns(const coh_column *columns, int count);

/* Reads what `path` holds, which is recognised by its content. Nothing is rescaled.
 *
 *   a folder of IDX files   images and labels, named as MNIST's are, plain or gzipped
 *   an IDX file             inputs, with the labels that lie beside it, if any
 *   .npz                    x or an array per input name, y or an array per output name, and
 *                           sample_weight; or x_train, y_train, x_test and so on
 *   .npy                    inputs
 *
 * `split` is "train", "validation" or "test"; the last two stand in for each other. Data without
 * splits is all "train". NULL means "train", or else the split that there is. */
COH_API coh_dataset *coh_load(const char *path, const char *split);
/* Raises no error: what cannot be read has no splits. */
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
} coh_map_options;
COH_API void coh_map_defaults(coh_map_options *options, size_t size);

/* Passes each element through ops, traced as function.h describes. Unless the columns change, each
 * output starts out as its input. The result must depend on the element alone. After coh_batch, a
 * map gets whole batches, which is faster, and must keep their first axis. */
COH_API coh_dataset *coh_map_with(coh_dataset *dataset, coh_function_body body,
                                  const coh_map_options *options);

/* A buffer that holds the whole dataset. */
#define COH_SHUFFLE_ALL INT64_MAX

typedef struct coh_shuffle_options {
    size_t size;
    bool same_each_epoch;
} coh_shuffle_options;
COH_API void coh_shuffle_defaults(coh_shuffle_options *options, size_t size);

/* Draws each element at random from the next `buffer` ones. The order depends on the epoch and on
 * what coh_seed is now, and on nothing else. The buffer holds positions, not values. */
COH_API coh_dataset *coh_shuffle_with(coh_dataset *dataset, int64_t buffer,
                                      const coh_shuffle_options *options);

typedef struct coh_repeat_options {
    size_t size;
    int64_t count; /* 0, the default, means without end */
} coh_repeat_options;
COH_API void coh_repeat_defaults(coh_repeat_options *options, size_t size);

/* Each pass is an epoch of its own to the shuffles inside. An empty dataset is an error. */
COH_API coh_dataset *coh_repeat_with(coh_dataset *dataset, const coh_repeat_options *options);

typedef struct coh_batch_options {
    size_t size;
    bool drop_remainder; /* leaves out a last batch that is short */
} coh_batch_options;
COH_API void coh_batch_defaults(coh_batch_options *options, size_t size);

/* Stacks `rows` elements along a new first axis. This is the global batch of all replicas. */
COH_API coh_dataset *coh_batch_with(coh_dataset *dataset, int64_t rows,
                                    const coh_batch_options *options);

/* At most the first `count` elements, and all but those. */
COH_API coh_dataset *coh_take(coh_dataset *dataset, int64_t count);
COH_API coh_dataset *coh_skip(coh_dataset *dataset, int64_t count);
/* Every `count`th element, from the one at `index` on. The shards 0 to count - 1 hold each element
 * once. */
COH_API coh_dataset *coh_shard(coh_dataset *dataset, int64_t count, int64_t index);

/* What a dataset holds. Strings live as long as it does. */

#define COH_ENDLESS (-1)
#define COH_UNKNOWN_CARDINALITY (-2)

/* The number of elements (batches, if it is batched), or one of the two values above. */
COH_API int64_t coh_dataset_cardinality(const coh_dataset *dataset);
/* The most rows in a batch; 0 if the dataset is not batched. */
COH_API int64_t coh_dataset_batch_size(const coh_dataset *dataset);
/* Where the data comes from, for messages: a path, or "the dataset". */
COH_API const char *coh_dataset_description(const coh_dataset *dataset);
COH_API int coh_dataset_columns(const coh_dataset *dataset);
/* Empty for a column without a name. */
COH_API const char *coh_column_name(const coh_dataset *dataset, int index);
COH_API coh_role coh_column_role(const coh_dataset *dataset, int index);
/* If the dataset is batched, the first extent is COH_BATCH. */
COH_API coh_spec coh_column_spec(const coh_dataset *dataset, int index);

/* Finds the columns for a model with these input and output names. `columns` gets one index for
 * each input, then one for each output's target, then one for each output's sample weights, which
 * is -1 if it has none. To predict, give no outputs.
 *
 * Columns go by name. Failing that, those of a role go in order, if they have no names or the model
 * wants only one. The error says what is missing and what there is. */
COH_API coh_status coh_dataset_match(const coh_dataset *dataset, const char *const *inputs,
                                     int input_count, const char *const *outputs, int output_count,
                                     int *columns);

/* Iterators. One thread at a time may use an iterator; any number may share a dataset. */

typedef struct coh_iterate_options {
    size_t size;
    int64_t epoch; /* from 0; picks the order of shuffles, and an endless repeat's first pass */
} coh_iterate_options;
COH_API void coh_iterate_defaults(coh_iterate_options *options, size_t size);

COH_API coh_iterator *coh_iterate_with(coh_dataset *dataset, const coh_iterate_options *options);
/* Sets one tensor for each column, which the current scope owns. After the last element it gives
 * COH_END, and goes on doing so. */
COH_API coh_status coh_next(coh_iterator *iterator, coh_tensor *element);
/* Goes back to the start, as a new iterator for this epoch would be. */
COH_API coh_status coh_iterator_restart(coh_iterator *iterator, int64_t epoch);

COH_END_DECLS

#ifndef __cplusplus
/* coh_map(dataset, scale, .user = &factor) */
#define coh_map(...) COH_MAP_(__VA_ARGS__, )
#define COH_MAP_(dataset, body, ...) \
    COH_CALL(coh_map_with(dataset, body, COH_OPTIONS(coh_map_options, __VA_ARGS__)))

/* coh_shuffle(dataset, 10000) */
#define coh_shuffle(...) COH_SHUFFLE_(__VA_ARGS__, )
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

/* coh_iterate(dataset, .epoch = 2) */
#define coh_iterate(...) COH_ITERATE_(__VA_ARGS__, )
#define COH_ITERATE_(dataset, ...) \
    COH_CALL(coh_iterate_with(dataset, COH_OPTIONS(coh_iterate_options, __VA_ARGS__)))
#endif

#endif
