/* A checkpoint resumes only the run that wrote it: the same data, from the same weights. */
#include "checkpoint/jobs.h"

static coh_model *fit_for(int epochs, coh_model *model) {
    coh_fit(model, job_batches(), .epochs = epochs, .checkpoints = coh_checkpoints_in("run"));
    return model;
}

static coh_model *changed(coh_model *model, double amount) {
    const coh_tensor kernel = coh_model_weights(model).items[0];
    assert_ok(coh_assign(kernel, coh_mul(kernel, coh_scalar(1 + amount))));
    return model;
}

#define assert_other_weights() \
    assert_error(COH_ERROR_ARGUMENT, "started from other weights", "choose another folder")

TEST(other_starting_weights_are_refused_and_left_alone) {
    assert_ok(fit_for(1, small_model()));
    coh_model *other = changed(small_model(), 1e-6);
    const coh_tensor before = coh_read(coh_model_weights(other).items[0]);
    fit_for(2, other);
    assert_other_weights();
    assert_same_bits(coh_model_weights(other).items[0], before);

    coh_checkpoints *own = coh_checkpoints_in("run"),
                    *reader = coh_checkpoints_in("run", .read_only = true);
    coh_checkpoints_add_model(own, "model", other);
    coh_checkpoints_restore(own, NULL);
    assert_other_weights();
    coh_checkpoints_add_model(reader, "model", other);
    assert_ok(coh_checkpoints_restore(reader, NULL));
}

/* The parentheses keep the tests' macro from setting the seed again. */
static coh_model *next_member(const char *json) {
    coh_model *model = (coh_model_from_json)(json);
    assert_ok(coh_compile(model, coh_sgd(), coh_mean_squared_error()));
    return model;
}

static coh_status fit_member(int epochs, coh_model *model, const char *folder) {
    const coh_tensor x = coh_ones(COH_FLOAT32, COH_SHAPE(2, 2));
    return coh_fit(model, coh_batch(coh_dataset_from(x, x), 1), .epochs = epochs,
                   .checkpoints = coh_checkpoints_in(folder));
}

TEST(a_later_member_of_an_ensemble_resumes_without_the_earlier_ones) {
    coh_model *first = coh_sequential(coh_input(2), coh_dense(2));
    const char *json = coh_model_to_json(first);
    assert_ok(coh_model_save_weights(first, "first.weights.h5"));
    coh_set_seed(coh_seed());
    next_member(json);
    coh_model *second = next_member(json);
    assert_ok(fit_member(1, second, "run"));
    for (int epochs = 2; epochs <= 3; epochs++) {
        coh_set_seed(coh_seed());
        coh_model *alone = next_member(json);
        assert_ok(fit_member(epochs, alone, "run"));
        assert_ok(fit_member(1, second, epochs == 2 ? "second" : "third"));
        assert_same_bits(coh_model_weights(alone).items[0], coh_model_weights(second).items[0]);
    }
    coh_model *loaded = next_member(json);
    assert_ok(coh_model_load_weights(loaded, "first.weights.h5"));
    fit_member(4, loaded, "run");
    assert_other_weights();
}

TEST(members_of_an_ensemble_cannot_share_a_folder) {
    const char *json = coh_model_to_json(coh_sequential(coh_input(2), coh_dense(2)));
    for (int start = 0; start < 2; start++) {
        coh_set_seed(coh_seed());
        assert_ok(fit_member(2, next_member(json), "run"));
        coh_model *second = next_member(json);
        const coh_tensor before = coh_read(coh_model_weights(second).items[0]);
        fit_member(2, second, "run");
        assert_error(COH_ERROR_ARGUMENT, "each member of an ensemble its own folder");
        assert_same_bits(coh_model_weights(second).items[0], before);
    }
}

TEST(a_model_that_is_made_again_resumes_what_is_left) {
    const char *json = coh_model_to_json(coh_sequential(coh_input(2), coh_dense(2)));
    coh_set_seed(coh_seed());
    coh_model *whole = next_member(json);
    assert_ok(fit_member(3, whole, "whole"));
    coh_set_seed(coh_seed());
    assert_ok(fit_member(1, next_member(json), "run"));
    coh_model *again = next_member(json);
    for (int turn = 0; turn < 2; turn++)
        assert_ok(fit_member(3, again, "run"));
    assert_same_bits(coh_model_weights(again).items[0], coh_model_weights(whole).items[0]);
}

TEST(a_program_can_leave_its_starting_weights_out) {
    coh_model *models[2];
    for (int i = 0; i < 2; i++)
        assert_ok(coh_fit(models[i] = changed(small_model(), i), job_batches(),
                          .checkpoints = coh_checkpoints_in("run", .any_starting_weights = true)));
    assert_same_run(models[1], models[0]);
}

