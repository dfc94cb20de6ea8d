/* Constraints on weights. Every optimizer applies them after its step. */
#ifndef COHORT_NN_CONSTRAINT_H
#define COHORT_NN_CONSTRAINT_H

#include "nn/config.h"

#include <cohort/layer.h>

void constraint_map(config *c, const char *key, coh_constraint *constraint);
/* Checks it against the variable. COH_UNCONSTRAINED does nothing. */
coh_status constraint_attach(coh_tensor variable, coh_constraint constraint);
/* Assigns the variable what its constraint, if it has one, makes of it. */
coh_status constraint_enforce(coh_tensor variable);

#endif
