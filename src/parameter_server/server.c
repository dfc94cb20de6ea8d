/* A parameter server: it holds pieces of variables, and applies each step to them once. */
#include "base/error.h"
#include "base/integers.h"
#include "nn/constraint.h"
#include "parameter_server/member.h"
#include "parameter_server/rows.h"
#include "tensor/tensor.h"

#include <cohort/ops.h>

#include <math.h>

/* How far a step's number may be ahead of the count of those applied. */
static const int64_t FURTHEST_AHEAD = INT64_C(1) << 28;

/* A worker waits for each answer, so only a few that it has given up can be under way. */
enum { UNREAD_ANSWERS = 4, UNREAD_SLACK = 64 << 20 };

typedef struct server server;

/* A routine's updates, on this server's pieces. */
typedef struct applier {
    server *owner;
    const routine *routine;
    coh_function *function;
    bool takes_rows;    /* of the embeddings that travel by row, ids and gradients */
    int gradient_count; /* the function's inputs */
    int assigned_count; /* pieces */
    size_t bytes;       /* of a push, without its lists of rows */
} applier;

struct server {
    member base;
    int index;
    coh_scope server_state; /* owns the next three, which are made anew if `scheduled` changes */
    coh_tensor *variables;  /* for each of the job's pieces that is here */
    coh_optimizer *optimizers[MAX_OPTIMIZERS];
    applier *appliers; /* two for each routine, of which the second takes rows */
    bool is_built;
    uint64_t scheduled;
    coh_tensor *scratch; /* with room for the largest push */
    LIST(uint64_t) seen; /* a bit for each step of the era */
    int64_t applied;
    LIST(chunk) chunks;
    row_bytes rows;     /* of an answer */
    size_t most_unread; /* bytes of one worker's answers */
};

static coh_tensor *variable_of(const server *self, const piece *part) {
    return &self->variables[part - self->base.job->pieces.items];
}

/* Setting up */

static coh_shape shape_of(const job *work, const piece *part) {
    const shared *whole = &work->shared.items[part->shared];
    return part->rows == whole->rows ? whole->spec.shape : COH_SHAPE(part->rows, whole->width);
}

static coh_status build_optimizer(server *self, int number) {
    job *work = self->base.job;
    const coh_optimizer *model = work->optimizers.items[number];
    optimizer_options options = model->options;
    if (!options.common.gradient_accumulation_steps) /* then the workers have clipped */
        options.common.clipnorm = options.common.global_clipnorm = options.common.clipvalue = 0;
    if (!(self->scheduled >> number & 1))
        options.common.schedule = NULL;
    coh_optimizer *own = self->optimizers[number] = optimizer_new(model->kind, &options);
    int count = 0;
    for (size_t i = 0; i < model->weights.count; i++) {
        const int weight = job_add_variable(work, model->weights.items[i]);
        FOR_PIECES(part, work, weight, self->index) {
            self->scratch[count++] = *variable_of(self, part);
        }
    }
    return coh_optimizer_build(own, self->scratch, count);
}

static coh_tensor find_state(const server *self, const piece *part) {
    const job *work = self->base.job;
    const shared *state = &work->shared.items[part->shared];
    const coh_optimizer *optimizer = self->optimizers[state->optimizer];
    if (state->weight < 0)
        return (coh_tensor[]){optimizer->steps, optimizer->rate, optimizer->product}[state->kind];
    const size_t number = part - work->pieces.items - state->first_piece;
    const coh_tensor weight =
        self->variables[work->shared.items[state->weight].first_piece + number];
    size_t place = 0;
    while (optimizer->weights.items[place].id != weight.id)
        place++;
    return optimizer_state_of(optimizer, place, state->kind);
}

static bool comes_by_row(const applier *how, const piece *part) {
    return how->takes_rows && how->owner->base.job->shared.items[part->shared].travels_by_row;
}

