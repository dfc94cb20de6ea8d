#include "checks.h"

#define S COH_SHAPE

static coh_tensor run_one(coh_strategy *strategy, coh_function_body body, coh_tensor input,
                          void *user) {
    coh_tensor output;
    coh_strategy_run(strategy, coh_trace(body, .inputs = 1, .outputs = 1, .user = user), &input,
                     &output);
    return output;
}

#define BODY(name, expression)                                                    \
    static void name(const coh_tensor *inputs, coh_tensor *outputs, void *user) { \
        const coh_tensor x = inputs[0];                                           \
        (void)user;                                                               \
        outputs[0] = expression;                                                  \
    }

BODY(add_id, coh_add(x, coh_replica_id()))

TEST(shares_are_consecutive_and_may_be_empty) {
    coh_strategy *three = coh_mirrored_strategy(.replicas = 3);
    assert_prints(
        coh_strategy_split(three, coh_range(5)),
        "replica 0: [0, 1] int32 (2)\nreplica 1: [2, 3] int32 (2)\nreplica 2: [4] int32 (1)");
    const coh_tensor marked =
        run_one(three, add_id, coh_strategy_split(three, INTS(S(2), 10, 20)), NULL);
    assert_prints(coh_strategy_gather(three, marked, 0), "[10, 21] int32 (2)");
    assert_prints(coh_strategy_local_result(three, marked, 2), "[] int32 (0)");
    assert_prints(coh_strategy_reduce_along(three, COH_REDUCE_MEAN, marked, COH_AXES(0)),
                  "15.5 float32 ()");

    const coh_tensor whole = run_one(three, add_id, INTS(S(1, 1), 10), NULL);
    assert_prints(coh_strategy_reduce(three, COH_REDUCE_SUM, whole), "[[33]] int32 (1, 1)");
    assert_prints(coh_strategy_gather(three, whole, 1), "[[10, 11, 12]] int32 (1, 3)");
    coh_neg(whole);
    assert_error(COH_ERROR_ARGUMENT, "a value for each of 3 replicas");
    run_one(coh_mirrored_strategy(.replicas = 2), add_id, whole, NULL);
    assert_error(COH_ERROR_ARGUMENT, "values for 3 replicas, but the function runs on 2");
}

BODY(total, coh_all_reduce(COH_REDUCE_SUM, coh_sum(x, COH_AXES(0))))

static float tree_sum(const float *values, int count) {
    int half = 1;
    while (2 * half < count)
        half *= 2;
    return count == 1 ? values[0] : tree_sum(values, half) + tree_sum(values + half, count - half);
}

TEST(replicas_add_up_in_a_fixed_tree) {
    dice d = {4, 0};
    for (int replicas = 1; replicas <= 21; replicas++) {
        coh_strategy *strategy = coh_mirrored_strategy(.replicas = replicas);
        const coh_tensor columns = coh_exp(roll_floats(&d, S(50, replicas), -8, 8));
        const coh_tensor sums =
            run_one(strategy, total,
                    coh_strategy_split(strategy, coh_transpose(columns, COH_ALL_AXES)), NULL);
        for (int64_t i = 0; i < 50; i++)
            assert_true(element(sums, i) ==
                        tree_sum((const float *)coh_data(columns) + i * replicas, replicas));
    }
}

BODY(average_loss, coh_compute_average_loss(x))

TEST(uneven_shares_weigh_each_row_alike) {
    coh_strategy *two = coh_mirrored_strategy(.replicas = 2);
    const coh_tensor parts =
        run_one(two, average_loss, coh_strategy_split(two, FLOATS(S(3), 0, 0, 6)), NULL);
    assert_prints(coh_strategy_reduce(two, COH_REDUCE_SUM, parts), "2 float32 ()");
}

