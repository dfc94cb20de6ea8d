/* Distributed datasets and loops of steps in one process. tests/workers has them in several. */
#include "checks.h"

static coh_dataset *counting(int rows) {
    return coh_dataset_from_inputs(coh_range(rows));
}

static coh_tensor next(coh_iterator *iterator) {
    coh_tensor batch;
    assert_int_equal(coh_next(iterator, &batch), COH_OK);
    return batch;
}

static void assert_ended(coh_iterator *iterator) {
    coh_tensor batch;
    for (int i = 0; i < 2; i++)
        assert_int_equal(coh_next(iterator, &batch), COH_END);
    assert_false(coh_is_valid(batch));
}

TEST(a_batch_that_the_replicas_do_not_divide_loses_no_row) {
    coh_strategy *three = coh_mirrored_strategy(.replicas = 3);
    coh_dataset *kinds[] = {coh_distribute_dataset(three, coh_batch(counting(5), 4)),
                            coh_distribute_local_dataset(three, coh_batch(counting(5), 4))};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        assert_int_equal(coh_dataset_cardinality(kinds[i]), 2);
        assert_int_equal(coh_dataset_batch_size(kinds[i]), 4);
        coh_iterator *batches = coh_iterate(kinds[i]);
        assert_prints(
            next(batches),
            "replica 0: [0, 1] int32 (2)\nreplica 1: [2] int32 (1)\nreplica 2: [3] int32 (1)");
        assert_prints(next(batches),
                      "replica 0: [4] int32 (1)\nreplica 1: [] int32 (0)\nreplica 2: [] int32 (0)");
        assert_ended(batches);
    }
}

static coh_dataset *own_shard(coh_input_context *context, void *rows) {
    return coh_batch(coh_shard(rows, coh_shard_count(context), coh_shard_index(context)),
                     coh_per_replica_batch_size(context, 3));
}

TEST(replicas_that_run_out_get_empty_batches) {
    coh_dataset *data = coh_distribute_datasets_from_function(coh_mirrored_strategy(.replicas = 2),
                                                              own_shard, counting(6));
    assert_int_equal(coh_dataset_cardinality(data), 3);
    assert_int_equal(coh_dataset_batch_size(data), 3);
    coh_iterator *batches = coh_iterate(data);
    assert_prints(next(batches), "replica 0: [0, 2] int32 (2)\nreplica 1: [1] int32 (1)");
    assert_prints(next(batches), "replica 0: [4] int32 (1)\nreplica 1: [3] int32 (1)");
    assert_prints(next(batches), "replica 0: [] int32 (0)\nreplica 1: [5] int32 (1)");
    assert_ended(batches);
}

TEST(a_restart_equals_a_new_iterator) {
    coh_strategy *two = coh_mirrored_strategy(.replicas = 2);
    coh_dataset *data =
        coh_distribute_datasets_from_function(two, own_shard, coh_shuffle(counting(99), 99));
    coh_iterator *used = coh_iterate(data);
    const char *first = coh_format(next(used));
    coh_iterator_restart(used, 4);
    const coh_tensor again = next(used);
    assert_prints(again, coh_format(next(coh_iterate(data, .epoch = 4))));
    assert_string_not_equal(coh_format(again), first);
}

static coh_dataset *widening(coh_input_context *context, void *user) {
    (void)user;
    const coh_tensor rows = coh_zeros(COH_FLOAT32, COH_SHAPE(4, coh_shard_index(context) + 1));
    return coh_batch(coh_dataset_from_inputs(rows), 2);
}

TEST(unfit_datasets_are_refused) {
    coh_strategy *four = coh_mirrored_strategy(.replicas = 4);
    assert_null(coh_distribute_dataset(four, counting(4)));
    assert_error(COH_ERROR_ARGUMENT, "is not batched");
    coh_dataset *done = coh_distribute_dataset(four, coh_batch(counting(4), 2));
    assert_null(coh_repeat(done));
    assert_error(COH_ERROR_ARGUMENT, "distributed already");
    assert_null(coh_distribute_local_dataset(four, done));
    assert_error(COH_ERROR_ARGUMENT, "distributed already");
    assert_null(coh_distribute_dataset(NULL, done));
    assert_error(COH_ERROR_ARGUMENT, "the strategy");
    assert_null(coh_distribute_datasets_from_function(four, own_shard, counting(9)));
    assert_error(COH_ERROR_ARGUMENT, "replica 0: a global batch of 3 rows leaves some of the 4");
    assert_null(coh_distribute_datasets_from_function(four, widening, NULL));
    assert_error(COH_ERROR_SHAPE, "replica 1: column 0 is the input, float32 (batch, 2), but");
    coh_predict(coh_sequential(coh_input(1), coh_dense(1)), done);
    assert_error(COH_ERROR_ARGUMENT, "another strategy than the model's");
}

/* Loops */

typedef struct summing {
    coh_tensor total;
    coh_function *step;
    coh_iterator *batches;
} summing;

static void add_up(const coh_tensor *batch, coh_tensor *sum, void *user) {
    *sum = coh_all_reduce(COH_REDUCE_SUM, coh_sum(*batch, COH_ALL_AXES));
    coh_check(coh_less(*sum, coh_scalar(100)), *sum, COH_ERROR_DATA, "{} is too much");
    coh_assign_add(((summing *)user)->total, *sum);
}

/* The batches are {0, 1}, {2, 3} and so on. */
static void start_summing(summing *self, int rows) {
    self->total = coh_variable(coh_zeros(COH_INT32, COH_SCALAR_SHAPE));
    self->step = coh_trace(add_up, .inputs = 1, .outputs = 1, .user = self);
    self->batches = coh_iterate(
        coh_distribute_dataset(coh_mirrored_strategy(.replicas = 3), coh_batch(counting(rows), 2)));
}

