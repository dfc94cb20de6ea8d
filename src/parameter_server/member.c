#include "parameter_server/member.h"

#include "base/error.h"
#include "base/machine.h"

enum { CHIEF = 0 };

/* In seconds. A chief that is busy elsewhere is greeted less often. */
static const double GREET_EVERY = 0.25, UNANSWERED_EVERY = 5;

void member_start(member *self) {
    self->heard_at = machine_seconds();
    if (!self->job->endpoint->channels[CHIEF].is_wanted)
        endpoint_dial(self->job->endpoint, CHIEF);
}

static coh_status greet(member *self) {
    const job *work = self->job;
    const uint64_t connection = work->endpoint->channels[CHIEF].connection;
    const double pause = self->heard_at >= self->greeted_at ? GREET_EVERY : UNANSWERED_EVERY;
    if (connection == self->connection && machine_seconds() - self->greeted_at < pause)
        return COH_OK;
    self->connection = connection;
    self->greeted_at = machine_seconds();
    hello greeting = {work->number, self->era, {0}};
    memcpy(greeting.facts, work->facts, sizeof greeting.facts);
    return endpoint_send(work->endpoint, CHIEF, MESSAGE_HELLO, &(chunk){&greeting, sizeof greeting},
                         1);
}

static coh_status take_finish(const job *work, comm_message *item) {
    job_end word;
    if (!message_read(item, &word, sizeof word) || word.job != work->number)
        return COH_OK;
    TRY(endpoint_send(work->endpoint, CHIEF, MESSAGE_GOODBYE, &(chunk){&word, sizeof word}, 1));
    return word.status == COH_OK ? COH_END
                                 : endpoint_fail_as_told(work->endpoint, item, word.status);
}

coh_status member_listen(member *self, double seconds) {
    endpoint *carrier = self->job->endpoint;
    TRY(endpoint_check_interrupt());
    TRY(greet(self));
    TRY(endpoint_wait(carrier, seconds));
    TRY(endpoint_check_welcome(carrier, CHIEF));
    for (comm_message *item = NULL; (item = endpoint_next(carrier));) {
        const bool is_from_chief = item->sender == CHIEF && !item->route.length;
        self->heard_at = is_from_chief ? machine_seconds() : self->heard_at;
        const coh_status status = is_from_chief && item->kind == MESSAGE_FINISH
                                      ? take_finish(self->job, item)
                                      : self->handle(self, &item);
        message_free(item);
        TRY(status);
    }
    return machine_seconds() - self->heard_at > carrier->timeout
               ? endpoint_fail_silent(carrier, CHIEF)
               : COH_OK;
}

coh_status member_run(job *work) {
    TRY(job_seal(work));
    const coh_status status =
        IN_SCOPE(coh_cluster_role(work->endpoint->cluster) == COH_TASK_SERVER ? server_run(work)
                                                                              : worker_run(work));
    return status == COH_END ? COH_OK : status;
}
