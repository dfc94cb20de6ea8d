/* A pass copies a graph node by node, and adds or changes what it likes on the way. */
#ifndef COHORT_GRAPH_PASSES_REWRITE_H
#define COHORT_GRAPH_PASSES_REWRITE_H

#include "graph/graph.h"

typedef struct rewrite {
    const graph *old;
    graph *made;
    /* For each old node: its latest copy, and the new node that its readers get. */
    int *copy, *place;
    void *user;
} rewrite;

static inline const node *old_node(const rewrite *r, int index) {
    return &r->old->nodes.items[index];
}

/* The pointer lasts until the next node is appended. */
static inline node *new_node(const rewrite *r, int index) {
    return &r->made->nodes.items[index];
}

/* Appends a copy of an old node that reads its inputs' places. Gives its number, or -1. */
int rewrite_copy(const rewrite *r, int index);
/* Appends a node with one input and that input's spec. An input of -1 passes through. */
int rewrite_append(const rewrite *r, const op_type *type, int input);

/* Replaces the graph. `replace` gives each old node's place, in order, or -1 if memory runs out. */
coh_status graph_rewrite(graph *self, int (*replace)(const rewrite *r, int index), void *user);

#endif
