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

typedef struct backend {
    /* The graph outlives the result, and is the back end's to rewrite. */
    void *(*compile)(graph *source);
    /* Also gives the variables their new values. One run at a time. With a link, the workers have
     * just met, and a failure on one must reach all. */
    coh_status (*run)(void *compiled, const run_request *request);
    void (*release)(void *compiled);
} backend;

/* The back end of the thread's device. The runtime defines this. */
const backend *backend_current(void);

#endif
