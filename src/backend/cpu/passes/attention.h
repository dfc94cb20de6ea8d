/* The lowering of graph/attention.h. */
#ifndef COHORT_CPU_PASSES_ATTENTION_H
#define COHORT_CPU_PASSES_ATTENTION_H

#include "backend/cpu/passes/lowering.h"
#include "graph/attention.h"

coh_status run_attention(const call *c);
size_t scratch_attention(const call *c);
/* It leaves out the keys beyond a query's reach, and counts those that a mask hides. */
double attention_multiply_adds(const call *c);

#endif
