/* What each op computes, against values worked out by hand or by plain loops. */
#include "checks.h"

#define S COH_SHAPE

static coh_tensor counting(coh_shape shape) {
    return coh_reshape(coh_range(shape_count(&shape)), shape);
}

static coh_tensor as_float(coh_tensor x) {
    return coh_cast(x, COH_FLOAT32);
}

TEST(broadcasting_and_literals) {
    assert_prints(coh_add(counting(S(2, 1)), counting(S(3))),
                  "[[0, 1, 2],\n [1, 2, 3]] int32 (2, 3)");
    assert_prints(coh_mul(coh_scalar(3), coh_range(2)), "[0, 3] int32 (2)");
    assert_prints(coh_add(coh_zeros(COH_INT64, S(1)), coh_scalar(0x1p40 + 1)),
                  "[1099511627777] int64 (1)");
    assert_prints(coh_sub(coh_zeros(COH_UINT8, S(1)), coh_scalar(1)), "[255] uint8 (1)");
    assert_prints(coh_add(counting(S(0, 3)), counting(S(3))), "[] int32 (0, 3)");
    coh_mul(coh_range(2), coh_scalar(0.5));
    assert_error(COH_ERROR_SHAPE, "mul: int32 (2) and float32 () differ in type");
    coh_add(counting(S(2, 3)), counting(S(4)));
    assert_error(COH_ERROR_SHAPE, "add: shapes (2, 3) and (4) do not broadcast");
    coh_exp(coh_range(2));
    assert_error(COH_ERROR_SHAPE, "exp: needs floats, but got int32 (2)");
}

TEST(division_rounds_down) {
    const coh_tensor a = INTS(S(6), 7, -7, 7, -7, 5, INT32_MIN),
                     b = INTS(S(6), 2, 2, -2, -2, 0, -1);
    assert_prints(coh_floor_div(a, b), "[3, -4, -4, 3, 0, -2147483648] int32 (6)");
    assert_prints(coh_mod(a, b), "[1, 1, -1, -1, 0, 0] int32 (6)");
    assert_prints(coh_floor_div(FLOATS(S(2), 1, -7.5F), FLOATS(S(2), 0.1F, 2)),
                  "[9, -4] float32 (2)");
    assert_prints(coh_mod(FLOATS(S(1), -7.5F), coh_scalar(2)), "[0.5] float32 (1)");
}

TEST(comparisons_and_casts) {
    const coh_tensor x = FLOATS(S(5), -1.9F, 0, 300, NAN, INFINITY), zero = coh_scalar(0);
    assert_prints(coh_cast(x, COH_INT32), "[-1, 0, 300, 0, 2147483647] int32 (5)");
    assert_prints(coh_cast(x, COH_UINT8), "[0, 0, 255, 0, 255] uint8 (5)");
    assert_prints(coh_cast(x, COH_BOOL), "[true, false, true, true, true] bool (5)");
    assert_prints(coh_greater_equal(x, zero), "[false, true, true, false, true] bool (5)");
    assert_prints(coh_not_equal(x, zero), "[true, false, true, true, true] bool (5)");
    assert_prints(coh_logical_or(coh_is_nan(x), coh_less(x, zero)),
                  "[true, false, false, true, false] bool (5)");
    assert_prints(coh_logical_and(coh_is_finite(x), coh_less_equal(x, zero)),
                  "[true, true, false, false, false] bool (5)");
    assert_prints(coh_minimum(zero, x), "[-1.9, 0, 0, nan, 0] float32 (5)");
    assert_prints(coh_relu(x), "[0, 0, 300, nan, inf] float32 (5)");
    assert_prints(coh_ceil(FLOATS(S(2), -1.5F, 1.5F)), "[-1, 2] float32 (2)");
}

