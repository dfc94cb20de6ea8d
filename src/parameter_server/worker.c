/* An asynchronous worker: it pulls weights, runs the step that it was given, and pushes. */
#include "base/error.h"
#include "base/machine.h"
#include "parameter_server/batches.h"
#include "parameter_server/member.h"
#include "parameter_server/rows.h"
#include "tensor/resident.h"

#include <math.h>

typedef struct worker {
    member base;
    message_queue waiting; /* assignments of the latest era */
    uint64_t era;
    uint64_t era_pulled; /* whose frozen variables it has */
    bool has_weights;    /* fresh ones, from the answer to its last push */
    batches *feeds;      /* one for each routine */
    uint64_t *draws;     /* for each shared counter, by how much the last step advanced it */

    /* The step under way. */
    assignment task;
    const routine *routine;
    coh_tensor
        *tensors; /* its inputs, outputs, gradients and terms; then old values of what it assigns */
    outcome result;    /* not OUTCOME_DONE once it is given up */
    coh_status ending; /* of the worker itself, if that came while it waited for rows */

    /* The request under way, and what each server has done about it. */
    request asked;
    row_request rows_wanted; /* if it is for rows */
    row_bytes lists;
    uint64_t *connections;
    comm_message **answers;
    int64_t *applied;
    LIST(chunk) chunks;
} worker;

static coh_tensor *outputs_of(const worker *self) {
    return self->tensors + self->routine->input_count;
}

static coh_tensor *gradients_of(const worker *self) {
    return outputs_of(self) + self->routine->output_count;
}

static coh_tensor *terms_of(const worker *self) {
    return gradients_of(self) + self->routine->trained.count;
}

static coh_tensor *old_values_of(const worker *self) {
    return terms_of(self) + self->routine->term_tensors;
}

/* Messages */

static void take_assignment(worker *self, comm_message **item) {
    const job *work = self->base.job;
    comm_message peek = **item;
    assignment task;
    if (!message_read(&peek, &task, sizeof task) ||
        (uint64_t)task.routine >= work->routines.count || !is_count(task.pass) ||
        !is_count(task.position) || peek.left != work->routines.items[task.routine]->argument_bytes)
        return;
    if (task.era != self->era) {
        message_free(self->waiting.first);
        self->waiting = (message_queue){0};
        self->era = task.era;
        self->has_weights = false;
        self->result = OUTCOME_OTHER_ERA;
    }
    message_queue_add(&self->waiting, *item);
    *item = NULL;
}

static size_t answer_bytes(const worker *self, int server) {
    return self->asked.row_lists == EMBEDDING_ROWS_WANTED
               ? rows_answer_bytes(self->base.job, server, &self->rows_wanted)
               : wanted_bytes(self->base.job, server, wanted_by(&self->asked));
}

static void take_answer(worker *self, int server, comm_message **item) {
    answer reply;
    if (!message_read(*item, &reply, sizeof reply) || reply.ticket != self->asked.ticket ||
        self->answers[server] || self->result != OUTCOME_DONE)
        return;
    if (reply.outcome == OUTCOME_OTHER_ERA || reply.outcome == OUTCOME_NOT_FINITE)
        self->result = (outcome)reply.outcome;
    else if (reply.outcome != OUTCOME_DONE || (*item)->left != answer_bytes(self, server))
        self->result = OUTCOME_MALFORMED;
    if (self->asked.row_lists != EMBEDDING_ROWS_WANTED)
        self->applied[server] = reply.applied;
    self->answers[server] = *item;
    *item = NULL;
}

static coh_status handle(member *base, comm_message **item) {
    worker *self = (worker *)base;
    const int server = (*item)->sender - server_task(base->job, 0);
    if ((*item)->route.length)
        return COH_OK;
    if ((*item)->kind == MESSAGE_ASSIGN && (*item)->sender == 0)
        take_assignment(self, item);
    else if ((*item)->kind == MESSAGE_ANSWER && server >= 0)
        take_answer(self, server, item);
    return COH_OK;
}

/* Requests */

static coh_status add_values(worker *self, coh_tensor value, size_t offset, size_t bytes) {
    const char *values = coh_data(value);
    return values ? LIST_PUSH(self->chunks, (chunk){values + offset, bytes}) : error_pending();
}

