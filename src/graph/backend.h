/* What a back end provides: it turns a whole graph into work. */
#ifndef COHORT_GRAPH_BACKEND_H
#define COHORT_GRAPH_BACKEND_H

#include "graph/graph.h"

/* A value that varies is each local replica's dense array, one after the other. */
typedef struct run_request {
    storage *const *inputs;
    const int64_t *rows; /* of all workers' replicas; NULL if no input has a batch axis */
    storage **outputs;   /* NULL on entry; the caller releases those that get set */
} run_request;

/* Several runs, one after the other. */
typedef struct loop_request {
    const run_request *steps; /* without outputs */
    int count;
    storage **outputs; /* the last step's, as in run_request; NULL if nobody wants them */
    void (*meanwhile)(void *user); /* work for the host while the devices are busy; may be NULL */
    void *user;
} loop_request;

typedef struct backend {
    /* The graph outlives the result, and is the back end's to rewrite. */
    void *(*compile)(graph *source);
    /* Also gives the variables their new values. One run at a time. With a communicator, the
     * workers have just passed a barrier, and a failure on one must reach all. */
    coh_status (*run)(void *compiled, const run_request *request);
    void (*release)(void *compiled);

    /* Only a back end with devices has these. A loop stops at a step that fails, which changes no
     * variable. */
    coh_status (*loop)(void *compiled, const loop_request *request, int *done);
    /* A hint: the next loop will start with these steps. */
    void (*upload_ahead)(void *compiled, const run_request *steps, int count);
} backend;

/* The devices on which a replica group's local replicas run, one each. Groups last as long as the
 * process, and equal ones have one address. A back end's own struct starts with this. */
typedef struct device_group {
    const backend *backend;
    bool spans_workers; /* a program's collectives reach the other workers' devices */
} device_group;

/* The back end of a graph without devices. */
extern const backend cpu_backend;

/* Finds the group of just one device, which is NULL for the native CPU and for NO_DEVICE. */
typedef coh_status (*device_group_finder)(int device, const device_group **group);
/* Eager ops run on the native CPU until whoever opens another device sets this. */
void op_set_device_group_finder(device_group_finder find);

#endif
