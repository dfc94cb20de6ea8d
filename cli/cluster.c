#include "cluster.h"

#include "launcher.h"

#include <stdlib.h>
#include <string.h>

/* All processes, with a replica each. It depends on no flag that could be wrong, so through it they
 * can share an error in the command line, or in making the strategy that was asked for. */
static coh_strategy *everyone;
static bool has_called_roll, is_apart;

void cluster_stand_apart(coh_strategy *tasks) {
    if (everyone && coh_strategy_cluster(everyone))
        coh_release(everyone);
    everyone = tasks ? coh_keep(tasks) : coh_default_strategy();
    has_called_roll = is_apart = true;
}

bool cluster_speaks(void) {
    return is_apart || cluster_is_chief();
}

static void call_roll(double timeout) {
    /* No launcher would end the others' wait, and each task sees a wrong flag for itself. */
    if (!has_called_roll && coh_has_tf_config() && launcher_processes() == 1)
        cluster_stand_apart(NULL);
    if (!has_called_roll)
        everyone = coh_keep(coh_multi_worker_strategy(.timeout = timeout));
    has_called_roll = true;
}

coh_strategy *cluster_everyone(double timeout) {
    call_roll(timeout);
    return everyone;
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

coh_strategy *cluster_join(coh_strategy *(*make)(const coh_strategy_options *options),
                           coh_strategy_options options) {
    call_roll(options.timeout);
    return everyone ? make(&options) : NULL;
}

typedef struct job {
    coh_status (*run)(void *user);
    void *user;
} job;

/* The last barrier belongs to the attempt, since a task may be lost there too. */
static coh_status attempt(void *pointer) {
    const job *work = pointer;
    coh_status status = work->run(work->user);
    if (is_apart) {
        status = cluster_settle(status);
        cluster_stand_apart(NULL);
    }
    return status;
}

coh_status cluster_run(coh_status (*run)(void *user), void *user) {
    return coh_run_restartable(attempt, &(job){run, user});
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
