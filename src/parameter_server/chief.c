#include "parameter_server/chief.h"

#include "base/error.h"
#include "base/interrupt.h"
#include "base/machine.h"
#include "base/notice.h"
#include "base/timeline.h"

#include <math.h>

/* In seconds. */
static const double WAIT_WHEN_INTERRUPTED = 2, TICK = 0.005, LONG_PAUSE = 5;

static int task_count(const chief *self) {
    return server_task(self->job, self->job->servers);
}

static void drop_steps(chief *self) {
    while (self->steps.count)
        coh_release(self->steps.items[--self->steps.count]);
    self->handed_out = self->done = self->without_batch = 0;
}

static void destroy(void *pointer) {
    chief *self = pointer;
    drop_steps(self);
    server_state_free(self);
    void *arrays[] = {self->tasks, self->message, self->chunks.items, (void *)self->steps.items,
                      self->open.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        memory_free(arrays[i]);
    coh_release(self->job);
}

chief *chief_new(job *work) {
    chief *self = job_seal(work) == COH_OK ? scope_adopt(object_new(sizeof *self, destroy)) : NULL;
    if (!self)
        return NULL;
    self->job = coh_keep(work);
    self->tasks = memory_new(task_count(self), sizeof *self->tasks);
    self->values = memory_new(work->shared.count, sizeof *self->values);
    self->states = (comm_message **)memory_new(work->servers, sizeof(comm_message *));
    return self->tasks && self->values && self->states ? self : NULL;
}

/* Messages */

static const char *first_difference(const job *work, const hello *greeting) {
    static const char *const subjects[FACT_COUNT] = {
        [FACT_VARIABLES] = "its model, metrics or optimizer have other variables",
        [FACT_SEED] = "it has another seed",
        [FACT_COLUMNS] = "its data has other columns, or another order of them",
        [FACT_CLASSES] = "its data has other class names",
        [FACT_DATA] = "its data has another size, batch size, order or values",
        [FACT_WEIGHTS] = "it has loaded other starting weights; give all the same model file",
        [FACT_OPTIMIZERS] = "its optimizer has other settings",
        [FACT_STEPS] = "its model or loss computes something else",
        [FACT_AGREED] = "it has other settings, such as --rescale",
    };
    for (int i = 0; i < FACT_COUNT; i++)
        if (greeting->facts[i] != work->facts[i] &&
            (i != FACT_WEIGHTS || (greeting->facts[i] && work->facts[i])))
            return subjects[i];
    return NULL;
}

static coh_status send_finish(chief *self, const route *to, int64_t number, coh_status status) {
    const char *message = status == COH_OK || !self->message ? "" : self->message;
    const chunk parts[] = {{&(job_end){number, status}, sizeof(job_end)},
                           {message, strlen(message)}};
    return endpoint_reply(self->job->endpoint, to, MESSAGE_FINISH, parts, COUNT_OF(parts));
}

static coh_status admit(chief *self, const comm_message *item, const hello *greeting) {
    const job *work = self->job;
    task_state *sender = &self->tasks[item->sender];
    if (route_equal(&sender->route, &item->route))
        return COH_OK;
    if (sender->route.length)
        notice_send("%s is back", describe_task(work->endpoint->cluster, item->sender).text);
    sender->route = item->route;
    sender->is_dismissed = false;
    dispatch_forget(self, sender);
    return item->sender > work->workers
               ? server_state_connected(self, item->sender - server_task(work, 0), greeting->era)
               : COH_OK;
}

/* A task that was restarted may be some jobs behind, and one that has finished may be ahead. */
static coh_status take_hello(chief *self, comm_message *item, bool is_ending) {
    const job *work = self->job;
    hello greeting;
    if (!message_read(item, &greeting, sizeof greeting))
        return COH_OK;
    if (greeting.job < work->number)
        return send_finish(self, &item->route, greeting.job, COH_OK);
    if (greeting.job > work->number) {
        self->tasks[item->sender].has_left = true;
        return endpoint_reply(work->endpoint, &item->route, MESSAGE_ALIVE, NULL, 0);
    }
    const char *difference = first_difference(work, &greeting);
    if (difference)
        return endpoint_reject(work->endpoint, item, "%s", difference);
    self->tasks[item->sender].has_left = false;
    if (is_ending)
        return send_finish(self, &item->route, work->number, self->failure);
    TRY(admit(self, item, &greeting));
    self->tasks[item->sender].heard_at = machine_seconds();
    self->tasks[item->sender].is_missed = false;
    return endpoint_reply(work->endpoint, &item->route, MESSAGE_ALIVE, NULL, 0);
}

static coh_status handle(chief *self, comm_message **kept, bool is_ending) {
    comm_message *item = *kept;
    if (item->sender >= task_count(self))
        return COH_OK;
    task_state *sender = &self->tasks[item->sender];
    job_end word;
    if (item->kind == MESSAGE_HELLO)
        return take_hello(self, item, is_ending);
    if (item->kind == MESSAGE_GOODBYE && message_read(item, &word, sizeof word) &&
        word.job == self->job->number) {
        sender->has_left = true;
        self->job->endpoint->channels[item->sender].knows_of_failure = word.status != COH_OK;
    }
    if (is_ending || !route_equal(&sender->route, &item->route))
        return COH_OK;
    if (item->sender > self->job->workers)
        return server_state_handle(self, item->sender - server_task(self->job, 0), kept);
    return item->kind == MESSAGE_REPORT ? dispatch_take_report(self, item) : COH_OK;
}

static coh_status listen_for(chief *self, double seconds, bool is_ending) {
    const time_span waiting = time_span_begin();
    coh_status status = endpoint_wait(self->job->endpoint, seconds);
    time_span_end(&waiting, "communication");
    for (comm_message *item = NULL;
         status == COH_OK && (item = endpoint_next(self->job->endpoint));) {
        status = handle(self, &item, is_ending);
        message_free(item);
    }
    return status;
}

/* Working */

/* Nothing moves without every server, so one that is silent is named before any worker. */
static coh_status fail_stalled(const chief *self) {
    const job *work = self->job;
    const double recently = machine_seconds() - work->endpoint->timeout / 2;
    for (int i = 0; i < task_count(self) - 1; i++) {
        const int task = i < work->servers ? server_task(work, i) : 1 + i - work->servers;
        const task_state *each = &self->tasks[task];
        if (each->has_left && !each->is_dismissed)
            return coh_fail(COH_ERROR_CLUSTER,
                            "%s has gone on to a later fit or coordinator, which the chief cannot "
                            "reach without a checkpoint of this one; start all tasks again",
                            describe_task(work->endpoint->cluster, task).text);
        if (!each->route.length || each->heard_at < recently)
            return endpoint_fail_silent(work->endpoint, task);
    }
    return coh_fail(COH_ERROR_CLUSTER,
                    "no step has ended for %g seconds; can the workers reach the servers?",
                    work->endpoint->timeout);
}

static void name_the_missing(chief *self) {
    const job *work = self->job;
    const double now = machine_seconds(), allowed = endpoint_missed_after(work->endpoint);
    if (now - self->listened_at > LONG_PAUSE)
        self->listening_since = now;
    self->listened_at = now;
    for (int task = 1; now - self->listening_since > allowed && task < task_count(self); task++) {
        task_state *each = &self->tasks[task];
        if (each->is_missed || each->has_left || now - each->heard_at <= allowed)
            continue;
        each->is_missed = true;
        notice_send("warning: %s has not answered for %g seconds; %s",
                    describe_task(work->endpoint->cluster, task).text, allowed,
                    task > work->workers ? "training waits for it" : "other workers get its steps");
    }
}

static coh_status work_once(chief *self, double seconds) {
    TRY(dispatch_steps(self));
    /* A step that is overdue must be noticed though no message comes. */
    TRY(listen_for(self, self->open.count ? fmin(seconds, TICK) : seconds, false));
    TRY(dispatch_steps(self));
    name_the_missing(self);
    const bool is_waiting = self->done < self->steps.count || self->is_gathering;
    const double stalled = is_waiting ? machine_seconds() - self->progress_at : 0;
    if (stalled > WAIT_WHEN_INTERRUPTED)
        TRY(endpoint_check_interrupt());
    return stalled > self->job->endpoint->timeout ? fail_stalled(self) : COH_OK;
}

static coh_status remember(chief *self, coh_status status) {
    if (status != COH_OK && self->failure == COH_OK) {
        self->failure = status;
        self->message = memory_copy_text(coh_error_message());
    }
    return status;
}

static coh_status check_sound(const chief *self) {
    return self->failure == COH_OK
               ? COH_OK
               : coh_fail(self->failure, "%s", self->message ? self->message : "out of memory");
}

coh_status chief_work(chief *self, double seconds) {
    TRY(check_sound(self));
    return remember(self, work_once(self, seconds));
}

static void destroy_step(void *pointer) {
    coh_remote_value *self = pointer;
    coh_release(self->arguments);
    coh_release(self->outputs);
}

coh_remote_value *chief_schedule(chief *self, int routine_number, int64_t pass, int64_t position,
                                 storage *arguments) {
    if (check_sound(self) != COH_OK ||
        (!self->steps.count && remember(self, server_state_refresh(self)) != COH_OK))
        return NULL;
    if (self->done == self->steps.count)
        self->progress_at = machine_seconds();
    coh_remote_value *step = object_new(sizeof *step, destroy_step);
    if (!step || LIST_PUSH(self->steps, step) != COH_OK) {
        coh_release(step);
        return NULL;
    }
    step->owner = self;
    step->routine = routine_number;
    step->pass = pass;
    step->position = position;
    step->arguments = coh_keep(arguments);
    return step;
}

coh_status chief_snapshot(chief *self, int64_t *done) {
    TRY(check_sound(self));
    const double start = machine_seconds();
    for (bool is_gathered = !self->steps.count; !is_gathered;) {
        if (self->done == self->steps.count && !self->is_gathering)
            TRY(remember(self, server_state_start_gathering(self)));
        TRY(chief_work(self, INFINITY));
        TRY(remember(self, server_state_finish_gathering(self, &is_gathered)));
    }
    /* One that included the wait for the first worker is no measure. */
    self->snapshot_seconds = machine_seconds() - fmax(start, self->first_done_at);
    if (done)
        *done = (int64_t)(self->steps.count - self->without_batch);
    self->first_step += (int64_t)self->steps.count;
    /* Servers count the steps of an era by their numbers, which have gaps now. */
    if (self->without_batch)
        self->era = 0;
    drop_steps(self);
    return COH_OK;
}

/* Ending */

static bool awaits_goodbye(const chief *self, double ended_at) {
    for (const task_state *each = self->tasks + 1; each < self->tasks + task_count(self); each++)
        if (!each->has_left &&
            machine_seconds() < endpoint_farewell_until(self->job->endpoint, ended_at,
                                                        self->failure, each->route.length))
            return !interrupt_is_pending();
    return false;
}

coh_status chief_finish(chief *self, coh_status status) {
    const job *work = self->job;
    /* The others wait for a chief that is to be started again. */
    if (status == COH_ERROR_INTERRUPTED)
        return status;
    self->failure = status;
    memory_free(self->message);
    self->message = status == COH_OK ? NULL : memory_copy_text(coh_error_message());
    const error_mark mark = error_mark_now();
    for (int task = 1; task < task_count(self); task++)
        send_finish(self, &self->tasks[task].route, work->number, self->failure);
    const double ended_at = machine_seconds();
    while (awaits_goodbye(self, ended_at) && listen_for(self, INFINITY, true) == COH_OK) {
    }
    for (int task = 1; self->failure == COH_OK && task < task_count(self); task++)
        if (!self->tasks[task].has_left)
            notice_send("warning: %s %s", describe_task(work->endpoint->cluster, task).text,
                        self->tasks[task].route.length ? "was lost, and has not come back"
                                                       : "never came");
    error_rewind(mark);
    return status;
}
