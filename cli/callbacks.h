/* The flags for checkpoints, callbacks and logs. */
#ifndef COHORT_CLI_CALLBACKS_H
#define COHORT_CLI_CALLBACKS_H

#include "arguments.h"

#include <cohort/cohort.h>

/* Exits on flags that make no sense together. With --checkpoint-dir, signals interrupt the run from
 * here on. */
void callbacks_prepare(const arguments *args);

/* Collective. What --replicas says, or else the count that the checkpoints remember, if `workers`
 * can have it; -1 on failure. */
int callbacks_replicas(coh_strategy *workers, const arguments *args);

/* Collective. Sets `old_defaults`. */
coh_status callbacks_find_defaults(arguments *args);
/* NULL without --checkpoint-dir. */
coh_checkpoints *callbacks_checkpoints(const arguments *args);
/* The command's `own`, and then those of the flags. Valid until the next call. */
coh_callbacks callbacks_with_flags(coh_callbacks own, const arguments *args);

#endif
