/* A recorded function, written for one replica.
 *
 * A graph is pure: it reads each variable once, at the start, and names the value that the variable
 * has at the end. So a back end may order, fuse and overwrite as it likes. */
#ifndef COHORT_GRAPH_GRAPH_H
#define COHORT_GRAPH_GRAPH_H

#include "base/index_map.h"
#include "base/memory.h"
#include "comm/communicator.h"
#include "graph/op.h"

typedef struct node {
    op op;
    coh_spec spec;
    int *inputs; /* earlier nodes */
    int input_count;
    bool varies;           /* may differ between replicas; never set if there is only one */
    bool is_effect;        /* an OP_UPDATE_ROWS that is to run */
    bool must_stay_finite; /* an OP_VARIABLE: see finite.h */
    storage *constant;     /* of OP_CONSTANT */
    tensor *variable;      /* of OP_VARIABLE, */
    int assigned;          /* and the node that holds its latest value, at first itself */
    bool is_recomputed;    /* by the backward pass: see coh_recompute */
    origin origin;
} node;

typedef struct graph {
    replica_group replica_group; /* retains its communicator */
    LIST(node) nodes;
    LIST(int) outputs;
    index_map known; /* from a node's hash to the node */
} graph;

static inline op_kind node_kind(const node *self) {
    return self->op.type->kind;
}

static inline int graph_size(const graph *self) {
    return (int)self->nodes.count;
}

static inline bool graph_assigns(const graph *self, int index) {
    return self->nodes.items[index].variable && self->nodes.items[index].assigned != index;
}

/* True for a variable that a run assigns or updates by row. */
bool graph_changes(const graph *self, int index);

graph *graph_new(const replica_group *replicas);
void graph_free(graph *self);

/* Each gives the node's number, which is an earlier node's if that is the same, or -1. */
int graph_add(graph *self, const op *what, const coh_spec *spec, const int *inputs, int count);
int graph_add_input(graph *self, int index, const coh_spec *spec, bool per_replica);
/* A traced tensor's own node, or a constant for a plain one. NULL gives -1. */
int graph_add_value(graph *self, const tensor *value);
int graph_add_variable(graph *self, tensor *variable);

/* Appends a copy of a node as it is, for a pass that rewrites a graph. */
int graph_append(graph *self, const node *model);

/* A new graph with just what `outputs` need, and with `effects` the assignments and checks too. */
graph *graph_prune(const graph *self, const int *outputs, int count, bool effects);

/* A hash of what the graph computes, which is the same in every process. */
uint64_t graph_fingerprint(const graph *source);

#endif
