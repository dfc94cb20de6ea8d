/* The gradients of a small residual network, whose activations are wide enough to be stored in
 * bfloat16. */
#ifndef COHORT_TESTS_BACKEND_MIXED_PRECISION_H
#define COHORT_TESTS_BACKEND_MIXED_PRECISION_H

#include "checks.h"

enum { IMAGES = 6, SIDE = 12, CHANNELS = 32, NETWORK_WEIGHTS = 3 };

static coh_tensor normalized(coh_tensor x) {
    const coh_tensor centered = coh_sub(x, coh_all_mean(x, COH_AXES(0, 1, 2)));
    return coh_mul(centered, coh_rsqrt(coh_all_mean(coh_square(centered), COH_AXES(0, 1, 2))));
}

static void network_gradients(const coh_tensor *images, coh_tensor *gradients, void *user) {
    const coh_tensor *weights = user;
    coh_tape *tape = coh_tape_begin();
    const coh_tensor first = coh_tanh(coh_conv(images[0], weights[0]));
    const coh_tensor second = coh_add(first, coh_tanh(normalized(coh_conv(first, weights[1]))));
    const coh_tensor pooled = coh_average_pool(second, .window = {2, 2});
    const coh_tensor flat = coh_reshape(coh_transpose(pooled, COH_AXES(0, 3, 1, 2)),
                                        COH_SHAPE(COH_BATCH, SIDE * SIDE / 4 * CHANNELS));
    const coh_tensor loss = coh_sum(coh_square(coh_matmul(flat, weights[2])), COH_ALL_AXES);
    coh_gradients(tape, loss, weights, NETWORK_WEIGHTS, gradients);
    for (int i = 0; i < NETWORK_WEIGHTS; i++)
        gradients[i] = coh_all_reduce(COH_REDUCE_SUM, gradients[i]);
}

static inline void make_network(coh_tensor *weights) {
    const coh_shape shapes[] = {COH_SHAPE(1, 1, 4, CHANNELS), COH_SHAPE(1, 1, CHANNELS, CHANNELS),
                                COH_SHAPE(SIDE * SIDE / 4 * CHANNELS, 5)};
    for (int i = 0; i < NETWORK_WEIGHTS; i++)
        weights[i] = coh_variable(coh_random_uniform(coh_random_key(i), shapes[i], -0.3, 0.3));
}

static inline coh_tensor network_images(void) {
    return coh_random_uniform(coh_random_key(9), COH_SHAPE(IMAGES, SIDE, SIDE, 4), -1, 1);
}

static inline void run_network(coh_strategy *strategy, coh_compute_precision precision,
                               coh_tensor *gradients) {
    coh_tensor weights[NETWORK_WEIGHTS], batch[2];
    make_network(weights);
    coh_strategy_set_precision(strategy, precision);
    coh_iterator *batches = coh_iterate(coh_distribute_dataset(
        strategy, coh_batch(coh_dataset_from(network_images(), coh_range(IMAGES)), IMAGES)));
    assert_int_equal(coh_next(batches, batch), COH_OK);
    coh_function *function =
        coh_trace(network_gradients, .inputs = 1, .outputs = NETWORK_WEIGHTS, .user = weights);
    assert_int_equal(coh_strategy_run(strategy, function, batch, gradients), COH_OK);
    for (int i = 0; i < NETWORK_WEIGHTS; i++)
        gradients[i] = coh_strategy_local_result(strategy, gradients[i], 0);
}

/* Rounding must show, and must stay within a few of bfloat16's steps of 2^-8. */
static inline void expect_gradients_near_float32(coh_strategy *strategy) {
    coh_tensor mixed[NETWORK_WEIGHTS], exact[NETWORK_WEIGHTS];
    run_network(strategy, COH_PRECISION_BF16, mixed);
    run_network(coh_mirrored_strategy(.replicas = 1), COH_PRECISION_F32, exact);
    for (int i = 0; i < NETWORK_WEIGHTS; i++) {
        const double error = coh_item(coh_max(coh_abs(coh_sub(mixed[i], exact[i])), COH_ALL_AXES));
        const double size = coh_item(coh_max(coh_abs(exact[i]), COH_ALL_AXES));
        assert_true(error > 1e-4 * size && error < 2e-2 * size);
    }
}

#endif
