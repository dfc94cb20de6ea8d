/* compile, fit, evaluate and predict. A model runs under the strategy that it was made in.
 *
 * A dataset gives global batches. Its components meet the model's inputs and outputs by name, or
 * else by position: the inputs, the targets, and perhaps sample weights.
 *
 * With several workers these calls are collective, except for compiling. Workers that differ in
 * model, settings or data are stopped before the first step, and all get the same results.
 * distributed_dataset.h has other ways to share data out, such as rows of each worker's own.
 *
 * Since an object that could not be made looks like an option that was left out, the calls that
 * take objects as options fail while an error is pending. */
#ifndef COHORT_TRAIN_H
#define COHORT_TRAIN_H

#include <cohort/checkpoint.h>
#include <cohort/dataset.h>
#include <cohort/hooks.h>
#include <cohort/metric.h>
#include <cohort/optimizer.h>

COH_BEGIN_DECLS

/* COH_METRICS(coh_auc(), coh_recall(.threshold = 0.3)) */
typedef struct coh_metrics {
    int count;
    coh_metric *const *items;
} coh_metrics;

typedef struct coh_compile_options {
    size_t size;
    coh_optimizer *optimizer; /* RMSprop by default */
    coh_loss *loss;           /* for every output */
    bool from_logits;         /* makes every cross-entropy loss take logits */
    /* Names with commas between them. Only weighted metrics see sample and class weights. */
    const char *metrics, *weighted_metrics;
    /* Metrics with options, after the named ones. Their results appear only in the logs. */
    coh_metrics metric_list, weighted_metric_list;
    int64_t steps_per_execution; /* steps between the calls of batch callbacks; 1 by default */
    bool run_eagerly;            /* op by op, for debugging; needs one replica */
} coh_compile_options;
COH_API void coh_compile_defaults(coh_compile_options *options, size_t size);

/* Gives the model its optimizer, loss and metrics, in place of any that it had. */
COH_API coh_status coh_compile_with(coh_model *model, const coh_compile_options *options);
/* Replaces the settings that are given and keeps the others, such as those of a loaded model and
 * its optimizer's state. Any metrics given replace all that were there; "" leaves none. */
COH_API coh_status coh_recompile_with(coh_model *model, const coh_compile_options *options);

typedef struct coh_compile_output_options {
    size_t size;
    coh_loss *loss;
    double loss_weight; /* negative to leave it as it is, which is 1 at first */
    const char *metrics, *weighted_metrics;
    coh_metrics metric_list, weighted_metric_list;
} coh_compile_output_options;
#define COH_COMPILE_OUTPUT_DEFAULTS .loss_weight = (-1)
COH_API void coh_compile_output_defaults(coh_compile_output_options *options, size_t size);
/* The same for the output of that name alone. */
COH_API coh_status coh_compile_output_with(coh_model *model, const char *output,
                                           const coh_compile_output_options *options);

/* One replica's share of a batch, as a step of your own gets it. */
typedef struct coh_step_data {
    coh_model *model;
    coh_optimizer *optimizer; /* the compiled one */
    bool training;            /* false while evaluating */
    const coh_tensor *inputs;
    const coh_tensor *targets, *sample_weights; /* for each output; an id of 0 if there are none */
    coh_tensor *predictions; /* to be set for each output, if there are metrics */
} coh_step_data;
/* Is traced. Gives this replica's part of the loss, as coh_compute_average_loss does. */
typedef coh_tensor (*coh_step_function)(const coh_step_data *data, void *user);

typedef struct coh_compile_steps_options {
    size_t size;
    coh_step_function train; /* for fit and coh_train_on_batch; it updates the weights itself */
    coh_step_function test;  /* for validation, evaluate and coh_test_on_batch */
    void *user;
    void (*release)(void *user); /* called when the model lets go of them, or on failure */
} coh_compile_steps_options;
COH_API void coh_compile_steps_defaults(coh_compile_steps_options *options, size_t size);
/* Replaces the built-in steps, until the next coh_compile. One that is NULL is the built-in one. */
COH_API coh_status coh_compile_steps_with(coh_model *model,
                                          const coh_compile_steps_options *options);

