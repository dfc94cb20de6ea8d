/* The model and the training step that custom_loop.c and many_steps.c share. */
#ifndef TRAINER_H
#define TRAINER_H

#include <cohort/cohort.h>

typedef struct trainer {
    coh_model *model;
    coh_optimizer *optimizer;
    coh_loss *loss;
    coh_metric *mean_loss, *accuracy;
} trainer;

static trainer make_trainer(coh_strategy *strategy) {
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
    return self;
}

/* One replica's step on its share of a batch. It runs once, to be traced and compiled. */
static void train_step(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    enum { WEIGHTS = 4 /* a kernel and a bias in each Dense layer */ };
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

/* Prints the metrics, which cover all replicas, and starts them anew. */
static void report(const trainer *self, const coh_strategy *strategy, const char *unit, int count) {
    const double loss = coh_metric_result(self->mean_loss);
    const double accuracy = coh_metric_result(self->accuracy);
    if (coh_is_chief(strategy))
        printf("%s %d: loss %.6f, accuracy %.4f\n", unit, count, loss, accuracy);
    coh_metric_reset(self->mean_loss);
    coh_metric_reset(self->accuracy);
}

#endif
