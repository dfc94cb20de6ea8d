/* Every gradient, and the gradient of every gradient, against central differences. */
#include "checks.h"

typedef coh_tensor (*formula)(coh_tensor a, coh_tensor b);

typedef struct gradient_case {
    const char *name;
    formula compute;
    coh_shape a, b;
    bool positive;
} gradient_case;

static coh_tensor picks(void) {
    return INTS(COH_SHAPE(2, 2), 2, 0, 2, 1);
}

static coh_tensor product_of_ends(coh_tensor x) {
    coh_tensor columns[3];
    coh_unstack(x, 1, columns, 3);
    return coh_mul(columns[0], columns[2]);
}

#define S COH_SHAPE
/* name, shape of a, shape of b, whether the inputs are positive, expression */
#define CASES(X)                                                                                   \
    X(add, S(2, 3), S(3), false, coh_add(a, b))                                                    \
    X(sub, S(2, 1), S(1, 3), false, coh_sub(a, b))                                                 \
    X(mul, S(2, 1, 3), S(4, 1), false, coh_mul(a, b))                                              \
    X(div, S(2, 3), S(2, 1), true, coh_div(a, b))                                                  \
    X(mod, S(3), S(1), true, coh_mod(coh_add(a, coh_scalar(9.4)), coh_add(b, coh_scalar(6))))      \
    X(pow, S(2, 3), S(3), true, coh_pow(a, b))                                                     \
    X(maximum, S(2, 3), S(3), false, coh_maximum(a, b))                                            \
    X(minimum, S(2, 3), S(3), false, coh_minimum(a, b))                                            \
    X(clip, S(5), S(1), false, coh_clip(a, coh_neg(coh_abs(b)), coh_abs(b)))                       \
    X(abs, S(6), S(1), false, coh_abs(a))                                                          \
    X(sqrt, S(4), S(4), true, coh_add(coh_sqrt(a), coh_rsqrt(b)))                                  \
    X(exp, S(4), S(4), false, coh_add(coh_exp(a), coh_expm1(b)))                                   \
    X(log, S(4), S(4), true, coh_add(coh_log(a), coh_log1p(b)))                                    \
    X(sin, S(4), S(4), false, coh_add(coh_sin(a), coh_cos(b)))                                     \
    X(gelu, S(4), S(4), false, coh_mul(coh_gelu(a), coh_gelu(coh_neg(b))))                         \
    X(tanh, S(4), S(4), false, coh_add(coh_tanh(a), coh_erf(b)))                                   \
    X(sigmoid, S(4), S(4), false, coh_add(coh_sigmoid(a), coh_softplus(b)))                        \
    X(relu, S(6), S(1), false, coh_relu(a))                                                        \
    X(where, S(2, 3), S(3), false, coh_where(coh_less(a, b), coh_square(a), b))                    \
    X(softmax, S(2, 4), S(4, 2), false,                                                            \
      coh_add(coh_softmax(a, -1), coh_transpose(coh_log_softmax(b, 0), COH_ALL_AXES)))             \
    X(sum, S(2, 3, 2), S(3, 2), false,                                                             \
      coh_mul(coh_sum(a, COH_AXES(0, 2)), coh_mean(b, COH_AXES(1))))                               \
    X(prod, S(2, 3), S(1), false, coh_prod(a, COH_AXES(1)))                                        \
    X(max, S(3, 4), S(4, 3), false, coh_add(coh_max(a, COH_AXES(1)), coh_min(b, COH_AXES(0))))     \
    X(logsumexp, S(3, 4), S(1), false, coh_logsumexp(a, COH_KEPT_AXES(0)))                         \
    X(reshape, S(2, 3, 2), S(6), false, coh_mul(coh_reshape(a, S(2, -1)), coh_expand_dims(b, 0)))  \
    X(transpose, S(2, 3, 4), S(1), false, coh_transpose(a, COH_AXES(1, 2, 0)))                     \
    X(broadcast, S(3, 1), S(1), false, coh_broadcast_to(a, S(2, 3, 4)))                            \
    X(slice, S(2, 7), S(1), false, coh_strided_slice(a, 1, 5, COH_OPEN, -2))                       \
    X(pad, S(2, 3), S(1, 5), false, coh_mul(coh_pad(a, 1, 1, 2, 0), coh_pad(b, 1, 0, 1, 2)))       \
    X(concatenate, S(2, 3), S(2, 1), false, coh_concatenate((coh_tensor[]){a, b, a}, 3, 1))        \
    X(stack, S(2, 3), S(2, 3), false, coh_stack((coh_tensor[]){a, b}, 2, 1))                       \
    X(gather, S(2, 3, 2), S(1), false, coh_gather(a, picks(), 1))                                  \
    X(take, S(3, 2), S(1), false, coh_take_along_axis(a, picks(), 0))                              \
    X(atan2, S(2, 3), S(3), false, coh_atan2(a, b))                                                \
    X(cast, S(4), S(4), false,                                                                     \
      coh_cast(coh_mul(coh_cast(a, COH_FLOAT64), coh_exp(coh_cast(b, COH_FLOAT64))), COH_FLOAT32)) \
    X(cumulative, S(2, 5), S(2, 5), false, coh_mul(coh_cumsum(a, 1), coh_cumprod(b, -1)))          \
    X(sort, S(4, 3), S(4, 5), false, coh_mul(coh_sort(a, 0), coh_top_k(b, 3, NULL)))               \
    X(scatter_set, S(4, 3), S(2, 2, 3), false, coh_scatter(a, picks(), b, COH_SCATTER_SET))        \
    X(scatter_mul, S(4, 3), S(2, 2, 3), false, coh_scatter(a, picks(), b, COH_SCATTER_MUL))        \
    X(scatter_max, S(4, 3), S(2, 2, 3), false, coh_scatter(a, picks(), b, COH_SCATTER_MAX))        \
    X(dynamic, S(2, 6), S(2, 2), false,                                                            \
      coh_dynamic_slice(coh_dynamic_update_slice(a, 1, coh_scalar(3), b), 1, coh_scalar(2), 4))    \
    X(unstack, S(2, 3), S(2), false, coh_mul(product_of_ends(a), b))                               \
    X(scatter, S(2, 2, 3), S(1), false, coh_scatter_add(a, picks(), 4))                            \
    X(matmul, S(2, 3), S(3, 4), false, coh_matmul(a, b))                                           \
    X(matmul_ta, S(3, 2), S(3, 4), false, coh_matmul_transposed(a, b, true, false))                \
    X(matmul_tb, S(2, 2, 3), S(4, 3), false, coh_matmul_transposed(a, b, false, true))             \
    X(matmul_both, S(2, 1, 3, 2), S(2, 2, 3), false, coh_matmul_transposed(a, b, true, true))      \
    X(matmul_vector, S(3), S(2, 3, 2), false, coh_matmul(a, b))                                    \
    X(conv, S(2, 4, 4, 2), S(3, 2, 2, 3), false, coh_conv(a, b))                                   \
    X(conv_same, S(1, 5, 4, 4), S(2, 3, 2, 2), false,                                              \
      coh_conv(a, b, .strides = {2, 1}, .padding = COH_SAME))                                      \
    X(conv_causal, S(2, 6, 2), S(3, 1, 4), false,                                                  \
      coh_conv(a, b, .dilation = 2, .padding = COH_CAUSAL))                                        \
    X(conv_transpose, S(1, 2, 3, 2), S(3, 3, 2, 2), false,                                         \
      coh_conv_transpose(a, b, S(1, 4, 5, 2), .strides = 2, .padding = COH_SAME))                  \
    X(max_pool, S(1, 4, 5, 2), S(1), false,                                                        \
      coh_max_pool(a, .window = 3, .strides = 2, .padding = COH_SAME))                             \
    X(average_pool, S(2, 5, 2), S(1), false,                                                       \
      coh_average_pool(a, .window = 3, .strides = 2, .padding = COH_SAME))