/* The optimizer, and an output's loss. NULL if the model has none, and with an error if its file
 * names one that is not supported. */
COH_API coh_optimizer *coh_model_optimizer(const coh_model *model);
COH_API coh_loss *coh_model_loss(const coh_model *model, int output);
/* Describes settings that are legal but probably a mistake, such as a linear output under a loss
 * that wants probabilities. NULL if there are none. The scope owns the text. */
COH_API const char *coh_compile_warning(coh_model *model);
/* From now on, a step fails if one of the present losses wants probabilities and gets other values,
 * which it would clip. Fails at once for an output that cannot learn, such as a single class. */
COH_API coh_status coh_check_outputs(coh_model *model);

typedef struct coh_fit_options {
    size_t size;
    int64_t epochs, initial_epoch;
    /* 0 makes an epoch one pass over the data. Otherwise each epoch carries on where the last one
     * stopped, and data that runs out starts again. */
    int64_t steps_per_epoch;
    coh_dataset *validation_data;
    int64_t validation_steps; /* 0 for all; the same batches each time */
    int64_t validation_freq;  /* in epochs */
    coh_numbers class_weight; /* for the rows of each class from 0 up; further classes weigh 1 */
    coh_callbacks callbacks;
    bool verbose; /* on standard error: a progress bar on a terminal, else a line for each epoch */
    /* The fit resumes from these and saves to them, with any parts that the caller has added. */
    coh_checkpoints *checkpoints;
} coh_fit_options;
#define COH_FIT_DEFAULTS .epochs = 1, .validation_freq = 1
COH_API void coh_fit_defaults(coh_fit_options *options, size_t size);

/* Trains a compiled model on these batches. A step that meets bad data or a loss that is not finite
 * fails before it changes the weights. */
COH_API coh_status coh_fit_with(coh_model *model, coh_dataset *data,
                                const coh_fit_options *options);

/* The epochs that the model's latest fit has finished, also before it was resumed. A negative index
 * counts from the end. */
COH_API int coh_history_count(const coh_model *model);
COH_API coh_logs *coh_history(const coh_model *model, int index);

typedef struct coh_pass_options {
    size_t size;
    int64_t steps; /* 0 for all of the data */
    coh_callbacks callbacks;
    bool verbose;
} coh_pass_options;
COH_API void coh_pass_defaults(coh_pass_options *options, size_t size);

/* The loss and metrics of a compiled model over these batches. */
COH_API coh_logs *coh_evaluate_with(coh_model *model, coh_dataset *data,
                                    const coh_pass_options *options);
/* The predictions for all rows in order, of a model with one output. It need not be compiled.
 * Of rows that each worker supplied for itself, it gets its own. */
COH_API coh_tensor coh_predict_with(coh_model *model, coh_dataset *data,
                                    const coh_pass_options *options);
/* The same for any model: fills one tensor for each output. */
COH_API coh_status coh_predict_many_with(coh_model *model, coh_dataset *data, coh_tensor *outputs,
                                         const coh_pass_options *options);

/* Takes a tensor for each output, with the rows of one batch, which last until it returns. It
 * returns COH_OK, or the status of coh_fail to fail the call on all workers. */
typedef coh_status (*coh_prediction_function)(const coh_tensor *outputs, void *user);
/* Hands the same rows to `take` batch by batch, in order, on every worker, and keeps none. */
COH_API coh_status coh_predict_each_with(coh_model *model, coh_dataset *data,
                                         coh_prediction_function take, void *user,
                                         const coh_pass_options *options);

/* One global batch, as a tensor for each input and each output. The logs are this batch's alone.
 * A worker's own rows, perhaps none, go through coh_strategy_split_local first; predictions for
 * such per-replica tensors are those of its own rows. */
COH_API coh_logs *coh_train_on_batch_with(coh_model *model, const coh_tensor *inputs,
                                          const coh_tensor *targets,
                                          const coh_sample_options *options);
COH_API coh_logs *coh_test_on_batch_with(coh_model *model, const coh_tensor *inputs,
                                         const coh_tensor *targets,
                                         const coh_sample_options *options);
