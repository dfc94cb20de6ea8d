/* Seeded programs, with their gradients, on values of three and four axes that are large enough to
 * be run a few rows at a time. */
#ifndef COHORT_TESTS_RANDOM_TILED_FUSIONS_H
#define COHORT_TESTS_RANDOM_TILED_FUSIONS_H

#include "checks.h"

enum {
    TILED_FUSION_OPS = 12,
    TILED_FUSION_OUTPUTS = 3,
    TILED_FUSION_STEPS = 2,
    TILED_FUSION_RESULTS = TILED_FUSION_STEPS * TILED_FUSION_OUTPUTS
};

/* In the others, a row's results do not depend on how the batch is shared. */
static inline bool mixes_rows(uint64_t seed) {
    return seed % 3 == 0;
}

static inline int roll_divisor(dice *d, int64_t number) {
    int divisor = roll(d, 1, (int)(number < 48 ? number : 48));
    while (number % divisor)
        divisor--;
    return divisor;
}

/* The same rows, cut along other axes. */
static inline coh_tensor recut(dice *d, coh_tensor x, int64_t row_size) {
    const int64_t last = roll_divisor(d, row_size), middle = roll_divisor(d, row_size / last);
    const int64_t first = row_size / last / middle;
    return coh_reshape(x, roll(d, 0, 2) ? COH_SHAPE(-1, first, middle, last)
                                        : COH_SHAPE(-1, first * middle, last));
}

/* The shape of `x` with 1 for some axes, and for the batch unless `keeps_rows`. */
static inline coh_shape thinned(dice *d, coh_tensor x, bool keeps_rows) {
    coh_shape shape = coh_shape_of(x);
    for (int axis = keeps_rows; axis < shape.rank; axis++)
        if (axis == 0 || roll(d, 0, 1))
            shape.dims[axis] = 1;
    return shape;
}

static inline coh_tensor picked_along(dice *d, coh_tensor x, int axis) {
    const coh_tensor places = roll_floats(d, coh_shape_of(x), 0, (double)coh_dim(x, axis) - 0.5);
    return coh_take_along_axis(x, coh_cast(places, COH_INT32), axis);
}

static inline coh_tensor multiplied(dice *d, coh_tensor x, coh_tensor y) {
    const bool by_columns = coh_dim(x, -1) < coh_dim(x, -2);
    const int64_t side = coh_dim(x, by_columns ? -1 : -2);
    if (coh_dim(x, -1) <= 400 && roll(d, 0, 3) == 0)
        return coh_matmul(x, roll_floats(d, COH_SHAPE(coh_dim(x, -1), coh_dim(x, -1)), -0.1, 0.1));
    const coh_tensor square = coh_div(
        coh_tanh(coh_matmul_transposed(x, y, by_columns, !by_columns)), coh_scalar((double)side));
    return by_columns ? coh_matmul(x, square) : coh_matmul(square, y);
}

static inline coh_tensor pooled(dice *d, coh_tensor x) {
    if (coh_rank(x) != 4)
        return coh_relu(x);
    if (roll(d, 0, 1))
        return coh_max_pool(x, .window = {2, 2}, .strides = {1, 1}, .padding = COH_SAME);
    return coh_average_pool(x, .window = {3, 2}, .strides = {1, 1}, .padding = COH_SAME);
}

/* `x` and `y` have one shape, and the result has as many elements. */
static inline coh_tensor within_rows(dice *d, coh_tensor x, coh_tensor y) {
    const int axis = roll(d, 1, coh_rank(x) - 1), other = roll(d, 1, coh_rank(x) - 1);
    switch (roll(d, 0, 12)) {
    case 0:
        return coh_add(x, roll_floats(d, thinned(d, x, false), -1, 1));
    case 1:
        return coh_mul(x, roll_floats(d, thinned(d, x, true), 0, 2));
    case 2:
        return coh_sub(x, coh_mean(y, COH_KEPT_AXES(axis)));
    case 3:
        return coh_where(coh_less(x, y), x, coh_max(y, COH_KEPT_AXES(axis)));
    case 4:
        return coh_move_axis(x, axis, other);
    case 5:
        return coh_strided_slice(coh_concatenate((coh_tensor[]){x, y}, 2, axis), axis, -1, COH_OPEN,
                                 -2);
    case 6:
        return picked_along(d, x, axis);
    case 7:
        return multiplied(d, x, y);
    case 8:
        return coh_softmax(x, axis);
    case 9:
        return pooled(d, x);
    case 10:
        return coh_add(x,
                       coh_sin(coh_cast(coh_expand_dims(coh_argmax(y, axis), axis), COH_FLOAT32)));
    case 11:
        return coh_relu(coh_sub(coh_mul(x, coh_scalar(0.7)), coh_scalar(0.1)));
    default:
        return coh_tanh(coh_mul(x, y));
    }
}