static coh_status send_request(worker *self, message_kind kind, int server) {
    const job *work = self->base.job;
    const routine *source = self->routine;
    self->chunks.count = 0;
    TRY(LIST_PUSH(self->chunks, (chunk){&self->asked, sizeof self->asked}));
    self->lists.count = 0;
    if (kind == MESSAGE_PUSH)
        TRY(rows_list_gradients(source, terms_of(self), server, &self->lists));
    else if (self->asked.row_lists == EMBEDDING_ROWS_WANTED)
        TRY(rows_list_request(work, server, &self->rows_wanted, &self->lists));
    if (self->lists.count)
        TRY(LIST_PUSH(self->chunks, (chunk){self->lists.items, self->lists.count}));
    for (size_t i = 0; kind == MESSAGE_PUSH && i < source->trained.count; i++) {
        FOR_PIECES(part, work, source->trained.items[i], server) {
            if (!job_sends_by_row(work, part->shared))
                TRY(add_values(self, gradients_of(self)[i], part->offset, part->bytes));
        }
    }
    for (size_t i = 0; kind == MESSAGE_PUSH && i < source->assigned.count; i++) {
        FOR_PIECES(part, work, source->assigned.items[i], server) {
            TRY(add_values(self, old_values_of(self)[i], part->offset, part->bytes));
            TRY(add_values(self, work->shared.items[part->shared].variable, part->offset,
                           part->bytes));
        }
    }
    return endpoint_send(work->endpoint, server_task(work, server), kind, self->chunks.items,
                         self->chunks.count);
}

/* A request goes out again on each new connection, since it or its answer may have been lost. */
static coh_status await_answers(worker *self, message_kind kind) {
    const job *work = self->base.job;
    const double start = machine_seconds();
    while (self->result == OUTCOME_DONE) {
        int missing = -1;
        for (int i = 0; i < work->servers; i++) {
            /* Workers start with different servers, so that they do not all queue at one. */
            const int server = (i + work->endpoint->cluster->own) % work->servers;
            const uint64_t connection =
                work->endpoint->channels[server_task(work, server)].connection;
            missing = self->answers[server] ? missing : server;
            if (!self->answers[server] && connection && connection != self->connections[server])
                TRY(send_request(self, kind, server));
            self->connections[server] = connection;
        }
        if (missing < 0)
            break;
        if (machine_seconds() - start > work->endpoint->timeout)
            return endpoint_fail_silent(work->endpoint, server_task(work, missing));
        TRY(member_listen(&self->base, INFINITY));
    }
    return COH_OK;
}

static void end_request(worker *self) {
    self->asked.ticket++;
    for (int server = 0; server < self->base.job->servers; server++) {
        message_free(self->answers[server]);
        self->answers[server] = NULL;
        self->connections[server] = 0;
    }
}

static coh_status ask_servers(worker *self, message_kind kind, wanted what) {
    const job *work = self->base.job;
    self->asked =
        (request){self->task.era, self->asked.ticket + 1, self->task.step, self->task.routine,
                  what,           EMBEDDINGS_WHOLE};
    for (size_t i = 0; i < work->shared.count; i++)
        if (job_sends_by_row(work, (int)i))
            self->asked.row_lists = EMBEDDINGS_BY_ROW;
    coh_status status = await_answers(self, kind);
    if (status == COH_OK && self->result == OUTCOME_DONE)
        status = job_take_pieces(work, self->answers, wanted_by(&self->asked));
    self->has_weights = self->result == OUTCOME_DONE && what != WANTED_NOTHING;
    end_request(self);
    return status;
}

/* In the middle of a step. If that has to be given up, it still runs to its end, on old rows. */
static coh_status fetch_rows(void *user, const tensor *embedding, const int64_t *ids,
                             int64_t count) {
    worker *self = ((const routine *)user)->job->worker;
    const int index = job_add_variable(self->base.job, embedding->handle);
    if (index < 0 || !job_sends_by_row(self->base.job, index) || self->ending != COH_OK)
        return index < 0 ? COH_ERROR_MEMORY : COH_OK;
    self->rows_wanted = (row_request){index, ids, count};
    self->asked = (request){self->task.era, self->asked.ticket + 1, .routine = index,
                            .row_lists = EMBEDDING_ROWS_WANTED};
    self->ending = await_answers(self, MESSAGE_PULL);
    if (self->ending == COH_OK && self->result == OUTCOME_DONE)
        rows_take_answers(self->base.job, &self->rows_wanted, self->answers);
    end_request(self);
    return self->ending == COH_END ? COH_OK : self->ending;
}

