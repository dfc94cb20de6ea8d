/* The fuzzer of cluster messages: one task of a cluster does its real work, on messages that the
 * fuzzer writes. */
#include "fake_socket.h"

enum { ASYNCHRONOUS, COORDINATED, SYNCHRONOUS, CLUSTERS };
enum { ROWS = 4, TIMEOUT = 60 };

static const int task_counts[CLUSTERS] = {4, 3, 2};

static coh_strategy *join(int cluster, int task) {
    const bool has_servers = cluster != SYNCHRONOUS;
    const coh_cluster *tasks =
        coh_explicit_cluster(.chief = "127.0.0.1:1", .workers = "127.0.0.1:2",
                             .servers = has_servers ? "127.0.0.1:3" : NULL,
                             .evaluator = cluster == ASYNCHRONOUS ? "127.0.0.1:4" : NULL,
                             .role = task);
    return coh_cluster_strategy(tasks, .timeout = TIMEOUT);
}

static coh_status fit(coh_strategy *strategy) {
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(coh_input(1, .dtype = COH_INT32), coh_embedding(3, 2),
                                      coh_flatten(), coh_dropout(0.5), coh_dense(1));
    coh_strategy_exit(strategy);
    coh_compile(model, .optimizer = coh_sgd(), .loss = coh_mean_squared_error());
    coh_dataset *rows = coh_dataset_from(coh_ints(COH_SHAPE(ROWS, 1), (int32_t[]){0, 2, 1, 2}),
                                         coh_ones(COH_FLOAT32, COH_SHAPE(ROWS, 1)));
    return coh_fit(model, coh_batch(rows, 2), .validation_data = coh_batch(rows, ROWS));
}

typedef struct state {
    coh_tensor weights, count;
    coh_optimizer *optimizer;
} state;

static void descend(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    state *self = user;
    const coh_tensor gradient = coh_add(self->weights, inputs[0]);
    coh_apply_gradients(self->optimizer, &gradient, &self->weights, 1);
    coh_assign_add(self->count, coh_scalar(1));
    outputs[0] = gradient;
}

static coh_status coordinate(coh_strategy *strategy) {
    state held = {coh_variable(coh_ones(COH_FLOAT32, COH_SHAPE(2))),
                  coh_variable(coh_zeros(COH_INT32, COH_SCALAR_SHAPE)), coh_adam()};
    coh_function *step = coh_trace(descend, .inputs = 1, .outputs = 1, .user = &held);
    coh_coordinator *coordinator = coh_coordinator_for(strategy);
    TRY(coh_coordinator_add(coordinator, step, .arguments = &(coh_spec){.dtype = COH_FLOAT32},
                            .argument_count = 1));
    if (!coh_is_chief(strategy))
        return coh_coordinator_serve(coordinator);
    coh_tensor value = coh_scalar(1);
    coh_coordinator_schedule(coordinator, step, &value);
    TRY(coh_coordinator_fetch(coordinator, coh_coordinator_schedule(coordinator, step, &value),
                              &value));
    return coh_coordinator_join(coordinator);
}

static coh_status run_task(int cluster, int task) {
    cluster %= CLUSTERS;
    coh_strategy *strategy = join(cluster, task % task_counts[cluster]);
    return !strategy ? error_pending() : (cluster == COORDINATED ? coordinate : fit)(strategy);
}

static coh_status run_messages(const input *given) {
    return fake_socket_replay(run_task, given);
}

static void sow_messages(void) {
    for (int cluster = 0; cluster < CLUSTERS; cluster++)
        fake_socket_record(run_task, cluster, task_counts[cluster]);
}

const fuzzer messages_fuzzer = {"messages", run_messages, sow_messages};
