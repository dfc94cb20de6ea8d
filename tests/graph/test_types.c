/* The element types beyond float32, and the ops that sort, scatter and work on bits. */
#include "checks.h"

#define S COH_SHAPE

static double float16_by_definition(int bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double size = exponent == 0    ? ldexp(fraction, -24)
                        : exponent == 31 ? (fraction ? NAN : INFINITY)
                                         : ldexp(1024 + fraction, exponent - 25);
    return bits >> 15 ? -size : size;
}

static coh_tensor patterns(int first, int count, coh_dtype dtype) {
    return coh_bitcast(coh_cast(coh_add(coh_range(count), coh_scalar(first)), COH_UINT16), dtype);
}

TEST(every_float16_widens_exactly) {
    const float *values = coh_data(coh_cast(patterns(0, 65536, COH_FLOAT16), COH_FLOAT32));
    for (int bits = 0; bits < 65536; bits++) {
        const double wanted = float16_by_definition(bits);
        assert_true(values[bits] == wanted || (isnan(values[bits]) && isnan(wanted)));
    }
}

/* Between each two neighbours: the middle goes to the even one, and anything else to the nearer. */
TEST(narrowing_rounds_to_the_nearest_even) {
    const struct {
        coh_dtype dtype;
        int first, end;
    } ranges[] = {{COH_FLOAT16, 0, 0x7bff}, {COH_BFLOAT16, 0x80, 0x7f7f}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        const coh_dtype dtype = ranges[i].dtype;
        const int first = ranges[i].first, count = ranges[i].end - first;
        const coh_tensor low = patterns(first, count, dtype),
                         high = patterns(first + 1, count, dtype);
        const coh_tensor sum = coh_add(coh_cast(low, COH_FLOAT64), coh_cast(high, COH_FLOAT64));
        const coh_tensor is_odd = coh_cast(coh_mod(coh_range(count), coh_scalar(2)), COH_BOOL);
        assert_same_bits(coh_cast(coh_mul(sum, coh_scalar(0.5)), dtype),
                         coh_where(is_odd, high, low));
        assert_same_bits(coh_cast(coh_mul(sum, coh_scalar(0.4999999)), dtype), low);
        assert_same_bits(coh_cast(coh_mul(sum, coh_scalar(0.5000001)), dtype), high);
    }
    assert_prints(coh_cast(FLOATS(S(4), 65519, -65520, NAN, 1e30F), COH_FLOAT16),
                  "[65504, -inf, nan, inf] float16 (4)");
}

TEST(every_type_casts_moves_and_computes) {
    const coh_tensor x = FLOATS(S(2, 3), 1, 0, 1, 1, 1, 0);
    for (coh_dtype from = COH_FLOAT32; from <= COH_UINT32; from++) {
        const coh_tensor given = coh_cast(x, from);
        for (coh_dtype to = COH_FLOAT32; to <= COH_UINT32; to++)
            assert_same_bits(coh_cast(coh_cast(given, to), COH_FLOAT32), x);
        const coh_tensor moved = coh_gather(coh_pad(coh_transpose(given, COH_ALL_AXES), 0, 1, 0, 1),
                                            INTS(S(2), 0, 2), 0);
        assert_same_bits(coh_maximum(moved, coh_zeros(from, S(2))),
                         coh_cast(FLOATS(S(2, 2), 1, 1, 0, 1), from));
        assert_prints(coh_argsort(given, 1), "[[1, 0, 2],\n [2, 0, 1]] int32 (2, 3)");
        if (from != COH_BOOL)
            assert_true(coh_item(coh_sum(coh_cumsum(given, 1), COH_ALL_AXES)) == 9);
    }
}

TEST(narrow_integers_saturate_from_floats_and_else_wrap) {
    const coh_tensor x = coh_cast(FLOATS(S(4), 300, -300, NAN, -1.5F), COH_INT8);
    assert_prints(x, "[127, -128, 0, -1] int8 (4)");
    assert_prints(coh_add(x, coh_scalar(1)), "[-128, -127, 1, 0] int8 (4)");
    assert_prints(coh_cast(x, COH_UINT32), "[127, 4294967168, 0, 4294967295] uint32 (4)");
    assert_prints(coh_shift_right(x, coh_scalar(40)), "[0, -1, 0, -1] int8 (4)");
    assert_prints(coh_shift_left(x, coh_scalar(1)), "[-2, 0, 0, -2] int8 (4)");
    assert_prints(
        coh_bitwise_xor(coh_bitwise_and(x, coh_scalar(6)), coh_bitwise_or(x, coh_scalar(1))),
        "[121, -127, 1, -7] int8 (4)");
    coh_bitwise_and(coh_scalar(1), coh_scalar(1));
    assert_error(COH_ERROR_SHAPE, "bitwise_and: needs integers");
}

