/* A loop over steps (graph/scan.h) as a list of actions on a block of rows. A thread takes its rows
 * through all steps, so threads never wait for each other, and the matrices are packed once.
 *
 * The loop writes its histories too: their own tasks do nothing. */
#ifndef COHORT_CPU_PASSES_SCAN_H
#define COHORT_CPU_PASSES_SCAN_H

#include "backend/cpu/passes/plan.h"

typedef struct scan_plan scan_plan;

/* For the node with this number, once the tasks are formed. */
scan_plan *scan_plan_new(const plan *whole, int index);
void scan_plan_free(scan_plan *self);

size_t scan_scratch(const scan_plan *self, const call *c);
double scan_multiply_adds(const scan_plan *self, const call *c);
void scan_run(scan_plan *self, const plan *whole, const part *p, const call *c);

/* The step at which a value is written. */
static inline int step_that_writes(const plan *whole, int index) {
    const node *n = plan_node(whole, index);
    return whole->values[node_kind(n) == OP_SCAN_HISTORY ? n->inputs[0] : index].task;
}

#endif