TEST(reductions) {
    const coh_tensor x = INTS(S(2, 3), 3, 1, 3, 0, 5, -2);
    assert_prints(coh_sum(x, COH_ALL_AXES), "10 int32 ()");
    assert_prints(coh_prod(x, COH_KEPT_AXES(0)), "[[0, 5, -6]] int32 (1, 3)");
    assert_prints(coh_mean(x, COH_AXES(0)), "[1.5, 3, 0.5] float32 (3)");
    assert_prints(coh_argmax(x, 1), "[0, 1] int32 (2)");
    assert_prints(coh_argmin(x, 0), "[1, 0, 1] int32 (3)");
    assert_prints(coh_argmax(FLOATS(S(4), 1, NAN, 9, NAN), 0), "1 int32 ()");
    assert_prints(coh_all(x, COH_AXES(1)), "[true, false] bool (2)");
    assert_prints(coh_any(counting(S(2, 0)), COH_AXES(1)), "[false, false] bool (2)");
    assert_prints(coh_max(as_float(counting(S(0))), COH_ALL_AXES), "-inf float32 ()");
    assert_prints(coh_logsumexp(FLOATS(S(2), -INFINITY, -INFINITY), COH_ALL_AXES),
                  "-inf float32 ()");
    assert_prints(coh_softmax(FLOATS(S(3), 1000, 1000, -INFINITY), 0), "[0.5, 0.5, 0] float32 (3)");
    coh_sum(x, COH_AXES(2));
    assert_error(COH_ERROR_SHAPE, "sum: axis 2 is out of range for shape (2, 3)");
    coh_sum(x, COH_AXES(1, -1));
    assert_error(COH_ERROR_SHAPE, "given twice");
}

/* The index in `to`, where `dropped` axes have length 1, of element `index` of `from`. */
static int64_t reduced_index(const coh_shape *from, unsigned dropped, int64_t index) {
    int64_t result = 0;
    for (int axis = 0; axis < from->rank; axis++)
        if (!(dropped >> axis & 1))
            result = result * from->dims[axis] +
                     index / shape_span(from, axis + 1, from->rank) % from->dims[axis];
    return result;
}

static void check_reduction(dice *d) {
    coh_shape shape = {.rank = roll(d, 1, 4)};
    for (int axis = 0, long_axis = roll(d, 0, 3); axis < shape.rank; axis++)
        shape.dims[axis] = roll(d, 1, axis == long_axis ? 20000 / (1 << (2 * shape.rank - 2)) : 7);
    const unsigned dropped = roll(d, 0, (1 << shape.rank) - 1);
    coh_axes axes = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (dropped >> axis & 1)
            axes.axes[axes.count++] = axis;
    /* Small whole numbers, so that a sum in any order is exact. */
    const coh_tensor x =
        coh_cast(coh_floor(roll_floats(d, shape, -50, 50)), roll(d, COH_FLOAT32, COH_INT64));
    coh_set_threads(roll(d, 1, 3));
    const coh_tensor sums = coh_sum(x, axes), maxima = coh_max(x, axes), minima = coh_min(x, axes);
    double(*expected)[3] = memory_new(coh_size(sums), sizeof *expected);
    for (int64_t i = 0; i < coh_size(sums); i++)
        expected[i][1] = -(expected[i][2] = INFINITY);
    for (int64_t i = 0, count = coh_size(x); i < count; i++) {
        double *at = expected[reduced_index(&shape, dropped, i)];
        const double value = element(x, i);
        at[0] += value;
        at[1] = fmax(at[1], value);
        at[2] = fmin(at[2], value);
    }
    for (int64_t i = 0; i < coh_size(sums); i++)
        assert_true(element(sums, i) == expected[i][0] && element(maxima, i) == expected[i][1] &&
                    element(minima, i) == expected[i][2]);
    memory_free(expected);
}

TEST(reductions_of_random_shapes) {
    for (uint64_t seed = 0; seed < 100; seed++)
        check_reduction(&(dice){seed, 0});
}