static void apply_updates(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)outputs;
    const applier *self = user;
    const server *owner = self->owner;
    const int *trained = self->routine->trained.items;
    coh_tensor *weights = scoped_memory(self->gradient_count, 2 * sizeof *weights);
    for (size_t u = 0; weights && u < self->routine->updates.count; u++) {
        const update *each = &self->routine->updates.items[u];
        coh_tensor *gradients = weights + self->gradient_count;
        int count = 0;
        for (size_t i = 0; i < each->count; i++, trained++) {
            FOR_PIECES(part, owner->base.job, *trained, owner->index) {
                const coh_tensor weight = weights[count] = *variable_of(owner, part);
                gradients[count++] =
                    comes_by_row(self, part)
                        ? embedding_gradient(weight, inputs[1], inputs[0], INVALID_TENSOR, true)
                        : inputs[0];
                inputs += 1 + comes_by_row(self, part);
            }
        }
        coh_apply_gradients(owner->optimizers[each->optimizer], gradients, weights, count);
    }
}

static void measure_push(server *self, applier *target, const routine *source, bool takes_rows) {
    *target = (applier){self, source, .takes_rows = takes_rows};
    for (size_t i = 0; i < source->trained.count; i++) {
        FOR_PIECES(part, self->base.job, source->trained.items[i], self->index) {
            target->gradient_count += 1 + comes_by_row(target, part);
            target->bytes += comes_by_row(target, part) ? 0 : part->bytes;
        }
    }
    for (size_t i = 0; i < source->assigned.count; i++) {
        FOR_PIECES(part, self->base.job, source->assigned.items[i], self->index) {
            target->assigned_count++;
            target->bytes += 2 * part->bytes;
        }
    }
}

static coh_status build(server *self, uint64_t scheduled) {
    const job *work = self->base.job;
    const error_mark mark = error_mark_now();
    coh_scope_end(self->server_state);
    self->scheduled = scheduled;
    for (size_t i = 0; i < work->pieces.count; i++) {
        const piece *part = &work->pieces.items[i];
        const shared *whole = &work->shared.items[part->shared];
        if (part->server != self->index || whole->optimizer >= 0)
            continue;
        const coh_scope scope = coh_scope_begin();
        self->variables[i] =
            coh_scope_return(scope, coh_variable(coh_zeros(whole->spec.dtype, shape_of(work, part)),
                                                 .name = coh_variable_name(whole->variable)));
        if (self->variables[i].id)
            tensor_get(self->variables[i])->is_embedding =
                tensor_get(whole->variable)->is_embedding;
        constraint_attach(self->variables[i], weight_settings_of(whole->variable)->constraint);
    }
    TRY(error_since(mark));
    for (size_t i = 0; i < work->optimizers.count; i++)
        TRY(build_optimizer(self, (int)i));
    for (size_t i = 0; i < work->pieces.count; i++) {
        const piece *part = &work->pieces.items[i];
        if (part->server == self->index && work->shared.items[part->shared].optimizer >= 0)
            self->variables[i] = find_state(self, part);
    }
    for (applier *each = self->appliers; each < self->appliers + 2 * work->routines.count; each++)
        each->function = coh_trace(apply_updates, .inputs = each->gradient_count, .user = each);
    self->is_built = true;
    return error_since(mark);
}

/* Values */

static tensor *read_piece(const server *self, const piece *part, comm_message *item) {
    const job *work = self->base.job;
    const coh_shape shape = shape_of(work, part);
    tensor *value = tensor_new(work->shared.items[part->shared].spec.dtype, &shape);
    if (value)
        message_read(item, value->storage->data, part->bytes);
    return value;
}

static coh_status list_pieces(server *self, chunk head, int64_t what) {
    const job *work = self->base.job;
    self->chunks.count = 0;
    TRY(LIST_PUSH(self->chunks, head));
    for (size_t i = 0; i < work->pieces.count; i++) {
        const piece *part = &work->pieces.items[i];
        if (part->server != self->index || !piece_is_wanted(work, part, what))
            continue;
        const void *values = coh_data(self->variables[i]);
        TRY(values ? LIST_PUSH(self->chunks, (chunk){values, part->bytes}) : error_pending());
    }
    return COH_OK;
}

