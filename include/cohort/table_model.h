/* A table's way into a model, and that of the model's predictions back to names and rows.
 *
 *     coh_table *table = coh_table_open("penguins.csv");
 *     coh_dataset *rows = coh_table_for(table, model, .label = "species");
 *     coh_fit(model, coh_batch(coh_shuffle(rows, coh_table_shuffle_buffer(table)), 32)); */
#ifndef COHORT_TABLE_MODEL_H
#define COHORT_TABLE_MODEL_H

#include <cohort/metric.h>
#include <cohort/model.h>
#include <cohort/table.h>

COH_BEGIN_DECLS

/* What the rows are wanted for. */
typedef enum coh_purpose {
    COH_FOR_TRAINING = 0,
    COH_FOR_EVALUATION,
    COH_FOR_PREDICTION, /* needs no labels */
    COH_FOR_VALIDATION, /* as for evaluation, but a label that is no class is an error at once */
} coh_purpose;

typedef struct coh_table_for_options {
    size_t size;
    coh_purpose purpose;
    const char *label, *ignore; /* names of columns, with commas between them */
    coh_missing missing;
    /* Each of these three is as in training if it is 0. */
    double rescale; /* multiplies the float inputs */
    int64_t window,
        horizon;       /* see coh_windows; the labels' earlier values are inputs if they fit */
    const char *id;    /* a column that predictions are saved with */
    bool verbose;      /* sends notices of which columns feed which input, and of `rescale` */
    bool old_defaults; /* for going on with a run of version 0.1: `rescale` may repeat a layer's */
} coh_table_for_options;
COH_API void coh_table_for_defaults(coh_table_for_options *options, size_t size);

/* The rows as the model takes them, not batched. Compile the model first.
 *
 * Columns go to inputs by name, and a model with one input gets all but the labels, in order.
 * Images are brought to the input's size and channels. Text labels become classes, sorted by name,
 * and labels are encoded to suit the loss. For training, the model notes its columns, classes,
 * means and options. They are saved with it, and later tables are read by them. */
COH_API coh_dataset *coh_table_for_with(coh_table *table, coh_model *model,
                                        const coh_table_for_options *options);

/* False if the table lacks the labels that the model was trained on, or has only gaps or -1 in
 * their place, as a contest's test rows do. */
COH_API bool coh_table_has_labels(coh_table *table, const coh_model *model);

/* The rows in a window that the model was trained on, or 0. */
COH_API int64_t coh_model_window(const coh_model *model);

/* The classes that training gave an output; there are none if its labels were class numbers. The
 * scope owns a name. */
COH_API int coh_model_class_count(const coh_model *model, int output);
COH_API const char *coh_model_class_name(const coh_model *model, int output, int index);

/* How many classes a model has whose one output gives each row one class under a cross-entropy, and
 * 0 for any other. */
COH_API int64_t coh_confusion_class_count(const coh_model *model);
/* For such a model and any batches with labels: int64 counts, with a row for each true class and a
 * column for each predicted one. Sample weights do not count. It is collective. */
COH_API coh_tensor coh_confusion_matrix(coh_model *model, coh_dataset *data);

/* For the same: coh_fit's `class_weight`, by which all classes in `data` weigh the same in total,
 * and a row 1 on average. It reads the data once. The scope owns the numbers. */
COH_API coh_numbers coh_balanced_class_weights(coh_model *model, coh_dataset *data);

/* Writes what coh_predict_many gave for `rows`, which coh_table_for made of `table`, as CSV. A
 * line has the row's number from 1, or its file, and any id; then for each output the likeliest
 * class and its probability, or else all its values. */
COH_API coh_status coh_save_predictions(const char *path, coh_model *model, const coh_table *table,
                                        coh_dataset *rows, const coh_tensor *outputs);

typedef struct coh_predict_to_file_options {
    size_t size;
    coh_dataset *batches; /* of the rows, in their order; by default 32 at a time */
    bool verbose;
} coh_predict_to_file_options;
COH_API void coh_predict_to_file_defaults(coh_predict_to_file_options *options, size_t size);

/* Predicts such rows and writes each batch as it comes, so that memory does not grow with them.
 * The path ends in .csv, .npz or, for one output, .npy. Arrays give a CSV file as coh_save_csv's,
 * unless there are class names or ids. It is collective; workers that are not to write give NULL
 * for the path. */
COH_API coh_status coh_predict_to_file_with(coh_model *model, const coh_table *table,
                                            coh_dataset *rows, const char *path,
                                            const coh_predict_to_file_options *options);

COH_END_DECLS

#ifndef __cplusplus
/* coh_table_for(table, model, .label = "price", .missing = COH_MISSING_MEAN) */
#define coh_table_for(...) COH_TABLE_FOR_(__VA_ARGS__, )
#define COH_TABLE_FOR_(table, model, ...) \
    COH_CALL(coh_table_for_with(table, model, COH_OPTIONS(coh_table_for_options, __VA_ARGS__)))
/* coh_predict_to_file(model, table, rows, "answers.csv", .verbose = true) */
#define coh_predict_to_file(...) COH_PREDICT_TO_FILE_(__VA_ARGS__, )
#define COH_PREDICT_TO_FILE_(model, table, rows, path, ...)     \
    COH_CALL(coh_predict_to_file_with(model, table, rows, path, \
                                      COH_OPTIONS(coh_predict_to_file_options, __VA_ARGS__)))
#endif

#endif