COH_API coh_status coh_predict_on_batch(coh_model *model, const coh_tensor *inputs,
                                        coh_tensor *outputs);

COH_END_DECLS

#ifndef __cplusplus
#define COH_METRICS(...) COH_LIST_(coh_metrics, coh_metric *, __VA_ARGS__)

/* coh_compile(model, .optimizer = coh_adam(), .loss = coh_huber(), .metrics = "mae") */
#define coh_compile(...)                                  \
    COH_CHECKED_("***:" #__VA_ARGS__, COH_ERROR_ARGUMENT, \
                 COH_COMPILE_(coh_compile_with, __VA_ARGS__, ))
#define coh_recompile(...)                                \
    COH_CHECKED_("***:" #__VA_ARGS__, COH_ERROR_ARGUMENT, \
                 COH_COMPILE_(coh_recompile_with, __VA_ARGS__, ))
/* coh_compile_output(model, "price", .loss = coh_huber(), .loss_weight = 0.5) */
#define coh_compile_output(...) COH_COMPILE_OUTPUT_(__VA_ARGS__, )
/* coh_compile_steps(model, .train = step, .user = teacher) */
#define coh_compile_steps(...) COH_COMPILE_STEPS_(__VA_ARGS__, )
#define COH_COMPILE_STEPS_(model, ...) \
    COH_CALL(coh_compile_steps_with(model, COH_OPTIONS(coh_compile_steps_options, __VA_ARGS__)))
/* coh_fit(model, data, .epochs = 5, .validation_data = held_out) */
#define coh_fit(...) COH_CHECKED_("**i:" #__VA_ARGS__, COH_ERROR_ARGUMENT, COH_FIT_(__VA_ARGS__, ))
#define coh_evaluate(...) \
    COH_CHECKED_("**:" #__VA_ARGS__, NULL, COH_PASS_(coh_evaluate_with, __VA_ARGS__, ))
#define coh_predict(...) \
    COH_CHECKED_("**:" #__VA_ARGS__, (coh_tensor){0}, COH_PASS_(coh_predict_with, __VA_ARGS__, ))
#define coh_predict_many(...) COH_PREDICT_MANY_(__VA_ARGS__, )
/* coh_predict_each(model, data, write_rows, file, .verbose = true) */
#define coh_predict_each(...) COH_PREDICT_EACH_(__VA_ARGS__, )
/* coh_train_on_batch(model, &x, &y, .sample_weight = w) */
#define coh_train_on_batch(...) COH_SAMPLE_CALL_(coh_train_on_batch_with, __VA_ARGS__, )
#define coh_test_on_batch(...) COH_SAMPLE_CALL_(coh_test_on_batch_with, __VA_ARGS__, )

#define COH_COMPILE_(call, model, ...) \
    COH_CALL(call(model, COH_OPTIONS(coh_compile_options, __VA_ARGS__)))
#define COH_COMPILE_OUTPUT_(model, output, ...) \
    COH_CALL(coh_compile_output_with(           \
        model, output,                          \
        COH_OPTIONS_OVER(coh_compile_output_options, COH_COMPILE_OUTPUT_DEFAULTS, __VA_ARGS__)))
#define COH_FIT_(model, data, ...)     \
    COH_CALL(coh_fit_with(model, data, \
                          COH_OPTIONS_OVER(coh_fit_options, COH_FIT_DEFAULTS, __VA_ARGS__)))
#define COH_PASS_(call, model, data, ...) \
    COH_CALL(call(model, data, COH_OPTIONS(coh_pass_options, __VA_ARGS__)))
#define COH_PREDICT_MANY_(model, data, outputs, ...) \
    COH_CALL(                                        \
        coh_predict_many_with(model, data, outputs, COH_OPTIONS(coh_pass_options, __VA_ARGS__)))
#define COH_PREDICT_EACH_(model, data, take, user, ...)     \
    COH_CALL(coh_predict_each_with(model, data, take, user, \
                                   COH_OPTIONS(coh_pass_options, __VA_ARGS__)))
#endif

#endif
