/* Sums between workers whose devices cannot reach each other. Each worker adds up one shard, in the
 * workers' order, so all get the same bits. */
#include "backend/pjrt/transfer.h"

#include <string.h>

#define ADD_TO(type, total, terms, bytes)               \
    for (size_t i = 0; i < (bytes) / sizeof(type); i++) \
    ((type *)(total))[i] += ((const type *)(terms))[i]

static void add_to(coh_dtype dtype, void *total, const void *terms, size_t bytes) {
    if (dtype == COH_FLOAT32)
        ADD_TO(float, total, terms, bytes);
    else if (dtype == COH_FLOAT64)
        ADD_TO(double, total, terms, bytes);
    else if (dtype == COH_INT32)
        ADD_TO(uint32_t, total, terms, bytes);
    else if (dtype == COH_INT64)
        ADD_TO(uint64_t, total, terms, bytes);
    else
        ADD_TO(uint8_t, total, terms, bytes);
}

/* `shards` has room for this worker's shard from every worker. */
static coh_status sum_in_place(communicator *comm, const coh_spec *spec, char *whole,
                               char *shards) {
    const size_t item = coh_dtype_size(spec->dtype);
    size_t *offsets = comm->offsets;
    for (int worker = 0; worker <= comm->workers; worker++)
        offsets[worker] = shard_start_of(comm, shape_count(&spec->shape), worker) * item;
    char *own = whole + offsets[comm->worker];
    const size_t bytes = offsets[comm->worker + 1] - offsets[comm->worker];
    size_t count = 0;
    for (int peer = 0; peer < comm->workers; peer++) {
        const size_t theirs = offsets[peer + 1] - offsets[peer];
        if (peer != comm->worker && bytes)
            comm->transfers[count++] = (transfer){peer, false, shards + peer * bytes, bytes};
        if (peer != comm->worker && theirs)
            comm->transfers[count++] = (transfer){peer, true, whole + offsets[peer], theirs};
    }
    TRY(communicator_start(comm, comm->transfers, count));
    memcpy(shards + comm->worker * bytes, own, bytes);
    TRY(communicator_wait(comm, comm->last_ticket));
    memcpy(own, shards, bytes);
    for (int worker = 1; worker < comm->workers; worker++)
        add_to(spec->dtype, own, shards + worker * bytes, bytes);
    return communicator_all_gather(comm, whole, offsets);
}

coh_status sum_over_workers(const graph *source, const coh_spec *spec, const device_buffers *own,
                            device_buffers **sum) {
    communicator *comm = source->replica_group.comm;
    const int64_t count = shape_count(&spec->shape);
    const size_t item = coh_dtype_size(spec->dtype);
    const int64_t shard =
        shard_start_of(comm, count, comm->worker + 1) - shard_start_of(comm, count, comm->worker);
    storage *room = storage_new((count + shard * comm->workers) * item);
    coh_status status = room ? pjrt_download(own->parts[0], room->data) : COH_ERROR_MEMORY;
    status = communicator_all_reduce_status(comm, status);
    if (status == COH_OK && room)
        status = sum_in_place(comm, spec, room->data, (char *)room->data + count * item);
    *sum =
        status == COH_OK && room ? device_buffers_copies(group_of(source), spec, room->data) : NULL;
    communicator_release_buffer(comm, room);
    return *sum ? COH_OK : error_pending();
}
