/* The check of graph/finite.h. A loop that stores a watched value tests it in passing, and raises
 * this worker's suspicion. The suspicions travel with a step's last transfers, and only if there is
 * one do the workers read their variables again. */
#ifndef COHORT_CPU_EXECUTOR_FINITE_H
#define COHORT_CPU_EXECUTOR_FINITE_H

#include "backend/cpu/passes/plan.h"

static inline _Atomic bool *own_suspicion(const plan *self) {
    const communicator *comm = self->graph->replica_group.comm;
    return &self->suspicions[comm ? comm->worker : 0];
}

/* Before the first task. */
void finite_check_begin(const plan *self);
/* Collective, once the variables have their new values. */
coh_status finite_check_end(const plan *self);

#endif