/* Rows meet through the batch's statistics, as in batch normalization. */
static void normalized_slope(const coh_tensor *inputs, coh_tensor *outputs, void *weights) {
    const coh_tensor w = *(coh_tensor *)weights;
    coh_tape *tape = coh_tape_begin();
    const coh_tensor h = coh_matmul(inputs[0], w),
                     centred = coh_sub(h, coh_all_mean(h, COH_AXES(0)));
    const coh_tensor spread =
        coh_add(coh_all_mean(coh_square(centred), COH_AXES(0)), coh_scalar(0.1));
    const coh_tensor both = coh_concatenate((coh_tensor[]){h, coh_div(centred, spread)}, 2, 0);
    const coh_tensor loss =
        coh_add(coh_compute_average_loss(coh_exp(both)),
                coh_scale_regularization_loss(coh_sum(coh_square(w), COH_ALL_AXES)));
    outputs[0] = coh_all_reduce(COH_REDUCE_SUM, coh_gradient(tape, loss, w));
}

TEST(gradients_pass_through_all_reduce) {
    dice d = {5, 0};
    coh_tensor w = roll_floats(&d, S(4, 3), -1, 1), expected;
    for (int rows = 1; rows < 20; rows += 2) {
        const coh_tensor x = roll_floats(&d, S(rows, 4), -1, 1);
        normalized_slope(&x, &expected, &w);
        for (int replicas = 1; replicas <= 8; replicas++) {
            coh_strategy *strategy = coh_mirrored_strategy(.replicas = replicas);
            assert_near(run_one(strategy, normalized_slope, coh_strategy_split(strategy, x), &w),
                        expected, 1e-5);
        }
    }
}

BODY(similarities, coh_sum(coh_matmul_transposed(x, x, false, true), COH_AXES(1)))
BODY(regrouped, coh_reshape(coh_reshape(x, S(-1, 1)), S(coh_dim(x, 0), -1)))
BODY(first_row, coh_slice(x, 0, 0, 1))
BODY(folded, coh_reshape(x, S(2, -1)))
BODY(assigned, (coh_assign(*(coh_tensor *)user, coh_sum(x, COH_ALL_AXES)), x))

TEST(the_batch_axis_is_tracked) {
    coh_strategy *two = coh_mirrored_strategy(.replicas = 2);
    const coh_tensor x = FLOATS(S(3, 2), 1, 0, 1, 1, 2, 2), shares = coh_strategy_split(two, x);
    assert_prints(coh_strategy_gather(two, run_one(two, similarities, shares, NULL), 0),
                  "[2, 3, 8] float32 (3)");
    assert_same_bits(coh_strategy_gather(two, run_one(two, regrouped, shares, NULL), 0), x);
    run_one(two, first_row, shares, NULL);
    assert_error(COH_ERROR_SHAPE, "slice: cannot change the batch axis of shape (batch, 2)");
    run_one(two, folded, shares, NULL);
    assert_error(COH_ERROR_SHAPE, "reshape: cannot turn shape (batch, 2) into (2, -1)");
    run_one(two, assigned, shares, (coh_tensor[]){coh_variable(coh_scalar(0), .name = "w")});
    assert_error(COH_ERROR_ARGUMENT, "replicas share 'w'");
}

TEST(strategies_nest) {
    coh_strategy *outer = coh_mirrored_strategy(.replicas = 2), *inner = coh_mirrored_strategy();
    coh_strategy_enter(outer);
    coh_strategy_enter(inner);
    coh_strategy_exit(outer);
    assert_error(COH_ERROR_ARGUMENT, "not the last strategy entered");
    coh_strategy_exit(inner);
    assert_ptr_equal(coh_current_strategy(), outer);
    coh_strategy_exit(outer);
    assert_ptr_equal(coh_current_strategy(), coh_default_strategy());
    assert_int_equal(coh_strategy_enter(coh_mirrored_strategy(.replicas = -1)), COH_ERROR_ARGUMENT);
    assert_error(COH_ERROR_ARGUMENT, "the replica count must be 1 to");
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(shares_are_consecutive_and_may_be_empty),
                                       SCOPED(replicas_add_up_in_a_fixed_tree),
                                       SCOPED(uneven_shares_weigh_each_row_alike),
                                       SCOPED(gradients_pass_through_all_reduce),
                                       SCOPED(the_batch_axis_is_tracked),
                                       SCOPED(strategies_nest)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
