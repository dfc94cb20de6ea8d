/* Fits y = w x on mirrored replicas. Each gives its part of the loss, and the loop adds them up. */
#include <cohort/cohort.h>

typedef struct line {
    coh_tensor slope;
    coh_optimizer *optimizer;
} line;

static void train_step(const coh_tensor *batch, coh_tensor *loss, void *user) {
    const line *self = user;
    coh_tape *tape = coh_tape_begin();
    *loss = coh_compute_average_loss(coh_square(coh_sub(coh_mul(self->slope, batch[0]), batch[1])));
    coh_tensor gradient;
    coh_gradients(tape, *loss, &self->slope, 1, &gradient);
    coh_apply_gradients(self->optimizer, &gradient, &self->slope, 1);
}

int main(void) {
    coh_scope scope = coh_scope_begin();
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 3);
    coh_strategy_enter(strategy);
    line self = {coh_variable(coh_scalar(0)), coh_sgd(.learning_rate = 0.1)};
    coh_strategy_exit(strategy);
    coh_function *step = coh_trace(train_step, .inputs = 2, .outputs = 1, .user = &self);

    /* Three replicas get two rows, one and one. Every row still weighs the same. */
    coh_tensor x = coh_floats(COH_SHAPE(4), (float[]){1, -1, 2, -2});
    coh_tensor shares[] = {coh_strategy_split(strategy, x),
                           coh_strategy_split(strategy, coh_mul(x, coh_scalar(4)))};

    coh_tensor parts;
    for (int i = 1; i <= 4 && coh_strategy_run(strategy, step, shares, &parts) == COH_OK; i++) {
        const double loss = coh_item(coh_strategy_reduce(strategy, COH_REDUCE_SUM, parts));
        if (coh_is_chief(strategy))
            printf("step %d: loss %g, slope %g\n", i, loss, coh_item(self.slope));
    }

    coh_status status = coh_error_status();
    if (status != COH_OK)
        fprintf(stderr, "%s\n", coh_error_message());
    coh_scope_end(scope);
    return status != COH_OK;
}
