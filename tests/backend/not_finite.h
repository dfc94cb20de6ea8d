/* Custom loops in which one element of a variable overflows in the fourth step. It is the last
 * element, so that only one worker or device sees it. */
#ifndef COHORT_TESTS_BACKEND_NOT_FINITE_H
#define COHORT_TESTS_BACKEND_NOT_FINITE_H

#include "checks.h"

enum { BATCH_ROWS = 6, GOOD_STEPS = 3, ALL_STEPS = 6, EMBEDDING_IDS = 300 };

typedef struct overflow {
    coh_model *embedding; /* or NULL */
    coh_optimizer *optimizer;
    coh_tensor weight, users_own;
} overflow;

static void overflowing_step(const coh_tensor *batch, coh_tensor *outputs, void *user) {
    (void)outputs;
    const overflow *o = user;
    coh_tape *tape = coh_tape_begin();
    const coh_tensor read =
        o->embedding ? coh_squeeze(coh_model_call(o->embedding, batch[1]), 1) : o->weight;
    const coh_tensor gradient =
        coh_gradient(tape, coh_sum(coh_mul(read, batch[0]), COH_ALL_AXES), o->weight);
    coh_apply_gradients(o->optimizer, &gradient, &o->weight, 1);
    coh_assign(o->users_own, coh_mul(o->users_own, coh_scalar(1e30)));
}

static inline void expect_overflow(coh_strategy *strategy, int width, bool by_row) {
    coh_strategy_enter(strategy);
    overflow o = {.optimizer = coh_sgd(.learning_rate = 1e20),
                  .users_own = coh_variable(coh_scalar(1e30))};
    if (by_row)
        o.embedding =
            coh_sequential(coh_input(1, .dtype = COH_INT32),
                           coh_embedding(EMBEDDING_IDS, width, .split = COH_SPLIT_ALWAYS));
    o.weight = by_row ? coh_model_trainable_weights(o.embedding).items[0]
                      : coh_variable(coh_zeros(COH_FLOAT32, COH_SHAPE(width)), .name = "slope");
    coh_strategy_exit(strategy);

    const int rows = ALL_STEPS * BATCH_ROWS, bad = (GOOD_STEPS * BATCH_ROWS + 1) * width - 1;
    const coh_tensor places = coh_reshape(coh_range(rows * width), COH_SHAPE(rows, width));
    const coh_tensor x =
        coh_where(coh_equal(places, coh_scalar(bad)), coh_scalar(1e20), coh_scalar(0.5));
    const coh_tensor ids = coh_full(COH_INT32, COH_SHAPE(rows, 1), EMBEDDING_IDS - 1);
    coh_iterator *batches = coh_iterate(
        coh_distribute_dataset(strategy, coh_batch(coh_dataset_from(x, ids), BATCH_ROWS)));
    coh_function *step = coh_trace(overflowing_step, .inputs = 2, .user = &o);
    const char *name = coh_variable_name(o.weight);
    assert_no_error();
    coh_loop(step, batches, coh_scalar(ALL_STEPS));
    assert_error(COH_ERROR_NUMERIC, name, "not finite");
    assert_int_equal(coh_iterator_steps_done(batches), GOOD_STEPS);
    assert_true(isinf(coh_item(o.users_own)));
}

/* The widths end in whole and in partial vectors, and the larger are sharded. */
static inline void expect_overflows(coh_strategy *strategy) {
    expect_overflow(strategy, 7, false);
    expect_overflow(strategy, 3 * 6144, false);
    expect_overflow(strategy, 21, true);
}

#endif
