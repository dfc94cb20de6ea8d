/* Random rows that a model can train on. */
#ifndef COHORT_CLI_RANDOM_DATA_H
#define COHORT_CLI_RANDOM_DATA_H

#include <cohort/cohort.h>

/* Float inputs are uniform around zero, over a range of `spread`. Inputs that an embedding looks up
 * are ids. Targets are classes for a sparse cross-entropy, and otherwise between 0 and 1. */
coh_dataset *random_data(const coh_model *model, int64_t rows, double spread);

#endif