/* The chief's messages */

static coh_status load(server *self, comm_message *item) {
    const job *work = self->base.job;
    loading order;
    if (!message_read(item, &order, sizeof order) ||
        item->left != wanted_bytes(work, self->index, WANTED_STATE))
        return COH_OK;
    if (!self->is_built || order.scheduled != self->scheduled)
        TRY(build(self, order.scheduled));
    for (size_t i = 0; i < work->pieces.count; i++) {
        if (work->pieces.items[i].server != self->index)
            continue;
        TRY(IN_SCOPE(coh_assign(self->variables[i],
                                tensor_handle(read_piece(self, &work->pieces.items[i], item)))));
    }
    self->base.era = order.era;
    self->seen.count = 0;
    self->applied = 0;
    return endpoint_send(work->endpoint, 0, MESSAGE_LOADED, &(chunk){&order, sizeof order}, 1);
}

static coh_status give_state(server *self, comm_message *item) {
    gathering order;
    if (!message_read(item, &order, sizeof order) || !order.era || order.era != self->base.era)
        return COH_OK;
    order.applied = self->applied;
    TRY(list_pieces(self, (chunk){&order, sizeof order}, WANTED_STATE));
    return endpoint_send(self->base.job->endpoint, 0, MESSAGE_STATE, self->chunks.items,
                         self->chunks.count);
}

/* The workers' messages */

static double merge_float(merge_rule rule, double present, double old, double fresh) {
    const double sum = present + (fresh - old);
    return present == old || (rule == MERGE_VARIANCE && sum < 0) ? fresh : sum;
}

/* Turns the value that a step has assigned into the one that the piece is to have. */
static void merge(merge_rule rule, const void *present, const tensor *old, const tensor *fresh) {
    const coh_dtype dtype = fresh->spec.dtype;
    const size_t size = coh_dtype_size(dtype);
    const char *before = old->storage->data;
    char *after = fresh->storage->data;
    for (int64_t i = 0, count = shape_count(&fresh->spec.shape); i < count; i++) {
        if (dtype_is_float(dtype)) {
            element_store(dtype, after, i,
                          merge_float(rule, element_load(dtype, present, i),
                                      element_load(dtype, before, i),
                                      element_load(dtype, after, i)));
        } else if (dtype_is_integer(dtype)) {
            uint64_t now = 0, was = 0, sum = 0;
            memcpy(&now, (const char *)present + i * size, size);
            memcpy(&was, before + i * size, size);
            memcpy(&sum, after + i * size, size);
            sum += now - was;
            memcpy(after + i * size, &sum, size);
        }
    }
}

/* A push, once its length has been found right. */
typedef struct push {
    comm_message lists, rest;
    int64_t longest; /* of the lists, or 1 */
} push;

static bool open_push(const applier *how, const comm_message *item, push *opened) {
    const job *work = how->owner->base.job;
    *opened = (push){*item, *item, 1};
    for (size_t i = 0; i < how->routine->trained.count; i++) {
        FOR_PIECES(part, work, how->routine->trained.items[i], how->owner->index) {
            int64_t count = 0;
            if (comes_by_row(how, part) && !rows_skip_list(work, part, true, &opened->rest, &count))
                return false;
            opened->longest = max64(opened->longest, count);
        }
    }
    return opened->rest.left == how->bytes;
}

/* Lists the gradients in `scratch`, and then the old and new value of each assigned piece.
 * Nothing changes until all of the push has been found sound. */
