/* The chief's side of the servers' state: loading it, and gathering it for snapshots. */
#include "base/error.h"
#include "base/machine.h"
#include "base/notice.h"
#include "parameter_server/chief.h"

#include <inttypes.h>

static task_state *server_at(const chief *self, int server) {
    return &self->tasks[server_task(self->job, server)];
}

static void stop_gathering(chief *self) {
    self->is_gathering = false;
    for (int server = 0; self->states && server < self->job->servers; server++) {
        message_free(self->states[server]);
        self->states[server] = NULL;
    }
}

static void release_values(chief *self) {
    for (size_t i = 0; self->values && i < self->job->shared.count; i++) {
        if (self->values[i].id)
            coh_release(self->values[i]);
        self->values[i] = (coh_tensor){0};
    }
}

void server_state_free(chief *self) {
    stop_gathering(self);
    release_values(self);
    memory_free(self->values);
    memory_free((void *)self->states);
}

static coh_status hold_values(chief *self) {
    const job *work = self->job;
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    release_values(self);
    for (size_t i = 0; i < work->shared.count; i++)
        self->values[i] = coh_keep(coh_read(work->shared.items[i].variable));
    coh_scope_end(scope);
    self->scheduled = 0;
    for (size_t i = 0; i < work->optimizers.count; i++)
        self->scheduled |= (uint64_t)(work->optimizers.items[i]->options.common.schedule != NULL)
                           << i;
    return error_since(mark);
}

static coh_status send_load(chief *self, int server) {
    const job *work = self->job;
    const loading order = {self->era, self->scheduled};
    if (!server_at(self, server)->route.length)
        return COH_OK;
    self->chunks.count = 0;
    TRY(LIST_PUSH(self->chunks, (chunk){&order, sizeof order}));
    for (size_t i = 0; i < work->pieces.count; i++) {
        const piece *part = &work->pieces.items[i];
        if (part->server != server)
            continue;
        const char *values = coh_data(self->values[part->shared]);
        TRY(values ? LIST_PUSH(self->chunks, (chunk){values + part->offset, part->bytes})
                   : error_pending());
    }
    return endpoint_reply(work->endpoint, &server_at(self, server)->route, MESSAGE_LOAD,
                          self->chunks.items, self->chunks.count);
}

static coh_status start_era(chief *self) {
    self->era = endpoint_nonce();
    stop_gathering(self);
    dispatch_rewind(self);
    for (int server = 0; server < self->job->servers; server++) {
        server_at(self, server)->is_loaded = false;
        TRY(send_load(self, server));
    }
    return COH_OK;
}

coh_status server_state_refresh(chief *self) {
    const job *work = self->job;
    /* While its old value is held here, a variable that is assigned gets other memory. */
    bool is_same = self->era != 0;
    for (size_t i = 0; is_same && i < work->shared.count; i++)
        is_same = coh_data(work->shared.items[i].variable) == coh_data(self->values[i]);
    if (is_same)
        return COH_OK;
    TRY(hold_values(self));
    return start_era(self);
}

coh_status server_state_reload(chief *self) {
    notice_send("a server has lost its state, so all go back by %zu steps", self->done);
    return start_era(self);
}

bool server_state_is_loaded(const chief *self) {
    for (int server = 0; server < self->job->servers; server++)
        if (!server_at(self, server)->is_loaded)
            return false;
    return true;
}

static coh_status send_gather(chief *self, int server) {
    const gathering order = {self->era, 0};
    return endpoint_reply(self->job->endpoint, &server_at(self, server)->route, MESSAGE_GATHER,
                          &(chunk){&order, sizeof order}, 1);
}

coh_status server_state_connected(chief *self, int server, uint64_t era) {
    if (!self->era)
        return COH_OK;
    if (!server_at(self, server)->is_loaded)
        return send_load(self, server);
    if (era != self->era)
        return server_state_reload(self);
    return self->is_gathering && !self->states[server] ? send_gather(self, server) : COH_OK;
}

static int64_t steps_applied(const chief *self) {
    return self->first_step + (int64_t)(self->steps.count - self->without_batch);
}

static coh_status take_state(chief *self, int server, comm_message **item) {
    gathering head;
    if (!message_read(*item, &head, sizeof head) || head.era != self->era || !self->is_gathering ||
        self->states[server] || (*item)->left != wanted_bytes(self->job, server, WANTED_STATE))
        return COH_OK;
    if (head.applied != steps_applied(self))
        return coh_fail(COH_ERROR_CLUSTER,
                        "%s has applied %" PRId64 " steps, where the workers have done %" PRId64
                        "; do all have the same data?",
                        describe_task(self->job->endpoint->cluster, (*item)->sender).text,
                        head.applied, steps_applied(self));
    self->states[server] = *item;
    *item = NULL;
    return COH_OK;
}

coh_status server_state_handle(chief *self, int server, comm_message **item) {
    loading head;
    if ((*item)->kind == MESSAGE_STATE)
        return take_state(self, server, item);
    if ((*item)->kind == MESSAGE_LOADED && message_read(*item, &head, sizeof head) &&
        head.era == self->era) {
        server_at(self, server)->is_loaded = true;
        self->progress_at = machine_seconds();
    }
    return COH_OK;
}

coh_status server_state_start_gathering(chief *self) {
    self->is_gathering = true;
    self->progress_at = machine_seconds();
    for (int server = 0; server < self->job->servers; server++)
        TRY(send_gather(self, server));
    return COH_OK;
}

/* What the chief has assigned since the steps were scheduled comes after them, so it is set aside
 * while the servers' values come in. The next step then loads the servers with it. */
static coh_status take_states(chief *self) {
    const job *work = self->job;
    coh_tensor *assigned = scoped_tensors(work->shared.count);
    if (!assigned)
        return COH_ERROR_MEMORY;
    const error_mark mark = error_mark_now();
    for (size_t i = 0; i < work->shared.count; i++) {
        const shared *whole = &work->shared.items[i];
        const void *present = coh_data(whole->variable), *loaded = coh_data(self->values[i]);
        if (present && loaded && present != loaded &&
            memcmp(present, loaded, spec_bytes(&whole->spec)) != 0)
            assigned[i] = coh_read(whole->variable);
    }
    TRY(error_since(mark));
    release_values(self);
    TRY(job_take_pieces(work, self->states, WANTED_STATE));
    TRY(hold_values(self));
    for (size_t i = 0; i < work->shared.count; i++)
        if (assigned[i].id)
            TRY(coh_assign(work->shared.items[i].variable, assigned[i]));
    return COH_OK;
}

coh_status server_state_finish_gathering(chief *self, bool *is_gathered) {
    *is_gathered = self->is_gathering;
    for (int server = 0; server < self->job->servers; server++)
        *is_gathered &= self->states[server] != NULL;
    if (!*is_gathered)
        return COH_OK;
    const coh_status status = IN_SCOPE(take_states(self));
    stop_gathering(self);
    return status;
}
