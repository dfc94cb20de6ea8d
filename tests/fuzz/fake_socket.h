/* comm/socket.h without sockets, and with a clock of its own that only waiting moves. */
#ifndef COHORT_TESTS_FUZZ_FAKE_SOCKET_H
#define COHORT_TESTS_FUZZ_FAKE_SOCKET_H

#include "fuzz.h"

/* Task i listens on the port i + 1. */
enum { MOST_TASKS = 4 };

typedef coh_status (*task_body)(int cluster, int task);

/* Runs a whole cluster, whose tasks take turns, and makes a seed of what each one received. */
void fake_socket_record(task_body body, int cluster, int tasks);
/* Runs one task on the messages of such a seed. Then its peers fall silent. */
coh_status fake_socket_replay(task_body body, const input *given);

#endif
