/* The processes that run one command together. Without a launcher there is just this one. */
#ifndef COHORT_CLI_CLUSTER_H
#define COHORT_CLI_CLUSTER_H

#include <cohort/cohort.h>

/* Makes this process work and fail on its own, whatever started it. */
void cluster_stay_out(void);
/* For a request that needs one answer and no MPI: ends every process but the launcher's first. */
void cluster_leave_to_first(void);

/* Joins the others, and gives the strategy over all of them. */
coh_strategy *cluster_join(int replicas, double timeout);

/* Whether this is the process that prints and writes. */
bool cluster_is_chief(void);

/* Fails on every process if `status` is a failure on any. One that has not joined yet does so now,
 * since the others are waiting for it. */
coh_status cluster_settle(coh_status status);
/* Sets the flag if any process has it set. Gives false if they cannot all be reached. */
bool cluster_vote(bool *flag);

/* Each worker's number, in order and owned by the scope; NULL on failure. */
const int64_t *cluster_gather(int64_t own);

#endif
