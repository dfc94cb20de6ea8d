#include "cluster.h"

#include "launcher.h"

#include <stdlib.h>
#include <string.h>

/* All processes, with a replica each. It depends on no flag that could be wrong, so through it they
 * can share an error in the command line, or in making the strategy that was asked for. */
static coh_strategy *everyone;
static bool has_called_roll;

static void call_roll(double timeout) {
    if (!has_called_roll)
        everyone = coh_keep(coh_multi_worker_strategy(.timeout = timeout));
    has_called_roll = true;
}

void cluster_stay_out(void) {
    everyone = coh_default_strategy();
    has_called_roll = true;
}

void cluster_leave_to_first(void) {
    if (launcher_rank() > 0)
        exit(EXIT_SUCCESS);
    cluster_stay_out();
}

coh_strategy *cluster_join(int replicas, double timeout) {
    call_roll(timeout);
    return everyone ? coh_multi_worker_strategy(.replicas = replicas, .timeout = timeout) : NULL;
}

bool cluster_is_chief(void) {
    /* Workers of different versions make no strategy, but they have learnt their numbers. */
    const char *device = everyone ? NULL : coh_device_name(0);
    return device ? strstr(device, "/task:0/") != NULL : coh_is_chief(everyone);
}

coh_status cluster_settle(coh_status status) {
    call_roll(0);
    return everyone ? coh_workers_settle(everyone, status) : coh_error_status();
}

bool cluster_vote(bool *flag) {
    return !everyone || coh_workers_any(everyone, flag) == COH_OK;
}

const int64_t *cluster_gather(int64_t own) {
    const coh_tensor row = coh_tensor_from(COH_INT64, COH_SHAPE(1), &own);
    return coh_data(coh_strategy_gather(everyone, coh_strategy_split_local(everyone, row), 0));
}
