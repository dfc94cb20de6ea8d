/* The running losses and metrics of a step, under the names that Keras logs them by. */
#ifndef COHORT_TRAIN_RESULTS_H
#define COHORT_TRAIN_RESULTS_H

#include "nn/metrics/metric.h"
#include "train/compile.h"

typedef struct result {
    char *name;
    int output;               /* negative for the whole loss */
    const coh_metric *metric; /* NULL for a loss */
    const coh_model *model;   /* which holds the results */
    bool weighted;
    tally sums;
} result;

/* Zero is the empty list. */
typedef LIST(result) results;

/* Borrows the settings' metrics. */
coh_status results_init(results *self, const coh_model *model, const compile_settings *settings);
void results_free(results *self);

/* Inside a replica. `loss` is the global batch's, and `output_parts` are this replica's parts of
 * the outputs' losses. `rows` is any tensor with the batch's rows. */
coh_status results_update(results *self, coh_tensor loss, const coh_tensor *output_parts,
                          const samples *outputs, coh_tensor rows);
coh_status results_reset(results *self);
coh_status results_log(const results *self, const char *prefix, coh_logs *logs);

#endif
