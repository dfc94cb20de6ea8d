/* A task's elementwise nodes as a list of loops, run over a few hundred elements at a time so that
 * the values between them stay in the first-level cache. */
#ifndef COHORT_CPU_CHAIN_H
#define COHORT_CPU_CHAIN_H

#include "backend/cpu/plan.h"

typedef struct chain chain;

chain *chain_new(const plan *whole, const task *t);
void chain_free(chain *self);

/* The memory that a run needs for each thread, and once. */
size_t chain_register_bytes(const chain *self);
size_t chain_tile_bytes(const chain *self);

/* Points the chain at one part's values. */
void chain_bind(chain *self, const plan *whole, const part *p, char *arena);
/* Then either a kernel streams into it, or it runs by itself. */
sink chain_sink(chain *self);
void chain_run(chain *self, int threads);

#endif