/* Rows are written into the embeddings' storage, which nobody else may hold. */
static coh_status own_embeddings(const job *work) {
    for (size_t i = 0; i < work->shared.count; i++) {
        tensor *embedding = tensor_get(work->shared.items[i].variable);
        if (!job_sends_by_row(work, (int)i))
            continue;
        TRY(variable_leave_devices(embedding));
        storage *own = storage_is_writable(embedding->storage)
                           ? coh_object_keep(embedding->storage)
                           : storage_new(embedding->storage->bytes);
        if (!own)
            return COH_ERROR_MEMORY;
        if (own != embedding->storage)
            memcpy(own->data, embedding->storage->data, own->bytes);
        coh_object_release(embedding->storage);
        embedding->storage = own;
    }
    return COH_OK;
}

/* Computing */

/* Steps that run side by side have pulled the same count of draws. Each moves it on to where it
 * would be if all earlier steps had been applied, so that no two draw the same dropout masks. */
static coh_status note_old_values(worker *self) {
    const job *work = self->base.job;
    for (size_t i = 0; i < self->routine->assigned.count; i++) {
        const int index = self->routine->assigned.items[i];
        const shared *whole = &work->shared.items[index];
        if (whole->merge == MERGE_COUNTER && whole->piece_count) {
            const int server = work->pieces.items[whole->first_piece].server;
            const uint64_t steps = (uint64_t)self->task.step - (uint64_t)self->applied[server];
            const uint64_t ahead = steps * self->draws[index];
            TRY(coh_assign_add(whole->variable,
                               coh_tensor_from(COH_INT64, COH_SCALAR_SHAPE, &ahead)));
        }
        old_values_of(self)[i] = coh_read(whole->variable);
    }
    return COH_OK;
}

static coh_status check_results(worker *self) {
    const job *work = self->base.job;
    const routine *source = self->routine;
    const error_mark mark = error_mark_now();
    for (int i = 0; i < source->output_count; i++)
        if (tensor_is_per_replica(outputs_of(self)[i]) &&
            coh_strategy_replica_count(work->strategy) > 1)
            return coh_fail(COH_ERROR_ARGUMENT,
                            "output %d of a scheduled step differs between the worker's replicas; "
                            "combine it with coh_all_reduce",
                            i);
    const coh_tensor *terms = terms_of(self);
    for (size_t i = 0; i < source->trained.count; i++) {
        const shared *whole = &work->shared.items[source->trained.items[i]];
        bool is_sound = tensor_is_finite(tensor_get(gradients_of(self)[i]));
        for (int k = 0; k < source->term_counts.items[i] * TERM_INPUTS; k++)
            is_sound &= tensor_is_finite(tensor_get(*terms++));
        if (!is_sound)
            return coh_fail(COH_ERROR_NUMERIC,
                            "the gradient of '%s' is not finite; look for values in the data that "
                            "are not, or lower the learning rate",
                            coh_variable_name(whole->variable));
    }
    for (size_t i = 0; i < source->assigned.count; i++) {
        const shared *whole = &work->shared.items[source->assigned.items[i]];
        if (whole->merge != MERGE_COUNTER || whole->spec.shape.rank != 0)
            continue;
        const uint64_t *fresh = coh_data(whole->variable), *old = coh_data(old_values_of(self)[i]);
        if (fresh && old)
            self->draws[source->assigned.items[i]] = *fresh - *old;
    }
    return error_since(mark);
}

static coh_status read_inputs(worker *self, comm_message *arguments) {
    const routine *source = self->routine;
    TRY(batches_read(&self->feeds[self->task.routine], source, &self->task, self->tensors));
    for (int i = source->column_count; i < source->input_count; i++) {
        const tensor *value = tensor_new(source->inputs[i].dtype, &source->inputs[i].shape);
        if (!value)
            return error_pending();
        message_read(arguments, value->storage->data, spec_bytes(&value->spec));
        self->tensors[i] = value->handle;
    }
    return COH_OK;
}

static coh_status compute(worker *self) {
    TRY(note_old_values(self));
    TRY(own_embeddings(self->base.job));
    TRY(coh_strategy_run(self->base.job->strategy, self->routine->diverted, self->tensors,
                         outputs_of(self)));
    return check_results(self);
}

