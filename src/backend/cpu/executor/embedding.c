#include "backend/cpu/executor/embedding.h"

#include "backend/cpu/executor/exchange.h"
#include "base/integers.h"
#include "graph/remote.h"
#include "tensor/resident.h"

#include <string.h>

static bool is_split(const plan *self, const node *n) {
    const tensor *embedding = plan_node(self, n->inputs[0])->variable;
    return embedding && embedding->shards;
}

bool is_embedding_task(const plan *self, const task *t) {
    const node *n = t->kernel == NONE ? NULL : plan_node(self, t->kernel);
    return n && (n->is_effect || (node_kind(n) == OP_LOOKUP && is_split(self, n)));
}

size_t embedding_task_scratch(const plan *self, const task *t) {
    const node *n = plan_node(self, t->kernel);
    return n->is_effect ? update_scratch(self, n) : lookup_scratch(self, n);
}

coh_status embedding_task_run(plan *self, const task *t, char *arena, bool has_failed) {
    const time_span span = time_span_begin();
    carver room = {0};
    room.memory = arena + t->scratch_offset;
    TRY(self->graph->replica_group.comm ? exchange_flush(self) : COH_OK);
    TRY(plan_node(self, t->kernel)->is_effect ? update_run(self, t, &room)
                                              : lookup_run(self, t, &room, has_failed));
    if (span.line)
        task_report(self, t, NULL, 0, &span);
    return COH_OK;
}

coh_status embedding_task_fetch(const plan *self, const task *t) {
    const remote_variables *remote = self->graph->replica_group.remote;
    const node *n =
        remote && remote->pull_rows && t->kernel != NONE ? plan_node(self, t->kernel) : NULL;
    if (!n || node_kind(n) != OP_LOOKUP || !plan_node(self, n->inputs[0])->variable)
        return COH_OK;
    return remote->pull_rows(remote->user, plan_node(self, n->inputs[0])->variable,
                             (const int64_t *)part_data(self, n->inputs[1], self->parts),
                             elements_before(self, n->inputs[1], 1));
}

/* Whoever else holds the storage, such as a checkpoint that is being written, keeps the old. */
static coh_status make_writable(tensor *variable, value *leaf) {
    TRY(variable_leave_devices(variable));
    if (!storage_is_writable(variable->storage)) {
        storage *copy = storage_successor(variable->storage);
        if (!copy)
            return COH_ERROR_MEMORY;
        memcpy(copy->data, variable->storage->data, copy->bytes);
        coh_object_release(variable->storage);
        variable->storage = copy;
    }
    leaf->storage = variable->storage;
    leaf->data = variable->storage->data;
    return COH_OK;
}

coh_status embeddings_make_writable(const plan *self) {
    for (size_t step = self->tasks.count; step-- > 0;) {
        const int kernel = self->tasks.items[step].kernel;
        const node *n = kernel == NONE ? NULL : plan_node(self, kernel);
        for (int k = 0; n && n->is_effect && k < embedding_operands(n); k++)
            TRY(make_writable(plan_node(self, n->inputs[k])->variable,
                              &self->values[n->inputs[k]]));
    }
    return COH_OK;
}

void *carve(carver *self, int64_t count, size_t size) {
    char *piece = self->memory ? self->memory + self->used : NULL;
    self->used += (size_t)round_up(count * (int64_t)size, BULK_ALIGNMENT);
    return piece;
}

embedding_shard embedding_shard_on(const plan *self, const node *n, int worker) {
    const coh_shape *shape = &plan_node(self, n->inputs[0])->spec.shape;
    const element_range held = is_split(self, n) ? elements_on(self, n->inputs[0], worker)
                                                 : (element_range){0, shape_count(shape)};
    embedding_shard shard = {{NULL}, shape->dims[0], shape->dims[1], held.first, held.end};
    for (int k = 0; k < embedding_operands(n); k++)
        shard.arrays[k] = (float *)self->values[n->inputs[k]].data;
    return shard;
}

int64_t elements_before(const plan *self, int index, int worker) {
    const replica_group *all = &self->graph->replica_group;
    const coh_shape *shape = &plan_node(self, index)->spec.shape;
    const int replicas =
        first_replica_of(all->range.replicas, all->comm ? all->comm->workers : 1, worker);
    return shape_count(shape) * (shape_batch_axes(shape) ? sum_of(self->rows, replicas) : replicas);
}

void embedding_list_all_gather(plan *self, int index, void *all) {
    communicator *comm = self->graph->replica_group.comm;
    const size_t item = coh_dtype_size(plan_node(self, index)->spec.dtype);
    for (int worker = 0; worker <= comm->workers; worker++)
        comm->offsets[worker] = (size_t)elements_before(self, index, worker) * item;
    const size_t *own = comm->offsets + comm->worker;
    if (own[1] > own[0])
        memcpy((char *)all + own[0], part_data(self, index, self->parts), own[1] - own[0]);
    self->bucket.count += communicator_list_all_gather(comm, all, comm->offsets,
                                                       self->bucket.items + self->bucket.count);
}

coh_status embedding_exchange(plan *self) {
    communicator *comm = self->graph->replica_group.comm;
    const size_t count = self->bucket.count;
    self->bucket.count = 0;
    TRY(communicator_start(comm, self->bucket.items, count));
    return communicator_wait(comm, comm->last_ticket);
}
