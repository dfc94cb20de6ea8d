/* Natural mistakes either do what was meant or are refused. */
#define MODELS_START_APART
#include "checks.h"

#define assert_spills(call, value)                                                     \
    do {                                                                               \
        (void)(call);                                                                  \
        assert_error(COH_ERROR_ARGUMENT, "test_traps.c:", value " would set another"); \
    } while (0)

TEST(a_value_without_a_name_never_spills) {
    assert_null(coh_conv2d(4, 3, COH_RELU));
    assert_error(COH_ERROR_ARGUMENT, "(4, 3, COH_RELU), COH_RELU would set another option");
    const int stride = 2;
    assert_spills(coh_conv2d(4, 3, stride), "stride");
    assert_spills(coh_conv2d(4, {3, 3}, COH_RELU), "COH_RELU");
    assert_spills(coh_conv1d(4, 3, .strides = 2, COH_SAME), "COH_SAME");
    assert_spills(coh_depthwise_conv2d(3, 2), "2");
    assert_spills(coh_max_pooling2d(3, 2), "2");
    assert_spills(coh_up_sampling2d(2, COH_BILINEAR), "COH_BILINEAR");
    assert_spills(coh_zero_padding2d(1, 2), "2");
    assert_spills(coh_input(16, COH_INT32), "COH_INT32");
    assert_spills(coh_lstm(16, true), "true");
    assert_spills(coh_dense(4, COH_RELU, COH_HE_NORMAL), "COH_HE_NORMAL");
    assert_spills(coh_einsum_dense("ab,bc->ac", 4, COH_RELU), "COH_RELU");
    assert_spills(coh_dropout(0.2, 42), "42");
    assert_spills(coh_layer_normalization(1e-5), "1e-5");
    assert_spills(coh_multi_head_attention(4, 8, 0.1), "0.1");
    assert_spills(coh_random_rotation(-0.1, 0.2), "0.2");
    assert_spills(coh_text_vectorization(5000, 1), "1");
    assert_spills(coh_huber(COH_SUM), "COH_SUM");
    assert_spills(coh_binary_focal_crossentropy(true), "true");
    assert_spills(coh_early_stopping("val_loss", 2), "2");
    assert_spills(coh_reduce_on_plateau("val_loss", 0.5), "0.5");
    assert_spills(coh_csv_logger("log.csv", true), "true");

    const coh_tensor x = coh_ones(COH_FLOAT32, COH_SHAPE(1, 4, 4, 1));
    coh_dataset *rows = coh_dataset_from(x, x);
    coh_model *model = coh_sequential(coh_input(4, 4, 1), coh_dense(1));
    assert_spills(coh_max_pool(x, 3, 2), "2");
    assert_spills(coh_conv(x, coh_ones(COH_FLOAT32, COH_SHAPE(1, 1, 1, 1)), 2), "2");
    assert_spills(coh_attention(x, x, x, true), "true");
    assert_spills(coh_shuffle(rows, 100, 42), "42");
    assert_spills(coh_compile(model, coh_sgd(), coh_huber(), "mae"), "\"mae\"");
    assert_spills(coh_compile(model, .metrics = "mae", "mse"), "\"mse\"");
    assert_spills(coh_fit(model, coh_batch(rows, 1), 5, 32), "32");
    assert_spills(coh_evaluate(model, coh_batch(rows, 1), 32), "32");
}

#define SAME_AND_RELU .padding = COH_SAME, .activation = COH_RELU

#define STRIDE 2
#define POOL 3

TEST(a_named_constant_does_not_spill_into_a_size) {
    enum { KERNEL = 3, STEP = 2 };
    assert_spills(coh_conv2d(4, KERNEL, STEP), "STEP");
    assert_spills(coh_max_pooling2d(POOL, STRIDE), "(POOL, STRIDE), 2");
    assert_non_null(coh_conv2d(4, KERNEL, SAME_AND_RELU));
    assert_non_null(coh_max_pooling2d({POOL, POOL}, STRIDE));
    assert_non_null(coh_max_pooling2d());
}

