#include "base/error.h"
#include "base/options.h"
#include "nn/model.h"
#include "train/agree.h"
#include "train/logs.h"
#include "train/run.h"

DEFINE_OPTIONS(fit, COH_FIT_DEFAULTS);

typedef struct fit {
    coh_fit_options options;
    coh_run training, validation;
} fit;

static coh_status check_options(const coh_fit_options *options) {
    if (options->epochs < 0 || options->initial_epoch < 0)
        return coh_fail(COH_ERROR_ARGUMENT, "epochs and initial_epoch must not be negative");
    if (options->validation_freq < 1)
        return coh_fail(COH_ERROR_ARGUMENT, "validation_freq must be at least 1");
    if (options->validation_steps && !options->validation_data)
        return coh_fail(COH_ERROR_ARGUMENT, "validation_steps needs validation_data");
    if (options->class_weight.count && !options->class_weight.items)
        return error_invalid("class_weight");
    return COH_OK;
}

static coh_status agree_on_options(coh_strategy *strategy, const coh_fit_options *options) {
    const named_number numbers[] = {
        {"epochs", (double)options->epochs},
        {"initial_epoch", (double)options->initial_epoch},
        {"the number of validation datasets", options->validation_data != NULL},
        {"validation_freq", (double)options->validation_freq},
        {0},
    };
    TRY(agree_on_numbers(strategy, numbers));
    return agree_on_class_weights(strategy, options->class_weight);
}

static coh_status open_runs(fit *self, coh_dataset *data) {
    const coh_fit_options *options = &self->options;
    TRY(training_check_no_error());
    TRY(check_options(options));
    TRY(run_open(&self->training, data, "steps_per_epoch", options->class_weight));
    TRY(agree_on_options(run_strategy(self->training.model), options));
    if (!options->validation_data)
        return COH_OK;
    TRY(run_open(&self->validation, options->validation_data, "validation_steps",
                 (coh_numbers){0}));
    return run_rehearse(&self->validation);
}

static coh_status validate(fit *self, coh_logs *logs) {
    const coh_run *training = &self->training;
    if (!self->options.validation_data || (training->epoch + 1) % self->options.validation_freq)
        return COH_OK;
    self->validation.epoch = training->epoch;
    self->validation.global_step = training->global_step;
    TRY(run_pass(&self->validation));
    return step_log(self->validation.worker, "val_", logs);
}

static coh_status run_epoch(fit *self) {
    coh_run *run = &self->training;
    TRY(run_rewind(run));
    if (!run->limit || run->epoch == self->options.initial_epoch)
        TRY(feed_start(run->source, run->epoch));
    TRY(run_notify(run, EPOCH_BEGIN));
    if (run->stopping)
        return COH_OK;
    if (run->display)
        progress_begin(run->display, run->epoch + 1, run->epochs, run->steps);
    TRY(run_steps(run));

    coh_logs *logs = logs_new();
    TRY(step_log(run->worker, "", logs));
    TRY(validate(self, logs));
    TRY(LIST_PUSH(training_of(run->model)->history, logs));
    run->final_logs = coh_keep(logs);
    if (run->display)
        progress_end(run->display, run->step, run->steps, logs);
    return run_notify(run, EPOCH_END);
}

static coh_status run_epochs(fit *self) {
    coh_run *run = &self->training;
    training_clear_history(training_of(run->model));
    TRY(run_rewind(run));
    TRY(run_notify(run, RUN_BEGIN));
    for (int64_t epoch = run->epoch; epoch < run->epochs && !run->stopping; epoch++) {
        run->epoch = epoch;
        const coh_scope scope = coh_scope_begin();
        const coh_status status = run_epoch(self);
        coh_scope_end(scope);
        TRY(status);
    }
    if (run->global_step)
        TRY(step_finish_training(run->worker));
    return run_notify(run, RUN_END);
}

static coh_status run_fit(fit *self, coh_dataset *data) {
    TRY(open_runs(self, data));
    training_state *state = training_of(self->training.model);
    if (state->fitting)
        return coh_fail(COH_ERROR_ARGUMENT, "a callback cannot fit the model that is being fitted");
    state->fitting = true;
    const coh_status status = run_epochs(self);
    state->fitting = false;
    return status;
}

coh_status coh_fit_with(coh_model *model, coh_dataset *data, const coh_fit_options *options) {
    fit self = {.options = fit_options(options)};
    progress display;
    self.training =
        (coh_run){.model = model,
                  .mode = STEP_TRAIN,
                  .callbacks = self.options.callbacks,
                  .display = progress_open(&display, self.options.verbose &&
                                                         coh_is_chief(run_strategy(model))),
                  .limit = self.options.steps_per_epoch,
                  .epoch = self.options.initial_epoch,
                  .epochs = self.options.epochs};
    self.validation = self.training;
    self.validation.mode = STEP_TEST;
    self.validation.validating = true;
    self.validation.limit = self.options.validation_steps;

    const coh_scope scope = coh_scope_begin();
    const coh_status status = run_settle(model, run_fit(&self, data));
    coh_scope_end(scope);
    progress_close(&display);
    return status;
}

int coh_history_count(const coh_model *model) {
    if (!model) {
        error_invalid("the model");
        return 0;
    }
    const training_state *state = model_compiled(model);
    return state ? (int)state->history.count : 0;
}

coh_logs *coh_history(const coh_model *model, int index) {
    const int count = coh_history_count(model);
    if (index < -count || index >= count) {
        coh_fail(COH_ERROR_ARGUMENT, "the history has %d epochs, so none at %d", count, index);
        return NULL;
    }
    const training_state *state = model_compiled(model);
    return scope_adopt(coh_keep(state->history.items[index < 0 ? index + count : index]));
}
