/* What makes a step fast and small: the tasks and memory that the CPU back end plans for it. */
#include "backend/cpu/passes/plan.h"
#include "checks.h"
#include "graph/backend.h"
#include "graph/trace.h"

enum { WIDTH = 512, LAYERS = 6, ROWS = 64 };

typedef struct compiled_step {
    graph *graph;
    plan *plan;
    coh_tensor weights[LAYERS];
} compiled_step;

static coh_tensor new_variable(coh_shape shape) {
    const coh_scope scope = coh_scope_begin();
    return coh_scope_return(scope, coh_variable(coh_full(COH_FLOAT32, shape, 0.001)));
}

/* An embedding and dense layers with bias and ReLU, trained with momentum if `trains`. */
static compiled_step compile_and_run(int replicas, bool trains) {
    compiled_step step = {0};
    trace open;
    assert_int_equal(trace_open(&open, &(replica_group){.range = {replicas, 0, replicas}}), COH_OK);
    coh_tensor x =
        trace_input(&open, 0, &(coh_spec){COH_FLOAT32, COH_SHAPE(COH_BATCH, WIDTH)}, true);
    coh_tape *tape = coh_tape_begin();
    const coh_tensor table = new_variable(COH_SHAPE(2, WIDTH));
    x = coh_gather(table, coh_cast(coh_max(x, COH_AXES(1)), COH_INT32), 0);
    for (int i = 0; i < LAYERS; i++) {
        step.weights[i] = new_variable(COH_SHAPE(WIDTH, WIDTH));
        x = coh_relu(coh_add(coh_matmul(x, step.weights[i]), new_variable(COH_SHAPE(WIDTH))));
    }
    const coh_tensor loss = coh_compute_average_loss(x);
    coh_tensor slopes[LAYERS];
    coh_gradients(tape, loss, step.weights, LAYERS, slopes);
    for (int i = 0; trains && i < LAYERS; i++) {
        const coh_tensor velocity = new_variable(COH_SHAPE(WIDTH, WIDTH));
        coh_assign(velocity, coh_sub(coh_mul(velocity, coh_scalar(0.9)),
                                     coh_all_reduce(COH_REDUCE_SUM, slopes[i])));
        coh_assign_add(step.weights[i], velocity);
    }
    if (trains)
        coh_assign_sub(table, coh_all_reduce(COH_REDUCE_SUM, coh_gradient(tape, loss, table)));
    step.graph = graph_prune(open.graph, &tensor_get(loss)->node, 1, true);
    trace_close(&open);
    assert_no_error();
    step.plan = cpu_backend.compile(step.graph);

    const tensor *batch =
        tensor_get(coh_strategy_split(coh_mirrored_strategy(.replicas = replicas),
                                      coh_ones(COH_FLOAT32, COH_SHAPE(ROWS, WIDTH))));
    storage *result = NULL;
    const void *before = coh_data(step.weights[0]);
    coh_set_threads(1);
    assert_int_equal(
        cpu_backend.run(step.plan, &(run_request){&batch->storage, batch->rows, &result}), COH_OK);
    assert_ptr_equal(coh_data(step.weights[0]), before);
    coh_object_release(result);
    return step;
}

static void release(compiled_step *step) {
    cpu_backend.release(step->plan);
    graph_free(step->graph);
}

/* How far the stored values of at least `bytes` reach in the arena, from the lowest of them. */
static size_t span_of_values(const plan *p, size_t bytes) {
    size_t low = SIZE_MAX, high = 0;
    for (int i = 0; i < graph_size(p->graph); i++) {
        const value *v = &p->values[i];
        if (v->place == PLACE_ARENA && v->bytes >= bytes) {
            low = v->offset < low ? v->offset : low;
            high = v->offset + v->bytes > high ? v->offset + v->bytes : high;
        }
    }
    return high ? high - low : 0;
}

TEST(a_layer_is_one_task_and_two_buffers_serve_all) {
    compiled_step step = compile_and_run(1, false);
    int layers = 0;
    for (size_t i = 0; i < step.plan->tasks.count; i++) {
        const task *t = &step.plan->tasks.items[i];
        layers += t->kernel != NONE && node_kind(plan_node(step.plan, t->kernel)) == OP_MATMUL &&
                  t->members.count == 2;
    }
    assert_int_equal(layers, LAYERS);
    const size_t activation = sizeof(float) * ROWS * WIDTH;
    assert_int_equal(span_of_values(step.plan, activation), 2 * activation);
    release(&step);
}

TEST(no_weight_gradient_is_ever_stored) {
    for (int replicas = 1; replicas <= 8; replicas += 7) {
        compiled_step step = compile_and_run(replicas, true);
        assert_int_equal(span_of_values(step.plan, sizeof(float) * WIDTH * WIDTH), 0);
        assert_int_equal(step.plan->assignments.count, 2 * LAYERS + 1);
        for (size_t i = 0; i < step.plan->assignments.count; i++)
            assert_true(step.plan->assignments.items[i].in_place);
        release(&step);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(a_layer_is_one_task_and_two_buffers_serve_all),
                                       SCOPED(no_weight_gradient_is_ever_stored)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
