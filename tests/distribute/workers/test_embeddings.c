/* Processes: 2 3 4 */
/* Embedding tables that are split over the workers. */
#include "checkpoint/jobs.h"
#include "distribute/strategy.h"
#include "nn/embeddings/recommender.h"

static coh_strategy *everyone(void) {
    return coh_multi_worker_strategy(.replicas = 4);
}

static coh_model *alone(coh_optimizer *optimizer, coh_initializer_kind start) {
    return recommender(coh_mirrored_strategy(.replicas = 4), optimizer, COH_SPLIT_NEVER, start);
}

static void assert_is_split(coh_tensor variable, int workers) {
    assert_in_range(tensor_get(variable)->storage->bytes, 1,
                    (EMBEDDING_ROWS * EMBEDDING_WIDTH / workers + 256) * sizeof(float));
}

TEST(split_and_whole_embeddings_give_the_bits_of_one_process) {
    coh_strategy *all = everyone();
    for (int i = 0; i < OPTIMIZERS; i++) {
        coh_model *one = alone(optimizer_number(i), 0);
        coh_fit(one, ratings(), .epochs = 2);
        for (coh_split split = COH_SPLIT_ALWAYS; split <= COH_SPLIT_NEVER; split++) {
            coh_model *model = recommender(all, optimizer_number(i), split, 0);
            coh_fit(model, ratings(), .epochs = 2, .validation_data = ratings());
            assert_alike(model, one, 0);
            if (split == COH_SPLIT_ALWAYS)
                assert_is_split(embedding_of(model), coh_worker_count(all));
        }
    }
}

TEST(initial_values_do_not_depend_on_the_split) {
    coh_strategy *all = everyone();
    for (coh_initializer_kind kind = COH_ZEROS; kind <= COH_IDENTITY; kind++) {
        const coh_tensor table = embedding_of(recommender(all, coh_sgd(), COH_SPLIT_ALWAYS, kind));
        assert_is_split(table, coh_worker_count(all));
        assert_same_bits(coh_read(table), embedding_of(alone(coh_sgd(), kind)));
    }
}

static uint64_t bytes_for_a_step(coh_strategy *all, int rows) {
    coh_strategy_enter(all);
    coh_model *model = coh_sequential(coh_input(1, .dtype = COH_INT32),
                                      coh_embedding(rows, 8, .split = COH_SPLIT_ALWAYS));
    coh_strategy_exit(all);
    coh_compile(model, .optimizer = coh_adagrad(), .loss = coh_mean_squared_error());
    const coh_tensor ids = coh_reshape(coh_range(8), COH_SHAPE(8, 1));
    coh_dataset *data =
        coh_batch(coh_dataset_from(ids, coh_ones(COH_FLOAT32, COH_SHAPE(8, 1, 8))), 8);
    const uint64_t before = all->replica_group.comm->bytes_sent;
    assert_ok(coh_fit(model, data));
    return all->replica_group.comm->bytes_sent - before;
}

TEST(no_more_travels_for_a_embedding_that_is_100_times_larger) {
    coh_strategy *all = everyone();
    assert_int_equal(bytes_for_a_step(all, 100000), bytes_for_a_step(all, 1000));
}

static void fit_and_save(coh_model *model, int epochs) {
    coh_fit(model, ratings(), .epochs = epochs, .checkpoints = coh_checkpoints_in("run"));
}

TEST(a_checkpoint_loads_into_another_number_of_shards) {
    coh_strategy *all = everyone();
    coh_model *unbroken = alone(optimizer_number(2), 0);
    coh_fit(unbroken, ratings(), .epochs = 3);

    fit_and_save(alone(optimizer_number(2), 0), 1);
    coh_model *split = recommender(all, optimizer_number(2), COH_SPLIT_ALWAYS, 0);
    const char *said = listen_to_notices();
    fit_and_save(split, 2);
    assert_mentions(said, "after step 4");
    assert_is_split(coh_optimizer_variable(coh_model_optimizer(split), 2), coh_worker_count(all));
    if (!coh_is_chief(all))
        return;
    coh_model *whole = alone(optimizer_number(2), 0);
    fit_and_save(whole, 3);
    assert_mentions(said, "after step 8");
    assert_alike(whole, unbroken, 0);
}

TEST(a_split_model_is_exported_and_predicts) {
    coh_strategy *all = everyone();
    coh_model *split = recommender(all, optimizer_number(1), COH_SPLIT_ALWAYS, 0);
    coh_model *one = alone(optimizer_number(1), 0);
    coh_fit(split, ratings());
    coh_fit(one, ratings());
    assert_ok(coh_model_save(split, "split.keras"));
    assert_ok(coh_model_save_weights(split, "split.weights.h5"));
    assert_is_split(embedding_of(split), coh_worker_count(all));
    assert_same_bits(coh_predict(split, ratings()), coh_predict(one, ratings()));
    if (coh_is_chief(all))
        assert_alike(coh_model_load("split.keras"), one, 0);
}

