/* Workers that disagree are stopped, and a failure on one reaches all. After each, they go on. */
/* Processes: 3 */
#include "distribute/workers/models.h"

#include <stdlib.h>
#include <unistd.h>

static coh_strategy *strategy;
static bool odd; /* this is the worker that differs: the last */

static void join(void) {
    strategy = coh_multi_worker_strategy(.replicas = 8, .timeout = 60);
    odd = coh_worker_index(strategy) == coh_worker_count(strategy) - 1;
}

static coh_dataset *usual_data(void) {
    return coh_batch(labelled(20), 8);
}

/* The message names what differs, and both values. */
static void assert_stopped(const coh_model *model, const char *what, const char *usual,
                           const char *other) {
    if (!strstr(coh_error_message(), usual) || !strstr(coh_error_message(), other))
        fail_msg("no \"%s\" and \"%s\" in \"%s\"", usual, other, coh_error_message());
    assert_error(COH_ERROR_CLUSTER, what);
    assert_int_equal(steps_taken(model), 0);
}

TEST(a_difference_in_the_model_is_named) {
    join();
    coh_model *model = classifier(strategy, odd ? 7 : 9);
    coh_fit(model, usual_data());
    assert_stopped(model, "the layer 'hidden'", "units = 9", "units = 7");
    coh_predict(model, usual_data());
    assert_stopped(model, "the layer 'hidden'", "units = 9", "units = 7");
    const coh_tensor x = coh_zeros(COH_FLOAT32, COH_SHAPE(2, 5)), y = INTS(COH_SHAPE(2), 0, 1);
    coh_train_on_batch(model, &x, &y);
    assert_stopped(model, "the layer 'hidden'", "units = 9", "units = 7");

    model = classifier(strategy, 9);
    coh_layer_set_trainable(coh_model_layer(model, 0), !odd);
    coh_fit(model, usual_data());
    assert_stopped(model, "the layer 'hidden'", "trainable = true", "trainable = false");

    coh_strategy_enter(strategy);
    model = coh_sequential_with(coh_input(5), (coh_layer *[]){coh_dense(3), coh_dropout(0.5)},
                                odd ? 2 : 1, NULL);
    coh_strategy_exit(strategy);
    coh_compile(model, .loss = coh_sparse_categorical_crossentropy());
    coh_evaluate(model, usual_data());
    assert_stopped(model, "layer 2 of the model", "none", "Dropout 'dropout'");
}

TEST(a_difference_in_the_settings_is_named) {
    join();
    coh_model *model = classifier(strategy, 9);
    coh_fit(model, usual_data(), .epochs = odd ? 33 : 22);
    assert_stopped(model, "epochs", "22", "33");
    coh_fit(model, usual_data(), .steps_per_epoch = odd ? 33 : 22);
    assert_stopped(model, "steps_per_epoch", "22", "33");
    coh_fit(model, usual_data(), .validation_data = odd ? NULL : usual_data());
    assert_stopped(model, "validation", "1", "0");
    coh_fit(model, usual_data(), .class_weight = COH_NUMBERS(1, odd ? 3 : 2));
    assert_stopped(model, "class_weight", "2 for class 1", "3 for class 1");
    coh_recompile(model, .optimizer = coh_sgd(.learning_rate = odd ? 0.25 : 0.5));
    coh_fit(model, usual_data());
    assert_stopped(model, "the compile settings", "learning_rate = 0.5", "learning_rate = 0.25");
    coh_recompile(model, .optimizer = odd ? coh_adam() : coh_sgd());
    coh_fit(model, usual_data());
    assert_stopped(model, "the compile settings", "SGD", "Adam");
}

/* A model for all workers, from the file of a run that this one made alone. */
static coh_model *resumed(int rows, int epochs) {
    coh_model *model = classifier(coh_default_strategy(), 400);
    coh_fit(model, coh_batch(labelled(rows), 8), .epochs = epochs);
    char path[] = "/tmp/cohort-test-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    coh_model_save(model, path);
    coh_strategy_enter(strategy);
    model = coh_model_load(path);
    coh_strategy_exit(strategy);
    remove(path);
    assert_no_error();
    return model;
}

TEST(a_stale_copy_of_a_saved_run_is_named) {
    join();
    coh_fit(resumed(8, odd ? 1 : 2), usual_data());
    assert_error(COH_ERROR_CLUSTER, "worker 0 has 2 steps done, but worker 2 has 1 steps done");
    coh_fit(resumed(odd ? 7 : 8, 1), usual_data());
    assert_error(COH_ERROR_CLUSTER, "disagree on the optimizer's state");
    assert_ok(coh_fit(resumed(8, 1), usual_data()));
}

TEST(a_difference_in_the_data_is_named) {
    join();
    coh_model *model = line_model(strategy, NULL);
    coh_dataset *rows = towards_zero(numbers(0, 40));
    coh_fit(model, coh_batch(rows, odd ? 33 : 22));
    assert_stopped(model, "the batch size", "22", "33");
    coh_fit(model, coh_batch(towards_zero(numbers(0, 40 + odd)), 8));
    assert_stopped(model, "the size of the data", "40 rows", "41 rows");
    coh_fit(model, coh_batch(towards_zero(numbers(odd, 40)), 8));
    assert_stopped(model, "the content of the data", "checksum", "coh_distribute_local_dataset");
    coh_set_seed(odd);
    coh_fit(model, coh_batch(coh_shuffle(rows, 40), 8));
    coh_set_seed(0);
    assert_stopped(model, "the order of the data", "shuffle(40)", "coh_seed");
    const coh_tensor x = numbers(0, 2 + odd);
    coh_train_on_batch(model, &x, &x);
    assert_stopped(model, "coh_strategy_split_local", "(2, 1)", "(3, 1)");
    const coh_tensor wide = coh_zeros(COH_FLOAT32, COH_SHAPE(4, 1 + odd));
    assert_null(coh_distribute_local_dataset(strategy, coh_batch(towards_zero(wide), 2)));
    assert_stopped(model, "column 0 of the data", "(batch, 1)", "(batch, 2)");
}