#define DEFINE_FORMULA(name, shape_a, shape_b, positive, expression) \
    static coh_tensor of_##name(coh_tensor a, coh_tensor b) {        \
        (void)b;                                                     \
        return expression;                                           \
    }
CASES(DEFINE_FORMULA)

static const double STEP = 1.0 / 256;

/* Shuffled points of a grid, so that no step of the differences crosses a kink or a tie. */
static coh_tensor spaced_values(dice *d, coh_shape shape, double offset, bool positive) {
    tensor *x = tensor_new(COH_FLOAT32, &shape);
    float *values = x->storage->data;
    const int count = (int)shape_count(&shape);
    for (int i = 0; i < count; i++) {
        const int other = roll(d, 0, i);
        values[i] = other < i ? values[other] : 0;
        values[other] = (float)((i + offset) * 2 / count + (positive ? 0.5 : -1));
    }
    return x->handle;
}

/* A scalar that is not linear in the result, so that linear ops have second derivatives to check.
 */
static coh_tensor score(coh_tensor result) {
    dice fixed = {7, 0};
    const coh_tensor weights = roll_floats(&fixed, coh_shape_of(result), 0.5, 1.5);
    return coh_sum(coh_mul(weights, coh_sin(coh_mul(result, coh_scalar(0.5)))), COH_ALL_AXES);
}

