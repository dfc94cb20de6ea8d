/* The layer of tables and features. tests/keras/test_embeddings.py compares it with TensorFlow. */
#include "checks.h"
#include "scratch.h"

#include <stdio.h>

/* Row k of the one table is (k, 10 k). */
static coh_model *embedder(coh_embedding_table table, coh_embedding_feature only, coh_dtype dtype) {
    table.name = only.table = "items";
    table.width = 2;
    only.name = "seen";
    coh_layer *layer = coh_feature_embedding(COH_TABLES(table), COH_FEATURES(only));
    coh_symbol *inputs[] = {coh_input(.dtype = dtype), coh_input(.dtype = COH_RAGGED_FLOAT32)};
    const coh_symbols used = {1 + only.weighted, inputs};
    coh_model *model = coh_functional(used, COH_SYMBOLS(coh_apply_to(layer, used)));
    if (model) {
        const coh_tensor rows = coh_model_weights(model).items[0];
        const coh_tensor numbers = coh_cast(coh_range(coh_dim(rows, 0)), COH_FLOAT32);
        coh_assign(rows, coh_mul(coh_expand_dims(numbers, 1), FLOATS(COH_SHAPE(2), 1, 10)));
    }
    return model;
}

/* Traced, after a check that an eager call agrees. */
static coh_tensor embed(coh_model *model, coh_tensor ids, coh_tensor weights) {
    const coh_column columns[] = {{COH_ROLE_INPUT, NULL, ids}, {COH_ROLE_INPUT, NULL, weights}};
    const coh_tensor traced =
        coh_predict(model, coh_batch(coh_dataset_from_columns(columns, weights.id ? 2 : 1), 2));
    coh_tensor eager;
    if (traced.id && coh_model_call_many(model, ((coh_tensor[]){ids, weights}), &eager) == COH_OK)
        assert_near(traced, eager, 1e-6);
    return traced;
}

static const coh_tensor unweighted;
static const coh_embedding_table five_rows = {.rows = 5};

static coh_tensor lists_of(coh_tensor values) {
    return coh_ragged(values, INTS(COH_SHAPE(3), 2, 0, 1));
}

TEST(lists_are_combined_and_an_empty_one_gives_zeros) {
    const coh_tensor ids = lists_of(INTS(COH_SHAPE(3), 1, 4, 2));
    const coh_tensor weights = lists_of(FLOATS(COH_SHAPE(3), 3, 4, 0.5F));
    const float plain[][2] = {{2.5F, 2}, {5, 2}, {5 / (float)M_SQRT2, 2}};
    const float weighted[][2] = {{19.0F / 7, 2}, {19, 1}, {19.0F / 5, 2}};
    for (coh_combiner how = COH_COMBINE_MEAN; how <= COH_COMBINE_SQRTN; how++) {
        for (int has_weights = 0; has_weights < 2; has_weights++) {
            const coh_embedding_feature only = {.combiner = how, .weighted = has_weights};
            const float *want = (has_weights ? weighted : plain)[how];
            assert_near(embed(embedder(five_rows, only, COH_RAGGED_INT32), ids,
                              has_weights ? weights : unweighted),
                        FLOATS(COH_SHAPE(3, 2), want[0], 10 * want[0], 0, 0, want[1], 10 * want[1]),
                        1e-6);
        }
    }
}

TEST(a_sequence_stays_uncombined_and_has_a_mask) {
    const coh_embedding_feature only = {.combiner = COH_COMBINE_NONE, .max_ids = 2};
    coh_model *model = embedder(five_rows, only, COH_RAGGED_INT32);
    const coh_tensor ids = lists_of(INTS(COH_SHAPE(3), 1, 4, 2));
    assert_same_bits(embed(model, ids, unweighted),
                     FLOATS(COH_SHAPE(3, 2, 2), 1, 10, 4, 40, 0, 0, 0, 0, 2, 20, 0, 0));
    assert_same_bits(coh_cast(coh_mask_of(coh_model_call(model, ids)), COH_INT32),
                     INTS(COH_SHAPE(3, 2), 1, 1, 0, 0, 1, 0));
}

