/* fit on clusters, against fit in one process. */
#include "harness.h"

enum { ROWS = 70, FEATURES = 40, BATCH = 16, EPOCHS = 3, MOST_VARIABLES = 64 };

typedef struct recipe {
    int optimizer, steps_per_epoch;
    coh_constraint_kind constraint;
    coh_tensor variables[MOST_VARIABLES]; /* the chief's at the end, with the optimizer's */
    int variable_count;
    double history[EPOCHS][4];
    double evaluated; /* the evaluator's last loss */
} recipe;

static coh_optimizer *make_optimizer(int which) {
    switch (which) {
    case 0:
        return coh_adam(.global_clipnorm = 0.5);
    case 1:
        return coh_sgd(.schedule = coh_cosine_decay(0.05, 12), .momentum = 0.9, .use_ema = true,
                       .ema_momentum = 0.5, .clipnorm = 0.1);
    case 3:
        return coh_nadam();
    case 4:
        return coh_adafactor();
    case 5:
        return coh_muon();
    default:
        return coh_rmsprop(.gradient_accumulation_steps = 3, .clipvalue = 0.01, .centered = true,
                           .weight_decay = 0.1);
    }
}

/* Only the chief's callbacks run, and this one also drops a schedule. */
static coh_status lower_rate(coh_run *run, void *user) {
    (void)user;
    return coh_run_epoch(run) == 1
               ? coh_optimizer_set_learning_rate(coh_model_optimizer(coh_run_model(run)), 3e-4)
               : COH_OK;
}

static void keep_results(recipe *self, coh_model *model) {
    const coh_weights weights = coh_model_weights(model);
    const coh_optimizer *optimizer = coh_model_optimizer(model);
    for (int i = 0; i < weights.count; i++)
        self->variables[self->variable_count++] = coh_keep(coh_read(weights.items[i]));
    for (int i = 0; i < 2; i++)
        self->variables[self->variable_count++] =
            coh_keep(coh_read(coh_optimizer_variable(optimizer, i)));
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        for (int i = 0; i < 4; i++)
            self->history[epoch][i] = coh_logs_value(coh_history(model, epoch), i);
}

/* It has a kernel that is split, one that is frozen, moving statistics and random draws. */
static coh_status train(task *self, coh_strategy *strategy) {
    recipe *plan = self->user;
    coh_model *model = coh_sequential(
        coh_input(FEATURES), coh_dense(FEATURES),
        coh_dense(1000, .activation = COH_TANH, .kernel_constraint = {.kind = plan->constraint}),
        coh_batch_normalization(), coh_dropout(0.3), coh_dense(3, .activation = COH_SOFTMAX));
    coh_layer_set_trainable(coh_model_layer(model, 0), false);
    coh_compile(model, .optimizer = make_optimizer(plan->optimizer),
                .loss = coh_sparse_categorical_crossentropy(), .metrics = "accuracy");
    coh_dataset *rows =
        coh_dataset_from(coh_random_normal(coh_random_key(1), COH_SHAPE(ROWS, FEATURES), 0, 1),
                         coh_random_integers(coh_random_key(2), COH_SHAPE(ROWS), 0, 3));
    TRY(coh_fit(model, coh_batch(coh_shuffle(rows, ROWS), BATCH), .epochs = EPOCHS,
                .steps_per_epoch = plan->steps_per_epoch, .validation_data = coh_batch(rows, ROWS),
                .callbacks = COH_CALLBACKS(coh_callback(.on_epoch_end = lower_rate))));
    const coh_cluster *cluster = coh_strategy_cluster(strategy);
    if (coh_is_chief(strategy))
        keep_results(plan, model);
    else if (coh_cluster_role(cluster) == COH_TASK_EVALUATOR)
        plan->evaluated = coh_logs_get(coh_history(model, -1), "val_loss");
    return coh_error_status();
}

