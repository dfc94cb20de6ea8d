#include "checkpoint/exchange.h"

#include "base/error.h"
#include "distribute/agreement.h"

#include <string.h>

const char *broadcast_bytes(coh_strategy *strategy, const char *bytes, size_t *size) {
    communicator *comm = strategy->replica_group.comm;
    const int64_t *sizes = workers_all_gather(
        strategy, "the broadcast of a checkpoint's description", &(int64_t){(int64_t)*size}, 1);
    if (!sizes)
        return NULL;
    *size = (size_t)sizes[0];
    storage *copy = scope_adopt(storage_new(*size < SIZE_MAX ? *size + 1 : *size));
    if (communicator_all_reduce_status(comm, copy ? COH_OK : COH_ERROR_MEMORY) != COH_OK || !copy)
        return NULL;
    ((char *)copy->data)[*size] = '\0';
    if (coh_is_chief(strategy) && *size)
        memcpy(copy->data, bytes, *size);
    const coh_status status = comm ? communicator_broadcast(comm, copy->data, *size) : COH_OK;
    communicator_release_buffer(comm, coh_object_keep(copy));
    return status == COH_OK ? copy->data : NULL;
}

coh_status send_or_receive(communicator *comm, int peer, bool sends, void *data, size_t bytes) {
    TRY(communicator_start(comm, &(transfer){peer, sends, data, bytes}, 1));
    return communicator_wait(comm, comm->last_ticket);
}

const extent *all_gather_extents(coh_strategy *strategy, const extent *own, size_t count) {
    _Static_assert(sizeof(extent) == 2 * sizeof(int64_t), "an extent travels as two numbers");
    return (const extent *)workers_all_gather(strategy, "the broadcast of a checkpoint's ranges",
                                              (const int64_t *)own, (int)(2 * count));
}
