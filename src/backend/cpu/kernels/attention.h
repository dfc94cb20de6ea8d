/* Attention in tiles, as in FlashAttention: the scores never exist whole. */
#ifndef COHORT_CPU_ATTENTION_H
#define COHORT_CPU_ATTENTION_H

#include "backend/cpu/kernels/kernel.h"

/* An array that broadcasts to [rows, heads, queries, keys] and has all the keys. */
typedef struct score_operand {
    const void *values; /* NULL if there is none */
    int64_t row_stride, head_stride, query_stride;
} score_operand;

/* No extent is zero. A row's bits depend neither on the number of rows nor on its place. */
typedef struct attention_problem {
    int64_t rows, queries, keys, heads, groups, width, value_width;
    int64_t before, after; /* query i sees the keys from i - before to i + after */
    double scale, dropout;
    uint64_t dropout_key;
    int64_t first_row;        /* in the global batch, which places the dropout */
    reals query, key, value;  /* [rows, queries or keys, heads or groups, width or value_width] */
    score_operand bias, mask; /* of float32 and of bool */

    /* For the gradients. */
    reals output, upstream;
    const float *statistics; /* [rows, queries, heads, 2] */
    bool wants_query, wants_key, wants_value;
} attention_problem;

/* The results are laid out as graph/attention.h says. Each kernel returns the scratch bytes that it
 * needs, and with a NULL `result` does nothing else. */
typedef size_t attention_build(const kernel_context *context, const attention_problem *problem,
                               float *result);
ISA_DECLARE(attention_build, attention_forward);
ISA_DECLARE(attention_build, attention_backward);

#endif
