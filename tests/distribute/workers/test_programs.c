/* Processes: 2 3 4 */
/* Traced programs on several workers: their bits, their traffic and their failures. */
#include "backend/cpu/passes/plan.h"
#include "distribute/strategy.h"
#include "graph/backend.h"
#include "graph/trace.h"
#include "random_program.h"

#define S COH_SHAPE

TEST(workers_change_no_bit) {
    const int workers = coh_worker_count(coh_multi_worker_strategy());
    assert_true(workers > 1);
    for (uint64_t seed = 0; seed < 60; seed++) {
        const coh_scope scope = coh_scope_begin();
        const int replicas = workers + (int)(seed / 2 % 10);
        coh_tensor actual[RESULTS], expected[RESULTS];
        run(seed, coh_multi_worker_strategy(.replicas = replicas), 1, false, actual);
        run(seed, coh_mirrored_strategy(.replicas = replicas), 1, false, expected);
        for (int i = 0; i < RESULTS; i++)
            assert_same_bits(actual[i], expected[i]);
        coh_scope_end(scope);
    }
}

enum { WIDTH = 256, LAYERS = 3 };

typedef struct network {
    coh_tensor weights[LAYERS], velocities[LAYERS];
} network;

static network new_network(double start) {
    network net;
    for (int i = 0; i < LAYERS; i++) {
        net.weights[i] = coh_variable(coh_full(COH_FLOAT32, S(WIDTH, WIDTH), start));
        net.velocities[i] = coh_variable(coh_zeros(COH_FLOAT32, S(WIDTH, WIDTH)), .sharded = true);
    }
    return net;
}

static void train(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)outputs;
    const network *net = user;
    coh_tensor x = inputs[0], slopes[LAYERS];
    coh_check(coh_is_finite(x), x, COH_ERROR_DATA, "an input is {}");
    coh_tape *tape = coh_tape_begin();
    for (int i = 0; i < LAYERS; i++)
        x = coh_tanh(coh_matmul(x, net->weights[i]));
    const coh_tensor loss = coh_all_mean(x, COH_ALL_AXES);
    coh_check(coh_is_finite(loss), loss, COH_ERROR_NUMERIC, "the loss is {}");
    coh_gradients(tape, loss, net->weights, LAYERS, slopes);
    coh_tensor squares = coh_scalar(1); /* global clipping must cost no further traffic */
    for (int i = 0; i < LAYERS; i++) {
        slopes[i] = coh_all_reduce(COH_REDUCE_SUM, slopes[i]);
        squares = coh_add(squares, coh_sum(coh_square(slopes[i]), COH_ALL_AXES));
    }
    for (int i = 0; i < LAYERS; i++) {
        coh_assign(net->velocities[i], coh_sub(coh_mul(net->velocities[i], coh_scalar(0.9)),
                                               coh_div(slopes[i], coh_sqrt(squares))));
        coh_assign_add(net->weights[i], net->velocities[i]);
    }
}

static coh_tensor own_rows(coh_strategy *strategy, double value) {
    return coh_strategy_split_local(
        strategy, coh_full(COH_FLOAT32, S(coh_worker_index(strategy) + 1, WIDTH), value));
}

TEST(state_is_sharded_and_traffic_is_a_rings) {
    const int workers = coh_worker_count(coh_multi_worker_strategy());
    coh_strategy *strategy = coh_multi_worker_strategy(.replicas = 2 * workers);
    network net = new_network(0.001 * (coh_worker_index(strategy) + 1));
    coh_function *step = coh_trace(train, .inputs = 1, .user = &net);
    coh_tensor batch = own_rows(strategy, 0);
    coh_strategy_run(strategy, step, &batch, NULL);
    assert_same_bits(net.weights[0],
                     coh_full(COH_FLOAT32, S(WIDTH, WIDTH), 0.001)); /* the chief's */

    const uint64_t before = coh_strategy_bytes_sent(strategy);
    coh_strategy_run(strategy, step, &batch, NULL);
    const double bytes = sizeof(float) * WIDTH * WIDTH,
                 ring = 2.0 * (workers - 1) / workers * LAYERS * bytes;
    const double sent = (double)(coh_strategy_bytes_sent(strategy) - before);
    assert_true(sent > 0.99 * ring && sent < 1.02 * ring);
    assert_true((double)tensor_get(net.velocities[0])->storage->bytes < 1.02 * bytes / workers);
    assert_null(coh_data(net.velocities[0]));
    assert_error(COH_ERROR_ARGUMENT, "is sharded");

    const coh_tensor counted =
        coh_cast(coh_reshape(coh_range((int64_t)WIDTH * WIDTH), S(WIDTH, WIDTH)), COH_FLOAT32);
    coh_assign(net.velocities[0], counted);
    assert_same_bits(coh_read(net.velocities[0]), counted);
}

