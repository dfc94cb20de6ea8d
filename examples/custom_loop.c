/* A training loop of your own, in place of coh_fit. Usage: custom_loop FOLDER_OF_IDX_FILES */
#include <cohort/cohort.h>

enum { EPOCHS = 3, BATCH_SIZE = 64, WEIGHTS = 4 /* a kernel and a bias in each Dense layer */ };

typedef struct trainer {
    coh_model *model;
    coh_optimizer *optimizer;
    coh_loss *loss;
    coh_metric *mean_loss, *accuracy;
} trainer;

/* One replica's step on its share of a batch. It runs once, to be traced and compiled. */
static void train_step(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)outputs;
    const trainer *self = user;
    coh_tensor images = inputs[0], labels = inputs[1];

    coh_tape *tape = coh_tape_begin();
    coh_tensor logits = coh_model_call(self->model, images, .training = true);
    coh_tensor losses = coh_loss_values(self->loss, labels, logits);
    coh_tensor loss = coh_compute_average_loss(losses);

    const coh_tensor *weights = coh_model_trainable_weights(self->model).items;
    coh_tensor gradients[WEIGHTS];
    coh_gradients(tape, loss, weights, WEIGHTS, gradients);
    coh_apply_gradients(self->optimizer, gradients, weights, WEIGHTS);

    coh_metric_add(self->mean_loss, losses);
    coh_metric_update(self->accuracy, labels, logits);
}

/* Gives COH_END when the epoch has no batch left. */
static coh_status train_on_next(coh_iterator *batches, coh_strategy *strategy, coh_function *step) {
    coh_scope scope = coh_scope_begin(); /* frees this batch */
    coh_tensor batch[2];
    coh_status status = coh_next(batches, batch);
    if (status == COH_OK) {
        coh_tensor shares[] = {coh_strategy_split(strategy, batch[0]),
                               coh_strategy_split(strategy, batch[1])};
        status = coh_strategy_run(strategy, step, shares, NULL);
    }
    coh_scope_end(scope);
    return status;
}

static coh_status train(const char *folder) {
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 4);
    coh_strategy_enter(strategy);
    trainer self = {
        .model = coh_sequential(coh_input(28, 28), coh_rescaling(1.0 / 255), coh_flatten(),
                                coh_dense(128, .activation = COH_RELU), coh_dense(10)),
        .optimizer = coh_adam(),
        .loss = coh_sparse_categorical_crossentropy(.from_logits = true),
        .mean_loss = coh_mean_metric(),
        .accuracy = coh_sparse_categorical_accuracy(),
    };
    coh_strategy_exit(strategy);

    coh_function *step = coh_trace(train_step, .inputs = 2, .user = &self);
    coh_dataset *data = coh_batch(coh_shuffle(coh_load(folder, "train"), 10000), BATCH_SIZE);
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        coh_iterator *batches = coh_iterate(data, .epoch = epoch);
        coh_status status = COH_OK;
        while (status == COH_OK)
            status = train_on_next(batches, strategy, step);
        if (status != COH_END)
            return status;
        printf("epoch %d: loss %.4f, accuracy %.4f\n", epoch + 1, coh_metric_result(self.mean_loss),
               coh_metric_result(self.accuracy));
        coh_metric_reset(self.mean_loss);
        coh_metric_reset(self.accuracy);
    }
    return coh_error_status();
}

int main(int argc, char **argv) {
    coh_scope scope = coh_scope_begin();
    coh_status status = train(argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist");
    if (status != COH_OK)
        fprintf(stderr, "%s\n", coh_error_message());
    coh_scope_end(scope);
    return status != COH_OK;
}
