/* The layer leads the mean's gradient by a shortcut, which must hold for higher derivatives too. */
#include "checks.h"

static coh_tensor by_formula(coh_tensor x) {
    const coh_tensor centered = coh_sub(x, coh_mean(x, COH_AXES(0)));
    const coh_tensor variance = coh_mean(coh_square(centered), COH_AXES(0));
    return coh_mul(centered, coh_rsqrt(coh_add(variance, coh_scalar(1e-3))));
}

/* Gives a loss's gradient, and the gradient of a function of that, as in a gradient penalty. */
static void differentiate(coh_model *model, coh_tensor x, coh_tensor *gradients) {
    const coh_tensor weights = coh_random_uniform(coh_random_key(2), coh_shape_of(x), -1, 1);
    coh_tape *outer = coh_tape_begin();
    coh_tape *inner = coh_tape_begin();
    const coh_tensor y = model ? coh_model_call(model, x, .training = true) : by_formula(x);
    gradients[0] = coh_gradient(inner, coh_sum(coh_mul(coh_sin(y), weights), COH_ALL_AXES), x);
    const coh_tensor penalty = coh_square(coh_add(gradients[0], weights));
    gradients[1] = coh_gradient(outer, coh_sum(penalty, COH_ALL_AXES), x);
}

TEST(first_and_second_derivatives_are_those_of_the_formula) {
    const coh_tensor x = coh_random_uniform(coh_random_key(1), COH_SHAPE(5, 3), 1, 4);
    coh_tensor actual[2], expected[2];
    differentiate(coh_sequential(coh_input(3), coh_batch_normalization()), x, actual);
    differentiate(NULL, x, expected);
    for (int order = 0; order < 2; order++)
        assert_near(actual[order], expected[order], 2e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(first_and_second_derivatives_are_those_of_the_formula)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
