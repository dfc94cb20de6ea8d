/* Who does which step. Servers apply a step only once, so it is safe to give it to several
 * workers, and the chief never has to decide whether a silent one is dead or slow. */
#include "base/error.h"
#include "base/machine.h"
#include "base/notice.h"
#include "distribute/strategy.h"
#include "parameter_server/chief.h"

#include <inttypes.h>
#include <math.h>

/* A step is overdue after so many of the asking worker's own step times and so many seconds: soon
 * if that worker would else be idle, and much later if there are new steps for it. */
typedef struct patience {
    double paces, seconds;
} patience;
static const patience WHEN_IDLE = {3, 0.005}, WHEN_BUSY = {50, 5};
static const double FIRST_PACE = 0.5;
/* A step at which so many machines fail is itself to blame. */
enum { MOST_FAILURES = 3 };

void dispatch_forget(chief *self, task_state *worker) {
    while (worker->held_count) {
        const int64_t place = worker->held[--worker->held_count] - self->first_step;
        if (place >= 0 && (size_t)place < self->steps.count)
            self->steps.items[place]->holders--;
    }
}

void dispatch_rewind(chief *self) {
    for (int task = 1; task <= self->job->workers; task++)
        dispatch_forget(self, &self->tasks[task]);
    for (size_t i = 0; i < self->steps.count; i++) {
        self->steps.items[i]->is_done = false;
        self->steps.items[i]->copies = 0;
    }
    self->first_step = 0;
    self->handed_out = self->done = self->without_batch = self->open.count = 0;
}

static bool holds(const chief *self, const task_state *worker, size_t place) {
    for (int i = 0; i < worker->held_count; i++)
        if (worker->held[i] == self->first_step + (int64_t)place)
            return true;
    return false;
}

static bool find_overdue(const chief *self, const task_state *worker, patience limit,
                         size_t *place) {
    const double pace = worker->pace > 0 ? worker->pace : FIRST_PACE, now = machine_seconds();
    for (size_t i = 0; i < self->open.count; i++) {
        *place = self->open.items[i];
        const coh_remote_value *step = self->steps.items[*place];
        const double allowed = fmax(limit.paces * pace, limit.seconds) * step->copies;
        if (!step->holders || (now - step->sent_at > allowed && !holds(self, worker, *place)))
            return true;
    }
    return false;
}

/* Only a step that is out at the same time can be applied between another's pull and push. */
static bool may_open_step(const chief *self) {
    const int64_t bound = self->job->strategy->staleness;
    if (self->handed_out == self->steps.count || (bound >= 0 && (int64_t)self->open.count > bound))
        return false;
    for (size_t i = 0; bound >= 0 && i < self->open.count; i++)
        if (self->steps.items[self->open.items[i]]->overlaps >= bound)
            return false;
    return true;
}

static coh_status open_step(chief *self, size_t *place) {
    *place = self->handed_out;
    self->steps.items[*place]->overlaps = (int64_t)self->open.count;
    for (size_t i = 0; i < self->open.count; i++)
        self->steps.items[self->open.items[i]]->overlaps++;
    TRY(LIST_PUSH(self->open, *place));
    self->handed_out++;
    return COH_OK;
}

static coh_status assign(chief *self, task_state *worker, size_t place) {
    coh_remote_value *step = self->steps.items[place];
    const assignment task = {self->era, self->first_step + (int64_t)place, step->routine,
                             step->pass, step->position};
    step->sent_at = machine_seconds();
    step->holders++;
    step->copies++;
    worker->busy_since = worker->held_count ? worker->busy_since : step->sent_at;
    worker->held[worker->held_count++] = task.step;
    const storage *arguments = step->arguments;
    const chunk parts[] = {{&task, sizeof task},
                           {arguments ? arguments->data : NULL, arguments ? arguments->bytes : 0}};
    return endpoint_reply(self->job->endpoint, &worker->route, MESSAGE_ASSIGN, parts,
                          COUNT_OF(parts));
}

static coh_status give_step(chief *self, task_state *worker) {
    const bool has_new = may_open_step(self);
    size_t place = 0;
    if (find_overdue(self, worker, has_new || worker->held_count ? WHEN_BUSY : WHEN_IDLE, &place))
        return assign(self, worker, place);
    if (!has_new)
        return COH_OK;
    TRY(open_step(self, &place));
    return assign(self, worker, place);
}

