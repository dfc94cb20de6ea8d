/* The TPU strategy: a multi-worker strategy over a slice's hosts and cores. */
#include "base/error.h"
#include "base/notice.h"
#include "comm/mpi/communicator.h"
#include "distribute/strategy.h"
#include "runtime/device.h"

static coh_status choose_devices(coh_strategy_options *options) {
    device_type type = DEVICE_TPU;
    if (!options->devices) {
        TRY(device_type_in_use(&type));
    } else if (!device_type_is_named(options->devices, &type) &&
               device_type_in_name(options->devices) == DEVICE_TPU) {
        return COH_OK; /* cores that are picked by name stay what they are, real or rehearsed */
    } else if (!device_type_is_named(options->devices, &type) ||
               (type != DEVICE_TPU && type != DEVICE_XLA_CPU)) {
        return coh_fail(COH_ERROR_ARGUMENT,
                        "the TPU strategy runs on tpu, or on xla-cpu to rehearse, not on '%.100s'",
                        options->devices);
    }
    if (options->devices || type != DEVICE_TPU)
        device_type_rehearse_tpu(type == DEVICE_XLA_CPU);
    options->devices = device_type_name(DEVICE_TPU);
    return COH_OK;
}

static coh_status choose_hosts(coh_strategy_options *options) {
    if (!options->cluster && !mpi_launched_with_others()) {
        options->cluster = coh_tpu_cluster(NULL);
        if (!options->cluster)
            return error_pending();
    }
    if (options->cluster && coh_cluster_task_count(options->cluster, COH_TASK_WORKER) +
                                    coh_cluster_task_count(options->cluster, COH_TASK_CHIEF) ==
                                1)
        options->cluster = NULL;
    return COH_OK;
}

coh_strategy *coh_tpu_strategy_with(const coh_strategy_options *given) {
    coh_strategy_options options = strategy_complete_options(given);
    /* A cluster that could not be resolved looks like one that was left out. */
    if (coh_error_status() != COH_OK || choose_devices(&options) != COH_OK ||
        choose_hosts(&options) != COH_OK)
        return NULL;
    /* A host without chips says so at once, and does not first wait for the others. */
    if (options.cluster && !device_type_is_virtual(DEVICE_TPU) &&
        pjrt_find_hardware(PLATFORM_TPU) != COH_OK)
        return NULL;
    coh_strategy *strategy = coh_multi_worker_strategy_with(&options);
    if (!strategy)
        return NULL;
    if (strategy->topology.is_rehearsal)
        notice_send("this is a rehearsal: XLA's CPU plugin stands in for %d TPU core%s",
                    strategy->topology.cores, strategy->topology.cores == 1 ? "" : "s");
    return strategy;
}

const coh_tpu_topology *coh_tpu_topology_of(const coh_strategy *strategy) {
    if (strategy && strategy->topology.cores)
        return &strategy->topology;
    if (strategy_replica_group(strategy))
        coh_fail(COH_ERROR_ARGUMENT, "this strategy is not on a TPU");
    return NULL;
}
