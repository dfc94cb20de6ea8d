/* The tasks that work on embeddings (graph/embedding.h) for all replicas at once: a look-up in a
 * sharded embedding, and an update of rows. They wait for the other workers themselves. */
#ifndef COHORT_CPU_EXECUTOR_EMBEDDING_H
#define COHORT_CPU_EXECUTOR_EMBEDDING_H

#include "backend/cpu/kernels/embedding_rows.h"
#include "backend/cpu/passes/plan.h"

bool is_embedding_task(const plan *self, const task *t);
size_t embedding_task_scratch(const plan *self, const task *t);
/* A worker that has failed has no ids, but still serves its rows. Only the communicator can fail.
 */
coh_status embedding_task_run(plan *self, const task *t, char *arena, bool has_failed);

/* Before any other task, on a worker that has all replicas: see graph/remote.h. */
coh_status embedding_task_fetch(const plan *self, const task *t);

/* Before a run: makes sure that the variables which are updated by row can be written to. */
coh_status embeddings_make_writable(const plan *self);

/* What the two kinds share */

/* Hands out pieces of scratch memory. With no memory it only measures. */
typedef struct carver {
    char *memory;
    size_t used;
} carver;
void *carve(carver *self, int64_t count, size_t size);

/* The shard of an input of a node that a worker has. Only this worker's has arrays. */
embedding_shard embedding_shard_on(const plan *self, const node *n, int worker);
/* How many elements of a value the workers before this one have. */
int64_t elements_before(const plan *self, int index, int worker);
/* Gives each worker the values of all. Adds to the plan's bucket, for embedding_exchange to send.
 */
void embedding_list_all_gather(plan *self, int index, void *all);
coh_status embedding_exchange(plan *self);

coh_status lookup_run(plan *self, const task *t, carver *room, bool has_failed);
coh_status update_run(plan *self, const task *t, carver *room);
size_t lookup_scratch(const plan *self, const node *n);
size_t update_scratch(const plan *self, const node *n);

#endif