TEST(long_sums_stay_accurate) {
    const coh_tensor tenths = coh_full(COH_FLOAT32, S(1 << 20, 3), 0.1);
    assert_near(coh_sum(tenths, COH_AXES(0)), coh_full(COH_FLOAT32, S(3), 0.1 * (1 << 20)), 2e-6);
    assert_near(coh_sum(tenths, COH_ALL_AXES), coh_scalar(0.3 * (1 << 20)), 1e-5);
}

TEST(transposes_of_random_shapes) {
    for (uint64_t seed = 0; seed < 60; seed++) {
        dice d = {seed, 0};
        coh_shape shape = {.rank = roll(&d, 1, 5)};
        coh_axes order = {.count = shape.rank};
        for (int axis = 0; axis < shape.rank; axis++) {
            shape.dims[axis] = roll(&d, 1, shape.rank == 2 ? 300 : 6);
            const int other = roll(&d, 0, axis);
            order.axes[axis] = order.axes[other];
            order.axes[other] = axis;
        }
        const coh_tensor moved =
            coh_transpose(coh_cast(counting(shape), roll(&d, COH_INT32, COH_INT64)), order);
        const coh_shape result = coh_shape_of(moved);
        for (int64_t i = 0; i < shape_count(&shape); i++) {
            int64_t source = 0;
            for (int axis = 0; axis < shape.rank; axis++)
                source += i / shape_span(&result, axis + 1, shape.rank) % result.dims[axis] *
                          shape_span(&shape, order.axes[axis] + 1, shape.rank);
            assert_int_equal(element(moved, i), source);
        }
    }
}

TEST(slices_follow_python) {
    const coh_tensor x = coh_range(6);
    assert_prints(coh_slice(x, 0, 1, -2), "[1, 2, 3] int32 (3)");
    assert_prints(coh_slice(x, 0, -100, 2), "[0, 1] int32 (2)");
    assert_prints(coh_slice(x, 0, 4, 2), "[] int32 (0)");
    assert_prints(coh_strided_slice(x, 0, COH_OPEN, COH_OPEN, -1), "[5, 4, 3, 2, 1, 0] int32 (6)");
    assert_prints(coh_strided_slice(x, 0, 100, 0, -2), "[5, 3, 1] int32 (3)");
    assert_prints(coh_strided_slice(x, 0, 1, COH_OPEN, INT64_MAX), "[1] int32 (1)");
    assert_prints(coh_pad(counting(S(2, 1)), 1, 1, 2, 0),
                  "[[0, 0, 0, 0],\n [0, 1, 0, 0]] int32 (2, 4)");
    assert_prints(coh_pad(coh_range(2), 0, 0, 1, 9), "[0, 1, 9] int32 (3)");
    assert_prints(coh_stack((coh_tensor[]){coh_range(2), coh_neg(coh_range(2))}, 2, -1),
                  "[[0, 0],\n [1, -1]] int32 (2, 2)");
    coh_concatenate((coh_tensor[]){counting(S(2, 3)), counting(S(3, 3))}, 2, 1);
    assert_error(COH_ERROR_SHAPE, "cannot join int32 (2, 3) and int32 (3, 3) along axis 1");
    coh_reshape(x, S(4, -1));
    assert_error(COH_ERROR_SHAPE, "reshape: cannot turn shape (6) into (4, -1)");
}

TEST(indexing) {
    const coh_tensor x = counting(S(2, 3));
    assert_prints(coh_gather(x, INTS(S(2), 2, 0), 1), "[[2, 0],\n [5, 3]] int32 (2, 2)");
    assert_prints(coh_gather(x, coh_scalar(1), 0), "[3, 4, 5] int32 (3)");
    assert_prints(coh_take_along_axis(x, INTS(S(1, 3), 1, 0, 1), 0), "[[3, 1, 5]] int32 (1, 3)");
    assert_prints(coh_scatter_add(INTS(S(3), 1, 10, 100), INTS(S(3), 2, 0, 2), 4),
                  "[10, 0, 101, 0] int32 (4)");
    assert_prints(coh_one_hot(INTS(S(2), 1, 7), 2), "[[0, 1],\n [0, 0]] float32 (2, 2)");
    coh_gather(x, INTS(S(1), 3), 1);
    assert_error(COH_ERROR_DATA, "index 3 is out of range for an axis of length 3");
    coh_scatter_add(coh_range(1), INTS(S(1), -1), 2);
    assert_error(COH_ERROR_DATA, "index -1");
}

