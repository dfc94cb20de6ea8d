/* Clusters on loopback whose tasks are threads, and a job that shows which steps took effect. */
#ifndef COHORT_TESTS_PARAMETER_SERVER_HARNESS_H
#define COHORT_TESTS_PARAMETER_SERVER_HARNESS_H

#include "base/error.h"
#include "checks.h"

#include <netinet/in.h>
#include <pthread.h>

enum { MOST_TASKS = 8, PATIENCE = 120 /* seconds */ };

/* Tasks are numbered by role: the chief, the workers, the servers, the evaluator. */
typedef struct roster {
    int counts[4], total;
    char hosts[MOST_TASKS][16];
    int ports[MOST_TASKS];
} roster;

/* On a loopback address of this process's own, so that tests can run side by side. */
roster roster_of(int chiefs, int workers, int servers, int evaluators);
struct sockaddr_in socket_address(const char *host, int port);
/* A socket that listens there, or -1. */
int listen_at(const char *host, int port);
/* A connected socket, or -1. */
int connect_to(const char *host, int port);
void await_listener(const roster *cluster, int number);

typedef struct tf_config {
    char text[512];
} tf_config;
tf_config config_of(const roster *cluster, int number);

typedef struct task {
    coh_status (*body)(struct task *self, coh_strategy *strategy); /* runs inside the strategy */
    void *user;
    const char *key, *listen, *devices;
    double timeout; /* PATIENCE if 0 */
    bool is_bounded;
    int staleness, replicas;

    int number;
    tf_config config;
    pthread_t thread;
    coh_status status;
    char message[1024], notices[2048];
} task;

void task_start(task *self, const roster *cluster, int number);
/* Waits for its end, and tells whether it had that status and, unless that is NULL, piece of
 * message. */
bool task_ends_with(task *self, coh_status status, const char *piece);
/* Waits for its end, and checks its status and, after a failure, its message. */
void task_expect(task *self, coh_status status, const char *piece);
/* Runs copies of the task, the chief last, and expects all to end well. */
void run_all(const roster *cluster, task model, task *tasks);

/* For a test that needs a time-out to pass, and other things to happen before it does. A busy
 * machine may miss a short one, so the attempt is repeated with longer ones until it succeeds. */
void expect_with_some_timeout(bool (*attempt)(double timeout, const void *user), const void *user);

void sleep_seconds(double seconds);

/* The counting job. Row i has a 1 in column i and a target out of reach, so each step that has it
 * adds exactly 1 to row i of the kernel, whatever the weights were. Two servers get half each. */
enum { COUNTED_ROWS = 64, COUNTED_BATCH = 4, COUNTED_STEPS = COUNTED_ROWS / COUNTED_BATCH };
coh_model *counting_model(void);
/* Shuffled batches. `on_row`, which may be NULL, is called whenever a row is read. */
coh_dataset *counting_data(void (*on_row)(void), bool has_known_size);
/* Fails unless every row has been used so often, in the right number of steps. */
coh_status check_counts(coh_model *model, int epochs);

#endif