TEST(a_sparse_matrix_becomes_lists) {
    const coh_tensor values = INTS(COH_SHAPE(3), 1, 4, 2);
    const coh_tensor ids =
        coh_ragged_from_sparse(INTS(COH_SHAPE(3, 2), 0, 0, 0, 7, 2, 1), values, 3);
    assert_same_bits(coh_ragged_to_dense(ids, 2, -1), INTS(COH_SHAPE(3, 2), 1, 4, -1, -1, 2, -1));
    coh_ragged_from_sparse(INTS(COH_SHAPE(3, 2), 1, 0, 0, 7, 2, 1), values, 3);
    assert_error(COH_ERROR_DATA, "value 1 is in row 0", "sorted");
    coh_ragged_from_sparse(INTS(COH_SHAPE(3, 2), 0, 0, 0, 7, 3, 1), values, 3);
    assert_error(COH_ERROR_DATA, "row 3", "below 3");
}

TEST(a_vocabulary_gives_rows_from_1_and_others_row_0) {
    const coh_embedding_feature summed = {.combiner = COH_COMBINE_SUM};
    const coh_embedding_table words = {
        .vocabulary = coh_strings(COH_SHAPE(3), (const char *[]){"Comedy", "Drama", "War"})};
    FILE *file = fopen("films.csv", "w");
    fputs("genres,year\nComedy|Drama,1\n,2\nWestern|War,3\n", file);
    fclose(file);
    coh_model *model = embedder(words, summed, COH_RAGGED_STRING);
    coh_dataset *rows = coh_table_for(coh_table_open("films.csv"), model,
                                      .purpose = COH_FOR_PREDICTION, .ignore = "year");
    assert_same_bits(coh_predict(model, coh_batch(rows, 2)),
                     FLOATS(COH_SHAPE(3, 2), 3, 30, 0, 0, 3, 30));

    const int64_t large[] = {INT64_MAX, INT64_MAX - 1, 7};
    const coh_embedding_table numbers = {.vocabulary =
                                             coh_tensor_from(COH_INT64, COH_SHAPE(2), large)};
    assert_same_bits(embed(embedder(numbers, summed, COH_INT64),
                           coh_tensor_from(COH_INT64, COH_SHAPE(3), large), unweighted),
                     FLOATS(COH_SHAPE(3, 2), 1, 10, 2, 20, 0, 0));
}

TEST(bad_data_names_the_feature) {
    coh_model *model = embedder(five_rows, (coh_embedding_feature){.max_ids = 2}, COH_RAGGED_INT32);
    embed(model, lists_of(INTS(COH_SHAPE(3), 1, 5, 2)), unweighted);
    assert_error(COH_ERROR_DATA, "feature 'seen' has the id 5", "'items'", "0 to 4");
    embed(model, lists_of(INTS(COH_SHAPE(3), 1, -1, 2)), unweighted);
    assert_error(COH_ERROR_DATA, "feature 'seen' has the id -1");
    embed(model, coh_ragged(INTS(COH_SHAPE(3), 1, 1, 2), INTS(COH_SHAPE(1), 3)), unweighted);
    assert_error(COH_ERROR_DATA, "feature 'seen' has a list of 3 ids", "raise its max_ids");

    model = embedder(five_rows, (coh_embedding_feature){.weighted = true}, COH_RAGGED_INT32);
    for (int length = 1; length <= 3; length += 2) {
        embed(model, coh_ragged(INTS(COH_SHAPE(2), 1, 2), INTS(COH_SHAPE(1), 2)),
              coh_ragged(coh_ones(COH_FLOAT32, COH_SHAPE(length)), INTS(COH_SHAPE(1), length)));
        assert_error(COH_ERROR_DATA, "feature 'seen' needs one finite weight for each id");
    }
}