TEST(scatter_is_the_same_on_any_threads) {
    dice d = {3, 0};
    const coh_tensor updates = roll_floats(&d, S(5000, 40), -1, 1);
    const coh_tensor rows = coh_random_integers(coh_random_key(1), S(5000), 0, 3000);
    coh_set_threads(1);
    const coh_tensor alone = coh_scatter_add(updates, rows, 3000);
    coh_set_threads(3);
    assert_same_bits(coh_scatter_add(updates, rows, 3000), alone);
    assert_near(coh_sum(alone, COH_AXES(0)), coh_sum(updates, COH_AXES(0)), 1e-4);
}

TEST(products) {
    const coh_tensor a = FLOATS(S(2, 3), 1, 2, 3, 4, 5, 6), b = coh_reshape(a, S(3, 2));
    assert_prints(coh_matmul(a, b), "[[22, 28],\n [49, 64]] float32 (2, 2)");
    assert_prints(coh_matmul(a, FLOATS(S(3), 1, 0, -1)), "[-2, -2] float32 (2)");
    assert_prints(coh_matmul(coh_reshape(a, S(2, 1, 3)), coh_reshape(a, S(2, 3, 1))),
                  "[[[14]],\n [[77]]] float32 (2, 1, 1)");
    assert_prints(coh_matmul(as_float(counting(S(1, 0))), as_float(counting(S(0, 2)))),
                  "[[0, 0]] float32 (1, 2)");
    coh_matmul(a, a);
    assert_error(COH_ERROR_SHAPE, "matmul: cannot multiply shapes (2, 3) and (2, 3)");
}

static coh_tensor flat(coh_tensor x) {
    return coh_reshape(x, S(-1));
}

TEST(windows) {
    const coh_tensor x = FLOATS(S(1, 4, 1), 1, 2, 3, 4), filter = FLOATS(S(2, 1, 1), 1, 10);
    assert_prints(flat(coh_conv(x, filter)), "[21, 32, 43] float32 (3)");
    assert_prints(flat(coh_conv(x, filter, .padding = COH_SAME)), "[21, 32, 43, 4] float32 (4)");
    assert_prints(flat(coh_conv(x, filter, .padding = COH_CAUSAL, .dilation = 2)),
                  "[10, 20, 31, 42] float32 (4)");
    assert_prints(flat(coh_conv(x, filter, .strides = 2, .pad_before = 1, .pad_after = 1)),
                  "[10, 32, 4] float32 (3)");
    assert_prints(flat(coh_conv_transpose(x, filter, S(1, 5, 1))),
                  "[1, 12, 23, 34, 40] float32 (5)");
    assert_prints(flat(coh_average_pool(x, .window = 3, .strides = 1, .padding = COH_SAME)),
                  "[1.5, 2, 3, 3.5] float32 (4)");
    assert_prints(
        flat(coh_max_pool(coh_neg(as_float(counting(S(1, 3, 4, 1)))), .padding = COH_SAME)),
        "[-0, -2, -8, -10] float32 (4)");
    coh_conv(x, coh_ones(COH_FLOAT32, S(2, 3, 1)));
    assert_error(COH_ERROR_SHAPE,
                 "conv: the input's shape (1, 4, 1) does not suit the filter's (2, 3, 1)");
    coh_max_pool(x, .window = 5);
    assert_error(COH_ERROR_SHAPE,
                 "max_pool: a window of (5) does not fit the input's shape (1, 4, 1)");
}