/* A second step saves its worker the wait for the chief, but would count against a bound. */
coh_status dispatch_steps(chief *self) {
    const job *work = self->job;
    const int depth = work->strategy->staleness < 0 ? MOST_HELD : 1;
    if (self->done == self->steps.count || !server_state_is_loaded(self))
        return COH_OK;
    const int first = (int)((self->first_step + (int64_t)self->handed_out) % work->workers);
    for (int held = 0; held < depth; held++) {
        for (int i = 0; i < work->workers; i++) {
            task_state *worker = &self->tasks[1 + (first + i) % work->workers];
            if (worker->route.length && !worker->is_dismissed && worker->held_count == held)
                TRY(give_step(self, worker));
        }
    }
    return COH_OK;
}

/* False if the worker was not given that step. */
static bool take_back(task_state *worker, int64_t number) {
    int at = 0;
    while (at < worker->held_count && worker->held[at] != number)
        at++;
    if (at == worker->held_count)
        return false;
    worker->held_count--;
    memmove(worker->held + at, worker->held + at + 1, (worker->held_count - at) * sizeof(int64_t));
    /* It falls at once and rises slowly, since first steps and pauses are no measure. */
    const double now = machine_seconds(), took = now - worker->busy_since;
    worker->pace = worker->pace > 0 ? fmin(took, worker->pace + (took - worker->pace) / 4) : took;
    worker->busy_since = worker->heard_at = now;
    return true;
}

static coh_status close_step(chief *self, size_t place, bool had_batch, comm_message *item) {
    coh_remote_value *step = self->steps.items[place];
    if (had_batch && !step->outputs) {
        step->outputs = storage_new(item->left);
        if (!step->outputs)
            return COH_ERROR_MEMORY;
        message_read(item, step->outputs->data, item->left);
    }
    size_t at = 0;
    while (self->open.items[at] != place)
        at++;
    self->open.count--;
    memmove(self->open.items + at, self->open.items + at + 1,
            (self->open.count - at) * sizeof place);
    step->is_done = true;
    self->done++;
    self->without_batch += !had_batch;
    self->progress_at = machine_seconds();
    if (self->first_step == 0 && self->done == 1)
        self->first_done_at = self->progress_at;
    return COH_OK;
}

static bool has_other_worker(const chief *self, int failed) {
    const double recently = machine_seconds() - endpoint_missed_after(self->job->endpoint);
    for (int task = 1; task <= self->job->workers; task++) {
        const task_state *each = &self->tasks[task];
        /* One that has yet to come counts for as long as one that has fallen silent. */
        if (task != failed && !each->is_dismissed &&
            fmax(each->heard_at, self->job->endpoint->opened_at) > recently)
            return true;
    }
    return false;
}

/* A failure that may be the machine's alone ends only that worker, while there are others. */
static coh_status take_failure(chief *self, coh_remote_value *step, comm_message *item,
                               int64_t status) {
    const job *work = self->job;
    const routine *source = work->routines.items[step->routine];
    const error_mark mark = error_mark_now();
    endpoint_fail_as_told(work->endpoint, item, status);
    if (source->data && !source->has_own_data)
        error_add_context(mark, "batch %" PRId64, step->position + 1);
    if ((status != COH_ERROR_IO && status != COH_ERROR_MEMORY && status != COH_ERROR_DEVICE) ||
        ++step->failures >= MOST_FAILURES || !has_other_worker(self, item->sender))
        return error_pending();
    notice_send("warning: %s; other workers get its steps", coh_error_message());
    self->tasks[item->sender].is_dismissed = true;
    dispatch_forget(self, &self->tasks[item->sender]);
    const chunk parts[] = {{&(job_end){work->number, status}, sizeof(job_end)},
                           {coh_error_message(), strlen(coh_error_message())}};
    TRY(endpoint_reply(work->endpoint, &item->route, MESSAGE_FINISH, parts, COUNT_OF(parts)));
    error_rewind(mark);
    return COH_OK;
}

coh_status dispatch_take_report(chief *self, comm_message *item) {
    report head;
    if (!message_read(item, &head, sizeof head) || head.era != self->era ||
        !take_back(&self->tasks[item->sender], head.step) || head.step < self->first_step)
        return COH_OK;
    const size_t place = (size_t)(head.step - self->first_step);
    coh_remote_value *step = self->steps.items[place];
    const routine *source = self->job->routines.items[step->routine];
    step->holders--;
    if (head.outcome == OUTCOME_OTHER_ERA)
        return server_state_reload(self);
    if (step->is_done)
        return COH_OK;
    if (head.outcome == OUTCOME_FAILED)
        return take_failure(self, step, item, head.status);
    if (head.outcome == OUTCOME_NO_BATCH ||
        (head.outcome == OUTCOME_DONE && item->left == source->output_bytes))
        return close_step(self, place, head.outcome == OUTCOME_DONE, item);
    return COH_OK;
}