static inline coh_tensor across_rows(dice *d, coh_tensor x, int64_t row_size) {
    if (roll(d, 0, 1))
        return coh_sub(x, coh_all_mean(x, coh_rank(x) == 3 ? COH_AXES(0, 1) : COH_AXES(0, 1, 2)));
    const coh_tensor flat = coh_reshape(x, COH_SHAPE(-1, row_size));
    const coh_tensor pairs = coh_matmul_transposed(flat, flat, false, true);
    return recut(d, coh_matmul(coh_softmax(coh_tanh(pairs), 1), flat), row_size);
}

/* `user` is the seed. The input is [rows, any]. */
static inline void tiled_fusion_program(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    dice d = {*(const uint64_t *)user, 0};
    const int64_t row_size = coh_dim(inputs[0], 1);
    coh_tape *tape = coh_tape_begin();
    coh_tensor values[TILED_FUSION_OPS + 1] = {recut(&d, inputs[0], row_size)};
    for (int i = 0; i < TILED_FUSION_OPS; i++) {
        coh_tensor x = roll(&d, 0, 3) ? values[i] : recut(&d, values[i], row_size);
        coh_shape shape = coh_shape_of(x);
        if (shape.rank == 4 && roll(&d, 0, 5) == 0) /* as a layer over steps does */
            x = coh_reshape(x, COH_SHAPE(-1, shape.dims[2], shape.dims[3]));
        const coh_tensor y = coh_reshape(values[roll(&d, 0, i)], coh_shape_of(x));
        if (mixes_rows(d.seed) && roll(&d, 0, 4) == 0)
            values[i + 1] = across_rows(&d, x, row_size);
        else
            values[i + 1] = within_rows(&d, x, y);
    }
    const coh_shape flat = COH_SHAPE(-1, row_size);
    outputs[0] = coh_reshape(values[TILED_FUSION_OPS], flat);
    outputs[1] = coh_reshape(values[roll(&d, 0, TILED_FUSION_OPS)], flat);
    outputs[2] = coh_gradient(tape, coh_sum(coh_sin(outputs[0]), COH_ALL_AXES), inputs[0]);
}

/* Some rows are so large that tiled fusions cut them up. The second step leaves most replicas none.
 */
static inline coh_tensor tiled_fusion_input(uint64_t seed, int step) {
    dice d = {~seed, 0};
    int64_t row_size = (int64_t)roll(&d, 2, 12) * roll(&d, 3, 16) * roll(&d, 7, 36);
    if (roll(&d, 0, 1))
        row_size *= 36000 / row_size + 1;
    const int64_t rows = step == 0 ? 55000 / row_size + 1 : 1 + (row_size < 36000);
    return roll_floats(&d, COH_SHAPE(rows, row_size), -1, 1);
}

static inline coh_strategy *in_bf16_if(bool wanted, coh_strategy *strategy) {
    coh_strategy_set_precision(strategy, wanted ? COH_PRECISION_BF16 : COH_PRECISION_F32);
    return strategy;
}

static inline void run_tiled_fusions(uint64_t seed, coh_strategy *strategy, int threads, bool eager,
                                     coh_tensor results[TILED_FUSION_RESULTS]) {
    const coh_scope scope = coh_scope_begin();
    coh_set_threads(threads);
    coh_function *function =
        coh_trace(tiled_fusion_program, .inputs = 1, .outputs = TILED_FUSION_OUTPUTS, .user = &seed,
                  .eager = eager);
    for (int step = 0; step < TILED_FUSION_STEPS; step++) {
        const coh_tensor batch = coh_strategy_split(strategy, tiled_fusion_input(seed, step));
        coh_tensor *outputs = &results[(size_t)step * TILED_FUSION_OUTPUTS];
        coh_strategy_run(strategy, function, &batch, outputs);
        for (int i = 0; i < TILED_FUSION_OUTPUTS; i++)
            outputs[i] = coh_strategy_gather(strategy, outputs[i], 0);
    }
    assert_no_error();
    scope_return_all(scope, COH_OK, results, TILED_FUSION_RESULTS);
}

static inline void assert_same_results(const coh_tensor *actual, const coh_tensor *expected) {
    for (int i = 0; i < TILED_FUSION_RESULTS; i++)
        assert_same_bits(actual[i], expected[i]);
}

#endif
