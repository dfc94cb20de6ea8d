/* A graph as the CPU runs it. Compiling fills this in, pass by pass:
 *
 *   fuse.c      groups the nodes into tasks
 *   schedule.c  orders the tasks, and decides which variables are updated in place
 *   chain.c     turns a task's elementwise nodes into a list of loops
 *   arena.c     gives each stored value its place in the workspace, once the row counts are known
 */
#ifndef COHORT_CPU_PLAN_H
#define COHORT_CPU_PLAN_H

#include "backend/cpu/lowering.h"
#include "graph/graph.h"

enum { NONE = -1 };

typedef enum placement {
    PLACE_NOWHERE,  /* a reshape, or a value that never leaves its task's registers */
    PLACE_LEAF,     /* an input's, constant's or variable's own storage */
    PLACE_ARENA,    /* the workspace */
    PLACE_OUTPUT,   /* new storage, which the caller gets */
    PLACE_VARIABLE, /* over the old value of the variable that it is assigned to */
} placement;

/* What the back end knows of the node with the same number. */
typedef struct value {
    int source; /* the node that has the elements: this one, unless it is a reshape */
    int task;   /* that computes it, or NONE */
    placement place;
    int last_step; /* at which it is read; past the end if a variable takes it */
    size_t bytes, offset;
    storage *storage; /* during a run, unless it is in the arena */
    char *data;       /* during a run */
} value;

/* A kernel, a chain of elementwise nodes over the same elements, or a kernel that streams its
 * result through such a chain. Only the last node's value is read by other tasks. */
typedef struct task {
    int kernel;   /* a node, or NONE */
    int streamed; /* the node whose elements the kernel streams: itself, or its sum over replicas */
    int last;
    LIST(int) members; /* the elementwise nodes, in order */
    LIST(int) reads;   /* the sources that it reads from memory, each once */
    bool merges_rows;  /* all replicas' rows go through it at once */
    struct chain *chain;
    int64_t *shares; /* see call */
    size_t scratch_offset;
} task;

typedef struct assignment {
    int variable, source; /* nodes */
    bool in_place;
    storage *target; /* during a run, what the variable will hold */
} assignment;

/* What a task works on at a time: one replica, or all rows as if they were one replica's. */
typedef struct part {
    int replica;
    int64_t first_row, rows;
} part;

typedef struct plan {
    graph *graph;
    isa set;
    value *values;
    LIST(task) tasks; /* in the order in which they run, once scheduled */
    LIST(assignment) assignments;
    array *arguments; /* room for any call's inputs */

    /* The arena is laid out for these. No threads means that it is not. */
    int threads;
    part *parts; /* one for each replica, then one for all rows */
    size_t arena_bytes, tiles_offset, register_bytes; /* each thread's registers come first */
} plan;

static inline const node *plan_node(const plan *self, int index) {
    return &self->graph->nodes.items[index];
}

static inline int plan_source(const plan *self, const node *reader, int input) {
    return self->values[reader->inputs[input]].source;
}

coh_status fuse(plan *self);
coh_status schedule(plan *self);
coh_status arena_lay_out(plan *self);

/* The parts that a task runs for, one after the other. */
const part *task_parts(const plan *self, const task *t, int *count);
/* The first element of a node's value. It means something only during a run. */
char *part_data(const plan *self, int index, const part *p);
/* The task's kernel call, without scratch or sink. Its inputs are in self->arguments. */
call task_call(const plan *self, const task *t, const part *p);

#endif
