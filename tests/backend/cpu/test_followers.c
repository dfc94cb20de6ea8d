/* Sums and pooling that run from a convolution's epilogue, and values that are written over others,
 * change no bit. */
#include "backend/cpu/passes/tiled_fusion.h"
#include "graph/backend.h"
#include "graph/trace.h"
#include "random_tiled_fusions.h"

#include <math.h>

enum { RESULTS = 4 };

typedef struct sizes {
    int64_t images, side, channels, taps, filters;
    bool pools;
} sizes;

static coh_tensor normalized(coh_tensor x, coh_tensor gain) {
    const coh_tensor centered = coh_sub(x, coh_all_mean(x, COH_AXES(0, 1, 2)));
    const coh_tensor variance = coh_all_mean(coh_square(centered), COH_AXES(0, 1, 2));
    return coh_mul(centered, coh_mul(gain, coh_rsqrt(coh_add(variance, coh_scalar(0.1)))));
}

static coh_tensor filter_of(coh_shape shape) {
    return coh_random_uniform(coh_random_key(3), shape, -0.2, 0.2);
}

static void residual_block(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const sizes *s = user;
    const coh_tensor gain = filter_of(COH_SHAPE(s->filters));
    const coh_tensor first = filter_of(COH_SHAPE(s->taps, s->taps, s->channels, s->filters));
    const coh_tensor second = filter_of(COH_SHAPE(s->taps, s->taps, s->filters, s->channels));
    coh_tape *tape = coh_tape_begin();
    coh_tensor y = coh_conv(inputs[0], first, .padding = COH_SAME);
    y = s->pools ? coh_max_pool(coh_relu(coh_add(y, gain)), .window = 2)
                 : coh_relu(normalized(y, gain));
    y = normalized(coh_conv(y, second, .padding = COH_SAME), coh_scalar(2));
    y = s->pools ? y : coh_relu(coh_add(y, inputs[0]));
    const coh_tensor sources[] = {gain, first, second};
    outputs[0] = coh_all_reduce(COH_REDUCE_SUM, coh_sum(coh_sin(y), COH_ALL_AXES));
    coh_gradients(tape, coh_sum(coh_sin(y), COH_ALL_AXES), sources, 3, outputs + 1);
    for (int i = 1; i < RESULTS; i++)
        outputs[i] = coh_all_reduce(COH_REDUCE_SUM, outputs[i]);
}

static coh_tensor images_of(sizes s) {
    dice d = {(uint64_t)s.side, 0};
    return roll_floats(&d, COH_SHAPE(s.images, s.side, s.side, s.channels), -1, 1);
}

static void run(sizes s, coh_strategy *strategy, int threads, bool eager, coh_tensor *results) {
    coh_set_threads(threads);
    coh_function *function =
        coh_trace(residual_block, .inputs = 1, .outputs = RESULTS, .user = &s, .eager = eager);
    coh_strategy_run(strategy, function, (coh_tensor[]){coh_strategy_split(strategy, images_of(s))},
                     results);
    assert_no_error();
}

/* Winograd's method, direct convolutions, and products whose results come in strips of columns. */
static const sizes CASES[] = {{7, 20, 16, 3, 32, false},  {5, 46, 3, 2, 24, false},
                              {6, 10, 40, 1, 700, false}, {9, 21, 2, 3, 32, true},
                              {9, 22, 2, 3, 40, true},    {5, 30, 70, 1, 64, false},
                              {1, 6, 4, 3, 5, true}};

TEST(followers_have_the_bits_of_single_ops) {
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        coh_tensor eager[RESULTS], traced[RESULTS];
        run(CASES[i], coh_mirrored_strategy(.replicas = 1), 1, true, eager);
        for (int threads = 1; threads <= 3; threads++) {
            run(CASES[i], coh_mirrored_strategy(.replicas = 1), threads, false, traced);
            for (int k = 0; k < RESULTS; k++)
                assert_same_bits(traced[k], eager[k]);
        }
    }
}

