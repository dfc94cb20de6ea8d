/* Custom loops on parameter servers. */
#include "distribute/strategy.h"
#include "harness.h"
#include "parameter_server/job.h"

enum { STEPS = 120, WORKERS = 5 };

typedef struct probe {
    coh_tensor times, count;
    coh_optimizer *optimizer;
} probe;

static coh_tensor step_number(coh_tensor step, void *user) {
    (void)user;
    return step;
}

/* The rate is the server's count of updates, so the step leaves in times[i] when it was applied.
 * It gives how many steps had been applied when it pulled. */
static void stamp(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const probe *self = user;
    const coh_tensor gradient = coh_neg(coh_one_hot(inputs[2], STEPS));
    outputs[0] = coh_read(self->count);
    coh_apply_gradients(self->optimizer, &gradient, &self->times, 1);
    coh_assign_add(self->count, coh_scalar(1));
}

static void sum_rows(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)user;
    outputs[0] = coh_sum(inputs[0], COH_ALL_AXES);
}

/* The step gives the number of the worker that has run it. */
static coh_status await_workers(coh_coordinator *coordinator, coh_function *roll_call) {
    for (unsigned seen = 0; seen != (1U << WORKERS) - 1;) {
        coh_tensor number;
        TRY(coh_coordinator_fetch(coordinator,
                                  coh_coordinator_schedule(coordinator, roll_call, NULL), &number));
        seen |= 1U << (int)coh_item(number);
    }
    return COH_OK;
}

static coh_status measure_staleness(task *self, coh_strategy *strategy) {
    probe state = {coh_variable(coh_zeros(COH_FLOAT32, COH_SHAPE(STEPS))),
                   coh_variable(coh_zeros(COH_INT32, COH_SCALAR_SHAPE)),
                   coh_sgd(.schedule = coh_custom_schedule(step_number))};
    coh_function *step = coh_trace(stamp, .inputs = 3, .outputs = 1, .user = &state);
    coh_coordinator *coordinator = coh_coordinator_for(strategy);
    TRY(coh_coordinator_add(coordinator, step, .data = counting_data(NULL, true),
                            .arguments = &(coh_spec){.dtype = COH_INT32}, .argument_count = 1));
    coh_function *roll_call = coh_trace(sum_rows, .inputs = 1, .outputs = 1);
    coh_dataset *numbers = coh_dataset_from_inputs(FLOATS(COH_SHAPE(WORKERS), 0, 1, 2, 3, 4));
    TRY(coh_coordinator_add(coordinator, roll_call,
                            .data = coh_batch(coh_worker_shard(strategy, numbers), 1)));
    if (!coh_is_chief(strategy))
        return coh_coordinator_serve(coordinator);

    TRY(await_workers(coordinator, roll_call));
    const coh_remote_value *values[STEPS];
    for (int i = 0; i < STEPS; i++)
        values[i] =
            coh_coordinator_schedule(coordinator, step, (coh_tensor[]){INTS(COH_SCALAR_SHAPE, i)});
    TRY(coh_coordinator_join(coordinator));
    int *most = self->user, uses[STEPS] = {0};
    for (int i = 0; i < STEPS; i++) {
        coh_tensor seen;
        TRY(coh_coordinator_fetch(coordinator, values[i], &seen));
        const int applied = (int)element(state.times, i);
        if (applied < 0 || applied >= STEPS || uses[applied]++)
            return coh_fail(COH_ERROR_DATA, "step %d was not applied exactly once", i);
        *most = (int)fmax(*most, applied - coh_item(seen));
    }
    return coh_item(state.count) == STEPS ? COH_OK : coh_fail(COH_ERROR_DATA, "a change was lost");
}

static int staleness_under(task options) {
    int most = 0;
    task tasks[MOST_TASKS];
    const roster cluster = roster_of(1, WORKERS, 1, 0);
    options.body = measure_staleness;
    options.user = &most;
    run_all(&cluster, options, tasks);
    return most;
}

