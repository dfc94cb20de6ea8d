/* Ready-made callbacks for coh_fit. They act as Keras's do, say what they did in notices, and carry
 * their state through checkpoints. Give every worker the same ones; only the chief writes files. */
#ifndef COHORT_CALLBACKS_H
#define COHORT_CALLBACKS_H

#include <cohort/train.h>

COH_BEGIN_DECLS

/* Which way a monitored result improves. */
typedef enum coh_goal {
    COH_GOAL_BY_METRIC = 0, /* up for accuracies, precision, recall, AUC and IoU; else down */
    COH_MINIMIZE,
    COH_MAXIMIZE,
} coh_goal;

/* `monitor` names a result of the epoch: "val_loss" by default, or "loss" without validation. A
 * name that the fit does not log fails it before the first step. */

/* Ends a fit once a result has stopped improving. */
typedef struct coh_early_stopping_options {
    size_t size;
    const char *monitor;
    coh_goal goal;
    double min_delta; /* a smaller change is no improvement */
    int64_t patience; /* epochs without one, after which training ends */
    double baseline;  /* an improvement that does not beat this renews no patience; NaN for none */
    int64_t start_from_epoch;
    bool restore_best_weights; /* when training ends, early or not */
} coh_early_stopping_options;
#define COH_EARLY_STOPPING_DEFAULTS .baseline = __builtin_nan("")
COH_API void coh_early_stopping_defaults(coh_early_stopping_options *options, size_t size);
COH_API coh_callback *coh_early_stopping_with(const coh_early_stopping_options *options);
/* The epoch, from 0, that such a callback found best in its latest fit; -1 if it judged none. */
COH_API int64_t coh_best_epoch(const coh_callback *early_stopping);

typedef struct coh_save_best_options {
    size_t size;
    const char *monitor;
    coh_goal goal;
    bool weights_only; /* as coh_model_save_weights does, rather than coh_model_save */
} coh_save_best_options;
COH_API void coh_save_best_defaults(coh_save_best_options *options, size_t size);
/* Saves the model after each epoch that is the best so far. */
COH_API coh_callback *coh_save_best_with(const char *path, const coh_save_best_options *options);

/* Lowers the learning rate whenever a result has stopped improving. */
typedef struct coh_reduce_on_plateau_options {
    size_t size;
    const char *monitor;
    coh_goal goal;
    double factor; /* for the learning rate, after `patience` epochs without improvement */
    int64_t patience;
    double min_delta;
    int64_t cooldown; /* epochs after a reduction that do not count */
    double min_learning_rate;
} coh_reduce_on_plateau_options;
#define COH_REDUCE_ON_PLATEAU_DEFAULTS .factor = 0.1, .patience = 10, .min_delta = 1e-4
COH_API void coh_reduce_on_plateau_defaults(coh_reduce_on_plateau_options *options, size_t size);
COH_API coh_callback *coh_reduce_on_plateau_with(const coh_reduce_on_plateau_options *options);

/* Gives the learning rate of an epoch, which counts from 0, from the rate until then. */
typedef double (*coh_rate_function)(int64_t epoch, double rate, void *user);

typedef struct coh_learning_rate_scheduler_options {
    size_t size;
    void *user;
    void (*release)(void *user); /* called when the callback is released, or cannot be made */
} coh_learning_rate_scheduler_options;
COH_API void coh_learning_rate_scheduler_defaults(coh_learning_rate_scheduler_options *options,
                                                  size_t size);
/* Sets the learning rate from that function as each epoch begins. */
COH_API coh_callback *
coh_learning_rate_scheduler_with(coh_rate_function function,
                                 const coh_learning_rate_scheduler_options *options);

/* A loss that is not finite then ends the fit in good order, rather than with COH_ERROR_NUMERIC.
 * That step changes no weight, and no further checkpoint is saved. */
COH_API coh_callback *coh_terminate_on_nan(void);

typedef struct coh_csv_logger_options {
    size_t size;
    char separator;
    bool append; /* to what other runs wrote; a resumed run goes on in its file either way */
} coh_csv_logger_options;
#define COH_CSV_LOGGER_DEFAULTS .separator = ','
COH_API void coh_csv_logger_defaults(coh_csv_logger_options *options, size_t size);
/* Writes a row for each epoch: its number from 0, and the results in the order of their names. */
COH_API coh_callback *coh_csv_logger_with(const char *path, const coh_csv_logger_options *options);

typedef struct coh_tensorboard_options {
    size_t size;
    int64_t histogram_freq; /* epochs between histograms of the weights; 0 for none */
    int64_t update_freq;    /* steps between logs of the running results; 0 for none */
} coh_tensorboard_options;
COH_API void coh_tensorboard_defaults(coh_tensorboard_options *options, size_t size);
/* Writes event files into the folder's train/ and validation/. A resumed run takes back what was
 * logged after its checkpoint, so no step appears twice. */
COH_API coh_callback *coh_tensorboard_with(const char *folder,
                                           const coh_tensorboard_options *options);

COH_END_DECLS

#ifndef __cplusplus
/* coh_early_stopping(.patience = 3, .restore_best_weights = true) */
#define coh_early_stopping(...)                                     \
    COH_CHECKED_("*e:" #__VA_ARGS__, NULL,                          \
                 COH_CALL(coh_early_stopping_with(COH_OPTIONS_OVER( \
                     coh_early_stopping_options, COH_EARLY_STOPPING_DEFAULTS, __VA_ARGS__))))
/* coh_reduce_on_plateau(.factor = 0.5, .patience = 2) */
#define coh_reduce_on_plateau(...)                            \
    COH_CHECKED_(                                             \
        "*e:" #__VA_ARGS__, NULL,                             \
        COH_CALL(coh_reduce_on_plateau_with(COH_OPTIONS_OVER( \
            coh_reduce_on_plateau_options, COH_REDUCE_ON_PLATEAU_DEFAULTS, __VA_ARGS__))))
/* coh_learning_rate_scheduler(function, .user = &settings) */
#define coh_learning_rate_scheduler(...) COH_LEARNING_RATE_SCHEDULER_(__VA_ARGS__, )
/* coh_save_best("best.keras", .monitor = "val_accuracy") */
#define coh_save_best(...) COH_CHECKED_("**e:" #__VA_ARGS__, NULL, COH_SAVE_BEST_(__VA_ARGS__, ))
/* coh_csv_logger("log.csv") */
#define coh_csv_logger(...) COH_CHECKED_("*x:" #__VA_ARGS__, NULL, COH_CSV_LOGGER_(__VA_ARGS__, ))
/* coh_tensorboard("logs/", .histogram_freq = 1) */
#define coh_tensorboard(...) COH_TENSORBOARD_(__VA_ARGS__, )

#define COH_LEARNING_RATE_SCHEDULER_(function, ...) \
    COH_CALL(coh_learning_rate_scheduler_with(      \
        function, COH_OPTIONS(coh_learning_rate_scheduler_options, __VA_ARGS__)))
#define COH_SAVE_BEST_(path, ...) \
    COH_CALL(coh_save_best_with(path, COH_OPTIONS(coh_save_best_options, __VA_ARGS__)))
#define COH_CSV_LOGGER_(path, ...) \
    COH_CALL(coh_csv_logger_with(  \
        path, COH_OPTIONS_OVER(coh_csv_logger_options, COH_CSV_LOGGER_DEFAULTS, __VA_ARGS__)))
#define COH_TENSORBOARD_(folder, ...) \
    COH_CALL(coh_tensorboard_with(folder, COH_OPTIONS(coh_tensorboard_options, __VA_ARGS__)))
#endif

#endif