/* A step's own failure is the chief's to deal with, so only the worker's is returned. */
static coh_status send_report(worker *self, error_mark mark) {
    const bool has_failed = self->result >= OUTCOME_FAILED;
    if (self->result == OUTCOME_NOT_FINITE)
        coh_fail(COH_ERROR_NUMERIC, "the step has left a weight or moving statistic not finite; "
                                    "lower the learning rate or clip the gradients");
    else if (self->result == OUTCOME_MALFORMED)
        coh_fail(COH_ERROR_CLUSTER, "a server and this worker do not understand each other");
    const report head = {self->task.era, self->task.step,
                         has_failed ? OUTCOME_FAILED : self->result,
                         has_failed ? coh_error_status() : COH_OK};
    self->chunks.count = 0;
    TRY(LIST_PUSH(self->chunks, (chunk){&head, sizeof head}));
    if (has_failed)
        TRY(LIST_PUSH(self->chunks, (chunk){coh_error_message(), strlen(coh_error_message())}));
    for (int i = 0; self->result == OUTCOME_DONE && i < self->routine->output_count; i++)
        TRY(add_values(self, outputs_of(self)[i], 0, spec_bytes(&self->routine->outputs[i])));
    TRY(endpoint_send(self->base.job->endpoint, 0, MESSAGE_REPORT, self->chunks.items,
                      self->chunks.count));
    error_rewind(mark);
    return COH_OK;
}

static coh_status take_step(worker *self, comm_message *order) {
    const error_mark mark = error_mark_now();
    message_read(order, &self->task, sizeof self->task);
    self->routine = self->base.job->routines.items[self->task.routine];
    const coh_status reading = read_inputs(self, order);
    self->result = reading == COH_OK    ? OUTCOME_DONE
                   : reading == COH_END ? OUTCOME_NO_BATCH
                                        : OUTCOME_FAILED;
    if (self->result == OUTCOME_DONE && !self->has_weights)
        TRY(ask_servers(self, MESSAGE_PULL,
                        self->era_pulled == self->task.era ? WANTED_CHANGING : WANTED_ALL));
    self->has_weights = false;
    if (self->result == OUTCOME_DONE) {
        self->era_pulled = self->task.era;
        const coh_status computed = compute(self);
        TRY(self->ending);
        if (computed != COH_OK && self->result == OUTCOME_DONE)
            self->result = OUTCOME_FAILED;
    }
    if (self->result != OUTCOME_DONE)
        return send_report(self, mark);
    /* If the next step is here already, the answer to the push can bring its weights. */
    if (!self->waiting.first)
        TRY(member_listen(&self->base, 0));
    TRY(ask_servers(self, MESSAGE_PUSH, self->waiting.first ? WANTED_CHANGING : WANTED_NOTHING));
    return send_report(self, mark);
}

static coh_status work_on(worker *self) {
    const job *work = self->base.job;
    member_start(&self->base);
    for (int server = 0; server < work->servers; server++)
        if (!work->endpoint->channels[server_task(work, server)].is_wanted)
            endpoint_dial(work->endpoint, server_task(work, server));
    for (size_t i = 0; i < work->shared.count; i++)
        self->draws[i] = 1;
    for (;;) {
        while (!self->waiting.first)
            TRY(member_listen(&self->base, INFINITY));
        comm_message *order = message_queue_take(&self->waiting);
        const coh_status status = IN_SCOPE(take_step(self, order));
        message_free(order);
        TRY(status);
    }
}

coh_status worker_run(job *work) {
    size_t room = 0;
    for (size_t i = 0; i < work->routines.count; i++) {
        routine *each = work->routines.items[i];
        each->hooks.pull_rows = fetch_rows;
        room += each->input_count + each->output_count + each->trained.count + each->term_tensors +
                each->assigned.count;
    }
    const error_mark mark = error_mark_now();
    worker self = {.base = {work, handle, .era = 0},
                   .feeds = memory_new(work->routines.count, sizeof(batches)),
                   .draws = memory_new(work->shared.count, sizeof(int64_t)),
                   .tensors = memory_new(room, sizeof(coh_tensor)),
                   .asked.ticket = endpoint_nonce() / 2,
                   .connections = memory_new(work->servers, sizeof(uint64_t)),
                   .answers = (comm_message **)memory_new(work->servers, sizeof(comm_message *)),
                   .applied = memory_new(work->servers, sizeof(int64_t))};
    work->worker = &self;
    const coh_status status = error_since(mark) == COH_OK ? work_on(&self) : COH_ERROR_MEMORY;
    work->worker = NULL;
    for (size_t i = 0; self.feeds && i < work->routines.count; i++)
        batches_close(&self.feeds[i]);
    message_free(self.waiting.first);
    void *arrays[] = {self.feeds,           self.draws,   self.tensors,      self.connections,
                      (void *)self.answers, self.applied, self.chunks.items, self.lists.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        memory_free(arrays[i]);
    return status;
}
