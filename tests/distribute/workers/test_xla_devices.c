/* Two workers with four devices each against one process with eight. */
/* Processes: 2 */
#include "backend/pjrt/client.h"
#include "distribute/workers/models.h"

#include <stdlib.h>

static coh_strategy *all_workers(void) {
    return coh_multi_worker_strategy(.replicas = 8, .devices = "xla-cpu", .timeout = 300);
}

static coh_model *normalizing(coh_strategy *strategy) {
    coh_strategy_enter(strategy);
    coh_model *model =
        coh_sequential(coh_input(5), coh_dense(4000, .use_bias = false), coh_batch_normalization(),
                       coh_activation_layer(COH_TANH), coh_dense(3, COH_SOFTMAX));
    coh_strategy_exit(strategy);
    assert_ok(coh_compile(model, .optimizer = coh_sgd(.learning_rate = 1e-3, .momentum = 0.9),
                          .loss = coh_sparse_categorical_crossentropy(), .metrics = "accuracy",
                          .steps_per_execution = 2));
    return model;
}

/* The last batch has 3 rows, so the second worker has none. */
TEST(training_with_batch_norm_agrees_with_one_process) {
    coh_strategy *strategy = all_workers();
    assert_int_equal(coh_strategy_local_replica_count(strategy), 4);
    coh_model *shared = normalizing(strategy);
    coh_model *alone = normalizing(coh_mirrored_strategy(.replicas = 8, .devices = "xla-cpu"));
    const coh_weights actual = coh_model_weights(shared), expected = coh_model_weights(alone);
    if (!coh_is_chief(strategy)) /* the chief's value must replace this */
        coh_assign_add(actual.items[0], coh_scalar(1));
    coh_dataset *data = coh_batch(coh_shuffle(labelled(43), 43), 20);
    const uint64_t calls = pjrt_counts_now().executions;
    assert_ok(coh_fit(shared, data, .epochs = 3));
    assert_true(pjrt_counts_now().executions > calls);
    assert_ok(coh_fit(alone, data, .epochs = 3));

    for (int i = 0; i < expected.count; i++) {
        assert_near(actual.items[i], expected.items[i], 1e-5);
        char sum[32];
        snprintf(sum, sizeof sum, "%a", coh_item(coh_sum(actual.items[i], COH_ALL_AXES)));
        assert_ok(coh_workers_agree(strategy, "a weight", sum));
    }
    for (int i = 0; i < 2; i++)
        assert_near(coh_scalar(coh_logs_value(coh_history(shared, -1), i)),
                    coh_scalar(coh_logs_value(coh_history(alone, -1), i)), 1e-5);
}

static void look_up(const coh_tensor *ids, coh_tensor *outputs, void *total) {
    const coh_tensor picked = coh_gather(coh_range(100), ids[0], 0);
    const coh_tensor sum = coh_all_reduce(COH_REDUCE_SUM, coh_sum(picked, COH_ALL_AXES));
    coh_assign_add(*(coh_tensor *)total, sum);
    outputs[0] = coh_add(coh_add(picked, sum), coh_replica_id());
}

TEST(one_workers_failure_stops_both_and_changes_nothing) {
    coh_strategy *strategy = all_workers();
    coh_tensor total = coh_variable(coh_zeros(COH_INT32, COH_SCALAR_SHAPE)), last;
    coh_function *step = coh_trace(look_up, .inputs = 1, .outputs = 1, .user = &total);
    const coh_tensor ids = coh_where(coh_equal(coh_range(24), coh_scalar(14)), coh_scalar(100),
                                     coh_ones(COH_INT32, COH_SHAPE(24)));
    coh_iterator *batches =
        coh_iterate(coh_distribute_dataset(strategy, coh_batch(coh_dataset_from_inputs(ids), 8)));
    coh_loop(step, batches, coh_scalar(3));
    assert_error(COH_ERROR_DATA, "index 100 is out of range");
    assert_int_equal(coh_iterator_steps_done(batches), 1);
    assert_int_equal(coh_item(total), 8);

    assert_int_equal(coh_loop(step, batches, coh_scalar(3), .outputs = &last), COH_END);
    assert_int_equal(coh_item(total), 16);
    assert_same_bits(coh_strategy_gather(strategy, last, 0), coh_add(coh_range(8), coh_scalar(9)));
}

static void check_row(const coh_tensor *row, coh_tensor *outputs, void *user) {
    (void)user;
    coh_check(coh_not_equal(row[0], coh_scalar(23)), row[0], COH_ERROR_DATA, "row {} is bad");
    outputs[0] = row[0];
}

/* Only the second worker reads that row, and it does so while an earlier step runs. */
TEST(data_that_fails_ahead_fails_in_its_turn) {
    coh_strategy *strategy = all_workers();
    coh_tensor total = coh_variable(coh_zeros(COH_INT32, COH_SCALAR_SHAPE));
    coh_function *step = coh_trace(look_up, .inputs = 1, .outputs = 1, .user = &total);
    coh_dataset *rows = coh_map(coh_dataset_from_inputs(coh_range(32)), check_row);
    coh_iterator *batches = coh_iterate(coh_distribute_dataset(strategy, coh_batch(rows, 8)));
    assert_ok(coh_loop(step, batches, coh_scalar(2)));
    assert_int_equal(coh_item(total), 15 * 16 / 2);
    coh_loop(step, batches, coh_scalar(2));
    assert_error(COH_ERROR_DATA, "row 23 is bad");
    assert_int_equal(coh_iterator_steps_done(batches), 0);
}

int main(void) {
    setenv("COHORT_PROGRAM_CACHE", "off", 1);
    const struct CMUnitTest tests[] = {SCOPED(training_with_batch_norm_agrees_with_one_process),
                                       SCOPED(one_workers_failure_stops_both_and_changes_nothing),
                                       SCOPED(data_that_fails_ahead_fails_in_its_turn)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
