/* Counts in traced functions. It sees only the public headers, as a user's program does. */
#include "errors.h"

#include <math.h>

static volatile double minus_one = -1;

static coh_tensor over_rows(coh_tensor y, coh_tensor p, void *user) {
    const coh_tensor squares = coh_square(coh_sub(y, p));
    const int64_t rows = coh_dim(y, 0);
    switch (*(int *)user) {
    case 0:
        return coh_div(squares, coh_scalar(coh_dim(y, 0)));
    case 1:
        return coh_div(squares, coh_scalar((double)rows));
    case 2:
        return coh_mul(squares, coh_scalar(1.0F / (float)rows));
    case 3:
        return coh_div(squares, coh_scalar(sqrt((double)coh_size(y) * 3)));
    case 4:
        return coh_div(squares, coh_full(COH_FLOAT32, COH_SCALAR_SHAPE, coh_dim(y, 0)));
    case 5:
        return coh_div(squares, coh_full(COH_FLOAT32, coh_shape_of(y), 2.0 * coh_dim(y, 0)));
    case 6:
        return coh_div(squares, coh_full(COH_FLOAT32, COH_SHAPE(1, 1), (double)rows));
    case 7:
        return coh_div(squares, coh_scalar(2.0 * coh_shape_of(y).dims[0]));
    case 8:
        return coh_div(squares, coh_full(COH_FLOAT32, coh_shape_of(y), coh_shape_of(y).dims[0]));
    case 9: /* These are right. */
        return coh_mul(squares, coh_full(COH_FLOAT32, COH_SHAPE(coh_dim(y, 0), 1), minus_one));
    case 10:
        return coh_mul(squares, coh_full(COH_FLOAT32, (coh_shape){2, {rows, 1}}, -1));
    case 11:
        return coh_mul(squares, coh_scalar(-0.5 * coh_shape_of(coh_range(3)).dims[0]));
    case 12:
        return coh_div(squares, coh_cast(coh_extent(y, 0), COH_FLOAT32));
    case 13:
        return coh_div(squares, coh_scalar((double)coh_size(y) / (double)coh_dim(y, 0)));
    default:
        return coh_mul(coh_reshape(coh_neg(squares), COH_SHAPE(coh_dim(y, 0), 1)), coh_scalar(-1));
    }
}

static void the_batch_extent_cannot_pass_as_a_number(void **state) {
    (void)state;
    for (int how = 0; how < 15; how++) {
        const coh_scope scope = coh_scope_begin();
        coh_model *model = coh_sequential(coh_input(2), coh_dense(1));
        const coh_tensor x = coh_ones(COH_FLOAT32, COH_SHAPE(1, 2));
        const coh_tensor y = coh_full(COH_FLOAT32, COH_SHAPE(1, 1), 5);
        coh_loss *loss = coh_custom_loss(over_rows, .user = &how);
        const double eager = coh_item(coh_loss_call(loss, y, coh_model_call(model, x)));
        assert_no_error();
        coh_compile(model, .optimizer = coh_sgd(), .loss = loss);
        const double traced = coh_logs_get(coh_train_on_batch(model, &x, &y), "loss");
        if (how < 9)
            assert_error(COH_ERROR_SHAPE, "over_rows, line", "coh_extent");
        else
            assert_float_equal(traced, eager, 1e-5);
        coh_scope_end(scope);
    }
}

static void nothing(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)inputs, (void)outputs, (void)user;
}

static void many(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)outputs;
    coh_loop(coh_trace(nothing, .inputs = 1), user, inputs[0]);
}

static void a_loop_takes_the_same_count_directly_and_as_an_input(void **state) {
    (void)state;
    const coh_scope scope = coh_scope_begin();
    coh_iterator *batches = coh_iterate(coh_distribute_dataset(
        coh_default_strategy(), coh_batch(coh_dataset_from_inputs(coh_range(100)), 2)));
    for (int eager = 0; eager < 2; eager++) {
        coh_function *outer = coh_trace(many, .inputs = 1, .user = batches, .eager = eager);
        const coh_tensor five = coh_scalar(5), half = coh_scalar(2.5);
        assert_int_equal(coh_call(outer, &five, NULL), COH_OK);
        assert_int_equal(coh_iterator_steps_done(batches), 5);
        coh_call(outer, &half, NULL);
        assert_error(COH_ERROR_ARGUMENT, "a count must be a whole number", "2.5");
    }
    coh_scope_end(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_batch_extent_cannot_pass_as_a_number),
        cmocka_unit_test(a_loop_takes_the_same_count_directly_and_as_an_input)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
