/* A row loop is a run of tasks that take a few hundred rows at a time: a wide output layer, its
 * loss and their gradients (graph/passes/wide_layers.h). The values between them exist for one
 * block only. Unlike a tiled fusion it has products with weights, so all threads share each task.
 *
 * Its tasks stay in the plan, and all run at the turn of the last. */
#ifndef COHORT_CPU_PASSES_ROW_LOOP_H
#define COHORT_CPU_PASSES_ROW_LOOP_H

#include "backend/cpu/passes/plan.h"
#include "graph/passes/wide_layers.h"

typedef struct row_loop {
    int first, last;       /* steps */
    int64_t places, block; /* in a row, and in a block */
} row_loop;

static inline wide_role task_role(const plan *self, const task *t) {
    return t->kernel == NONE ? WIDE_NONE : wide_role_of(plan_node(self, t->kernel));
}

/* Brings each loop's tasks together, after scheduling. */
coh_status form_row_loops(plan *self);
/* Once the order is final, finds the values that stay within a loop, and keeps the others alive. */
void close_row_loops(plan *self);

/* The loop that has the task at this step. */
row_loop row_loop_at(const plan *self, int step);
/* Of a value that stays within its loop. */
size_t row_loop_block_bytes(const plan *self, int index);
size_t row_loop_scratch(const plan *self, int step);
coh_status row_loop_run(const plan *self, int step, char *arena);

#endif