TEST(another_kind_of_machine_may_round_the_starting_weights) {
    assert_ok(fit_for(1, small_model()));
    coh_strategy *three = coh_mirrored_strategy(.replicas = 3);
    fit_for(2, changed(job_model(three, 5, coh_adam(.learning_rate = 0.01)), 0.01));
    assert_other_weights();
    for (int epochs = 2; epochs <= 3; epochs++)
        assert_ok(
            fit_for(epochs, changed(job_model(three, 5, coh_adam(.learning_rate = 0.01)), 2e-7)));
}

TEST(a_model_in_memory_goes_on_until_something_else_changes_it) {
    coh_model *model = small_model(), *unbroken = small_model();
    coh_fit(model, job_batches(), .epochs = 2, .checkpoints = coh_checkpoints_in("run"),
            .callbacks = COH_CALLBACKS(crash_after(EPOCH_STEPS + 3)));
    assert_error(COH_ERROR_IO, "crash");
    assert_ok(fit_for(2, model));
    coh_fit(unbroken, job_batches(), .epochs = 3);
    assert_same_run(fit_for(3, model), unbroken);

    coh_fit(model, job_batches());
    assert_ok(coh_model_save(model, "further.keras"));
    fit_for(4, model);
    assert_other_weights();
    fit_for(4, coh_model_load("further.keras"));
    assert_other_weights();
}

/* The averaged weights at the end are not those of the checkpoint. */
static coh_model *averaged(int epochs, const char *weights) {
    coh_model *model = job_model(coh_default_strategy(), 5, coh_adam(.use_ema = true));
    if (weights)
        assert_ok(coh_model_load_weights(model, weights));
    coh_fit(model, job_batches(), .epochs = epochs, .checkpoints = coh_checkpoints_in("run"),
            .callbacks = COH_CALLBACKS(
                coh_save_best("best.weights.h5", .monitor = "loss", .weights_only = true)));
    return model;
}

TEST(the_runs_own_outputs_are_no_other_model) {
    assert_ok(coh_model_save(averaged(2, NULL), "two.keras"));
    assert_int_equal(rename("run", "moved") || symlink("moved", "run"), 0);
    assert_ok(averaged(3, "best.weights.h5"));
    assert_ok(averaged(4, "two.keras"));
    coh_model *resumed = averaged(5, NULL);
    assert_int_equal(unlink("run") || mkdir("run", 0700), 0);
    assert_same_run(resumed, averaged(5, NULL));
}

static coh_dataset *batches_labelled_by(int first_column) {
    const coh_tensor x = coh_random_uniform(coh_random_key(1), COH_SHAPE(ROWS, FEATURES), -1, 1);
    const coh_tensor y = coh_argmax(coh_slice(x, 1, first_column, first_column + CLASSES), 1);
    return coh_batch(coh_dataset_from(x, y), BATCH);
}

static void fit_on(coh_dataset *data, coh_dataset *validation) {
    coh_fit(small_model(), data, .validation_data = validation,
            .checkpoints = coh_checkpoints_in("run"));
}

TEST(other_rows_of_the_same_count_are_refused) {
    assert_ok(fit_on(batches_labelled_by(0), batches_labelled_by(1)));
    fit_on(batches_labelled_by(2), batches_labelled_by(1));
    assert_error(COH_ERROR_ARGUMENT, "differs in data, content", "choose another folder");
    fit_on(batches_labelled_by(0), batches_labelled_by(2));
    assert_error(COH_ERROR_ARGUMENT, "differs in validation data, content");
    assert_ok(fit_on(batches_labelled_by(0), NULL));
}

static coh_dataset *own_batches(coh_input_context *context, void *last) {
    return batches_labelled_by(coh_shard_index(context) ? *(const int *)last : 0);
}

TEST(the_rows_of_every_replica_count) {
    for (int last = 1; last <= 2; last++) {
        coh_strategy *two = coh_mirrored_strategy(.replicas = 2);
        coh_fit(job_model(two, 5, coh_sgd()),
                coh_distribute_datasets_from_function(two, own_batches, &last),
                .checkpoints = coh_checkpoints_in("run"));
    }
    assert_error(COH_ERROR_ARGUMENT, "differs in data, content");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(other_starting_weights_are_refused_and_left_alone),
        scratch_test(a_later_member_of_an_ensemble_resumes_without_the_earlier_ones),
        scratch_test(members_of_an_ensemble_cannot_share_a_folder),
        scratch_test(a_model_that_is_made_again_resumes_what_is_left),
        scratch_test(a_program_can_leave_its_starting_weights_out),
        scratch_test(another_kind_of_machine_may_round_the_starting_weights),
        scratch_test(a_model_in_memory_goes_on_until_something_else_changes_it),
        scratch_test(the_runs_own_outputs_are_no_other_model),
        scratch_test(other_rows_of_the_same_count_are_refused),
        scratch_test(the_rows_of_every_replica_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
