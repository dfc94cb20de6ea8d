/* Tiled fusions, recurrence, masks, volumes and augmentation have the bits of one process on one
 * thread. */
/* Processes: 3 */
#include "distribute/workers/models.h"
#include "random_tiled_fusions.h"

#define S COH_SHAPE

enum { REPLICAS = 7, ROWS = 21, BATCH = 18 /* so the last leaves workers without rows */ };

TEST(tiled_fusions_do_not_depend_on_the_workers) {
    for (uint64_t seed = 2000; seed < 2008; seed++) {
        const coh_scope scope = coh_scope_begin();
        const int replicas = 3 + (int)(seed % 5);
        coh_tensor shared[TILED_FUSION_RESULTS], alone[TILED_FUSION_RESULTS];
        run_tiled_fusions(seed,
                          in_bf16_if(seed % 2, coh_multi_worker_strategy(.replicas = replicas)), 1,
                          false, shared);
        run_tiled_fusions(seed, in_bf16_if(seed % 2, coh_mirrored_strategy(.replicas = replicas)),
                          1, false, alone);
        assert_same_results(shared, alone);
        coh_scope_end(scope);
    }
}

static void assert_same_everywhere(coh_model *(*make)(void), coh_tensor x, coh_tensor y) {
    coh_dataset *data = coh_batch(coh_dataset_from(x, y), BATCH);
    for (int kind = 0; kind < 2; kind++) {
        coh_strategy *strategies[] = {
            in_bf16_if(kind, coh_multi_worker_strategy(.replicas = REPLICAS)),
            in_bf16_if(kind, coh_mirrored_strategy(.replicas = REPLICAS))};
        coh_model *models[2];
        coh_tensor predictions[2];
        for (int i = 0; i < 2; i++) {
            coh_set_threads(2 - i);
            coh_strategy_enter(strategies[i]);
            models[i] = make();
            coh_strategy_exit(strategies[i]);
            coh_compile(models[i], .optimizer = coh_adam(.learning_rate = 0.01),
                        .loss = coh_sparse_categorical_crossentropy(), .metrics = "accuracy");
            assert_ok(coh_fit(models[i], data, .epochs = 2));
            predictions[i] = coh_predict(models[i], data);
        }
        assert_true(isfinite(coh_logs_get(coh_history(models[0], 1), "loss")));
        assert_same_logs(coh_history(models[0], 1), coh_history(models[1], 1));
        assert_same_state(models[0], models[1]);
        assert_same_bits(predictions[0], predictions[1]);
    }
}

static coh_tensor numbers_below(int limit, coh_shape shape) {
    return coh_cast(coh_random_uniform(coh_random_key(limit), shape, 0, limit - 0.01), COH_INT32);
}

/* The larger weights are sharded. */
static coh_model *tagger(void) {
    return coh_sequential(
        coh_input(COH_ANY, .dtype = COH_INT32), coh_embedding(4, 24, .mask_zero = true),
        coh_bidirectional(
            coh_lstm(40, .return_sequences = true, .dropout = 0.1, .recurrent_dropout = 0.2)),
        coh_batch_normalization(),
        coh_gru(37, .return_sequences = true, .go_backwards = true, .recurrent_dropout = 0.2,
                .recurrent_constraint = {COH_UNIT_NORM}),
        coh_time_distributed(coh_dense(3, COH_SOFTMAX)));
}

static coh_model *forecaster(void) {
    return coh_sequential(coh_input(6, 2), coh_masking(), coh_gaussian_noise(0.1),
                          coh_simple_rnn(70, .return_sequences = true, .dropout = 0.3),
                          coh_gru(5, .reset_after = false, .return_sequences = true),
                          coh_global_average_pooling1d(), coh_dense(3, COH_SOFTMAX));
}

TEST(sequences_do_not_depend_on_the_workers) {
    assert_same_everywhere(tagger, numbers_below(4, S(ROWS, 9)), numbers_below(3, S(ROWS, 9)));
    assert_same_everywhere(forecaster, coh_cast(numbers_below(2, S(ROWS, 6, 2)), COH_FLOAT32),
                           numbers_below(3, S(ROWS)));
}

static coh_model *scanner(void) {
    return coh_sequential(
        coh_input(4, 5, 6, 2), coh_conv3d(17, {2, 3, 3}, .padding = COH_SAME), coh_prelu_layer(),
        coh_batch_normalization(), coh_max_pooling3d(), coh_spatial_dropout3d(0.2),
        coh_conv3d_transpose(16, {2, 3, 3}, .strides = {2}), coh_average_pooling3d(),
        coh_up_sampling3d(), coh_time_distributed(coh_conv2d(3, {2})),
        coh_global_average_pooling3d(), coh_dense(3, COH_SOFTMAX));
}

static coh_model *augmenter(void) {
    return coh_sequential(
        coh_input(12, 14, 3), coh_random_flip(), coh_random_rotation(0.2), coh_random_zoom(0.2),
        coh_random_translation(0.1, 0.2), coh_random_crop(10, 11), coh_random_contrast(0.3),
        coh_random_brightness(0.001), coh_conv2d(4, {3}), coh_resizing(9, 7),
        coh_random_rotation(0.1), coh_center_crop(6, 6), coh_flatten(), coh_dense(3, COH_SOFTMAX));
}

TEST(images_do_not_depend_on_the_workers) {
    dice d = {1, 0};
    const coh_tensor labels = numbers_below(3, S(ROWS));
    assert_same_everywhere(scanner, roll_floats(&d, S(ROWS, 4, 5, 6, 2), -1, 1), labels);
    assert_same_everywhere(augmenter, roll_floats(&d, S(ROWS, 12, 14, 3), 0, 1), labels);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(tiled_fusions_do_not_depend_on_the_workers),
                                       SCOPED(sequences_do_not_depend_on_the_workers),
                                       SCOPED(images_do_not_depend_on_the_workers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
