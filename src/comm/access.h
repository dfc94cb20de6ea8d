/* Where a task listens, and whom it lets in. */
#ifndef COHORT_COMM_ACCESS_H
#define COHORT_COMM_ACCESS_H

#include "comm/resolvers/cluster.h"
#include "comm/socket.h"

typedef struct access_plan {
    char address[MAX_HOST]; /* numeric, with the port; empty for an evaluator, which only calls */
    bool ipv6, has_key;
    uint8_t key[KEY_BYTES];
} access_plan;

/* With neither a key nor the opt-out, a loopback cluster gets the user's key file, and any other is
 * refused. It waits up to `timeout` seconds for the task's own name, which a new pod gets a little
 * late. */
coh_status access_decide(const coh_cluster *cluster, double timeout, access_plan *plan);

#endif
