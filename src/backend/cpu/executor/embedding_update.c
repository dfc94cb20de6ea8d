/* An update of the rows that a batch names. Each worker gets the ids and the outputs' gradients of
 * the whole batch, and adds up those of its own rows in the batch's order. So neither the split nor
 * the threads change a bit. */
#include "backend/cpu/executor/embedding.h"

#include "backend/cpu/executor/finite.h"

#include <string.h>

/* Finds the rows that occur, and fused loops the uses of each. */
typedef struct grouping {
    touched_row *rows;
    row_use *uses;
    int32_t *slots; /* a hash table of places in `rows`, or -1 */
    int32_t row_count, use_count;
    int bits;
} grouping;

static int worker_count(const plan *self) {
    return self->graph->replica_group.comm ? self->graph->replica_group.comm->workers : 1;
}

static const int *first_term(const node *n) {
    return n->inputs + embedding_operands(n) + UPDATE_FIRST_TERM;
}

static int64_t id_count(const plan *self, const node *n) {
    int64_t count = 0;
    for (const int *term = first_term(n); term < n->inputs + n->input_count; term += TERM_INPUTS)
        count += elements_before(self, term[TERM_IDS], worker_count(self));
    return count;
}

static grouping lay_out(const plan *self, const node *n, carver *room, kernel_context *context) {
    const int64_t width = plan_node(self, n->inputs[0])->spec.shape.dims[1];
    const int64_t count = id_count(self, n);
    grouping made = {.bits = 4};
    while (INT64_C(1) << made.bits < 3 * count)
        made.bits++;
    *context = (kernel_context){.set = self->set, .threads = self->threads};
    context->scratch = carve(room, self->threads * row_update_floats(width), sizeof(float));
    made.rows = carve(room, count, sizeof *made.rows);
    made.uses = carve(room, count, sizeof *made.uses);
    made.slots = carve(room, INT64_C(1) << made.bits, sizeof *made.slots);
    return made;
}

/* Room for one input of a term from all workers. NULL if there is no such input or no need. */
static void *room_for_all(const plan *self, const int *term, int which, carver *room) {
    const coh_dtype dtype = plan_node(self, term[which])->spec.dtype;
    if (!self->graph->replica_group.comm || (which == TERM_WEIGHTS && dtype != COH_FLOAT32))
        return NULL;
    return carve(room, elements_before(self, term[which], worker_count(self)),
                 coh_dtype_size(dtype));
}

size_t update_scratch(const plan *self, const node *n) {
    carver room = {0};
    kernel_context context;
    lay_out(self, n, &room, &context);
    for (const int *term = first_term(n); term < n->inputs + n->input_count; term += TERM_INPUTS)
        for (int which = 0; which < TERM_INPUTS; which++)
            room_for_all(self, term, which, &room);
    return room.used;
}

static inline size_t home_of(const grouping *self, int64_t id) {
    return (uint64_t)id * UINT64_C(0x9e3779b97f4a7c15) >> (64 - self->bits);
}

static inline void add_use(grouping *self, int64_t id, row_use use) {
    const int32_t added = self->use_count++;
    self->uses[added] = use;
    size_t at = home_of(self, id);
    for (; self->slots[at] >= 0; at = (at + 1) & (((size_t)1 << self->bits) - 1)) {
        touched_row *row = &self->rows[self->slots[at]];
        if (row->id == id) {
            self->uses[row->last_use].next = added;
            row->last_use = added;
            return;
        }
    }
    self->slots[at] = self->row_count;
    self->rows[self->row_count++] = (touched_row){id, added, added};
}

static void add_uses(grouping *self, const embedding_shard *embedding, const id_lists *lists,
                     const float *gradients) {
    enum { AHEAD = 16 };
    const int64_t total = lists->count * lists->length;
    grouping own = *self;
    for (int64_t list = 0, at = 0; list < lists->count; list++) {
        for (const int64_t end = at + lists->length; at < end; at++) {
            if (at + AHEAD < total)
                __builtin_prefetch(&own.slots[home_of(&own, lists->ids[at + AHEAD])]);
            if (shard_has_row(embedding, lists->ids[at]))
                add_use(&own, lists->ids[at],
                        (row_use){gradients + list * embedding->width,
                                  lists->weights ? lists->weights[at] : 1, -1});
        }
    }
    *self = own;
}

static coh_status add_term(plan *self, const int *term, const embedding_shard *embedding,
                           carver *room, grouping *found) {
    const void *all[TERM_INPUTS];
    for (int which = 0; which < TERM_INPUTS; which++) {
        void *shared = room_for_all(self, term, which, room);
        if (shared)
            embedding_list_all_gather(self, term[which], shared);
        all[which] = shared ? shared : part_data(self, term[which], self->parts);
    }
    if (self->graph->replica_group.comm)
        TRY(embedding_exchange(self));
    const coh_shape *ids = &plan_node(self, term[TERM_IDS])->spec.shape;
    const bool has_weights = plan_node(self, term[TERM_WEIGHTS])->spec.dtype == COH_FLOAT32;
    const id_lists lists = {all[TERM_IDS], has_weights ? all[TERM_WEIGHTS] : NULL,
                            elements_before(self, term[TERM_UPSTREAM], worker_count(self)) /
                                embedding->width,
                            ids->dims[ids->rank - 1]};
    add_uses(found, embedding, &lists, all[TERM_UPSTREAM]);
    return COH_OK;
}

coh_status update_run(plan *self, const task *t, carver *room) {
    const node *n = plan_node(self, t->kernel);
    const communicator *comm = self->graph->replica_group.comm;
    const int *settings = n->inputs + embedding_operands(n);
    if (id_count(self, n) > INT32_MAX)
        return coh_fail(COH_ERROR_ARGUMENT, "a batch has over 2^31 ids for '%s'; make it smaller",
                        plan_node(self, n->inputs[0])->variable->name);
    kernel_context context;
    grouping found = lay_out(self, n, room, &context);
    memset(found.slots, -1, sizeof *found.slots << found.bits);
    row_update update = {embedding_shard_on(self, n, comm ? comm->worker : 0), .rows = found.rows,
                         .uses = found.uses};
    for (const int *term = first_term(n); term < n->inputs + n->input_count; term += TERM_INPUTS)
        TRY(add_term(self, term, &update.embedding, room, &found));
    update.row_count = found.row_count;
    memcpy(&update.rule, part_data(self, settings[UPDATE_RULE], self->parts), sizeof update.rule);
    memcpy(&update.step_size, part_data(self, settings[UPDATE_STEP_SIZE], self->parts),
           sizeof update.step_size);
    if (!ISA_PICK(self->set, embedding_rows)->update_rows(&context, &update))
        *own_suspicion(self) = true;
    return COH_OK;
}