/* Order 0 scores the formula, and order 1 the gradients of that score. */
static coh_tensor objective(formula compute, int order, const coh_tensor inputs[2]) {
    if (order == 0)
        return score(compute(inputs[0], inputs[1]));
    coh_tape *tape = coh_tape_begin();
    coh_tensor slopes[2];
    coh_gradients(tape, objective(compute, order - 1, inputs), inputs, 2, slopes);
    return coh_add(score(slopes[0]), score(slopes[1]));
}

static double nudged(formula compute, int order, const coh_tensor inputs[2], int which,
                     int64_t index, double step) {
    const coh_scope scope = coh_scope_begin();
    coh_tensor moved[] = {inputs[0], inputs[1]};
    moved[which] = coh_floats(coh_shape_of(inputs[which]), coh_data(inputs[which]));
    ((float *)tensor_get(moved[which])->storage->data)[index] += (float)step;
    const double value = coh_item(objective(compute, order, moved));
    coh_scope_end(scope);
    return value;
}

static void check_case(const gradient_case *c, int order) {
    dice d = {1, 0};
    const coh_tensor inputs[] = {spaced_values(&d, c->a, 0.37, c->positive),
                                 spaced_values(&d, c->b, 0.77, c->positive)};
    coh_tape *tape = coh_tape_begin();
    coh_tensor slopes[2];
    coh_gradients(tape, objective(c->compute, order, inputs), inputs, 2, slopes);
    double largest = 0, worst = 0;
    for (int which = 0; which < 2; which++) {
        assert_same_spec(slopes[which], inputs[which]);
        for (int64_t i = 0; i < coh_size(inputs[which]); i++) {
            const double estimate = (nudged(c->compute, order, inputs, which, i, STEP) -
                                     nudged(c->compute, order, inputs, which, i, -STEP)) /
                                    (2 * STEP);
            assert_true(isfinite(element(slopes[which], i)));
            largest = fmax(largest, fabs(estimate));
            worst = fmax(worst, fabs(estimate - element(slopes[which], i)));
        }
    }
    if (!(largest > 0 && worst <= 5e-3 * largest))
        fail_msg("%s, order %d: off by %g of %g", c->name, order + 1, worst, largest);
}

static void check_all(int order) {
#define LIST_CASE(name, a, b, positive, expression) {#name, of_##name, a, b, positive},
    const gradient_case cases[] = {CASES(LIST_CASE)};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_case(&cases[i], order);
}

TEST(first_derivatives) {
    check_all(0);
}

TEST(second_derivatives) {
    check_all(1);
}

static coh_tensor slope_at(formula compute, coh_tensor a, coh_tensor b) {
    coh_tape *tape = coh_tape_begin();
    return coh_gradient(tape, compute(a, b), a);
}

TEST(kinks_ties_and_zeros) {
    const coh_tensor x = FLOATS(S(1, 3), 0, 2, 2), two = coh_scalar(2);
    assert_prints(slope_at(of_relu, x, two), "[[0, 1, 1]] float32 (1, 3)");
    assert_prints(slope_at(of_maximum, x, two), "[[0, 0.5, 0.5]] float32 (1, 3)");
    assert_prints(slope_at(of_clip, x, two), "[[1, 1, 1]] float32 (1, 3)");
    assert_prints(slope_at(of_prod, x, two), "[[4, 0, 0]] float32 (1, 3)");
    assert_prints(slope_at(of_pow, x, coh_scalar(0)), "[[0, 0, 0]] float32 (1, 3)");
    assert_prints(slope_at(of_max, x, coh_zeros(COH_FLOAT32, S(1, 1))),
                  "[[0, 0.5, 0.5]] float32 (1, 3)");
}

TEST(variables_inputs_and_stops) {
    const coh_tensor w = coh_variable(coh_scalar(3)), x = coh_scalar(5), unused = coh_scalar(1);
    coh_tape *tape = coh_tape_begin();
    const coh_tensor hidden = coh_mul(w, x);
    const coh_tensor y = coh_add(coh_mul(hidden, w), coh_stop_gradient(hidden));
    coh_assign(w, coh_scalar(100)); /* the tape has the values that were read */
    coh_tensor slopes[4];
    assert_int_equal(coh_gradients(tape, y, (coh_tensor[]){w, x, hidden, unused}, 4, slopes),
                     COH_OK);
    assert_prints(coh_stack(slopes, 4, 0), "[30, 9, 3, 0] float32 (4)");
    assert_prints(coh_gradient(tape, hidden, x), "3 float32 ()");
    assert_false(coh_is_valid(coh_gradient(tape, y, coh_range(2))));
    assert_error(COH_ERROR_SHAPE, "gradient: needs floats, but got int32 (2)");
}

