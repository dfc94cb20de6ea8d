/* Shorthands for formulas that mix tensors and numbers. */
#ifndef COHORT_NN_ARITHMETIC_H
#define COHORT_NN_ARITHMETIC_H

#include <cohort/ops.h>

/* True for an optional tensor that was supplied, even if it has been released since. */
static inline bool is_given(coh_tensor x) {
    return x.id != 0;
}

static inline coh_tensor as_float(coh_tensor x) {
    return coh_cast(x, COH_FLOAT32);
}

static inline coh_tensor times(coh_tensor x, double factor) {
    return factor == 1 ? x : coh_mul(x, coh_scalar(factor));
}

static inline coh_tensor plus(coh_tensor x, double term) {
    return term == 0 ? x : coh_add(x, coh_scalar(term));
}

static inline coh_tensor over(coh_tensor x, double divisor) {
    return coh_div(x, coh_scalar(divisor));
}

static inline coh_tensor one_minus(coh_tensor x) {
    return coh_sub(coh_scalar(1), x);
}

static inline coh_tensor sum_of_all(coh_tensor x) {
    return coh_sum(x, COH_ALL_AXES);
}

/* Adds to a sum that may not have been started. */
static inline void accumulate(coh_tensor *sum, coh_tensor term) {
    *sum = is_given(*sum) && is_given(term) ? coh_add(*sum, term) : term;
}

#endif