static coh_status read_push(server *self, const applier *how, push *opened, bool *is_sound) {
    const routine *source = how->routine;
    comm_message *item = &opened->rest;
    const job *work = self->base.job;
    coh_tensor *next = self->scratch;
    for (size_t i = 0; i < source->trained.count; i++) {
        FOR_PIECES(part, work, source->trained.items[i], self->index) {
            const bool is_list = comes_by_row(how, part);
            if (is_list)
                TRY(rows_read_gradients(work, part, &opened->lists, opened->longest, next++));
            const tensor *gradient = is_list ? tensor_get(*next) : read_piece(self, part, item);
            if (!gradient)
                return error_pending();
            *is_sound &= tensor_is_finite(gradient);
            *next++ = gradient->handle;
        }
    }
    for (size_t i = 0; i < source->assigned.count; i++) {
        FOR_PIECES(part, work, source->assigned.items[i], self->index) {
            const tensor *old = read_piece(self, part, item), *fresh = read_piece(self, part, item);
            if (!old || !fresh)
                return error_pending();
            *is_sound &= work->shared.items[part->shared].merge == MERGE_TALLY ||
                         (tensor_is_finite(old) && tensor_is_finite(fresh));
            *next++ = old->handle;
            *next++ = fresh->handle;
        }
    }
    return COH_OK;
}

static coh_status apply_push(server *self, const applier *how) {
    const job *work = self->base.job;
    if (how->routine->updates.count)
        TRY(coh_call(how->function, self->scratch, NULL));
    const coh_tensor *pair = self->scratch + how->gradient_count;
    for (size_t i = 0; i < how->routine->assigned.count; i++) {
        FOR_PIECES(part, work, how->routine->assigned.items[i], self->index) {
            const void *present = coh_data(*variable_of(self, part));
            if (!present)
                return error_pending();
            merge(work->shared.items[part->shared].merge, present, tensor_get(pair[0]),
                  tensor_get(pair[1]));
            TRY(coh_assign(*variable_of(self, part), pair[1]));
            pair += 2;
        }
    }
    return COH_OK;
}

static coh_status take_push(server *self, const request *asked, comm_message *item,
                            int64_t *result) {
    const applier *how = (uint64_t)asked->routine < self->base.job->routines.count
                             ? &self->appliers[2 * asked->routine + (asked->row_lists != 0)]
                             : NULL;
    push opened;
    if (!how || asked->step < 0 || asked->step - self->applied > FURTHEST_AHEAD ||
        !open_push(how, item, &opened)) {
        *result = OUTCOME_MALFORMED;
        return COH_OK;
    }
    while ((size_t)asked->step / 64 >= self->seen.count)
        TRY(LIST_PUSH(self->seen, 0));
    uint64_t *word = &self->seen.items[asked->step / 64];
    const uint64_t bit = UINT64_C(1) << asked->step % 64;
    if (*word & bit)
        return COH_OK;
    bool is_sound = true;
    TRY(read_push(self, how, &opened, &is_sound));
    if (!is_sound) {
        *result = OUTCOME_NOT_FINITE;
        return COH_OK;
    }
    /* An update that overflows fails its step, so that the chief hears of it and ends the job. */
    const error_mark mark = error_mark_now();
    const coh_status status = apply_push(self, how);
    if (status == COH_ERROR_NUMERIC) {
        error_rewind(mark);
        *result = OUTCOME_NOT_FINITE;
        return COH_OK;
    }
    *word |= bit;
    self->applied++;
    return status;
}

static coh_status look_up(server *self, const request *asked, comm_message *item, int64_t *result) {
    const job *work = self->base.job;
    comm_message rest = *item;
    int64_t count = 0;
    *result = OUTCOME_MALFORMED;
    if (item->kind != MESSAGE_PULL || (uint64_t)asked->routine >= work->shared.count ||
        !work->shared.items[asked->routine].travels_by_row)
        return COH_OK;
    FOR_PIECES(part, work, asked->routine, self->index) {
        if (!rows_skip_list(work, part, false, &rest, &count))
            return COH_OK;
    }
    if (rest.left)
        return COH_OK;
    *result = OUTCOME_DONE;
    FOR_PIECES(part, work, asked->routine, self->index) {
        TRY(rows_answer(work, part, coh_data(*variable_of(self, part)), item, &self->rows));
    }
    return COH_OK;
}

