/* Where the trained model goes. */
#ifndef COHORT_CLI_TRAINED_H
#define COHORT_CLI_TRAINED_H

#include "arguments.h"

#include <cohort/cohort.h>

/* Saves it to --output. Without that flag, or if that fails, it goes to a new file in the current
 * folder, or else in the temporary one, and the file's name is printed. All workers call this. */
coh_status trained_save(coh_model *model, const arguments *args);

#endif