static struct {
    const transport *real;
    const plan *plan;
    int first_large_send;
} spy;

static coh_status spy_on_start(communicator *comm, const transfer *transfers, size_t count,
                               uint64_t ticket) {
    for (size_t i = 0; i < count && spy.first_large_send == NONE; i++)
        if (transfers[i].sends && transfers[i].bytes > (size_t)WIDTH * sizeof(float))
            spy.first_large_send = spy.plan->step;
    return spy.real->start(comm, transfers, count, ticket);
}

TEST(gradients_travel_during_the_backward_pass) {
    coh_strategy *strategy = coh_multi_worker_strategy();
    network net = new_network(0.001);
    const tensor *batch = tensor_get(own_rows(strategy, 1));
    trace open;
    trace_open(&open, &strategy->replica_group);
    train((coh_tensor[]){trace_input(&open, 0, &batch->spec, true)}, NULL, &net);
    graph *step = graph_prune(open.graph, NULL, 0, true);
    trace_close(&open);
    plan *compiled = cpu_backend.compile(step);

    communicator *comm = strategy->replica_group.comm;
    transport spying = *comm->transport;
    spying.start = spy_on_start;
    spy.real = comm->transport;
    spy.plan = compiled;
    spy.first_large_send = NONE;
    comm->transport = &spying;
    const coh_status status =
        cpu_backend.run(compiled, &(run_request){&batch->storage, batch->rows, NULL});
    comm->transport = spy.real;
    assert_int_equal(status, COH_OK);

    /* Both products of each layer but the last come later, less the first layer's for its input. */
    int later_products = 0;
    for (size_t i = spy.first_large_send + 1; i < compiled->tasks.count; i++) {
        const int kernel = compiled->tasks.items[i].kernel;
        later_products += kernel != NONE && node_kind(plan_node(compiled, kernel)) == OP_MATMUL;
    }
    assert_int_equal(later_products, 2 * (LAYERS - 1) - 1);
    cpu_backend.release(compiled);
    graph_free(step);
}

TEST(one_workers_bad_data_fails_all_and_changes_nothing) {
    coh_strategy *strategy = coh_multi_worker_strategy();
    const bool is_culprit = coh_worker_index(strategy) == 1;
    network net = new_network(0.001);
    coh_function *step = coh_trace(train, .inputs = 1, .user = &net);
    coh_tensor batch = own_rows(strategy, is_culprit ? NAN : 1);
    assert_int_equal(coh_strategy_run(strategy, step, &batch, NULL), COH_ERROR_DATA);
    assert_string_equal(coh_error_message(),
                        is_culprit ? "an input is nan" : "worker 1: an input is nan");
    assert_int_equal(coh_workers_settle(strategy, COH_ERROR_DATA), COH_ERROR_DATA);
    coh_error_clear();
    assert_same_bits(net.weights[2], coh_full(COH_FLOAT32, S(WIDTH, WIDTH), 0.001));

    batch = own_rows(strategy, 1);
    if (is_culprit)
        coh_workers_settle(strategy, coh_fail(COH_ERROR_IO, "the disk is full"));
    else
        coh_strategy_run(strategy, step, &batch, NULL);
    assert_error(COH_ERROR_IO, "the disk is full");
    assert_int_equal(coh_strategy_run(strategy, step, &batch, NULL), COH_OK);
}

