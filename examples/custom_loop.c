/* A training loop of your own, in place of coh_fit. Usage: custom_loop FOLDER_OF_IDX_FILES */
#include "trainer.h"

enum { EPOCHS = 3, BATCH_SIZE = 64 };

/* Gives COH_END when the epoch has no batch left. */
static coh_status train_on_next(coh_iterator *batches, coh_strategy *strategy, coh_function *step) {
    coh_scope scope = coh_scope_begin(); /* frees this batch */
    coh_tensor shares[2];
    coh_status status = coh_next(batches, shares);
    if (status == COH_OK)
        status = coh_strategy_run(strategy, step, shares, NULL);
    coh_scope_end(scope);
    return status;
}

static coh_status train(const char *folder) {
    coh_strategy *strategy = coh_multi_worker_strategy(.replicas = 8);
    trainer self = make_trainer(strategy);
    coh_function *step = coh_trace(train_step, .inputs = 2, .user = &self);

    coh_dataset *rows = coh_shuffle(coh_load(folder, "train"), 10000);
    coh_dataset *data = coh_distribute_dataset(strategy, coh_batch(rows, BATCH_SIZE));
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        coh_iterator *batches = coh_iterate(data, .epoch = epoch);
        coh_status status = COH_OK;
        while (status == COH_OK)
            status = train_on_next(batches, strategy, step);
        if (status != COH_END)
            return status;
        report(&self, strategy, "epoch", epoch + 1);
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