TEST(values_in_their_places_are_taken) {
    coh_model *model = coh_sequential(
        coh_input(COH_ANY, 8, 1, .name = "a, \"b\" (c"), coh_conv2d(4, {3, 1}, 2, SAME_AND_RELU),
        coh_dense(1e1, COH_RELU, false), coh_dropout(.5), coh_rescaling(1.0 / 128, -1));
    assert_no_error();
    assert_int_equal(coh_model_parameter_count(model), 3 * 4 + 4 + 4 * 10);
    assert_int_equal(coh_model_output_spec(model, 0).shape.dims[2], 4);
}

TEST(the_first_option_is_that_of_keras) {
    const coh_tensor zero = FLOATS(COH_SHAPE(1, 1), 0), three = FLOATS(COH_SHAPE(1, 1), 3);
    assert_prints(coh_loss_call(coh_huber(2.0), zero, three), coh_format(coh_scalar(4)));
    const coh_tensor y = INTS(COH_SHAPE(1), 1), z = FLOATS(COH_SHAPE(1, 3), 2, -1, -2);
    assert_near(coh_loss_call(coh_sparse_categorical_crossentropy(true), y, z),
                coh_scalar(1 + log(exp(2) + exp(-1) + exp(-2))), 1e-6);
    for (int k = 1; k <= 2; k++) {
        coh_metric *top = coh_sparse_top_k_categorical_accuracy(k), *recall = coh_recall(0.4 * k);
        coh_metric_update(top, y, z);
        coh_metric_update(recall, FLOATS(COH_SHAPE(1, 1), 1), FLOATS(COH_SHAPE(1, 1), 0.7F));
        assert_true(coh_metric_result(top) == k - 1 && coh_metric_result(recall) == 2 - k);
    }
}

static void head(coh_context *context, const coh_tensor *in, coh_tensor *out, void *embedding) {
    (void)context;
    out[0] = coh_matmul_transposed(in[0], coh_layer_weights(embedding).items[0], false, true);
}

TEST(weights_can_be_tied_while_the_model_is_made) {
    coh_layer *embedding = coh_embedding(5, 4);
    coh_model *model = coh_sequential(coh_input(2, .dtype = COH_INT32), embedding,
                                      coh_custom_layer(head, .user = embedding));
    assert_int_equal(coh_model_parameter_count(model), 20);
    const coh_tensor table = coh_read(coh_layer_weights(embedding).items[0]);
    assert_true(coh_item(coh_min(coh_abs(table), COH_ALL_AXES)) > 0);

    const coh_tensor ids = INTS(COH_SHAPE(1, 2), 0, 3),
                     y = coh_ones(COH_FLOAT32, COH_SHAPE(1, 2, 5));
    coh_tape *tape = coh_tape_begin();
    const coh_tensor logits = coh_matmul_transposed(coh_gather(table, ids, 0), table, false, true);
    const coh_tensor slope =
        coh_gradient(tape, coh_mean(coh_square(coh_sub(logits, y)), COH_ALL_AXES), table);
    coh_compile(model, coh_sgd(1), coh_mean_squared_error());
    coh_train_on_batch(model, &ids, &y);
    assert_near(coh_model_weights(model).items[0], coh_sub(table, slope), 1e-6);

    assert_null(coh_sequential(coh_input(4), coh_custom_layer(head, .user = coh_embedding(5, 4))));
    assert_error(COH_ERROR_ARGUMENT, "custom_layer");
}

static coh_status add_positions(coh_layer *layer, const coh_spec *inputs, void *count) {
    (void)inputs;
    return coh_layer_add_weight(layer, "table", COH_SHAPE(*(int *)count, 4));
}

static void use_positions(coh_context *context, const coh_tensor *in, coh_tensor *out, void *user) {
    (void)user;
    out[0] =
        coh_add(in[0], coh_slice(coh_context_weight(context, "table"), 0, 0, coh_dim(in[0], 1)));
}

TEST(a_short_table_of_positions_serves_any_length_up_to_its_own) {
    for (int count = 4; count <= 4096; count *= 4) {
        coh_model *model = coh_sequential(
            coh_input(COH_ANY, 4), coh_custom_layer(use_positions, add_positions, .user = &count));
        assert_int_equal(coh_model_output_spec(model, 0).shape.dims[1], COH_ANY);
        assert_same_bits(coh_model_call(model, coh_zeros(COH_FLOAT32, COH_SHAPE(1, count, 4))),
                         coh_expand_dims(coh_model_weights(model).items[0], 0));
        coh_model_call(model, coh_zeros(COH_FLOAT32, COH_SHAPE(1, count + 1, 4)));
        assert_error(COH_ERROR_SHAPE, "custom_layer");
    }
}

