/* The value of --class-weight. */
#ifndef COHORT_CLI_CLASS_WEIGHTS_H
#define COHORT_CLI_CLASS_WEIGHTS_H

#include <cohort/cohort.h>

/* `rows` are those to train on, not batched. Exits on wrong usage. The weights last until the next
 * call, or the end of the scope. */
coh_status class_weights_read(const char *text, coh_model *model, coh_dataset *rows,
                              coh_numbers *weights);

#endif
