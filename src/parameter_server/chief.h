/* The chief of a job. It has no thread of its own: things move while one of these calls runs.
 *
 * Steps are scheduled, and from time to time the chief takes a snapshot: it waits for every step
 * and takes the servers' values into its own variables. Those are what it falls back on if a server
 * loses its state, and it then has the steps since that snapshot done again. */
#ifndef COHORT_PARAMETER_SERVER_CHIEF_H
#define COHORT_PARAMETER_SERVER_CHIEF_H

#include "parameter_server/job.h"
#include "tensor/storage.h"

#include <cohort/coordinator.h>

/* A scheduled step. */
struct coh_remote_value {
    object base;
    const struct chief *owner; /* only to be compared */
    int routine;
    int64_t pass, position;
    storage *arguments, *outputs; /* the second is set once a worker has done it */
    bool is_done;                 /* in this era */
    int holders, copies;          /* workers that have it now, and have had it */
    int64_t overlaps;             /* other steps that may be applied while it is out */
    int failures;                 /* workers whose machines have failed at it */
    double sent_at;
};

enum { MOST_HELD = 2 };

/* What the chief knows of a worker or a server. */
typedef struct task_state {
    route route; /* empty until it has been admitted */
    double heard_at;
    bool has_left, is_missed; /* the second if the user has been told so */

    int64_t held[MOST_HELD]; /* a worker's steps, in its order */
    int held_count;
    bool is_dismissed;       /* its machine has failed, so it gets no more until it is restarted */
    double busy_since, pace; /* seconds for a step; 0 while unknown */

    bool is_loaded; /* a server, in this era */
} task_state;

typedef struct chief {
    object base;
    job *job;
    task_state *tasks;                   /* by task */
    double progress_at, first_done_at;   /* the second in this era */
    double listening_since, listened_at; /* with no long pause, as for validation, in between */
    double snapshot_seconds;             /* that the last one took */
    coh_status failure;
    char *message;

    uint64_t era;       /* 0 before the first */
    coh_tensor *values; /* of the shared variables at the last snapshot, or as they were loaded */
    uint64_t scheduled; /* as in `loading` */
    bool is_gathering;
    comm_message **states;
    LIST(chunk) chunks;

    LIST(coh_remote_value *) steps; /* since the last snapshot */
    int64_t first_step;             /* their first's number in the era */
    size_t handed_out, done, without_batch;
    LIST(size_t) open; /* handed out and not done */
} chief;

/* The scope owns the result. */
chief *chief_new(job *work);
/* Gives the step, which the chief holds until the next snapshot, or NULL. `arguments` may be NULL.
 */
coh_remote_value *chief_schedule(chief *self, int routine_number, int64_t pass, int64_t position,
                                 storage *arguments);
/* Deals with what comes within a short wait, and hands out steps. A failure lasts. */
coh_status chief_work(chief *self, double seconds);
/* Tells how many of the steps had a batch. `done` may be NULL. */
coh_status chief_snapshot(chief *self, int64_t *done);
/* Ends the job on all tasks with this status, and returns it. */
coh_status chief_finish(chief *self, coh_status status);

/* server_state.c: the servers' state. */

/* Starts an era if there is none, or a variable has been assigned since the last snapshot. */
coh_status server_state_refresh(chief *self);
/* Starts an era from the values of the last snapshot, since a server has lost its own. */
coh_status server_state_reload(chief *self);
bool server_state_is_loaded(const chief *self);
/* A server has connected, for the first time or again. */
coh_status server_state_connected(chief *self, int server, uint64_t era);
/* Sets `item` to NULL if it keeps the message. */
coh_status server_state_handle(chief *self, int server, comm_message **item);
coh_status server_state_start_gathering(chief *self);
/* If all servers have answered, ends the gathering and gives the variables their values. */
coh_status server_state_finish_gathering(chief *self, bool *is_gathered);
void server_state_free(chief *self);

/* dispatch.c: who does which step. */

coh_status dispatch_steps(chief *self);
/* The worker no longer has the steps that it was given. */
void dispatch_forget(chief *self, task_state *worker);
/* Nobody has done any of the steps since the last snapshot. */
void dispatch_rewind(chief *self);
coh_status dispatch_take_report(chief *self, comm_message *item);

#endif
