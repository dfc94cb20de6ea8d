/* A condition on counters picks a program that lacks the other side. */
#include "checks.h"

enum { SIDE = 80, PERIOD = 3, STEPS = 7 };

typedef struct learner {
    coh_optimizer *optimizer;
    coh_tensor weight, count;
} learner;

static void learn(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const learner *l = user;
    const coh_tensor gradient = coh_mul(coh_sin(l->weight), inputs[0]);
    coh_apply_gradients(l->optimizer, &gradient, &l->weight, 1);
    outputs[0] = l->weight;
}

TEST(accumulating_has_the_bits_of_single_ops) {
    dice d = {1, 0};
    const coh_tensor start = roll_floats(&d, COH_SHAPE(SIDE, SIDE), -1, 1);
    learner both[2];
    coh_function *steps[2];
    for (int i = 0; i < 2; i++) {
        both[i] = (learner){coh_adam(.gradient_accumulation_steps = PERIOD, .global_clipnorm = 1,
                                     .use_ema = true, .ema_overwrite_frequency = 2),
                            .weight = coh_variable(start)};
        steps[i] = coh_trace(learn, .inputs = 1, .outputs = 1, .user = &both[i], .eager = i);
    }
    for (int step = 0; step < STEPS; step++) {
        coh_tensor x = roll_floats(&d, COH_SHAPE(SIDE, SIDE), -1, 1), weights[2];
        for (int i = 0; i < 2; i++)
            assert_int_equal(coh_call(steps[i], &x, &weights[i]), COH_OK);
        assert_same_bits(weights[0], weights[1]);
    }
    for (int i = 0; i < coh_optimizer_variable_count(both[0].optimizer); i++)
        assert_same_bits(coh_optimizer_variable(both[0].optimizer, i),
                         coh_optimizer_variable(both[1].optimizer, i));
}

TEST(a_step_that_only_accumulates_leaves_the_weight_in_place) {
    learner l = {coh_adam(.gradient_accumulation_steps = PERIOD),
                 .weight = coh_variable(coh_ones(COH_FLOAT32, COH_SHAPE(SIDE, SIDE)))};
    coh_function *step = coh_trace(learn, .inputs = 1, .outputs = 1, .user = &l);
    coh_tensor x = coh_scalar(1), after;
    for (int i = 1; i <= STEPS; i++) {
        const coh_tensor before = coh_read(l.weight); /* so that an assignment must copy */
        assert_int_equal(coh_call(step, &x, &after), COH_OK);
        assert_int_equal(coh_data(l.weight) != coh_data(before), i % PERIOD == 0);
    }
}

static void square(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const learner *l = user;
    (void)inputs;
    coh_check(coh_less(l->count, coh_scalar(4)), l->count, COH_ERROR_DATA, "the count is {}");
    outputs[0] = coh_matmul(l->weight, l->weight);
}

static void clear(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)inputs;
    outputs[0] = coh_zeros_like(((const learner *)user)->weight);
}

static void take_turns(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const learner *l = user;
    (void)inputs;
    coh_assign_add(l->count, coh_scalar(1));
    coh_cond(coh_equal(coh_mod(l->count, coh_scalar(2)), coh_scalar(0)), square, clear, outputs, 1,
             user);
}

TEST(a_branch_follows_its_counter_when_that_is_set_from_outside) {
    learner l = {.weight = coh_variable(coh_ones(COH_FLOAT32, COH_SHAPE(SIDE, SIDE))),
                 .count = coh_variable(coh_zeros(COH_INT32, COH_SCALAR_SHAPE))};
    coh_function *step = coh_trace(take_turns, .outputs = 1, .user = &l);
    coh_tensor result;
    const int counts[] = {0, 1, 1, 6, 2};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        coh_assign(l.count, coh_scalar(counts[i]));
        assert_int_equal(coh_call(step, NULL, &result), COH_OK);
        assert_true(element(result, 5) == counts[i] % 2 * SIDE);
    }
    assert_int_equal(coh_call(step, NULL, &result), COH_ERROR_DATA);
    assert_error(COH_ERROR_DATA, "the count is 4");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(accumulating_has_the_bits_of_single_ops),
        SCOPED(a_step_that_only_accumulates_leaves_the_weight_in_place),
        SCOPED(a_branch_follows_its_counter_when_that_is_set_from_outside)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
