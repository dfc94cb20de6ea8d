/* The datasets that the command line names. */
#ifndef COHORT_CLI_DATA_H
#define COHORT_CLI_DATA_H

#include "arguments.h"

#include <cohort/cohort.h>

/* "validation" if the data has a split that is held out, and otherwise NULL, which is all of it. */
const char *data_held_out_split(const char *path);

/* Batches of `rows` for the model, of the size and scale that the flags ask for. */
coh_dataset *data_batches(coh_dataset *rows, const coh_model *model, const arguments *args);
/* The batches of --data, in order, to evaluate or predict. */
coh_dataset *data_for_one_pass(const coh_model *model, const arguments *args);

#endif
