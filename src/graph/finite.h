/* Weights and moving statistics must stay finite. A back end checks their new values as it stores
 * them, and fails the run at its end. Updates are in place, so the variables keep the bad values.
 */
#ifndef COHORT_GRAPH_FINITE_H
#define COHORT_GRAPH_FINITE_H

#include "tensor/tensor.h"

/* In a trace, makes each run fail that leaves an infinity or NaN in this variable by assigning to
 * it. Outside one, fails now if there is such a value. Only float32 is checked. */
coh_status variable_expect_finite(coh_tensor variable);

coh_status fail_not_finite(const tensor *variable);

#endif
