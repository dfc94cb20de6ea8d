/* Steps with branches and loops, for the tests of both back ends. Each takes a batch of rows. */
#ifndef COHORT_TESTS_GRAPH_CONTROL_CASES_H
#define COHORT_TESTS_GRAPH_CONTROL_CASES_H

#include "checks.h"

#define BODY(name)                                                                         \
    static inline void name(__attribute__((unused)) const coh_tensor *in, coh_tensor *out, \
                            __attribute__((unused)) void *user)

static inline coh_tensor total_of(coh_tensor x) {
    return coh_all_reduce(COH_REDUCE_SUM, coh_sum(x, COH_ALL_AXES));
}

typedef struct growth {
    coh_tensor x, trips, limit;
} growth;

BODY(is_below_limit) {
    out[0] = coh_less(total_of(in[0]), ((growth *)user)->limit);
}

BODY(is_below_three) {
    out[0] = coh_less(in[0], coh_scalar(3));
}

BODY(count_up) {
    coh_assign_add(((growth *)user)->trips, coh_scalar(1));
    out[0] = coh_add(in[0], coh_scalar(1));
}

/* The second state starts alike on all replicas, and then differs. */
BODY(grow) {
    const growth *self = user;
    coh_tensor inner = coh_scalar(0);
    coh_while(is_below_three, count_up, &inner, 1, user);
    coh_check(coh_less(self->trips, coh_scalar(100)), self->trips, COH_ERROR_DATA, "{} trips");
    out[0] = coh_add(coh_mul(in[0], inner), coh_abs(self->x));
    out[1] = coh_add(in[1], coh_sum(in[0], COH_ALL_AXES));
}

/* Takes rows and a limit. Gives the grown rows, a sum over the trips, and three times their count.
 */
BODY(grow_until_limit) {
    growth self = {in[0], *(coh_tensor *)user, in[1]};
    coh_assign(self.trips, coh_scalar(0));
    coh_tensor state[] = {coh_abs(in[0]), coh_scalar(0)};
    coh_while(is_below_limit, grow, state, 2, &self);
    out[0] = coh_sub(state[0], coh_abs(in[0]));
    out[1] = total_of(state[1]);
    out[2] = coh_read(self.trips);
}

#endif