TEST(no_gradient_is_staler_than_the_bound) {
    assert_int_equal(staleness_under((task){.is_bounded = true, .staleness = 0}), 0);
    assert_in_range(staleness_under((task){.is_bounded = true, .staleness = 2}), 1, 2);
    assert_in_range(staleness_under((task){.is_bounded = false}), 3, STEPS);
}

typedef struct tallies {
    coh_tensor total, scale;
    coh_metric *mean;
} tallies;

static void add_rows(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const tallies *self = user;
    outputs[0] = coh_sum(inputs[0], COH_ALL_AXES);
    coh_assign_add(self->total, coh_mul(outputs[0], self->scale));
    coh_metric_add(self->mean, inputs[0]);
}

static void double_scale(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)inputs, (void)outputs;
    const tallies *self = user;
    coh_assign(self->scale, coh_mul(self->scale, coh_scalar(2)));
}

#define REQUIRE(condition) TRY((condition) ? COH_OK : coh_fail(COH_ERROR_DATA, #condition))

/* Worker 0 has the rows 1 and 3, and worker 1 has 10 and 30. */
static coh_status use_every_call(task *self, coh_strategy *strategy) {
    (void)self;
    tallies state = {coh_variable(coh_scalar(0)), coh_variable(coh_scalar(1)), coh_mean_metric()};
    coh_function *add = coh_trace(add_rows, .inputs = 1, .outputs = 1, .user = &state);
    coh_function *rescale = coh_trace(double_scale, .user = &state);
    coh_dataset *rows = coh_dataset_from_inputs(FLOATS(COH_SHAPE(4), 1, 10, 3, 30));
    coh_coordinator *coordinator = coh_coordinator_for(strategy);
    TRY(coh_coordinator_add(coordinator, add,
                            .data = coh_batch(coh_worker_shard(strategy, rows), 2)));
    TRY(coh_coordinator_add(coordinator, rescale));
    if (!coh_is_chief(strategy))
        return coh_coordinator_serve(coordinator);

    double sum = 0;
    int steps = 0;
    for (bool has_seen[2] = {false}; !has_seen[0] || !has_seen[1]; steps++) {
        coh_tensor result;
        TRY(coh_coordinator_fetch(coordinator, coh_coordinator_schedule(coordinator, add, NULL),
                                  &result));
        REQUIRE(coh_item(result) == 4 || coh_item(result) == 40);
        has_seen[coh_item(result) == 40] = true;
        sum += coh_item(result);
    }
    REQUIRE(coh_coordinator_pending(coordinator) == 0 && coh_item(state.total) == 0);
    TRY(coh_coordinator_join(coordinator));
    REQUIRE(coh_item(state.total) == sum);
    REQUIRE(fabs(coh_metric_result(state.mean) - sum / (2 * steps)) < 1e-5);

    coh_assign(state.scale, coh_scalar(5));
    coh_coordinator_schedule(coordinator, rescale, NULL);
    TRY(coh_coordinator_join(coordinator));
    REQUIRE(coh_item(state.scale) == 10 && coh_item(state.total) == sum);

    coh_coordinator_schedule(coordinator, rescale, NULL);
    coh_assign(state.scale, coh_scalar(7));
    TRY(coh_coordinator_join(coordinator));
    REQUIRE(coh_item(state.scale) == 7);
    coh_coordinator_schedule(coordinator, rescale, NULL);
    TRY(coh_coordinator_join(coordinator));
    REQUIRE(coh_item(state.scale) == 14);
    return COH_OK;
}

TEST(steps_read_their_workers_rows_and_the_chiefs_assignments) {
    task tasks[MOST_TASKS];
    const roster cluster = roster_of(1, 2, 2, 1);
    run_all(&cluster, (task){use_every_call, .is_bounded = true}, tasks);
}

static void descend_root(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)inputs, (void)outputs;
    const probe *self = user;
    coh_tape *tape = coh_tape_begin();
    const coh_tensor gradient = coh_gradient(tape, coh_sqrt(self->times), self->times);
    coh_apply_gradients(self->optimizer, &gradient, &self->times, 1);
}

