#include "train/fixtures.h"

coh_dataset *pictures(int rows) {
    const coh_tensor x =
        coh_random_uniform(coh_random_key(rows), COH_SHAPE(rows, SIDE, SIDE, 1), -1, 1);
    const coh_tensor pixels = coh_slice(coh_reshape(x, COH_SHAPE(rows, -1)), 1, 0, 63);
    const coh_tensor thirds = coh_reshape(pixels, COH_SHAPE(rows, CLASSES, -1));
    return coh_dataset_from(x, coh_argmax(coh_sum(thirds, COH_AXES(2)), 1));
}

coh_model *picture_model(int replicas, bool eager) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = replicas);
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(
        coh_input(SIDE, SIDE, 1), coh_conv2d(6, 3, .activation = COH_TANH), coh_flatten(),
        coh_dropout(0.25), coh_dense(17, .activation = COH_TANH, .kernel_regularizer.l2 = 1e-3),
        coh_dense(CLASSES, .activation = COH_SOFTMAX));
    coh_strategy_exit(strategy);
    assert_ok(coh_compile(model, .optimizer = coh_adam(.learning_rate = 0.01, .epsilon = 1e-4),
                          .loss = coh_sparse_categorical_crossentropy(), .metrics = "accuracy",
                          .run_eagerly = eager));
    return model;
}

coh_model *line_model(int replicas, double learning_rate) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = replicas);
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(coh_input(1), coh_dense(1, .use_bias = false));
    coh_strategy_exit(strategy);
    coh_assign(first_weight(model), FLOATS(COH_SHAPE(1, 1), 1));
    assert_ok(coh_compile(model, .optimizer = coh_sgd(.learning_rate = learning_rate),
                          .loss = coh_mean_squared_error()));
    return model;
}

coh_dataset *counting(int rows) {
    const coh_tensor x = coh_cast(coh_range(rows), COH_FLOAT32);
    return coh_dataset_from(x, coh_zeros_like(x));
}

coh_tensor first_weight(coh_model *model) {
    return coh_model_weights(model).items[0];
}

coh_tensor flat_weights(coh_model *model) {
    const coh_weights weights = coh_model_weights(model);
    coh_tensor parts[16];
    for (int i = 0; i < weights.count; i++)
        parts[i] = coh_reshape(coh_read(weights.items[i]), COH_SHAPE(-1));
    return coh_concatenate(parts, weights.count, 0);
}