/* With a counter, it gives each replica other rows by itself. */
static coh_dataset *heedless(coh_input_context *context, void *calls) {
    (void)context;
    const coh_tensor rows = coh_add(coh_range(30), coh_scalar(calls ? 30 * (*(int *)calls)++ : 0));
    return coh_batch(coh_shuffle(coh_dataset_from_inputs(rows), 30), 4);
}

static void assert_rows_come_once(coh_dataset_function function, void *user, int count) {
    coh_strategy *three = coh_mirrored_strategy(.replicas = 3);
    coh_iterator *rows = coh_iterate(coh_distribute_datasets_from_function(three, function, user));
    coh_tensor seen = coh_range(0);
    for (coh_tensor batch; coh_next(rows, &batch) == COH_OK;)
        seen = coh_concatenate((coh_tensor[]){seen, coh_strategy_gather(three, batch, 0)}, 2, 0);
    assert_same_bits(coh_sort(seen, 0), coh_range(count));
}

TEST(a_dataset_function_may_ignore_its_context) {
    assert_rows_come_once(heedless, NULL, 30);
    assert_rows_come_once(heedless, &(int){0}, 90);
}

static void add_offset(const coh_tensor *in, coh_tensor *out, void *offset) {
    out[0] = coh_add(in[0], coh_scalar(*(int *)offset));
}

static coh_dataset *mapped_apart(coh_input_context *context, void *next_offset) {
    (void)context;
    int *offset = (*(int **)next_offset)++;
    return coh_batch(coh_map(coh_dataset_from_inputs(coh_range(30)), add_offset, .user = offset),
                     4);
}

TEST(replicas_whose_data_differs_only_by_a_map_lose_no_row) {
    assert_rows_come_once(mapped_apart, &(int *){(int[]){0, 30, 60}}, 90);
    assert_rows_come_once(mapped_apart, &(int *){(int[]){0, 30, 0}}, 60);
}

static coh_dataset *unsharded_words(coh_input_context *context, void *global_rows) {
    const char *words[] = {"a", "b", "c", "d", "e", "f"};
    return coh_batch(coh_dataset_from_inputs(coh_strings(COH_SHAPE(6), words)),
                     coh_per_replica_batch_size(context, *(int *)global_rows));
}

TEST(the_same_rows_in_uneven_batches_are_refused) {
    coh_strategy *two = coh_mirrored_strategy(.replicas = 2);
    assert_int_equal(coh_dataset_cardinality(
                         coh_distribute_datasets_from_function(two, unsharded_words, &(int){2})),
                     3);
    assert_null(coh_distribute_datasets_from_function(two, unsharded_words, &(int){3}));
    assert_error(COH_ERROR_ARGUMENT, "replicas 0 and 1 the same rows", "coh_shard");
}

static coh_tensor new_kernel(void) {
    coh_mirrored_strategy(.replicas = 2);
    return coh_model_weights(coh_sequential(coh_input(3), coh_dense(2))).items[0];
}

TEST(models_of_one_structure_start_apart_until_the_seed_is_set_again) {
    coh_set_seed(7);
    const coh_tensor first = new_kernel(), second = new_kernel();
    assert_true(coh_item(coh_all(coh_not_equal(first, second), COH_ALL_AXES)) == 1);
    coh_set_seed(7);
    coh_sequential(coh_input(3), coh_dense(5));
    assert_same_bits(new_kernel(), first);
    assert_same_bits(new_kernel(), second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(a_value_without_a_name_never_spills),
        SCOPED(a_named_constant_does_not_spill_into_a_size),
        SCOPED(values_in_their_places_are_taken),
        SCOPED(the_first_option_is_that_of_keras),
        SCOPED(weights_can_be_tied_while_the_model_is_made),
        SCOPED(a_short_table_of_positions_serves_any_length_up_to_its_own),
        SCOPED(a_dataset_function_may_ignore_its_context),
        SCOPED(replicas_whose_data_differs_only_by_a_map_lose_no_row),
        SCOPED(the_same_rows_in_uneven_batches_are_refused),
        SCOPED(models_of_one_structure_start_apart_until_the_seed_is_set_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
