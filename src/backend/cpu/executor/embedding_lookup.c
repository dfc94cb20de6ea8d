/* A look-up in a sharded embedding. The workers tell one another their ids, and each sends the rows
 * that it has to those who want them. They are then added up as they would be from a whole
 * embedding. */
#include "backend/cpu/executor/embedding.h"

#include "backend/cpu/kernels/row_prefetcher.h"

#include <string.h>

typedef struct lookup {
    int64_t all_count, own_first, own_count; /* of the ids */
    int64_t *ids;                            /* of all workers */
    int64_t *places;                         /* of this worker's ids in `rows` */
    float *outgoing, *incoming, *rows;
} lookup;

static lookup lay_out(const plan *self, const node *n, carver *room) {
    const communicator *comm = self->graph->replica_group.comm;
    const int64_t width = plan_node(self, n->inputs[0])->spec.shape.dims[1];
    lookup made = {.all_count = elements_before(self, n->inputs[1], comm->workers),
                   .own_first = elements_before(self, n->inputs[1], comm->worker)};
    made.own_count = elements_before(self, n->inputs[1], comm->worker + 1) - made.own_first;
    made.ids = carve(room, made.all_count, sizeof(int64_t));
    made.places = carve(room, made.own_count, sizeof(int64_t));
    made.outgoing = carve(room, (made.all_count - made.own_count) * width, sizeof(float));
    made.incoming = carve(room, made.own_count * width, sizeof(float));
    made.rows = carve(room, made.own_count * width, sizeof(float));
    return made;
}

size_t lookup_scratch(const plan *self, const node *n) {
    carver room = {0};
    lay_out(self, n, &room);
    return room.used;
}

/* Copies the shard's part of each row to `packed`, if that is set, and counts the floats. */
static int64_t pack(const embedding_shard *shard, const int64_t *ids, int64_t count,
                    float *packed) {
    row_prefetcher prefetcher = row_prefetcher_for(shard, 1, ids, sizeof *ids, packed ? count : 0);
    int64_t used = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!shard_has_row(shard, ids[i]))
            continue;
        row_prefetcher_advance(&prefetcher);
        const row_part held = shard_row_part(shard, ids[i]);
        if (packed)
            memcpy(packed + used, shard->arrays[0] + held.place,
                   (size_t)held.count * sizeof(float));
        used += held.count;
    }
    return used;
}

static void list_transfer(plan *self, int peer, bool sends, void *data, int64_t floats) {
    if (floats)
        self->bucket.items[self->bucket.count++] =
            (transfer){peer, sends, data, (size_t)floats * sizeof(float)};
}

/* Afterwards `incoming` has what each worker holds of this one's rows, in the workers' order. */
static coh_status trade_rows(plan *self, const node *n, const lookup *work) {
    const communicator *comm = self->graph->replica_group.comm;
    const embedding_shard own = embedding_shard_on(self, n, comm->worker);
    float *outgoing = work->outgoing, *incoming = work->incoming;
    for (int peer = 0; peer < comm->workers; peer++) {
        const bool is_own = peer == comm->worker;
        const embedding_shard theirs = embedding_shard_on(self, n, peer);
        const int64_t coming =
            pack(&theirs, work->ids + work->own_first, work->own_count, is_own ? incoming : NULL);
        if (!is_own) {
            const int64_t first = elements_before(self, n->inputs[1], peer);
            const int64_t going =
                pack(&own, work->ids + first, elements_before(self, n->inputs[1], peer + 1) - first,
                     outgoing);
            list_transfer(self, peer, false, incoming, coming);
            list_transfer(self, peer, true, outgoing, going);
            outgoing += going;
        }
        incoming += coming;
    }
    return embedding_exchange(self);
}

static void unpack(const plan *self, const node *n, const lookup *work) {
    const int64_t *ids = work->ids + work->own_first;
    const float *next = work->incoming;
    for (int64_t i = 0; i < work->own_count; i++)
        work->places[i] = -1;
    for (int peer = 0; peer < self->graph->replica_group.comm->workers; peer++) {
        const embedding_shard theirs = embedding_shard_on(self, n, peer);
        for (int64_t i = 0; i < work->own_count; i++) {
            if (!shard_has_row(&theirs, ids[i]))
                continue;
            const row_part held = shard_row_part(&theirs, ids[i]);
            memcpy(work->rows + i * theirs.width + held.column, next,
                   (size_t)held.count * sizeof(float));
            next += held.count;
            work->places[i] = i;
        }
    }
}

coh_status lookup_run(plan *self, const task *t, carver *room, bool has_failed) {
    const node *n = plan_node(self, t->kernel);
    const lookup work = lay_out(self, n, room);
    embedding_list_all_gather(self, n->inputs[1], work.ids);
    for (int64_t i = 0; has_failed && i < work.own_count; i++)
        work.ids[work.own_first + i] = -1;
    TRY(embedding_exchange(self));
    TRY(trade_rows(self, n, &work));
    if (has_failed)
        return COH_OK;
    unpack(self, n, &work);

    const part *all_rows = &self->parts[self->graph->replica_group.range.local];
    const coh_shape *ids = &plan_node(self, n->inputs[1])->spec.shape;
    const int64_t width = n->spec.shape.dims[n->spec.shape.rank - 1];
    const id_lists lists = {
        work.places, n->input_count > 2 ? (float *)part_data(self, n->inputs[2], all_rows) : NULL,
        part_count(self, t->kernel, all_rows) / width, ids->dims[ids->rank - 1]};
    ISA_PICK(self->set, embedding_rows)
        ->sum_rows(
            &(kernel_context){.set = self->set, .threads = self->threads},
            &(embedding_shard){
                {work.rows}, .rows = work.own_count, .width = width, .end = work.own_count * width},
            &lists, (float *)part_data(self, t->kernel, all_rows));
    return COH_OK;
}
