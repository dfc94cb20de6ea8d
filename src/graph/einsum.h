/* The equations of coh_einsum. */
#ifndef COHORT_GRAPH_EINSUM_H
#define COHORT_GRAPH_EINSUM_H

#include <cohort/tensor.h>

/* A character for each axis of an operand or the result: its letter, or a digit for one that "..."
 * stands for. The digits count down to '0', so they line up from the right. */
typedef struct einsum_labels {
    char text[COH_MAX_RANK + 1];
} einsum_labels;

static inline bool einsum_is_elided(char label) {
    return label >= '0' && label <= '9';
}

/* Fills in the labels of `count` operands, then those of the result. A negative rank is that of
 * the operand's letters. */
coh_status einsum_parse(const char *equation, const int *ranks, int count, einsum_labels *labels);
/* The axis that has the label, or -1. */
int einsum_axis(const einsum_labels *labels, char label);

#endif