static void sum_or_gather(const coh_tensor *inputs, coh_tensor *outputs, void *strategy) {
    outputs[0] = coh_is_chief(strategy) ? coh_all_reduce(COH_REDUCE_SUM, inputs[0])
                                        : coh_all_gather(inputs[0], 0);
}

TEST(different_calls_are_both_named) {
    coh_strategy *strategy = coh_multi_worker_strategy();
    const bool is_chief = coh_is_chief(strategy);
    coh_tensor x = coh_range(3), y;
    coh_strategy_run(
        strategy,
        coh_trace(sum_or_gather, .inputs = 1, .outputs = 1, .user = strategy, .name = "step"), &x,
        &y);
    assert_error(COH_ERROR_CLUSTER, "worker 0 is at the function 'step' (all_reduce of int32 (3)), "
                                    "but worker 1 is at the function 'step' (all_gather of");

    is_chief ? coh_strategy_gather(strategy, x, 0)
             : coh_strategy_reduce(strategy, COH_REDUCE_SUM, x);
    assert_error(COH_ERROR_CLUSTER,
                 "worker 0 is at a gather of int32 (3), but worker 1 is at the function 'reduce'");
    coh_workers_agree(strategy, "the batch size", is_chief ? "32" : "64");
    assert_error(COH_ERROR_CLUSTER,
                 "disagree on the batch size: worker 0 has 32, but worker 1 has 64");
    assert_null(coh_multi_worker_strategy(.replicas = is_chief ? 8 : 9));
    assert_error(COH_ERROR_CLUSTER,
                 "disagree on the replica count: worker 0 has 8, but worker 1 has 9");
    assert_null(coh_multi_worker_strategy(.replicas = 1));
    assert_error(COH_ERROR_ARGUMENT, "processes but only 1 replica");
}

TEST(workers_know_of_each_other) {
    coh_strategy *strategy = coh_multi_worker_strategy();
    const int workers = coh_worker_count(strategy), worker = coh_worker_index(strategy);
    coh_set_seed(7 + worker);
    strategy = coh_multi_worker_strategy(.replicas = 2 * workers);
    assert_int_equal(coh_seed(), 7);
    assert_int_equal(coh_worker_info_of(strategy, 1)->first_replica, 2);
    assert_string_equal(coh_strategy_device(strategy, 3),
                        "/job:worker/replica:0/task:1/device:CPU:0");
    bool flag = worker == workers - 1;
    coh_workers_any(strategy, &flag);
    assert_true(flag);

    const coh_tensor batches[] = {coh_full(COH_INT32, S(worker), 1), coh_full(COH_INT32, S(1), 10)};
    const coh_tensor joined = coh_strategy_join_batches(strategy, batches);
    assert_int_equal(coh_strategy_global_rows(strategy, joined), workers * (workers + 1) / 2);
    assert_prints(coh_slice(coh_strategy_gather(strategy, joined, 0), 0, 0, 3),
                  "[10, 1, 10] int32 (3)");
}

TEST(an_error_left_pending_does_not_hide_the_next) {
    coh_strategy *strategy = coh_multi_worker_strategy(.timeout = 60);
    for (int round = 0; round < 2; round++) {
        const coh_status own =
            coh_is_chief(strategy) ? coh_fail(COH_ERROR_IO, "the disk is full") : COH_OK;
        assert_int_equal(coh_workers_settle(strategy, own), COH_ERROR_IO);
        assert_int_equal(coh_workers_settle(strategy, COH_OK), COH_OK);
    }
    assert_error(COH_ERROR_IO, "the disk is full");
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(workers_change_no_bit),
                                       SCOPED(state_is_sharded_and_traffic_is_a_rings),
                                       SCOPED(gradients_travel_during_the_backward_pass),
                                       SCOPED(one_workers_bad_data_fails_all_and_changes_nothing),
                                       SCOPED(different_calls_are_both_named),
                                       SCOPED(workers_know_of_each_other),
                                       SCOPED(an_error_left_pending_does_not_hide_the_next)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
