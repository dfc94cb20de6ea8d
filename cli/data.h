/* The datasets that the command line names. */
#ifndef COHORT_CLI_DATA_H
#define COHORT_CLI_DATA_H

#include "arguments.h"

#include <cohort/cohort.h>

/* Data on its way to a model. */
typedef struct feed {
    const char *path;
    coh_table *table;
    coh_dataset *rows, *batches;
    coh_dataset *validation; /* batches, or NULL */
} feed;

/* Finds or downloads a data set that is given by name, and gives the path to open. */
const char *data_locate(const arguments *args, const char *path);
/* Opens it as the flags say. `split` may be NULL. */
coh_table *data_open(const arguments *args, const char *path, const char *split, bool mixes);

coh_missing data_missing(const arguments *args);

coh_status data_open_for_training(const arguments *args, feed *data);
/* Whether only training rows can validate: no flag names others, and the data has no held-out
 * split, or just one for testing. */
bool data_needs_own_split(const arguments *args, const feed *data);
/* Whether the last rows are held out, in place of random ones. */
bool data_keeps_order(const arguments *args);
/* Its rows, unless they are set: shuffled as the flags say, and those to validate on. */
coh_status data_for_training(coh_model *model, const arguments *args, feed *data);
/* The rows of --data in order, to evaluate or predict. */
coh_status data_for_one_pass(coh_model *model, const arguments *args, coh_purpose purpose,
                             feed *data);

#endif
