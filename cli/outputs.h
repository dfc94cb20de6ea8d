/* The files that a command is about to write. */
#ifndef COHORT_CLI_OUTPUTS_H
#define COHORT_CLI_OUTPUTS_H

#include "arguments.h"

bool output_ends_with(const char *path, const char *suffix);

/* Fails before the work starts if --output or --history cannot be written, and exits if one would
 * destroy an input or the other. Only a trained model may take the place of its own file. In a
 * cluster, the chief checks for all. */
coh_status outputs_check(const arguments *args);

#endif