static bool makes_sense(const job *work, const request *asked) {
    bool has_embeddings = false;
    for (size_t i = 0; i < work->shared.count; i++)
        has_embeddings |= work->shared.items[i].travels_by_row;
    return (uint64_t)asked->row_lists <=
               (has_embeddings ? EMBEDDING_ROWS_WANTED : EMBEDDINGS_WHOLE) &&
           (uint64_t)asked->wanted <= WANTED_ALL;
}

static coh_status serve(server *self, comm_message *item) {
    request asked;
    if (!message_read(item, &asked, sizeof asked))
        return COH_OK;
    endpoint *carrier = self->base.job->endpoint;
    const size_t unread = carrier->channels[item->sender].unsent;
    if (unread > self->most_unread)
        return endpoint_reject(carrier, item, "it has left %s of answers unread",
                               describe_bytes((double)unread).text);
    answer reply = {asked.ticket, OUTCOME_DONE, 0};
    self->rows.count = 0;
    if (!asked.era || asked.era != self->base.era)
        reply.outcome = OUTCOME_OTHER_ERA;
    else if (!makes_sense(self->base.job, &asked))
        reply.outcome = OUTCOME_MALFORMED;
    else if (asked.row_lists == EMBEDDING_ROWS_WANTED)
        TRY(look_up(self, &asked, item, &reply.outcome));
    else if (item->kind == MESSAGE_PUSH)
        TRY(take_push(self, &asked, item, &reply.outcome));
    reply.applied = self->applied;
    TRY(list_pieces(self, (chunk){&reply, sizeof reply},
                    reply.outcome == OUTCOME_DONE ? wanted_by(&asked) : WANTED_NOTHING));
    if (self->rows.count)
        TRY(LIST_PUSH(self->chunks, (chunk){self->rows.items, self->rows.count}));
    return endpoint_answer(carrier, item, self->chunks.items, self->chunks.count);
}

static coh_status handle(member *base, comm_message **kept) {
    server *self = (server *)base;
    comm_message *item = *kept;
    if (!item->route.length) /* the only channel is the one to the chief */
        return item->kind == MESSAGE_LOAD     ? load(self, item)
               : item->kind == MESSAGE_GATHER ? give_state(self, item)
                                              : COH_OK;
    if (item->kind != MESSAGE_PULL && item->kind != MESSAGE_PUSH)
        return COH_OK;
    return IN_SCOPE(serve(self, item));
}

coh_status server_run(job *work) {
    server self = {.base = {work, handle, .era = 0},
                   .index = coh_cluster_index(work->endpoint->cluster),
                   .server_state = coh_scope_begin(),
                   .variables = memory_new(work->pieces.count, sizeof(coh_tensor)),
                   .appliers = memory_new(2 * work->routines.count, sizeof(applier))};
    self.most_unread = UNREAD_ANSWERS * wanted_bytes(work, self.index, WANTED_ALL) + UNREAD_SLACK;
    int64_t room = (int64_t)work->pieces.count;
    for (size_t i = 0; self.appliers && i < 2 * work->routines.count; i++) {
        applier *each = &self.appliers[i];
        measure_push(&self, each, work->routines.items[i / 2], i % 2);
        room = max64(room, each->gradient_count + 2 * (int64_t)each->assigned_count);
    }
    self.scratch = memory_new(room, sizeof(coh_tensor));
    coh_status status = self.variables && self.appliers && self.scratch ? COH_OK : COH_ERROR_MEMORY;
    member_start(&self.base);
    while (status == COH_OK)
        status = member_listen(&self.base, INFINITY);
    coh_scope_end(self.server_state);
    void *arrays[] = {self.variables,  self.appliers,     self.scratch,
                      self.seen.items, self.chunks.items, self.rows.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        memory_free(arrays[i]);
    return status;
}
