/* Trains a convolutional network with coh_fit. Usage: mnist FOLDER_OF_IDX_FILES */
#include <cohort/cohort.h>

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
    coh_scope scope = coh_scope_begin();

    coh_strategy *strategy = coh_multi_worker_strategy(.replicas = 8);
    coh_strategy_enter(strategy);
    /* clang-format off */
    coh_model *model = coh_sequential(
        coh_input(28, 28, 1),
        coh_rescaling(1.0 / 255),
        coh_conv2d(256, 3, .activation = COH_RELU),
        coh_conv2d(256, 3, .activation = COH_RELU),
        coh_flatten(),
        coh_dense(256, .activation = COH_RELU),
        coh_dense(128, .activation = COH_RELU),
        coh_dense(10));
    /* clang-format on */
    coh_compile(model, .optimizer = coh_adam(), .metrics = "accuracy", .steps_per_execution = 50,
                .loss = coh_sparse_categorical_crossentropy(.from_logits = true));
    coh_strategy_exit(strategy);

    coh_dataset *train = coh_batch(coh_shuffle(coh_load(folder, "train"), 10000), 200);
    coh_dataset *test = coh_batch(coh_load(folder, "test"), 200);

    /* Errors travel, so this one check covers every call above. */
    coh_status status = coh_fit(model, train, .validation_data = test, .verbose = true);
    if (status != COH_OK)
        fprintf(stderr, "%s\n", coh_error_message());
    coh_scope_end(scope);
    return status != COH_OK;
}