static void compare(roster cluster, task model, recipe actual, double tolerance) {
    recipe expected = actual;
    task tasks[MOST_TASKS];
    coh_strategy *alone = coh_mirrored_strategy(.replicas = model.replicas);
    coh_strategy_enter(alone);
    train(&(task){.user = &expected}, alone);
    coh_strategy_exit(alone);
    assert_no_error();

    model.body = train;
    model.user = &actual;
    run_all(&cluster, model, tasks);
    assert_int_equal(actual.variable_count, expected.variable_count);
    for (int i = 0; i < expected.variable_count; i++) {
        assert_near(actual.variables[i], expected.variables[i], tolerance);
        coh_release(actual.variables[i]);
        coh_release(expected.variables[i]);
    }
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        for (int i = 0; i < 4; i++)
            assert_true(fabs(actual.history[epoch][i] - expected.history[epoch][i]) <= tolerance);
    if (cluster.counts[COH_TASK_EVALUATOR])
        assert_true(fabs(actual.evaluated - expected.history[EPOCHS - 1][2]) < 1e-5);
}

TEST(one_worker_gives_the_weights_of_ordinary_training) {
    for (int optimizer = 0; optimizer < 6; optimizer++)
        compare(roster_of(1, 1, 2, 0), (task){0}, (recipe){.optimizer = optimizer}, 1e-5);
}

TEST(servers_enforce_constraints) {
    compare(roster_of(1, 1, 2, 0), (task){0}, (recipe){.constraint = COH_UNIT_NORM}, 1e-5);
    compare(roster_of(1, 1, 2, 0), (task){0}, (recipe){.constraint = COH_NON_NEG}, 1e-5);
}

TEST(three_workers_without_staleness_give_them_too) {
    compare(roster_of(1, 3, 3, 0), (task){.is_bounded = true},
            (recipe){.optimizer = 0, .steps_per_epoch = 7}, 1e-5);
}

TEST(worker_0_may_be_the_chief_and_a_worker_may_have_replicas) {
    compare(roster_of(0, 2, 1, 1), (task){.replicas = 2}, (recipe){.optimizer = 0}, 1e-5);
}

TEST(without_servers_the_bits_are_those_of_one_process) {
    compare(roster_of(1, 2, 0, 1), (task){.replicas = 4}, (recipe){.optimizer = 0}, 0);
    compare(roster_of(0, 1, 0, 1), (task){.replicas = 2}, (recipe){.optimizer = 2}, 0);
}

static coh_status note_step(coh_run *run, void *user) {
    int64_t *calls = user;
    ++*calls;
    return coh_run_global_step(run) ==
                   coh_optimizer_iterations(coh_model_optimizer(coh_run_model(run)))
               ? COH_OK
               : coh_fail(COH_ERROR_DATA, "a callback sees another step's model");
}

static coh_status count_rows(task *self, coh_strategy *strategy) {
    coh_model *model = counting_model();
    TRY(coh_fit(model, counting_data(NULL, self->user != NULL), .epochs = 5));
    return coh_is_chief(strategy) ? check_counts(model, 5) : COH_OK;
}

TEST(every_row_counts_once_in_each_epoch) {
    task tasks[MOST_TASKS];
    roster cluster = roster_of(1, 3, 2, 0);
    run_all(&cluster, (task){count_rows, .user = "the size is known"}, tasks);
    cluster = roster_of(1, 3, 2, 0);
    run_all(&cluster, (task){count_rows, .user = NULL}, tasks);
}

static coh_status take_twenty_twice(task *self, coh_strategy *strategy) {
    (void)self;
    coh_model *model = counting_model();
    int64_t calls = 0;
    coh_recompile(model, .steps_per_execution = 6);
    TRY(coh_fit(model, counting_data(NULL, true), .steps_per_epoch = 20,
                .callbacks =
                    COH_CALLBACKS(coh_callback(.on_train_batch_end = note_step, .user = &calls))));
    TRY(coh_fit(model, coh_distribute_local_dataset(strategy, counting_data(NULL, true)),
                .steps_per_epoch = 20));
    const int64_t steps = coh_optimizer_iterations(coh_model_optimizer(model));
    return !coh_is_chief(strategy) || (steps == 40 && calls == 4)
               ? COH_OK
               : coh_fail(COH_ERROR_DATA, "%d steps, %d calls", (int)steps, (int)calls);
}