TEST(bad_settings_are_refused) {
    const coh_embedding_feature plain = {0};
    embedder(five_rows, plain, COH_RAGGED_STRING);
    assert_error(COH_ERROR_SHAPE, "feature 'seen'", "hashed");
    embedder(five_rows, plain, COH_FLOAT32);
    assert_error(COH_ERROR_SHAPE, "feature 'seen' is given float32");
    embedder((coh_embedding_table){0}, plain, COH_INT32);
    assert_error(COH_ERROR_ARGUMENT, "table 'items'", "rows");
    embedder((coh_embedding_table){.vocabulary = INTS(COH_SHAPE(3), 4, 5, 4)}, plain, COH_INT32);
    assert_error(COH_ERROR_ARGUMENT, "same token at 0 and 2");
    coh_feature_embedding(COH_TABLES({"a", 2, 2}), COH_FEATURES({"x", "b"}));
    assert_error(COH_ERROR_ARGUMENT, "feature 'x' names the table 'b'");
    coh_feature_embedding(COH_TABLES({"a", 2, 2}, {"a", 2, 2}), COH_FEATURES({"x", "a"}));
    assert_error(COH_ERROR_ARGUMENT, "table 1 needs a name of its own");
    coh_model_save(embedder(five_rows, plain, COH_INT32), "model.keras");
    assert_error(COH_ERROR_UNSUPPORTED, "coh_model_save_weights");
}

/* Two features share a table with an optimizer of its own, and a third has the model's. */
static coh_model *fit_two_embeddings(int epochs, const char *folder) {
    const coh_initializer ones = {.kind = COH_ONES};
    coh_optimizer *own = coh_adagrad(.learning_rate = 0.5, .initial_accumulator_value = 5);
    coh_layer *layer =
        coh_feature_embedding(COH_TABLES({"own", 3, 1, ones, own}, {"common", 3, 1, ones}),
                              COH_FEATURES({"a", "own"}, {"b", "own"}, {"c", "common"}));
    coh_symbol *ids = coh_input(.dtype = COH_INT32), *x = coh_apply(layer, ids, ids, ids);
    x = coh_apply(coh_add_layer(), x, coh_symbol_output(x, 1), coh_symbol_output(x, 2));
    coh_model *model = coh_functional(COH_SYMBOLS(ids), COH_SYMBOLS(x));
    coh_compile(model, .optimizer = coh_sgd(.learning_rate = 0.25),
                .loss = coh_mean_absolute_error());
    coh_fit(model,
            coh_batch(coh_dataset_from(INTS(COH_SHAPE(1), 1), FLOATS(COH_SHAPE(1, 1), 0)), 1),
            .epochs = epochs, .checkpoints = folder ? coh_checkpoints_in(folder) : NULL);
    assert_no_error();
    return model;
}

TEST(a_embedding_may_have_its_own_optimizer_which_checkpoints_keep) {
    const coh_weights first = coh_model_weights(fit_two_embeddings(1, "run"));
    assert_near(first.items[0], FLOATS(COH_SHAPE(3, 1), 1, 1 - 0.5F * 2 / 3, 1), 1e-6);
    assert_same_bits(first.items[1], FLOATS(COH_SHAPE(3, 1), 1, 0.75F, 1));
    assert_same_bits(coh_model_weights(fit_two_embeddings(2, "run")).items[0],
                     coh_model_weights(fit_two_embeddings(2, NULL)).items[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(lists_are_combined_and_an_empty_one_gives_zeros),
        SCOPED(a_sequence_stays_uncombined_and_has_a_mask),
        SCOPED(a_sparse_matrix_becomes_lists),
        scratch_test(a_vocabulary_gives_rows_from_1_and_others_row_0),
        SCOPED(bad_data_names_the_feature),
        scratch_test(bad_settings_are_refused),
        scratch_test(a_embedding_may_have_its_own_optimizer_which_checkpoints_keep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