static coh_tensor number(int32_t value) {
    return coh_ints(COH_SCALAR_SHAPE, &value);
}

TEST(a_loop_runs_the_steps_asked_for_or_tells_how_many) {
    summing s;
    start_summing(&s, 9);
    coh_tensor last;
    assert_int_equal(coh_loop(s.step, s.batches, coh_scalar(3), .outputs = &last), COH_OK);
    assert_prints(last, "9 int32 ()");
    assert_int_equal(coh_iterator_steps_done(s.batches), 3);
    assert_int_equal(coh_loop(s.step, s.batches, number(0), .outputs = &last), COH_OK);
    assert_false(coh_is_valid(last));
    assert_int_equal(coh_loop(s.step, s.batches, number(3), .outputs = &last), COH_END);
    assert_prints(last, "8 int32 ()");
    assert_int_equal(coh_iterator_steps_done(s.batches), 2);
    assert_prints(s.total, "36 int32 ()");
    assert_int_equal(coh_function_trace_count(s.step), 1);
}

TEST(a_failed_step_is_not_counted) {
    summing s;
    start_summing(&s, 99);
    coh_tensor last;
    assert_int_equal(coh_loop(s.step, s.batches, number(40), .outputs = &last), COH_ERROR_DATA);
    assert_error(COH_ERROR_DATA, "101 is too much");
    assert_int_equal(coh_iterator_steps_done(s.batches), 25);
    assert_false(coh_is_valid(last));
}

static void sum_afresh(const coh_tensor *count, coh_tensor *total, void *user) {
    const summing *self = user;
    coh_assign(self->total, number(0));
    coh_loop(self->step, self->batches, *count);
    *total = coh_mul(self->total, coh_scalar(10));
}

TEST(a_traced_loop_takes_its_count_when_it_runs) {
    summing s;
    start_summing(&s, 9);
    coh_function *many = coh_trace(sum_afresh, .inputs = 1, .outputs = 1, .user = &s);
    const struct {
        int count, done, total;
    } calls[] = {{1, 1, 10}, {0, 0, 0}, {2, 2, 140}, {7, 2, 210}, {1, 0, 0}};
    for (int epoch = 0; epoch < 2; epoch++) {
        coh_iterator_restart(s.batches, epoch);
        for (size_t i = 0; i < COUNT_OF(calls); i++) {
            coh_tensor total;
            assert_int_equal(coh_call(many, (coh_tensor[]){number(calls[i].count)}, &total),
                             calls[i].done < calls[i].count ? COH_END : COH_OK);
            assert_int_equal(coh_iterator_steps_done(s.batches), calls[i].done);
            assert_same_bits(total, number(calls[i].total));
        }
    }
    assert_int_equal(coh_function_trace_count(many), 1);
    assert_int_equal(coh_function_trace_count(s.step), 1);
}

TEST(an_eager_function_reports_the_end_too) {
    summing s;
    start_summing(&s, 9);
    coh_function *many =
        coh_trace(sum_afresh, .inputs = 1, .outputs = 1, .user = &s, .eager = true);
    coh_tensor count = number(3), total;
    assert_int_equal(coh_call(many, &count, &total), COH_OK);
    assert_int_equal(coh_call(many, &count, &total), COH_END);
    assert_prints(total, "210 int32 ()");
}

static void restart(const coh_tensor *inputs, coh_tensor *outputs, void *iterator) {
    (void)inputs, (void)outputs;
    coh_iterator_restart(iterator, 0);
}

TEST(a_traced_function_cannot_restart_an_iterator) {
    coh_call(coh_trace(restart, .user = coh_iterate(counting(2))), NULL, NULL);
    assert_error(COH_ERROR_ARGUMENT, "start it outside");
}

TEST(a_loop_picks_columns_and_names_mistakes) {
    summing s;
    start_summing(&s, 4);
    coh_dataset *pairs = coh_batch(coh_dataset_from(coh_range(2), INTS(COH_SHAPE(2), 30, 40)), 2);
    coh_iterator *batches = coh_iterate(coh_distribute_dataset(coh_default_strategy(), pairs));
    coh_loop(s.step, batches, number(1));
    assert_error(COH_ERROR_ARGUMENT, "takes 1 inputs, but the data has 2 columns");
    coh_loop(s.step, batches, number(1), .columns = (int[]){2});
    assert_error(COH_ERROR_ARGUMENT, "no column 2");
    coh_loop(s.step, coh_iterate(pairs), number(1));
    assert_error(COH_ERROR_ARGUMENT, "coh_distribute_dataset");
    coh_loop(s.step, s.batches, number(-1));
    assert_error(COH_ERROR_ARGUMENT, "negative");
    assert_int_not_equal(coh_loop(s.step, s.batches, coh_scalar(1.5)), COH_OK);
    coh_error_clear();
    coh_loop(s.step, batches, number(1), .columns = (int[]){1});
    assert_prints(s.total, "70 int32 ()");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_batch_that_the_replicas_do_not_divide_loses_no_row),
        SCOPED(replicas_that_run_out_get_empty_batches),
        SCOPED(a_restart_equals_a_new_iterator),
        SCOPED(unfit_datasets_are_refused),
        SCOPED(a_loop_runs_the_steps_asked_for_or_tells_how_many),
        SCOPED(a_failed_step_is_not_counted),
        SCOPED(a_traced_loop_takes_its_count_when_it_runs),
        SCOPED(an_eager_function_reports_the_end_too),
        SCOPED(a_traced_function_cannot_restart_an_iterator),
        SCOPED(a_loop_picks_columns_and_names_mistakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
