/* Processes: 2 3 */
/* Streamed data on several workers. Each writes the same files into a folder of its own. */
#include "checks.h"
#include "scratch.h"

enum { ROWS = 103, REPLICAS = 4 };

static int decoded;

static void count_row(const coh_tensor *in, coh_tensor *out, void *user) {
    (void)in, (void)out, (void)user;
    decoded++;
}

/* Row i has the input {i}, the target i % 3 and its number as a string. */
static coh_status make_row(int64_t index, coh_tensor *row, void *user) {
    (void)user;
    row[0] = FLOATS(COH_SHAPE(1), (float)index);
    row[1] = INTS(COH_SCALAR_SHAPE, (int)index % 3);
    row[2] = coh_string(coh_format(row[0]));
    return COH_OK;
}

static coh_dataset *batches(int64_t shard_bytes) {
    static const coh_spec specs[] = {{COH_FLOAT32, {1, {1}}}, {COH_INT32, {0}}, {COH_STRING, {0}}};
    coh_dataset *rows = coh_dataset_from_callback(make_row, specs, 3, .rows = ROWS,
                                                  .names = (const char *[]){"x", "y", "text"});
    coh_save_tfrecords("part", coh_encode_examples(rows), .shard_bytes = shard_bytes);
    const coh_feature features[] = {{"x", COH_ROLE_INPUT, COH_FLOAT32, {1, {1}}, {0}},
                                    {"y", COH_ROLE_TARGET, COH_INT32, {0}, {0}},
                                    {.name = "text", .dtype = COH_STRING}};
    rows = coh_parse_examples(coh_tfrecords("part-*", .shuffle_files = true), features, 3);
    return coh_batch(coh_shuffle(coh_map(rows, count_row, .specs = specs), 20), 10);
}

/* The next global batch's inputs, or an invalid tensor at the end. */
static coh_tensor next_rows(coh_strategy *strategy, coh_iterator *iterator) {
    coh_tensor batch[3];
    if (coh_next(iterator, batch) == COH_END)
        return INVALID_TENSOR;
    assert_no_error();
    const coh_tensor x = coh_strategy_local_result(strategy, batch[0], 0);
    if (coh_size(x))
        assert_string_equal(coh_text(coh_strategy_local_result(strategy, batch[2], 0), 0),
                            coh_format(FLOATS(COH_SHAPE(1), (float)element(x, 0))));
    return coh_strategy_gather(strategy, batch[0], 0);
}

/* The workers and one process hand the position back and forth at every step. */
static void check_against_one_process(coh_dataset *data) {
    coh_strategy *all = coh_multi_worker_strategy(.replicas = REPLICAS);
    coh_strategy *alone = coh_mirrored_strategy(.replicas = REPLICAS);
    coh_iterator *shared = coh_iterate(coh_distribute_dataset(all, data), .epoch = 1);
    coh_iterator *whole = coh_iterate(coh_distribute_dataset(alone, data), .epoch = 1);
    int uses[ROWS] = {0};
    for (coh_tensor rows; (rows = next_rows(all, shared)).id;) {
        assert_same_bits(rows, next_rows(alone, whole));
        for (int64_t i = 0; i < coh_size(rows); i++)
            uses[(int)element(rows, i)]++;
        const coh_tensor position = coh_iterator_save(whole);
        assert_same_bits(coh_iterator_save(shared), position);
        assert_int_equal(coh_iterator_restore(shared, position), COH_OK);
    }
    for (int i = 0; i < ROWS; i++)
        assert_int_equal(uses[i], 1);
}

static int64_t sum_over_workers(coh_strategy *strategy, int64_t own) {
    const coh_tensor rows = coh_zeros(COH_UINT8, COH_SHAPE(own));
    return coh_strategy_global_rows(strategy, coh_strategy_split_local(strategy, rows));
}

TEST(one_file_gives_every_row_once) {
    coh_dataset *data = batches(1 << 20);
    check_against_one_process(data);
    check_against_one_process(coh_shard_by_files(data));

    coh_strategy *all = coh_multi_worker_strategy(.replicas = REPLICAS);
    coh_iterator *iterator = coh_iterate(coh_distribute_dataset(all, data));
    decoded = 0;
    while (next_rows(all, iterator).id)
        continue;
    assert_int_equal(sum_over_workers(all, decoded), ROWS);
}

TEST(files_are_dealt_to_replicas) {
    coh_dataset *data = coh_shard_by_files(batches(1200));
    check_against_one_process(data);
    check_against_one_process(coh_prefetch(data));

    coh_iterator *four =
        coh_iterate(coh_distribute_dataset(coh_mirrored_strategy(.replicas = 4), data));
    coh_iterator *two =
        coh_iterate(coh_distribute_dataset(coh_mirrored_strategy(.replicas = 2), data));
    coh_iterator_restore(two, coh_iterator_save(four));
    assert_error(COH_ERROR_DATA, "saved with 4 replicas", "there is 2 replicas");
}

TEST(a_worker_opens_only_its_own_files) {
    batches(1200);
    coh_strategy *all = coh_multi_worker_strategy(.replicas = REPLICAS);
    coh_dataset *data = coh_shard_by_files(coh_batch(coh_tfrecords("part-*"), 10));
    coh_iterator *iterator = coh_iterate(coh_distribute_dataset(all, data));
    for (int file = 0; file < 20; file++) {
        const int replica = file % REPLICAS - coh_strategy_first_replica(all);
        char path[32];
        snprintf(path, sizeof path, "part-%05d.tfrecord", file);
        if (replica < 0 || replica >= coh_strategy_local_replica_count(all))
            remove(path);
    }
    int64_t rows = 0;
    for (coh_tensor batch; coh_next(iterator, &batch) == COH_OK;)
        rows += coh_strategy_global_rows(all, batch);
    assert_no_error();
    assert_int_equal(rows, ROWS);
}

static coh_tensor trained(coh_strategy *strategy, coh_dataset *data) {
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(coh_input(1), coh_dense(5), coh_dropout(0.2), coh_dense(3));
    coh_compile(model, .optimizer = coh_adam(),
                .loss = coh_sparse_categorical_crossentropy(.from_logits = true));
    coh_strategy_exit(strategy);
    coh_fit(model, data, .epochs = 2);
    return coh_model_call(model, FLOATS(COH_SHAPE(1, 1), 1));
}

TEST(the_workers_change_no_bit_of_training) {
    coh_dataset *by_rows = coh_prefetch(batches(1200));
    coh_dataset *both[] = {by_rows, coh_shard_by_files(by_rows)};
    for (int i = 0; i < 2; i++) {
        const coh_tensor expected = trained(coh_mirrored_strategy(.replicas = REPLICAS), both[i]);
        assert_same_bits(trained(coh_multi_worker_strategy(.replicas = REPLICAS), both[i]),
                         expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(one_file_gives_every_row_once),
                                       scratch_test(files_are_dealt_to_replicas),
                                       scratch_test(a_worker_opens_only_its_own_files),
                                       scratch_test(the_workers_change_no_bit_of_training)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
