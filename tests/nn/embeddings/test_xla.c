/* Tables on 8 devices, against the native back end. */
#include "backend/pjrt/devices.h"
#include "nn/embeddings/recommender.h"

enum { DEVICES = 8, EMBEDDING_BYTES = EMBEDDING_ROWS * EMBEDDING_WIDTH * sizeof(float) };

static uint64_t bytes_uploaded_by_fit(coh_model *model) {
    const uint64_t before = pjrt_counts_now().bytes_uploaded;
    assert_ok(coh_fit(model, ratings(), .epochs = 2));
    return pjrt_counts_now().bytes_uploaded - before;
}

TEST(split_and_whole_embeddings_agree_with_the_native_back_end) {
    for (int i = 0; i <= ROW_WISE_OPTIMIZERS; i++) {
        coh_model *judge = recommender(native(1), optimizer_number(i), COH_SPLIT_NEVER, 0);
        coh_fit(judge, ratings(), .epochs = 2);
        coh_model *split =
            recommender(on_devices(DEVICES), optimizer_number(i), COH_SPLIT_ALWAYS, 0);
        coh_recompile(split, .steps_per_execution = i == 1 ? 4 : 1);
        const uint64_t uploaded = bytes_uploaded_by_fit(split);
        assert_alike(split, judge, 2e-5);
        if (i != 0)
            continue;
        coh_model *whole =
            recommender(on_devices(DEVICES), optimizer_number(i), COH_SPLIT_NEVER, 0);
        /* Together the devices get one table, and not one each. */
        assert_true(bytes_uploaded_by_fit(whole) > uploaded + (DEVICES - 1.1) * EMBEDDING_BYTES);
        assert_alike(whole, judge, 2e-5);
    }
}

TEST(a_bad_id_changes_no_row) {
    coh_model *model = recommender(on_devices(DEVICES), coh_sgd(), COH_SPLIT_ALWAYS, 0);
    const coh_tensor before = coh_read(embedding_of(model));
    const coh_tensor next = INTS(COH_SHAPE(4, 1), 0, 900, 1, EMBEDDING_ROWS);
    const coh_tensor seen = coh_ones(COH_INT32, COH_SHAPE(4, 5));
    coh_fit(model, coh_batch(rated(seen, next, coh_cast(next, COH_FLOAT32)), 4));
    assert_error(COH_ERROR_DATA, "'items'", "the id 997");
    assert_same_bits(embedding_of(model), before);
}

static coh_tensor fit_lists(coh_strategy *strategy) {
    coh_strategy_enter(strategy);
    coh_layer *layer = coh_feature_embedding(
        COH_TABLES({"items", EMBEDDING_ROWS, EMBEDDING_WIDTH, .split = COH_SPLIT_ALWAYS}),
        COH_FEATURES({"seen", "items", COH_COMBINE_SQRTN, .weighted = true, .max_ids = 4}));
    coh_symbol *ids = coh_input(.dtype = COH_RAGGED_INT32, .name = "seen");
    coh_symbol *weights = coh_input(.dtype = COH_RAGGED_FLOAT32, .name = "next");
    coh_model *model =
        coh_functional(COH_SYMBOLS(ids, weights), COH_SYMBOLS(coh_apply(layer, ids, weights)));
    coh_strategy_exit(strategy);
    coh_compile(model, .optimizer = coh_sgd(.learning_rate = 10), .loss = coh_mean_squared_error());
    const coh_tensor lengths = INTS(COH_SHAPE(11), 3, 0, 1, 4, 2, 2, 0, 1, 3, 1, 3);
    const coh_tensor all_ids = coh_random_integers(coh_random_key(1), COH_SHAPE(20), 120, 130);
    const coh_tensor all_weights = coh_random_uniform(coh_random_key(2), COH_SHAPE(20), 0.5, 2);
    coh_fit(model, coh_batch(rated(coh_ragged(all_ids, lengths), coh_ragged(all_weights, lengths),
                                   coh_ones(COH_FLOAT32, COH_SHAPE(11, EMBEDDING_WIDTH))),
                             9));
    return embedding_of(model);
}

TEST(weighted_lists_agree_too) {
    const coh_tensor expected = fit_lists(native(1));
    assert_near(fit_lists(on_devices(DEVICES)), expected, 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(split_and_whole_embeddings_agree_with_the_native_back_end),
        SCOPED(a_bad_id_changes_no_row),
        SCOPED(weighted_lists_agree_too),
    };
    return cmocka_run_group_tests(tests, without_disk_cache, NULL);
}