TEST(threads_change_no_bit_with_replicas_in_either_precision) {
    for (size_t i = 0; i < 2 * COUNT_OF(CASES); i++) {
        coh_strategy *strategy = in_bf16_if(i % 2, coh_mirrored_strategy(.replicas = 3));
        coh_tensor alone[RESULTS], shared[RESULTS];
        run(CASES[i / 2], strategy, 1, false, alone);
        run(CASES[i / 2], strategy, 5, false, shared);
        for (int k = 0; k < RESULTS; k++)
            assert_same_bits(shared[k], alone[k]);
    }
}

/* The pooling's result has the size of the convolution's input, and its blocks end within images.
 */
static void pool_each_line(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const sizes *s = user;
    const coh_tensor filter = filter_of(COH_SHAPE(s->taps, s->taps, s->channels, s->filters));
    const coh_tensor y = coh_conv(coh_sin(inputs[0]), filter, .padding = COH_SAME);
    const coh_tensor lines = coh_reshape(y, COH_SHAPE(-1, 1, s->side, s->filters));
    const coh_tensor pooled = coh_max_pool(lines, .window = {1, 2});
    outputs[0] = coh_all_reduce(COH_REDUCE_SUM, coh_sum(pooled, COH_ALL_AXES));
}

TEST(a_follower_leaves_its_leaders_input_alone) {
    sizes s = {2, 64, 8, 5, 16, true};
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 1);
    const coh_tensor images = coh_strategy_split(strategy, images_of(s));
    coh_tensor results[2];
    coh_set_threads(1);
    for (int eager = 0; eager < 2; eager++)
        coh_strategy_run(
            strategy,
            coh_trace(pool_each_line, .inputs = 1, .outputs = 1, .user = &s, .eager = eager),
            &images, results + eager);
    assert_no_error();
    assert_same_bits(results[0], results[1]);
}

enum { SIDE = 40, DEPTH = 16, LAYERS = 6 };

/* The same elements as images of another size, of which there may be several in a row. */
static coh_tensor any_view(dice *d, coh_tensor x) {
    static const int heights[] = {1, 5, 10, SIDE, SIDE};
    const int folded = 1 << roll(d, 0, 2);
    return coh_reshape(
        x, COH_SHAPE(-1, heights[roll(d, 0, 4)], SIDE / folded, (int64_t)DEPTH * folded));
}

static coh_tensor any_layer(dice *d, coh_tensor x, coh_tensor other, coh_tensor weights) {
    const int64_t depth = coh_shape_of(x).dims[3], taps = roll(d, 0, 2) ? 3 : 1;
    const coh_tensor bias = coh_mul(weights, roll_floats(d, COH_SHAPE(depth), -1, 1));
    const coh_tensor filter = roll_floats(d, COH_SHAPE(taps, taps, depth, depth), -0.1, 0.1);
    const coh_tensor doubling = roll_floats(d, COH_SHAPE(taps, taps, depth, 2 * depth), -0.1, 0.1);
    switch (roll(d, 0, 6)) {
    case 0:
        return coh_relu(coh_add(coh_conv(x, coh_mul(weights, filter), .padding = COH_SAME), other));
    case 1:
        return normalized(any_view(d, coh_conv(x, filter, .padding = COH_SAME)), weights);
    case 2:
        x = any_view(d, coh_conv(x, doubling, .padding = COH_SAME));
        return coh_max_pool(x, .window = {1, 2});
    case 3:
        x = any_view(d, coh_add(coh_conv(x, filter, .padding = COH_SAME), bias));
        return coh_average_pool(x, .window = 3, .strides = 1, .padding = COH_SAME);
    case 4:
        return coh_add(coh_add(coh_matmul(x, roll_floats(d, COH_SHAPE(depth, depth), -1, 1)), bias),
                       other);
    case 5:
        return coh_mul(coh_softmax(x, 3), other);
    default:
        return coh_sin(coh_add(x, other));
    }
}

