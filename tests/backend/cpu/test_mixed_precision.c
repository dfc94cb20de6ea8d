#include "backend/cpu/passes/plan.h"
#include "backend/mixed_precision.h"
#include "graph/backend.h"
#include "graph/trace.h"

TEST(gradients_are_near_those_of_float32) {
    expect_gradients_near_float32(coh_mirrored_strategy(.replicas = 1));
    expect_gradients_near_float32(coh_mirrored_strategy(.replicas = 4));
}

/* The bytes of a row of all activations that the plan keeps in its arena. */
static int64_t stored_row_bytes(coh_compute_precision precision) {
    coh_tensor weights[NETWORK_WEIGHTS], gradients[NETWORK_WEIGHTS];
    make_network(weights);
    trace open;
    assert_int_equal(
        trace_open(&open, &(replica_group){.range = {1, 0, 1}, .precision = precision}), COH_OK);
    const coh_spec spec = {COH_FLOAT32, COH_SHAPE(COH_BATCH, SIDE, SIDE, 4)};
    network_gradients((coh_tensor[]){trace_input(&open, 0, &spec, true)}, gradients, weights);
    assert_no_error();
    graph *pruned = graph_prune(open.graph, &tensor_get(gradients[0])->node, 1, true);
    trace_close(&open);
    plan *compiled = cpu_backend.compile(pruned);
    int64_t bytes = 0;
    for (int i = 0; i < graph_size(pruned); i++) {
        const coh_spec *value = &plan_node(compiled, i)->spec;
        if (compiled->values[i].place == PLACE_ARENA && shape_batch_axes(&value->shape))
            bytes += shape_count(&value->shape) * (int64_t)coh_dtype_size(value->dtype);
    }
    cpu_backend.release(compiled);
    graph_free(pruned);
    return bytes;
}

TEST(activations_take_little_more_than_half_the_memory) {
    assert_in_range(
        100 * stored_row_bytes(COH_PRECISION_BF16) / stored_row_bytes(COH_PRECISION_F32), 50, 60);
}

static void scale_rows(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)user;
    const coh_tensor wide = coh_cast(inputs[0], COH_FLOAT32);
    const coh_tensor scaled = coh_mul(coh_mul(inputs[1], wide), inputs[1]);
    outputs[0] = coh_mul(coh_add(scaled, inputs[1]), coh_sub(scaled, coh_sqrt(inputs[1])));
}

TEST(a_loop_that_spreads_bfloat16_has_the_bits_of_single_ops) {
    const coh_tensor inputs[] = {
        coh_cast(coh_random_uniform(coh_random_key(1), COH_SHAPE(5, 1), 1, 2), COH_BFLOAT16),
        coh_random_uniform(coh_random_key(2), COH_SHAPE(5, 768), 1, 2)};
    coh_tensor traced, eager;
    coh_call(coh_trace(scale_rows, .inputs = 2, .outputs = 1), inputs, &traced);
    scale_rows(inputs, &eager, NULL);
    assert_no_error();
    assert_memory_equal(coh_data(traced), coh_data(eager), sizeof(float) * 5 * 768);
}

/* The means are 1 + 2^-9, which bfloat16 does not hold, and each place's is used after a product.
 */
static void use_means_late(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)user;
    const coh_tensor mean = coh_mean(coh_matmul(inputs[0], inputs[1]), COH_KEPT_AXES(2));
    const coh_tensor later = coh_matmul(coh_mul(inputs[0], coh_scalar(256)), inputs[1]);
    const coh_tensor excess =
        coh_mul(coh_sub(mean, coh_scalar(1)), coh_minimum(later, coh_scalar(1)));
    outputs[0] = coh_matmul(excess, inputs[1]);
}

TEST(statistics_stay_in_float32) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 1);
    coh_strategy_set_precision(strategy, COH_PRECISION_BF16);
    coh_tensor batch[2], result;
    const coh_tensor rows =
        coh_broadcast_to(FLOATS(COH_SHAPE(2), 2, 0x1p-8F), COH_SHAPE(1, 300, 2));
    coh_iterator *batches = coh_iterate(
        coh_distribute_dataset(strategy, coh_batch(coh_dataset_from(rows, coh_range(1)), 1)));
    assert_int_equal(coh_next(batches, batch), COH_OK);
    batch[1] = FLOATS(COH_SHAPE(2, 2), 1, 0, 0, 1);
    coh_strategy_run(strategy, coh_trace(use_means_late, .inputs = 2, .outputs = 1), batch,
                     &result);
    assert_true(coh_item(coh_min(coh_strategy_local_result(strategy, result, 0), COH_ALL_AXES)) ==
                0x1p-9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(gradients_are_near_those_of_float32),
        SCOPED(a_loop_that_spreads_bfloat16_has_the_bits_of_single_ops),
        SCOPED(statistics_stay_in_float32),
        SCOPED(activations_take_little_more_than_half_the_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