static void assert_moments(coh_tensor x, double mean, double stddev) {
    const coh_tensor centre = coh_mean(x, COH_ALL_AXES);
    assert_near(centre, coh_scalar(mean), 0.01);
    assert_near(coh_sqrt(coh_mean(coh_square(coh_sub(as_float(x), centre)), COH_ALL_AXES)),
                coh_scalar(stddev), 0.01);
}

TEST(random_numbers) {
    assert_prints(coh_max(coh_random_uniform(coh_random_key(1), S(99), 1e7, 1e7 + 2), COH_ALL_AXES),
                  "10000001 float32 ()");
    /* The known answers that Philox's authors publish. */
    assert_int_equal(philox(0, 0, 0).word[0], 0x6627e8d5);
    assert_int_equal(philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e).word[3],
                     0x24126ea1);
    const coh_tensor key = coh_random_key(5);
    const coh_shape many = S(200000);
    assert_moments(coh_random_uniform(key, many, -1, 3), 1, 4 / sqrt(12));
    assert_moments(coh_random_normal(key, many, 2, 3), 2, 3);
    assert_moments(coh_random_integers(key, many, -1, 3), 0.5, sqrt(1.25));
    const coh_tensor cut = coh_random_truncated_normal(key, many, 0, 1);
    assert_moments(cut, 0, 0.8796);
    assert_near(coh_max(coh_abs(cut), COH_ALL_AXES), coh_scalar(2), 1e-3);

    const coh_tensor generator = coh_variable(key);
    const coh_tensor first = coh_random_uniform(coh_random_next(generator), many, -1, 1);
    const coh_tensor second = coh_random_uniform(coh_random_next(generator), many, -1, 1);
    assert_near(coh_mean(coh_mul(first, second), COH_ALL_AXES), coh_scalar(0), 0.005);
}

TEST(checks_name_the_value) {
    const coh_tensor x = INTS(S(3), 1, 12, 13);
    assert_int_equal(coh_check(coh_less(x, coh_scalar(20)), x, COH_ERROR_DATA, "no"), COH_OK);
    assert_int_equal(
        coh_check(coh_less(x, coh_scalar(10)), x, COH_ERROR_DATA, "label {} is 100%s wrong"),
        COH_ERROR_DATA);
    assert_error(COH_ERROR_DATA, "label 12 is 100%s wrong");
}

TEST(a_composed_op_fails_under_its_own_name) {
    const coh_tensor x = as_float(counting(S(2, 3))), y = as_float(counting(S(4)));
    coh_softmax(x, 2);
    assert_error(COH_ERROR_SHAPE, "softmax: ", "axis 2 is out of range for shape (2, 3)");
    coh_mean(x, COH_AXES(0, 0));
    assert_error(COH_ERROR_SHAPE, "mean: ", "given twice");
    coh_clip(x, y, y);
    assert_error(COH_ERROR_SHAPE, "clip: ", "(2, 3) and (4)");
    coh_stack((coh_tensor[]){x, y}, 2, 0);
    assert_error(COH_ERROR_SHAPE, "stack: ");
    coh_softmax(coh_add(x, y), 0);
    assert_string_equal(coh_error_message(), "add: shapes (2, 3) and (4) do not broadcast");
    coh_error_clear();
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(broadcasting_and_literals),
                                       SCOPED(division_rounds_down),
                                       SCOPED(comparisons_and_casts),
                                       SCOPED(reductions),
                                       SCOPED(reductions_of_random_shapes),
                                       SCOPED(long_sums_stay_accurate),
                                       SCOPED(transposes_of_random_shapes),
                                       SCOPED(slices_follow_python),
                                       SCOPED(indexing),
                                       SCOPED(scatter_is_the_same_on_any_threads),
                                       SCOPED(products),
                                       SCOPED(windows),
                                       SCOPED(random_numbers),
                                       SCOPED(checks_name_the_value),
                                       SCOPED(a_composed_op_fails_under_its_own_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
