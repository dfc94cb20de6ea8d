/* A network, and a way to train it, for a table or a folder of images.
 *
 *     const coh_plan *plan = coh_auto(coh_table_open("penguins.csv"), .label = "species");
 *     coh_fit_plan(plan);
 *
 * The model takes raw values: an input for each column that it uses, NaN for a missing number, and
 * images as they are. It gives each class's probability, or a number in the label's units. */
#ifndef COHORT_AUTO_H
#define COHORT_AUTO_H

#include <cohort/table_model.h>
#include <cohort/train.h>

COH_BEGIN_DECLS

/* What is to be predicted. By default the label's values decide. */
typedef enum coh_problem {
    COH_PROBLEM_BY_LABEL = 0,
    COH_CLASSIFICATION,
    COH_REGRESSION,
} coh_problem;

/* What is left at zero is chosen from the data. */
typedef struct coh_auto_options {
    size_t size;
    const char *label, *ignore; /* these three as for coh_table_for, but by default gaps stay */
    coh_missing missing;
    coh_problem problem;
    int64_t batch_size;
    int64_t patience; /* epochs without improvement that end the training */
    /* The share of the rows that is held out, and gives no statistics; -1 if others validate. */
    double validation_split;
    int64_t window, horizon; /* for forecasting from so many rows: see coh_windows */
    bool in_order;           /* holds out the last rows, as it always does with windows */
    bool old_defaults;       /* makes the model that version 0.1 made, to go on with its run */
} coh_auto_options;
COH_API void coh_auto_defaults(coh_auto_options *options, size_t size);

/* A model, its data, and the settings for its fit. */
typedef struct coh_plan {
    coh_model *model; /* compiled */
    coh_problem problem;
    const char *description; /* lines that say what was made of the label and of each column */

    coh_dataset *rows;       /* all that have a label, not batched; in memory if they are few */
    double validation_split; /* for coh_random_split, or if `in_order` for coh_ordered_split */
    int64_t shuffle_buffer, batch_size;
    int64_t epochs, patience; /* at most so many, and so many without improvement */
    coh_numbers class_weight; /* none unless the classes are unbalanced */
    coh_callback *reduce_on_plateau, *early_stopping;
    bool in_order;
} coh_plan;

/* Reads the table and chooses. Too few rows, a single class or no column to learn from is
 * COH_ERROR_DATA. The scope owns the plan and its parts. */
COH_API const coh_plan *coh_auto_with(coh_table *table, const coh_auto_options *options);

/* Trains as planned, and gives the results of the epoch whose weights the model ends with. For
 * anything more, such as checkpoints, pass the plan's parts to coh_fit. */
COH_API coh_logs *coh_fit_plan(const coh_plan *plan);

COH_END_DECLS

#ifndef __cplusplus
/* coh_auto(table, .label = "price", .problem = COH_REGRESSION) */
#define coh_auto(...) COH_AUTO_(__VA_ARGS__, )
#define COH_AUTO_(table, ...) \
    COH_CALL(coh_auto_with(table, COH_OPTIONS(coh_auto_options, __VA_ARGS__)))
#endif

#endif