static coh_status push_infinity(task *self, coh_strategy *strategy) {
    (void)self;
    probe state = {coh_variable(coh_scalar(0), .name = "w"), .optimizer = coh_sgd()};
    coh_function *step = coh_trace(descend_root, .user = &state);
    coh_coordinator *coordinator = coh_coordinator_for(strategy);
    TRY(coh_coordinator_add(coordinator, step));
    if (!coh_is_chief(strategy))
        return coh_coordinator_serve(coordinator);
    coh_coordinator_schedule(coordinator, step, NULL);
    return coh_coordinator_join(coordinator);
}

TEST(a_gradient_that_is_not_finite_fails_the_join) {
    task tasks[3];
    const roster cluster = roster_of(1, 1, 1, 0);
    for (int i = 0; i < 3; i++) {
        tasks[i] = (task){push_infinity, .user = NULL};
        task_start(&tasks[i], &cluster, i);
    }
    for (int i = 0; i < 3; i++)
        task_expect(&tasks[i], COH_ERROR_NUMERIC, "the gradient of 'w' is not finite");
}

static void pass_on(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)user;
    outputs[0] = inputs[0];
}

TEST(misuse_is_an_error) {
    assert_null(coh_coordinator_for(coh_default_strategy()));
    assert_error(COH_ERROR_ARGUMENT, "parameter servers");
    const roster cluster = roster_of(1, 1, 1, 0);
    coh_strategy *strategy =
        coh_cluster_strategy(coh_tf_config_cluster(config_of(&cluster, 0).text), .timeout = 0.1);
    coh_coordinator *coordinator = coh_coordinator_for(strategy);
    coh_function *step = coh_trace(pass_on, .inputs = 1, .outputs = 1);
    coh_coordinator_add(coordinator, step);
    assert_error(COH_ERROR_ARGUMENT, "takes 1 inputs");
    coh_coordinator_add(coordinator, step, .data = counting_data(NULL, true),
                        .columns = (int[]){1});
    assert_error(COH_ERROR_SHAPE, "batch axis");
    coh_coordinator_add(coordinator, step, .arguments = &(coh_spec){.dtype = COH_INT32},
                        .argument_count = 1);
    assert_null(
        coh_coordinator_schedule(coordinator, step, (coh_tensor[]){FLOATS(COH_SHAPE(1), 1)}));
    assert_error(COH_ERROR_SHAPE, "argument 0");
    assert_null(coh_coordinator_schedule(coordinator, coh_trace(pass_on), NULL));
    assert_error(COH_ERROR_ARGUMENT, "coh_coordinator_add");
    coh_coordinator_serve(coordinator);
    assert_error(COH_ERROR_ARGUMENT, "the chief does not serve");
}

static void read_all(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)inputs, (void)outputs;
    for (const coh_tensor *variable = user; variable->id; variable++)
        coh_assign(*variable, coh_neg(*variable));
}

TEST(variables_are_balanced_and_large_ones_split_by_row) {
    const roster cluster = roster_of(1, 1, 3, 0);
    coh_tensor variables[32] = {coh_variable(coh_zeros(COH_FLOAT32, COH_SHAPE(1000, 100)))};
    for (int i = 1; i < 31; i++)
        variables[i] = coh_variable(coh_zeros(COH_FLOAT32, COH_SHAPE(INT64_C(500) * i)));
    job *work = job_new(coh_cluster_strategy(coh_tf_config_cluster(config_of(&cluster, 0).text)));
    job_add(work, &(routine_plan){.step = coh_trace(read_all, .user = variables)});
    job_seal(work);
    assert_no_error();
    assert_int_equal(work->pieces.count, 3 + 30);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(work->pieces.items[i].server, (i + 1) % 3);
        assert_in_range(work->pieces.items[i].rows, 333, 334);
        assert_in_range(wanted_bytes(work, i, WANTED_ALL), 440000, 447000);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(no_gradient_is_staler_than_the_bound),
        SCOPED(steps_read_their_workers_rows_and_the_chiefs_assignments),
        SCOPED(a_gradient_that_is_not_finite_fails_the_join),
        SCOPED(misuse_is_an_error),
        SCOPED(variables_are_balanced_and_large_ones_split_by_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