TEST(a_split_embedding_is_assigned_saved_by_a_callback_and_loaded) {
    coh_strategy *all = everyone();
    coh_model *one = alone(optimizer_number(1), 0);
    coh_model *split = recommender(all, optimizer_number(1), COH_SPLIT_ALWAYS, 0);
    const coh_tensor start = coh_neg(embedding_of(one));
    coh_assign(embedding_of(one), start);
    coh_assign(embedding_of(split), start);
    coh_fit(one, ratings());
    coh_fit(split, ratings(),
            .callbacks = COH_CALLBACKS(coh_save_best("best.keras", .monitor = "loss"),
                                       coh_tensorboard("logs", .histogram_freq = 1)));
    assert_alike(split, one, 0);
    assert_is_split(embedding_of(split), coh_worker_count(all));

    /* Each worker has a folder of its own. */
    assert_ok(coh_is_chief(all) ? COH_OK : coh_model_save(one, "best.keras"));
    coh_model *loaded = recommender(all, coh_sgd(), COH_SPLIT_ALWAYS, 0);
    assert_ok(coh_model_load_weights(loaded, "best.keras"));
    assert_is_split(embedding_of(loaded), coh_worker_count(all));
    assert_same_bits(coh_read(embedding_of(loaded)), embedding_of(one));

    setenv("COHORT_SPLIT_ABOVE", "0", 1);
    coh_strategy_enter(all);
    loaded = coh_model_load("best.keras");
    coh_strategy_exit(all);
    unsetenv("COHORT_SPLIT_ABOVE");
    coh_fit(one, ratings());
    coh_fit(loaded, ratings());
    assert_alike(loaded, one, 0);
    assert_is_split(coh_optimizer_variable(coh_model_optimizer(loaded), 2), coh_worker_count(all));
}

static coh_status raise_rate(coh_run *run, void *user) {
    (void)user;
    return coh_optimizer_set_learning_rate(coh_model_optimizer(coh_run_model(run)), 2);
}

TEST(early_stopping_goes_back_to_the_best_slices) {
    coh_model *split = recommender(everyone(), coh_sgd(), COH_SPLIT_ALWAYS, 0);
    coh_model *first_epoch = alone(coh_sgd(), 0);
    coh_fit(first_epoch, ratings());
    assert_ok(coh_fit(split, ratings(), .epochs = 2,
                      .callbacks = COH_CALLBACKS(
                          coh_early_stopping(.monitor = "loss", .restore_best_weights = true),
                          coh_callback(.on_epoch_end = raise_rate))));
    assert_int_equal(coh_history_count(split), 2);
    assert_same_bits(coh_read(embedding_of(split)), embedding_of(first_epoch));
}

TEST(one_workers_bad_id_stops_all_and_changes_nothing) {
    coh_model *model = recommender(everyone(), coh_sgd(), COH_SPLIT_ALWAYS, 0);
    const coh_tensor seen = coh_ones(COH_INT32, COH_SHAPE(4, 5));
    const coh_tensor next = INTS(COH_SHAPE(4, 1), 0, 900, 1, EMBEDDING_ROWS);
    coh_fit(model, coh_batch(rated(seen, next, coh_cast(next, COH_FLOAT32)), 4));
    assert_error(COH_ERROR_DATA, "'items'", "the id 997");
    assert_same_bits(coh_read(embedding_of(model)), embedding_of(alone(coh_sgd(), 0)));
    assert_ok(coh_fit(model, ratings()));
}

TEST(what_needs_a_whole_embedding_or_too_much_memory_is_refused) {
    coh_strategy *all = everyone();
    coh_data(embedding_of(recommender(all, coh_sgd(), COH_SPLIT_ALWAYS, 0)));
    assert_error(COH_ERROR_ARGUMENT, "'items/embeddings' is sharded");
    coh_strategy_enter(all);
    coh_sequential(coh_input(1, .dtype = COH_INT32), coh_embedding(2000000000, 4096));
    coh_strategy_exit(all);
    assert_error(COH_ERROR_MEMORY, "workers on this host need 29.8 TiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(split_and_whole_embeddings_give_the_bits_of_one_process),
        SCOPED(initial_values_do_not_depend_on_the_split),
        SCOPED(no_more_travels_for_a_embedding_that_is_100_times_larger),
        scratch_test(a_checkpoint_loads_into_another_number_of_shards),
        scratch_test(a_split_model_is_exported_and_predicts),
        scratch_test(a_split_embedding_is_assigned_saved_by_a_callback_and_loaded),
        SCOPED(early_stopping_goes_back_to_the_best_slices),
        SCOPED(one_workers_bad_id_stops_all_and_changes_nothing),
        SCOPED(what_needs_a_whole_embedding_or_too_much_memory_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