TEST(gradients_cross_casts_and_keep_their_type) {
    const coh_dtype types[] = {COH_FLOAT16, COH_BFLOAT16, COH_FLOAT64};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const coh_tensor w = coh_variable(FLOATS(S(2, 1), 2, 3)), scale = coh_scalar(2);
        const coh_tensor x = coh_cast(FLOATS(S(1, 2), 4, 5), types[i]);
        coh_tape *tape = coh_tape_begin();
        const coh_tensor y = coh_mul(coh_matmul(x, coh_cast(w, types[i])), scale);
        coh_tensor slopes[3];
        coh_gradients(tape, y, (coh_tensor[]){w, x, scale}, 3, slopes);
        assert_same_bits(slopes[0], FLOATS(S(2, 1), 8, 10));
        assert_same_bits(slopes[1], coh_cast(FLOATS(S(1, 2), 4, 6), types[i]));
        assert_prints(slopes[2], "23 float32 ()");
    }
}

TEST(bfloat16_sums_and_convolves_in_float32) {
    assert_prints(coh_sum(coh_ones(COH_BFLOAT16, S(4096)), COH_ALL_AXES), "4096 bfloat16 ()");
    dice d = {3, 0};
    const coh_tensor x = coh_cast(roll_floats(&d, S(2, 6, 6, 16), -1, 1), COH_BFLOAT16);
    const coh_tensor w = coh_cast(roll_floats(&d, S(3, 3, 16, 16), -1, 1), COH_BFLOAT16);
    assert_near(coh_cast(coh_conv(x, w), COH_FLOAT32),
                coh_conv(coh_cast(x, COH_FLOAT32), coh_cast(w, COH_FLOAT32)), 1.0 / 128);
}

TEST(float64_products_match_a_plain_loop) {
    dice d = {5, 0};
    for (int turn = 0; turn < 12; turn++) {
        const int64_t m = roll(&d, 1, 70), n = roll(&d, 1, 140), k = roll(&d, 0, 150);
        const bool flip_a = turn & 1, flip_b = turn & 2;
        const coh_tensor a =
            coh_cast(roll_floats(&d, flip_a ? S(2, k, m) : S(2, m, k), -1, 1), COH_FLOAT64);
        const coh_tensor b =
            coh_cast(roll_floats(&d, flip_b ? S(2, n, k) : S(2, k, n), -1, 1), COH_FLOAT64);
        coh_set_threads(1 + turn % 3);
        const double *got = coh_data(coh_matmul_transposed(a, b, flip_a, flip_b));
        const double *left = coh_data(a), *right = coh_data(b);
        for (int64_t at = 0; at < 2 * m * n; at++) {
            const int64_t which = at / (m * n), row = at / n % m, column = at % n;
            double sum = 0;
            for (int64_t i = 0; i < k; i++)
                sum += left[which * m * k + (flip_a ? i * m + row : row * k + i)] *
                       right[which * k * n + (flip_b ? column * k + i : i * n + column)];
            assert_true(got[at] == sum);
        }
    }
    assert_prints(coh_add(coh_exp(coh_zeros(COH_FLOAT64, S(1))), coh_scalar(1e-15)),
                  "[1.000000000000001] float64 (1)");
}

typedef struct network {
    coh_optimizer *optimizer;
    coh_tensor weights[2];
} network;

static void train_step(const coh_tensor *in, coh_tensor *out, void *user) {
    const network *self = user;
    coh_tape *tape = coh_tape_begin();
    const coh_tensor hidden = coh_tanh(coh_matmul(in[0], self->weights[0]));
    const coh_tensor error = coh_sub(coh_matmul(hidden, self->weights[1]), coh_sin(in[0]));
    coh_tensor slopes[2];
    out[0] = coh_mean(coh_square(error), COH_ALL_AXES);
    coh_gradients(tape, out[0], self->weights, 2, slopes);
    coh_apply_gradients(self->optimizer, slopes, self->weights, 2);
}

static coh_tensor trained_weight(coh_optimizer *optimizer, coh_dtype dtype) {
    dice d = {6, 0};
    const coh_tensor x = coh_cast(roll_floats(&d, S(16, 2), -1, 1), dtype);
    network self = {optimizer, {{0}}};
    for (int i = 0; i < 2; i++)
        self.weights[i] =
            coh_variable(coh_cast(roll_floats(&d, i ? S(8, 2) : S(2, 8), -1, 1), dtype));
    coh_function *step = coh_trace(train_step, .inputs = 1, .outputs = 1, .user = &self);
    coh_tensor first, last;
    for (int i = 0; i < 6; i++)
        coh_call(step, &x, i ? &last : &first);
    assert_no_error();
    assert_true(coh_item(last) != coh_item(first));
    return coh_cast(self.weights[0], COH_FLOAT32);
}

static coh_optimizer *adam_with_everything(void) {
    return coh_adam(0.01, .weight_decay = 0.1, .global_clipnorm = 0.1, .use_ema = true,
                    .gradient_accumulation_steps = 2);
}

