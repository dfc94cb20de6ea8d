/* Devices and strategies through the public API, on XLA's CPU plugin. */
#include "backend/pjrt/client.h"
#include "errors.h"

#include <stdlib.h>

#define TASK_0 "/job:worker/replica:0/task:0/device:"

static void sum_ids(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)user;
    outputs[0] =
        coh_all_reduce(COH_REDUCE_SUM, coh_add(inputs[0], coh_cast(coh_replica_id(), COH_FLOAT32)));
}

static void assert_runs_on_plugin(coh_strategy *strategy, int replicas) {
    const uint64_t before = pjrt_counts_now().executions;
    coh_tensor ten = coh_scalar(10), sum;
    coh_strategy_run(strategy, coh_trace(sum_ids, .inputs = 1, .outputs = 1), &ten, &sum);
    assert_no_error();
    assert_int_equal(coh_strategy_replica_count(strategy), replicas);
    assert_int_equal(coh_item(coh_strategy_local_result(strategy, sum, replicas - 1)),
                     10 * replicas + replicas * (replicas - 1) / 2);
    assert_int_equal(pjrt_counts_now().executions, before + 1);
}

static void a_strategy_takes_a_type_or_names(void **state) {
    (void)state;
    assert_runs_on_plugin(coh_mirrored_strategy(.devices = "xla-cpu"), 8);
    assert_runs_on_plugin(coh_one_device_strategy("/XLA_CPU:6"), 1);
    coh_strategy *two = coh_mirrored_strategy(.devices = "xla_cpu:5, /device:XLA_CPU:2");
    assert_runs_on_plugin(two, 2);
    assert_string_equal(coh_strategy_device(two, 1), TASK_0 "XLA_CPU:2");
    assert_string_equal(coh_device_info_of("XLA_CPU:2")->type, "xla-cpu");
    assert_null(coh_device_info_of("CPU:0")->plugin);
}

static void each_replica_needs_a_device_of_its_own(void **state) {
    (void)state;
    assert_null(coh_mirrored_strategy(.devices = "XLA_CPU:0,XLA_CPU:1", .replicas = 3));
    assert_error(COH_ERROR_DEVICE, "3 replicas for 2 XLA_CPU devices");
    assert_null(coh_mirrored_strategy(.devices = "XLA_CPU:1,XLA_CPU:1"));
    assert_error(COH_ERROR_ARGUMENT, "listed twice");
    assert_null(coh_mirrored_strategy(.devices = "XLA_CPU:0,CPU:0"));
    assert_error(COH_ERROR_ARGUMENT, "XLA_CPU and CPU");
    assert_null(coh_mirrored_strategy(.devices = "XLA_CPU:8"));
    assert_error(COH_ERROR_ARGUMENT, "/XLA_CPU:0 to /XLA_CPU:7");
    assert_null(coh_tpu_strategy(.devices = "cpu"));
    assert_error(COH_ERROR_ARGUMENT, "xla-cpu to rehearse");
    assert_null(coh_tpu_strategy(.cluster = coh_tpu_cluster("other"), .devices = "xla-cpu"));
    assert_error(COH_ERROR_UNSUPPORTED, "'other'");
    coh_use_devices("npu");
    assert_error(COH_ERROR_ARGUMENT, "'npu' is no type of device");
    coh_set_plugin("xla-cpu", "other.so");
    assert_error(COH_ERROR_ARGUMENT, "is loaded already");
}

static void the_type_in_use_is_every_strategys_default(void **state) {
    (void)state;
    assert_int_equal(coh_use_devices("xla-cpu"), COH_OK);
    assert_string_equal(coh_device_name(7), TASK_0 "XLA_CPU:7");
    assert_runs_on_plugin(coh_default_strategy(), 1);
    assert_runs_on_plugin(coh_mirrored_strategy(.replicas = 10), 10);
    assert_runs_on_plugin(coh_multi_worker_strategy(), 8);
    assert_int_equal(coh_use_devices("cpu"), COH_OK);
    assert_string_equal(coh_strategy_device(coh_default_strategy(), 0), TASK_0 "CPU:0");
}

static void a_rehearsal_answers_to_a_tpus_names(void **state) {
    (void)state;
    coh_strategy *strategy = coh_tpu_strategy(.cluster = coh_tpu_cluster(""), .devices = "xla-cpu");
    assert_runs_on_plugin(strategy, 8);
    assert_true(coh_tpu_topology_of(strategy)->is_rehearsal);
    assert_int_equal(coh_device_count_of("tpu"), 8);
    assert_string_equal(coh_device_name_of("tpu", 7), TASK_0 "TPU:7");
    const uint64_t before = pjrt_counts_now().executions;
    coh_device_enter("/TPU:3");
    const coh_tensor square = coh_square(coh_floats(COH_SHAPE(1), (float[]){3}));
    coh_device_exit();
    assert_true(coh_item(square) == 9);
    assert_string_equal(coh_device_of(square), TASK_0 "TPU:3");
    assert_int_equal(pjrt_counts_now().executions, before + 1);
}

int main(void) {
    unsetenv("TPU_WORKER_HOSTNAMES");
    const coh_scope scope = coh_scope_begin();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_strategy_takes_a_type_or_names),
        cmocka_unit_test(each_replica_needs_a_device_of_its_own),
        cmocka_unit_test(the_type_in_use_is_every_strategys_default),
        cmocka_unit_test(a_rehearsal_answers_to_a_tpus_names),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    coh_scope_end(scope);
    return failures;
}
