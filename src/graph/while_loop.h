/* Loops whose length is known only when they run.
 *
 * The body's nodes lie in the graph like any others. They start from OP_CARRY nodes, whose input is
 * the value before the first trip, and of which the first is the bool that says whether to go on.
 * OP_WHILE closes the body. Its inputs are the `index` carries, then their next values, then the
 * body's checks. OP_WHILE_RESULT of it is carry number `index` after the last trip.
 *
 * Such a graph is cut into programs without loops, and the host runs the body's once for each trip.
 * So loops work on every back end, and what does not depend on a carry is computed only once. */
#ifndef COHORT_GRAPH_WHILE_LOOP_H
#define COHORT_GRAPH_WHILE_LOOP_H

#include "graph/backend.h"

bool graph_has_loops(const graph *source);

/* Stands in front of the graph's own back end. */
extern const backend while_loop_backend;

#endif