TEST(twenty_steps_are_twenty) {
    task tasks[MOST_TASKS];
    const roster cluster = roster_of(1, 3, 2, 0);
    run_all(&cluster, (task){take_twenty_twice, .user = NULL}, tasks);
}

/* Row i is i % 5 + 1 ones, so batches are padded to different lengths. */
static coh_status make_list(int64_t index, coh_tensor *row, void *user) {
    (void)user;
    static const int32_t ones[] = {1, 1, 1, 1, 1};
    row[0] =
        coh_tensor_from_spans(COH_RAGGED_INT32, COH_SCALAR_SHAPE, &(coh_span){ones, index % 5 + 1});
    row[1] = FLOATS(COH_SHAPE(1), 1);
    return coh_error_status();
}

static coh_status train_on_lists(task *self, coh_strategy *strategy) {
    const coh_spec specs[] = {{.dtype = COH_RAGGED_INT32}, {COH_FLOAT32, COH_SHAPE(1)}};
    coh_model *model =
        coh_sequential(coh_input(COH_ANY), coh_embedding(2, 4), coh_gru(3), coh_dense(1));
    coh_compile(model, .loss = coh_mean_squared_error());
    TRY(coh_fit(model,
                coh_padded_batch(coh_dataset_from_callback(make_list, specs, 2, .rows = 9), 2)));
    if (coh_is_chief(strategy))
        *(double *)self->user = coh_logs_get(coh_history(model, 0), "loss");
    return COH_OK;
}

static void assert_one_worker_has_ordinary_loss(coh_status (*body)(task *, coh_strategy *)) {
    double expected = 0, actual = 0;
    task tasks[MOST_TASKS];
    const roster cluster = roster_of(1, 1, 1, 0);
    body(&(task){.user = &expected}, coh_default_strategy());
    assert_no_error();
    run_all(&cluster, (task){body, .user = &actual}, tasks);
    assert_true(expected > 0 && fabs(actual - expected) < 1e-6);
}

TEST(batches_may_differ_in_length) {
    assert_one_worker_has_ordinary_loss(train_on_lists);
}

static coh_status train_on_words(task *self, coh_strategy *strategy) {
    const coh_span words[] = {{"a", 1}, {"bb", 2}, {"c", 1}, {"a", 1}, {"c", 1}, {"a", 1}};
    const coh_tensor x = coh_tensor_from_spans(COH_STRING, COH_SHAPE(6, 1), words);
    coh_layer *lookup = coh_string_lookup();
    coh_adapt_to(lookup, x);
    coh_model *model = coh_sequential(coh_input(1, .dtype = COH_STRING), lookup,
                                      coh_embedding(4, 3), coh_flatten(), coh_dense(1));
    coh_compile(model, .optimizer = coh_sgd(.learning_rate = 0.1),
                .loss = coh_mean_squared_error());
    TRY(coh_fit(model, coh_batch(coh_dataset_from(x, FLOATS(COH_SHAPE(6, 1), 1, 2, 3, 1, 3, 1)), 2),
                .epochs = 3));
    if (coh_is_chief(strategy))
        *(double *)self->user = coh_logs_get(coh_history(model, -1), "loss");
    return COH_OK;
}

TEST(strings_are_looked_up_on_the_workers) {
    assert_one_worker_has_ordinary_loss(train_on_words);
}