/* All its values have one size, so any of them might be written over any other. */
static void random_network(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    dice d = {*(const uint64_t *)user, 0};
    const coh_tensor weights = roll_floats(&d, COH_SHAPE(1), 0.5, 1);
    coh_tape *tape = coh_tape_begin();
    coh_tensor values[LAYERS + 1] = {coh_mul(inputs[0], weights)};
    for (int i = 0; i < LAYERS; i++) {
        const coh_tensor x = any_view(&d, values[i]);
        coh_shape shape = coh_shape_of(x);
        shape.dims[0] = -1;
        const coh_tensor other = coh_reshape(values[roll(&d, 0, i)], shape);
        values[i + 1] = any_layer(&d, x, other, weights);
    }
    const coh_tensor loss = coh_sum(coh_sin(values[LAYERS]), COH_ALL_AXES);
    coh_gradients(tape, loss, &weights, 1, outputs);
    outputs[0] = coh_all_reduce(COH_REDUCE_SUM, d.seed % 2 ? outputs[0] : loss);
}

TEST(random_networks_have_the_bits_of_single_ops) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 1);
    const coh_tensor images =
        coh_strategy_split(strategy, images_of((sizes){3, SIDE, DEPTH, 0, 0, false}));
    for (uint64_t seed = 0; seed < 60; seed++) {
        const coh_scope scope = coh_scope_begin();
        coh_tensor results[2];
        coh_set_threads(1 + (int)(seed % 3));
        for (int eager = 0; eager < 2; eager++)
            coh_strategy_run(
                strategy,
                coh_trace(random_network, .inputs = 1, .outputs = 1, .user = &seed, .eager = eager),
                &images, results + eager);
        assert_no_error();
        assert_same_bits(results[0], results[1]);
        coh_scope_end(scope);
    }
}

/* Has ties, both zeros and a few NaNs. */
static coh_tensor coarse(coh_tensor x) {
    const coh_tensor whole = coh_cast(coh_cast(coh_mul(x, coh_scalar(3)), COH_INT32), COH_FLOAT32);
    return coh_where(coh_less(coh_scalar(0.995), x), coh_scalar(NAN),
                     coh_mul(whole, coh_sin(coh_mul(x, coh_scalar(99)))));
}

/* A ReLU's gradient, or something that only looks like one. */
static coh_tensor any_gate(dice *d, coh_tensor y, coh_tensor gate) {
    const coh_tensor zero = coh_scalar(0), mask = coh_less(zero, gate);
    switch (roll(d, 0, 13)) {
    case 0:
        return coh_where(coh_less(gate, zero), y, zero);
    case 1:
        return coh_where(mask, zero, y);
    case 2:
        return coh_where(mask, y, coh_scalar(-0.0));
    case 3:
        return coh_where(coh_less(coh_scalar(0.5), gate), y, zero);
    case 4:
        return coh_add(coh_where(mask, y, zero), gate);
    case 5:
        return coh_where(mask, coh_relu(coh_where(mask, y, zero)), zero);
    case 6:
        return coh_where(coh_less(zero, y), y, zero);
    case 7:
        return coh_relu(coh_where(mask, coh_add(y, gate), zero));
    case 8:
        return y;
    default:
        return coh_where(mask, y, zero);
    }
}

static coh_tensor any_pool_gradient(dice *d, coh_tensor x) {
    const int height = roll(d, 1, 3), width = roll(d, 1, 3), tiles = roll(d, 0, 3);
    const int down = tiles ? height : roll(d, 1, 3), across = tiles ? width : roll(d, 1, 3);
    const int padding = roll(d, 0, 1) ? COH_SAME : COH_VALID, averages = !roll(d, 0, 4);
    coh_tape *tape = coh_tape_begin();
    const coh_tensor y = averages ? coh_average_pool(x, .window = {height, width},
                                                     .strides = {down, across}, .padding = padding)
                                  : coh_max_pool(x, .window = {height, width},
                                                 .strides = {down, across}, .padding = padding);
    coh_tensor gradient;
    coh_gradients(tape, coh_sum(coh_sin(y), COH_ALL_AXES), &x, 1, &gradient);
    return gradient;
}

