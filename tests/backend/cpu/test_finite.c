#include "backend/not_finite.h"
#include "graph/finite.h"

TEST(an_overflow_fails_its_step) {
    expect_overflows(coh_mirrored_strategy(.replicas = 1));
    expect_overflows(coh_mirrored_strategy(.replicas = 2));
}

static void assign_input(const coh_tensor *inputs, coh_tensor *outputs, void *variable) {
    (void)outputs;
    coh_assign(*(coh_tensor *)variable, inputs[0]);
    variable_expect_finite(*(coh_tensor *)variable);
}

TEST(a_value_that_no_loop_stores_is_checked_too) {
    for (int is_eager = 0; is_eager < 2; is_eager++) {
        coh_tensor variable = coh_variable(FLOATS(COH_SHAPE(2), 0, 0), .name = "moving_mean");
        coh_function *assign =
            coh_trace(assign_input, .inputs = 1, .user = &variable, .eager = is_eager);
        assert_int_equal(coh_call(assign, (coh_tensor[]){FLOATS(COH_SHAPE(2), 3e38F, 3e38F)}, NULL),
                         COH_OK);
        coh_call(assign, (coh_tensor[]){FLOATS(COH_SHAPE(2), 1, NAN)}, NULL);
        assert_error(COH_ERROR_NUMERIC, "'moving_mean'");
    }
}

/* The batch's variance overflows, while the normalized values and the loss stay finite. */
TEST(a_moving_statistic_that_overflows_fails_the_fit) {
    coh_model *model = coh_sequential(coh_input(1), coh_batch_normalization(), coh_dense(1));
    coh_compile(model, .loss = coh_mean_squared_error());
    coh_dataset *rows =
        coh_dataset_from(FLOATS(COH_SHAPE(2, 1), -1e30F, 1e30F), FLOATS(COH_SHAPE(2, 1), 0, 1));
    coh_fit(model, coh_batch(rows, 2));
    assert_error(COH_ERROR_NUMERIC, "moving_variance", "not finite");
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(an_overflow_fails_its_step),
                                       SCOPED(a_moving_statistic_that_overflows_fails_the_fit),
                                       SCOPED(a_value_that_no_loop_stores_is_checked_too)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