TEST(a_target_that_the_tape_missed_is_refused) {
    const coh_tensor x = coh_scalar(5);
    coh_tape *tape = coh_tape_begin();
    const coh_tensor slope = coh_gradient(tape, coh_square(x), x);
    assert_false(coh_is_valid(coh_gradient(tape, coh_exp(x), x)));
    assert_error(COH_ERROR_ARGUMENT, "after the tape had stopped");
    coh_gradient(tape, slope, x);
    assert_error(COH_ERROR_ARGUMENT, "after the tape had stopped");
}

TEST(upstreams_weigh_targets_and_an_unused_source_gets_no_handle) {
    const coh_tensor x = FLOATS(S(2), 1, 2), sources[] = {x, coh_scalar(1), coh_alias(x)};
    coh_tape *tape = coh_tape_begin();
    const coh_tensor targets[] = {coh_square(x), coh_mul(x, sources[2])};
    const coh_tensor upstreams[] = {FLOATS(S(2), 10, 100), {0}};
    coh_tensor slopes[3];
    assert_int_equal(coh_vjp(tape, targets, upstreams, 2, sources, 3, slopes), COH_OK);
    assert_prints(slopes[0], "[21, 402] float32 (2)");
    assert_false(slopes[1].id);
    assert_prints(slopes[2], "[1, 2] float32 (2)");
    coh_vjp(tape, targets, &sources[1], 1, sources, 1, slopes);
    assert_error(COH_ERROR_SHAPE, "an upstream gradient is float32 ()");
}

typedef struct saved {
    coh_tensor x;
    int calls, releases;
} saved;

/* It claims that the outputs are x^3 and 5y. */
static void cube_rule(const coh_tensor *upstreams, coh_tensor *gradients, void *user) {
    saved *kept = user;
    kept->calls++;
    gradients[0] = coh_mul(upstreams[0], coh_mul(coh_square(kept->x), coh_scalar(3)));
    gradients[1] = coh_mul(upstreams[1], coh_scalar(5));
}

static void count_release(void *user) {
    ((saved *)user)->releases++;
}

TEST(a_custom_gradient_replaces_the_recorded_one_and_nests) {
    const coh_tensor inputs[] = {coh_scalar(2), coh_variable(coh_scalar(7))};
    saved kept = {.x = inputs[0]};
    const coh_scope scope = coh_scope_begin();
    coh_tape *outer = coh_tape_begin(), *inner = coh_tape_begin();
    coh_tensor outputs[] = {coh_exp(inputs[0]), coh_neg(inputs[1])}, slopes[2];
    coh_custom_gradient(inputs, 2, outputs, 2, cube_rule, &kept, count_release);
    coh_gradients(inner, coh_add(outputs[0], outputs[1]), inputs, 2, slopes);
    assert_prints(coh_stack(slopes, 2, 0), "[12, 5] float32 (2)");
    assert_prints(coh_gradient(outer, coh_add(slopes[0], inputs[0]), inputs[0]), "13 float32 ()");
    assert_true(kept.calls == 1 && kept.releases == 0);
    coh_scope_end(scope);
    assert_int_equal(kept.releases, 1);
}

static void leaves_the_trace(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    assert_prints(coh_constant_value(coh_exp(coh_scalar(0))), "1 float32 ()");
    coh_eager_begin();
    const coh_tensor w = coh_variable(coh_add(coh_scalar(1), coh_scalar(2)));
    assert_true(coh_item(w) == 3 && !coh_is_tracing());
    coh_eager_end();
    outputs[0] = coh_mul(inputs[0], w);
    if (*(int *)user == 1)
        coh_constant_value(coh_exp(w));
    if (*(int *)user == 2)
        coh_eager_begin();
}

TEST(values_can_be_had_while_tracing) {
    const coh_tensor x = coh_scalar(2);
    coh_tensor y;
    int mistakes[] = {1, 2};
    coh_call(coh_trace(leaves_the_trace, 1, 1, &mistakes[0]), &x, &y);
    assert_error(COH_ERROR_ARGUMENT, "depends on a variable");
    coh_call(coh_trace(leaves_the_trace, 1, 1, &mistakes[1]), &x, &y);
    assert_error(COH_ERROR_ARGUMENT, "left out a coh_eager_end");
    int none = 0;
    coh_call(coh_trace(leaves_the_trace, 1, 1, &none), &x, &y);
    assert_prints(y, "6 float32 ()");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(first_derivatives),
        SCOPED(second_derivatives),
        SCOPED(kinks_ties_and_zeros),
        SCOPED(variables_inputs_and_stops),
        SCOPED(a_target_that_the_tape_missed_is_refused),
        SCOPED(upstreams_weigh_targets_and_an_unused_source_gets_no_handle),
        SCOPED(a_custom_gradient_replaces_the_recorded_one_and_nests),
        SCOPED(values_can_be_had_while_tracing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