/* Pooling by single pixels keeps values out of their neighbours' fused loops. */
static void gated_kernel(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    dice d = {*(const uint64_t *)user, 0};
    const int64_t depth = coh_dim(inputs[0], 3), taps = roll(&d, 1, 3);
    const coh_tensor gate = coh_max_pool(coarse(inputs[0]), .window = 1);
    const coh_tensor other = coh_max_pool(coh_cos(coh_mul(inputs[0], coh_scalar(9))), .window = 1);
    const coh_tensor filter = roll_floats(&d, COH_SHAPE(taps, taps, depth, depth), -1, 1);
    coh_tensor y = roll(&d, 0, 1) ? any_pool_gradient(&d, gate)
                                  : coh_conv(inputs[0], filter, .padding = COH_SAME);
    if (!roll(&d, 0, 3))
        y = coh_add(y, roll_floats(&d, COH_SHAPE(depth), -1, 1));
    y = any_gate(&d, y, roll(&d, 0, 2) ? gate : other);
    outputs[0] = coh_max_pool(y, .window = 1);
    const coh_tensor summed = roll(&d, 0, 1) ? y : inputs[0];
    outputs[1] = coh_all_reduce(COH_REDUCE_SUM, coh_sum(summed, COH_AXES(0, 1, 2)));
}

TEST(gates_have_the_bits_of_single_ops) {
    for (uint64_t seed = 0; seed < 400; seed++) {
        const coh_scope scope = coh_scope_begin();
        dice d = {seed + 1000000, 0};
        coh_strategy *strategy = coh_mirrored_strategy(.replicas = 1);
        const coh_shape shape =
            COH_SHAPE(roll(&d, 1, 5), roll(&d, 3, 40), roll(&d, 3, 40), roll(&d, 1, 70));
        const coh_tensor images = coh_strategy_split(strategy, roll_floats(&d, shape, -1, 1));
        coh_tensor results[2][2];
        coh_set_threads(1 + (int)(seed % 3));
        for (int eager = 0; eager < 2; eager++)
            coh_strategy_run(
                strategy,
                coh_trace(gated_kernel, .inputs = 1, .outputs = 2, .user = &seed, .eager = eager),
                &images, results[eager]);
        assert_no_error();
        assert_same_bits(coh_strategy_gather(strategy, results[0][0], 0),
                         coh_strategy_gather(strategy, results[1][0], 0));
        assert_same_bits(results[0][1], results[1][1]);
        coh_scope_end(scope);
    }
}

static int overwriting_values(const plan *compiled) {
    int count = 0;
    for (int i = 0; i < graph_size(compiled->graph); i++)
        for (int k = 0; k < i; k++) {
            const value *later = &compiled->values[i], *old = &compiled->values[k];
            count += later->place == PLACE_ARENA && old->place == PLACE_ARENA &&
                     later->offset == old->offset && later->task == old->last_step;
        }
    return count;
}

TEST(sums_follow_their_convolutions_and_gradients_overwrite) {
    sizes s = CASES[0];
    const tensor *images = tensor_get(images_of(s));
    coh_spec spec = images->spec;
    spec.shape.dims[0] = COH_BATCH;
    trace open;
    assert_int_equal(trace_open(&open, &(replica_group){.range = {1, 0, 1}}), COH_OK);
    coh_tensor outputs[RESULTS];
    residual_block((coh_tensor[]){trace_input(&open, 0, &spec, true)}, outputs, &s);
    assert_no_error();
    graph *pruned = graph_prune(open.graph, &tensor_get(outputs[2])->node, 1, true);
    trace_close(&open);
    plan *compiled = cpu_backend.compile(pruned);
    storage *result = NULL;
    coh_set_threads(1);
    cpu_backend.run(compiled, &(run_request){&images->storage, &s.images, &result});
    assert_no_error();
    int leaders = 0;
    for (size_t i = 0; i < compiled->tasks.count; i++) {
        const tiled_fusion *fusion = compiled->tasks.items[i].tiled_fusion;
        leaders += fusion && fusion->has_leader && fusion->blocks > 1;
    }
    assert_int_equal(leaders, 3);
    assert_true(overwriting_values(compiled) >= 2);
    coh_object_release(result);
    cpu_backend.release(compiled);
    graph_free(pruned);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(followers_have_the_bits_of_single_ops),
        SCOPED(threads_change_no_bit_with_replicas_in_either_precision),
        SCOPED(a_follower_leaves_its_leaders_input_alone),
        SCOPED(random_networks_have_the_bits_of_single_ops),
        SCOPED(gates_have_the_bits_of_single_ops),
        SCOPED(sums_follow_their_convolutions_and_gradients_overwrite)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