TEST(what_one_worker_could_not_make_stops_all) {
    join();
    coh_model *model = classifier(strategy, 9);
    coh_fit(model, odd ? coh_batch(coh_load("absent.npz", NULL), 8) : usual_data());
    assert_error(COH_ERROR_IO, "absent.npz");
    assert_null(
        coh_distribute_dataset(strategy, odd ? coh_load("absent.npz", NULL) : usual_data()));
    assert_error(COH_ERROR_IO, "absent.npz");
    coh_strategy_enter(strategy);
    coh_fit(odd ? coh_model_load("absent.keras") : model, usual_data());
    assert_error(COH_ERROR_IO, "absent.keras");
    coh_strategy_exit(strategy);
    assert_ok(coh_fit(model, usual_data()));
}

static coh_status fail_if_odd(coh_run *run, void *user) {
    (void)run, (void)user;
    return odd ? coh_fail(COH_ERROR_IO, "the disk is full") : COH_OK;
}

TEST(a_callback_that_fails_on_one_worker_fails_all) {
    join();
    coh_model *model = classifier(strategy, 9);
    coh_callback *callbacks[] = {coh_callback(.on_train_begin = fail_if_odd),
                                 coh_callback(.on_train_batch_end = fail_if_odd),
                                 coh_callback(.on_test_batch_begin = fail_if_odd),
                                 coh_callback(.on_epoch_end = fail_if_odd),
                                 coh_callback(.on_train_end = fail_if_odd)};
    for (size_t i = 0; i < COUNT_OF(callbacks); i++) {
        assert_int_equal(coh_fit(model, usual_data(), .validation_data = usual_data(),
                                 .callbacks = (coh_callbacks){odd, &callbacks[i]}),
                         COH_ERROR_IO);
        assert_error(COH_ERROR_IO, "the disk is full");
    }
    coh_predict(model, usual_data(),
                .callbacks = COH_CALLBACKS(coh_callback(.on_predict_end = fail_if_odd)));
    assert_error(COH_ERROR_IO, "the disk is full");
}

static void refuse_row_15(const coh_tensor *row, coh_tensor *outputs, void *user) {
    (void)outputs, (void)user;
    const coh_tensor x = coh_sum(row[0], COH_ALL_AXES);
    coh_check(coh_not_equal(x, coh_scalar(15)), x, COH_ERROR_DATA, "row {} is damaged");
}

TEST(bad_data_on_one_worker_fails_all_at_that_step) {
    join();
    coh_model *model = line_model(strategy, coh_sgd(.learning_rate = 0));
    coh_recompile(model, .steps_per_execution = 3);
    coh_fit(model, coh_batch(coh_map(towards_zero(numbers(0, 24)), refuse_row_15), 8));
    assert_non_null(strstr(coh_error_message(), "epoch 1, step 2"));
    assert_error(COH_ERROR_DATA, "row 15 is damaged");
    assert_int_equal(steps_taken(model), 1);

    model = classifier(strategy, 9);
    const coh_tensor x = coh_zeros(COH_FLOAT32, COH_SHAPE(8, 5));
    const coh_tensor y = INTS(COH_SHAPE(8), 0, 1, 2, 0, 1, 2, 0, 77);
    coh_fit(model, coh_batch(coh_dataset_from(x, y), 8));
    assert_error(COH_ERROR_DATA, "77");
    assert_int_equal(steps_taken(model), 0);
}

TEST(different_calls_are_both_named) {
    join();
    coh_model *model = classifier(strategy, 9);
    if (odd)
        coh_evaluate(model, usual_data());
    else
        coh_fit(model, usual_data());
    assert_stopped(model, "what to do with the model", "train", "evaluate");
    if (odd)
        coh_model_save(model, "unwritten.keras");
    else
        coh_fit(model, usual_data());
    assert_stopped(model, "different calls", "the start of fit", "the saving of a model");
    const coh_tensor rows = coh_strategy_split(strategy, numbers(0, 8));
    if (odd)
        coh_strategy_gather(strategy, rows, 0);
    else
        coh_strategy_reduce_along(strategy, COH_REDUCE_SUM, rows, COH_AXES(0));
    assert_stopped(model, "worker", "reduce", "gather");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_difference_in_the_model_is_named),
        SCOPED(a_difference_in_the_settings_is_named),
        SCOPED(a_stale_copy_of_a_saved_run_is_named),
        SCOPED(a_difference_in_the_data_is_named),
        SCOPED(what_one_worker_could_not_make_stops_all),
        SCOPED(a_callback_that_fails_on_one_worker_fails_all),
        SCOPED(bad_data_on_one_worker_fails_all_at_that_step),
        SCOPED(different_calls_are_both_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
