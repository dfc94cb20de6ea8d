/* What workers and servers have in common: they call the chief, and stay until it ends the job. */
#ifndef COHORT_PARAMETER_SERVER_MEMBER_H
#define COHORT_PARAMETER_SERVER_MEMBER_H

#include "parameter_server/job.h"

typedef struct member {
    job *job;
    /* Gets the messages that are not for every member. It sets `item` to NULL to keep it. */
    coh_status (*handle)(struct member *self, comm_message **item);
    uint64_t era; /* that it tells the chief of */
    uint64_t connection;
    double heard_at, greeted_at;
} member;

void member_start(member *self);
/* Waits a little, and deals with what has come. COH_END once the job has ended well. */
coh_status member_listen(member *self, double seconds);

/* These take part in a sealed job until it ends. */
coh_status worker_run(job *work);
coh_status server_run(job *work);
/* Whichever of them this task is. */
coh_status member_run(job *work);

#endif
