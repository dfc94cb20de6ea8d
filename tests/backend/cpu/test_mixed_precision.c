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

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(gradients_are_near_those_of_float32),
                                       SCOPED(activations_take_little_more_than_half_the_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