static coh_status train_on_nan(task *self, coh_strategy *strategy) {
    (void)self, (void)strategy;
    coh_model *model = coh_sequential(coh_input(1), coh_dense(1));
    coh_compile(model, .loss = coh_mean_squared_error());
    const coh_tensor x = FLOATS(COH_SHAPE(4, 1), 1, 2, NAN, 4);
    return coh_fit(model, coh_batch(coh_dataset_from(x, x), 1));
}

TEST(a_failed_step_ends_every_task_with_its_message) {
    task tasks[3];
    const roster cluster = roster_of(1, 1, 1, 0);
    for (int i = 0; i < 3; i++) {
        tasks[i] = (task){train_on_nan, .user = NULL};
        task_start(&tasks[i], &cluster, i);
    }
    for (int i = 0; i < 3; i++)
        task_expect(&tasks[i], COH_ERROR_NUMERIC, "the loss has become");
    assert_non_null(strstr(tasks[0].message, "batch 3: worker 0"));
}

static coh_status overflow(task *self, coh_strategy *strategy) {
    (void)self, (void)strategy;
    coh_model *model = coh_sequential(coh_input(1), coh_dense(1));
    coh_compile(model, .optimizer = coh_sgd(.learning_rate = 1e38),
                .loss = coh_mean_squared_error());
    return coh_fit(
        model,
        coh_batch(coh_dataset_from(FLOATS(COH_SHAPE(1, 1), 9), FLOATS(COH_SHAPE(1, 1), 99)), 1));
}

TEST(an_update_that_overflows_on_a_server_ends_every_task) {
    task tasks[3];
    const roster cluster = roster_of(1, 1, 1, 0);
    for (int i = 0; i < 3; i++) {
        tasks[i] = (task){overflow, .user = NULL};
        task_start(&tasks[i], &cluster, i);
    }
    for (int i = 0; i < 3; i++)
        task_expect(&tasks[i], COH_ERROR_NUMERIC, "left a weight or moving statistic not finite");
}

static void lose_disk(void) {
    coh_fail(COH_ERROR_IO, "the disk is gone");
}

static coh_status count_with_disks(task *self, coh_strategy *strategy) {
    const bool is_broken = self->user != NULL;
    coh_model *model = counting_model();
    const coh_status status =
        coh_fit(model, counting_data(is_broken ? lose_disk : NULL, true), .epochs = 2);
    return status == COH_OK && coh_is_chief(strategy) ? check_counts(model, 2) : status;
}

TEST(a_broken_machine_ends_the_job_only_if_it_is_the_last) {
    for (int broken = 1; broken <= 2; broken++) {
        const roster cluster = roster_of(1, 2, 1, 0);
        task tasks[4];
        for (int i = 0; i < 4; i++) {
            tasks[i] = (task){count_with_disks, .user = i >= 1 && i <= broken ? "broken" : NULL};
            if (i != 2)
                task_start(&tasks[i], &cluster, i);
        }
        task_expect(&tasks[1], COH_ERROR_IO, "the disk is gone");
        task_start(&tasks[2], &cluster, 2);
        for (int i = 0; i < 4; i++)
            if (i != 1)
                task_expect(&tasks[i], broken == 2 ? COH_ERROR_IO : COH_OK, NULL);
        assert_non_null(strstr(tasks[0].notices, "other workers get its steps"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(one_worker_gives_the_weights_of_ordinary_training),
        SCOPED(servers_enforce_constraints),
        SCOPED(three_workers_without_staleness_give_them_too),
        SCOPED(worker_0_may_be_the_chief_and_a_worker_may_have_replicas),
        SCOPED(without_servers_the_bits_are_those_of_one_process),
        SCOPED(every_row_counts_once_in_each_epoch),
        SCOPED(twenty_steps_are_twenty),
        SCOPED(batches_may_differ_in_length),
        SCOPED(strings_are_looked_up_on_the_workers),
        SCOPED(a_broken_machine_ends_the_job_only_if_it_is_the_last),
        SCOPED(a_failed_step_ends_every_task_with_its_message),
        SCOPED(an_update_that_overflows_on_a_server_ends_every_task),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
