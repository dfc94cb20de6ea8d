#include "backend/cpu/executor/exchange.h"

#include "backend/cpu/kernels/replica_tree.h"
#include "base/error.h"
#include "graph/embedding.h"

/* Values are gathered into one message up to this size. */
enum { BUCKET_BYTES = 1 << 16 };

coh_status exchange_reserve(plan *self) {
    const communicator *comm = self->graph->replica_group.comm;
    size_t most = comm ? (size_t)(TERM_INPUTS + 1) * 2 * comm->workers : 0; /* ids, suspicions */
    for (int i = 0; comm && i < graph_size(self->graph); i++) {
        if (node_kind(plan_node(self, i)) == OP_ALL_REDUCE)
            most += self->subtrees.count + (size_t)self->own_subtrees * comm->workers;
        most += self->values[i].is_gathered ? 2 * comm->workers : 0;
    }
    return memory_reserve(&self->bucket.items, &self->bucket.capacity, most, sizeof(transfer));
}

/* The elements of a sum that a worker finishes. All finish a small sum, to save an all-gather. */
static element_range finished_by(const plan *self, int sum, int worker) {
    const int64_t count = shape_count(&plan_node(self, sum)->spec.shape);
    if (!self->graph->replica_group.comm || count <= SHARDED_ABOVE)
        return (element_range){0, count};
    return elements_on(self, sum, worker);
}

static int own_number(const plan *self) {
    return self->graph->replica_group.comm ? self->graph->replica_group.comm->worker : 0;
}

int64_t exchange_elements(const plan *self, int sum) {
    const element_range own = finished_by(self, sum, own_number(self));
    return self->own_subtrees * shape_count(&plan_node(self, sum)->spec.shape) +
           ((int64_t)self->subtrees.count - self->own_subtrees) * (own.end - own.first);
}

int exchange_summands(const plan *self, int sum) {
    const coh_spec *spec = &plan_node(self, sum)->spec;
    const int64_t count = shape_count(&spec->shape);
    const element_range own = finished_by(self, sum, own_number(self));
    const char *data = self->values[sum].data;
    int64_t next_own = own.first, next_other = self->own_subtrees * count;
    for (size_t i = 0; data && i < self->subtrees.count; i++) {
        const subtree *branch = &self->subtrees.items[i];
        const bool is_own = branch->worker == own_number(self);
        /* The joins that follow the branch's last replica, less those inside the branch. */
        self->summands[i] =
            (summand){data + (is_own ? next_own : next_other) * coh_dtype_size(spec->dtype),
                      replica_tree_joins(branch->first + branch->replicas - 1,
                                         self->graph->replica_group.range.replicas) -
                          replica_tree_joins(branch->replicas - 1, branch->replicas)};
        next_own += is_own ? count : 0;
        next_other += is_own ? 0 : own.end - own.first;
    }
    return (int)self->subtrees.count;
}

static void add_transfer(plan *self, int peer, bool sends, const char *data, size_t bytes) {
    if (bytes)
        self->bucket.items[self->bucket.count++] = (transfer){peer, sends, (char *)data, bytes};
}

static void add_subtrees(plan *self, int sum) {
    const communicator *comm = self->graph->replica_group.comm;
    const int64_t item = (int64_t)coh_dtype_size(plan_node(self, sum)->spec.dtype);
    const element_range own = finished_by(self, sum, comm->worker);
    const int count = exchange_summands(self, sum);
    for (int i = 0; i < count; i++) {
        const int holder = self->subtrees.items[i].worker;
        const char *values = self->summands[i].values;
        if (holder != comm->worker)
            add_transfer(self, holder, false, values, (own.end - own.first) * item);
        for (int distance = 1; holder == comm->worker && distance < comm->workers; distance++) {
            const int peer = (comm->worker + distance) % comm->workers;
            const element_range theirs = finished_by(self, sum, peer);
            add_transfer(self, peer, true, values + (theirs.first - own.first) * item,
                         (theirs.end - theirs.first) * item);
        }
    }
}

static void add_shards(plan *self, int index, size_t item) {
    const communicator *comm = self->graph->replica_group.comm;
    comm->offsets[0] = 0;
    for (int worker = 0; worker < comm->workers; worker++)
        comm->offsets[worker + 1] = elements_on(self, index, worker).end * item;
    self->bucket.count += communicator_list_all_gather(
        comm, self->values[index].data, comm->offsets, self->bucket.items + self->bucket.count);
}

coh_status exchange_flush(plan *self) {
    const size_t count = self->bucket.count;
    if (self->bucket_bytes == 0)
        return COH_OK;
    self->bucket.count = self->bucket_bytes = 0;
    return communicator_start(self->graph->replica_group.comm, self->bucket.items, count);
}

static void add_value(plan *self, int index) {
    communicator *comm = self->graph->replica_group.comm;
    const node *n = plan_node(self, index);
    value *v = &self->values[index];
    const int64_t count = shape_count(&n->spec.shape);
    const size_t item = coh_dtype_size(n->spec.dtype);
    if (count == 0 || v->place == PLACE_NOWHERE ||
        (node_kind(n) != OP_ALL_REDUCE && !v->is_gathered))
        return;
    if (v->is_gathered)
        add_shards(self, index, item);
    else
        add_subtrees(self, index);
    self->bucket_bytes += count * item;
    v->ticket = comm->last_ticket + 1;
}

coh_status exchange_after(plan *self, const task *t) {
    if (t->kernel != NONE)
        add_value(self, t->streamed != NONE ? t->streamed : t->kernel);
    for (size_t i = 0; i < t->members.count; i++)
        add_value(self, t->members.items[i]);
    /* The verdict's barrier takes the next ticket, so the bucket must have had it. */
    const bool is_due = self->bucket_bytes >= BUCKET_BYTES || self->step == self->verdict_step;
    return is_due ? exchange_flush(self) : COH_OK;
}

coh_status exchange_before(plan *self, const task *t) {
    communicator *comm = self->graph->replica_group.comm;
    uint64_t latest = 0;
    for (size_t i = 0; i < t->reads.count; i++) {
        value *v = &self->values[t->reads.items[i]];
        latest = v->ticket > latest ? v->ticket : latest;
        v->ticket = 0;
    }
    if (latest > comm->last_ticket)
        TRY(exchange_flush(self));
    return latest ? communicator_wait(comm, latest) : COH_OK;
}

static void add_suspicions(plan *self) {
    const communicator *comm = self->graph->replica_group.comm;
    for (int worker = 0; worker <= comm->workers; worker++)
        comm->offsets[worker] = worker * sizeof *self->suspicions;
    self->bucket.count +=
        communicator_list_all_gather(comm, self->suspicion_storage->data, comm->offsets,
                                     self->bucket.items + self->bucket.count);
    self->bucket_bytes += comm->offsets[comm->workers];
}

coh_status exchange_finish(plan *self) {
    if (self->watches_variables)
        add_suspicions(self);
    TRY(exchange_flush(self));
    return communicator_wait(self->graph->replica_group.comm,
                             self->graph->replica_group.comm->last_ticket);
}
