/* Processes: 3 */
#include "graph/control_cases.h"

/* The float64 weight's gradient is large enough to be summed in shards. */
BODY(train_in_other_types) {
    const coh_tensor *weights = user;
    coh_tape *tape = coh_tape_begin();
    const coh_tensor wide = coh_tanh(coh_matmul(coh_cast(in[0], COH_FLOAT64), weights[0]));
    const coh_tensor y = coh_matmul(coh_cast(wide, COH_BFLOAT16), weights[1]);
    coh_tensor slopes[2];
    coh_gradients(tape, coh_compute_average_loss(coh_square(y)), weights, 2, slopes);
    for (int i = 0; i < 2; i++) {
        coh_assign_sub(weights[i], coh_all_reduce(COH_REDUCE_SUM, slopes[i]));
        out[i] = coh_read(weights[i]);
    }
}

static void run_on(coh_strategy *strategy, coh_tensor *results) {
    dice d = {1, 0};
    const coh_tensor x = coh_strategy_split(strategy, roll_floats(&d, COH_SHAPE(7, 3), -1, 1));
    coh_tensor trips = coh_variable(coh_scalar(0));
    coh_strategy_run(strategy,
                     coh_trace(grow_until_limit, .inputs = 2, .outputs = 3, .user = &trips),
                     (coh_tensor[]){x, coh_scalar(1000)}, results);
    results[0] = coh_strategy_gather(strategy, results[0], 0);
    coh_tensor weights[] = {
        coh_variable(coh_cast(roll_floats(&d, COH_SHAPE(3, 700), -1, 1), COH_FLOAT64)),
        coh_variable(coh_cast(roll_floats(&d, COH_SHAPE(700, 2), -0.1, 0.1), COH_BFLOAT16))};
    coh_strategy_run(strategy,
                     coh_trace(train_in_other_types, .inputs = 1, .outputs = 2, .user = weights),
                     &x, results + 3);
}

TEST(loops_and_other_types_give_the_bits_of_one_process) {
    coh_tensor together[5], alone[5];
    run_on(coh_multi_worker_strategy(.replicas = 8), together);
    run_on(coh_mirrored_strategy(.replicas = 8), alone);
    for (int i = 0; i < 5; i++)
        assert_same_bits(together[i], alone[i]);
    assert_true(coh_item(together[2]) > 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(loops_and_other_types_give_the_bits_of_one_process)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
