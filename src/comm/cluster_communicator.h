/* Communicators over a cluster's endpoint, for synchronous training without MPI. */
#ifndef COHORT_COMM_CLUSTER_COMMUNICATOR_H
#define COHORT_COMM_CLUSTER_COMMUNICATOR_H

#include "comm/communicator.h"
#include "comm/endpoint.h"

/* Waits for the chief and all workers, unless this process has an open communicator to them
 * already. The caller owns both references. `communicator` is NULL if this task is the only one
 * that trains. */
coh_status cluster_communicator_open(const coh_cluster *cluster, double timeout,
                                     communicator **comm, endpoint **carrier);
/* How often a communicator has failed on this thread because a worker went away or came back. */
uint64_t cluster_communicator_losses(void);

#endif
