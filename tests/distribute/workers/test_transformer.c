/* Processes: 2 */
/* Attention and a wide output layer give the bits of one process. */
#include "distribute/workers/models.h"

enum { ROWS = 9, PLACES = 300, CLASSES = 2100 };

static coh_model *trained(coh_strategy *strategy, coh_compute_precision precision) {
    coh_strategy_set_precision(strategy, precision);
    coh_set_seed(1);
    coh_strategy_enter(strategy);
    coh_symbol *input = coh_input(PLACES, 3);
    coh_symbol *x = coh_apply(coh_dense(8, .activation = COH_GELU), input);
    x = coh_apply(coh_multi_head_attention(2, 4, .dropout = 0.1, .use_causal_mask = true), x, x);
    coh_model *model =
        coh_functional(COH_SYMBOLS(input), COH_SYMBOLS(coh_apply(coh_dense(CLASSES), x)));
    coh_strategy_exit(strategy);
    assert_ok(coh_compile(model, .optimizer = coh_adam(.gradient_accumulation_steps = 2),
                          .loss = coh_sparse_categorical_crossentropy(.from_logits = true),
                          .metrics = "accuracy"));
    const coh_tensor key = coh_random_key(1);
    coh_dataset *rows =
        coh_dataset_from(coh_random_uniform(key, COH_SHAPE(ROWS, PLACES, 3), -1, 1),
                         coh_random_integers(key, COH_SHAPE(ROWS, PLACES), 0, CLASSES));
    assert_ok(coh_fit(model, coh_batch(rows, 6), .epochs = 2));
    return model;
}

TEST(a_transformer_trains_to_the_same_bits) {
    const coh_compute_precision precisions[] = {COH_PRECISION_F32, COH_PRECISION_BF16};
    for (size_t i = 0; i < COUNT_OF(precisions); i++) {
        coh_model *shared = trained(coh_multi_worker_strategy(.replicas = 4), precisions[i]);
        assert_same_state(shared, trained(coh_mirrored_strategy(.replicas = 4), precisions[i]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(a_transformer_trains_to_the_same_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