TEST(every_optimizer_trains_a_dense_network_in_float64) {
    const char *name = NULL;
    for (int i = 0; (name = coh_optimizer_name_at(i)); i++)
        assert_near(trained_weight(coh_optimizer_named(name), COH_FLOAT64),
                    trained_weight(coh_optimizer_named(name), COH_FLOAT32), 1e-5);
    assert_near(trained_weight(adam_with_everything(), COH_FLOAT64),
                trained_weight(adam_with_everything(), COH_FLOAT32), 1e-5);
}

TEST(sorting_is_stable_and_puts_nan_last) {
    const coh_tensor x = FLOATS(S(7), 2, NAN, 0, -0.0F, -INFINITY, 2, INFINITY);
    assert_prints(coh_argsort(x, 0), "[4, 2, 3, 0, 5, 6, 1] int32 (7)");
    coh_tensor places;
    assert_prints(coh_top_k(x, 4, &places), "[nan, inf, 2, 2] float32 (4)");
    assert_prints(places, "[1, 6, 0, 5] int32 (4)");
    assert_int_equal(coh_size(coh_top_k(x, 7, NULL)) + coh_size(coh_top_k(x, 0, NULL)), 7);
    coh_top_k(x, 8, NULL);
    assert_error(COH_ERROR_SHAPE, "top_k: cannot take 8 of 7");
    dice d = {7, 0};
    const coh_tensor sorted = coh_sort(roll_floats(&d, S(3, 1001, 4), -1, 1), 1);
    assert_true(coh_item(
        coh_all(coh_less_equal(coh_slice(sorted, 1, 0, -1), coh_slice(sorted, 1, 1, COH_OPEN)),
                COH_ALL_AXES)));
}

TEST(scatters_match_a_plain_loop) {
    enum { ROWS = 6, UPDATES = 11 };
    dice d = {9, 0};
    for (coh_scatter_mode mode = COH_SCATTER_SET; mode <= COH_SCATTER_MIN; mode++) {
        int32_t rows[ROWS], indices[UPDATES], updates[UPDATES];
        for (int i = 0; i < ROWS; i++)
            rows[i] = roll(&d, -3, 3);
        const coh_tensor x = coh_ints(S(ROWS), rows);
        for (int i = 0; i < UPDATES; i++) {
            const int32_t u = updates[i] = roll(&d, 1, 3) * (i % 2 ? 1 : -1);
            int32_t *row = &rows[indices[i] = roll(&d, 1, ROWS - 2)];
            *row =
                (int32_t[]){u, *row + u, *row * u, *row > u ? *row : u, *row < u ? *row : u}[mode];
        }
        assert_same_bits(
            coh_scatter(x, coh_ints(S(UPDATES), indices), coh_ints(S(UPDATES), updates), mode),
            coh_ints(S(ROWS), rows));
        coh_scatter(x, INTS(S(2), 1, -1), coh_scalar(1), mode);
        assert_error(COH_ERROR_DATA, "index -1 is out of range");
    }
}

TEST(dynamic_slices_clamp_their_start) {
    const coh_tensor x = coh_range(5);
    assert_prints(coh_dynamic_slice(x, 0, coh_scalar(9), 2), "[3, 4] int32 (2)");
    assert_prints(coh_dynamic_update_slice(x, -1, coh_scalar(-1), INTS(S(2), 7, 8)),
                  "[7, 8, 2, 3, 4] int32 (5)");
    assert_prints(coh_dynamic_update_slice(x, 0, coh_scalar(2), INTS(S(1), 7)),
                  "[0, 1, 7, 3, 4] int32 (5)");
    coh_dynamic_slice(x, 0, coh_scalar(0), 6);
    assert_error(COH_ERROR_SHAPE, "dynamic_slice: 6 elements do not fit");
    assert_prints(coh_cumprod(coh_add(x, coh_scalar(1)), 0), "[1, 2, 6, 24, 120] int32 (5)");
}

TEST(pooling_takes_extra_padding) {
    const coh_tensor x = FLOATS(S(1, 4, 1), -1, -2, -3, -6);
    assert_prints(coh_reshape(coh_max_pool(x, .pad_before = {1}, .pad_after = {1}), S(-1)),
                  "[-1, -2, -6] float32 (3)");
    assert_prints(coh_reshape(coh_average_pool(x, .pad_before = {1}, .pad_after = {1}), S(-1)),
                  "[-1, -2.5, -6] float32 (3)");
    coh_max_pool(x, .pad_after = {2});
    assert_error(COH_ERROR_ARGUMENT, "only padding");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(every_float16_widens_exactly),
        SCOPED(narrowing_rounds_to_the_nearest_even),
        SCOPED(every_type_casts_moves_and_computes),
        SCOPED(narrow_integers_saturate_from_floats_and_else_wrap),
        SCOPED(gradients_cross_casts_and_keep_their_type),
        SCOPED(bfloat16_sums_and_convolves_in_float32),
        SCOPED(float64_products_match_a_plain_loop),
        SCOPED(every_optimizer_trains_a_dense_network_in_float64),
        SCOPED(sorting_is_stable_and_puts_nan_last),
        SCOPED(scatters_match_a_plain_loop),
        SCOPED(dynamic_slices_clamp_their_start),
        SCOPED(pooling_takes_extra_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
