/* evaluate and predict, and the calls that take a single batch. */
#include "base/error.h"
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/losses/samples.h"
#include "tensor/shape.h"
#include "tensor/tensor.h"
#include "train/agree.h"
#include "train/logs.h"
#include "train/run.h"

DEFINE_OPTIONS(pass, .steps = 0);

static coh_status pass(coh_run *run, coh_dataset *data, const coh_pass_options *options) {
    const coh_pass_options full = pass_options(options);
    progress display;
    run->callbacks = full.callbacks;
    run->limit = full.steps;
    run->epochs = 1;
    TRY(run_open(run, data, "steps", (coh_numbers){0}));
    run->display = progress_open(&display, full.verbose && coh_is_chief(run_strategy(run->model)));
    const coh_status status = run_pass(run);
    run->display = NULL;
    progress_close(&display);
    return status;
}

coh_logs *coh_evaluate_with(coh_model *model, coh_dataset *data, const coh_pass_options *options) {
    const coh_scope scope = coh_scope_begin();
    coh_run run = {.model = model, .mode = STEP_TEST};
    const coh_status status = run_settle(model, pass(&run, data, options));
    return scope_return_object(scope, status == COH_OK ? run.final_logs : NULL);
}

/* Predicting */

static coh_status predict_each(coh_model *model, coh_dataset *data, coh_prediction_function take,
                               void *user, const coh_pass_options *options) {
    if (!model || !take)
        return error_invalid(model ? "the function that takes the predictions" : "the model");
    coh_run run = {.model = model,
                   .mode = STEP_PREDICT,
                   .take_predictions = take,
                   .predictions_user = user,
                   .predictions = scoped_tensors(coh_model_output_count(model))};
    TRY(run.predictions ? pass(&run, data, options) : COH_ERROR_MEMORY);
    if (run.step == 0)
        return coh_fail(COH_ERROR_ARGUMENT, "a callback ended predicting before the first batch");
    return COH_OK;
}

coh_status coh_predict_each_with(coh_model *model, coh_dataset *data, coh_prediction_function take,
                                 void *user, const coh_pass_options *options) {
    return IN_SCOPE(run_settle(model, predict_each(model, data, take, user, options)));
}

/* The rows of one output so far. */
typedef struct output_rows {
    coh_spec spec;
    byte_list bytes;
} output_rows;

typedef struct all_output_rows {
    int count;
    output_rows *outputs;
} all_output_rows;

static coh_status append_rows(output_rows *self, coh_tensor rows) {
    const coh_spec spec = {coh_dtype_of(rows), coh_shape_of(rows)};
    const void *data = coh_data(rows);
    if (!data)
        return error_pending();
    const int64_t before = self->spec.shape.dims[0];
    self->spec.shape.dims[0] = spec.shape.dims[0];
    if (self->spec.dtype && !spec_equal(&self->spec, &spec))
        return coh_fail(COH_ERROR_SHAPE, "predictions of shape %s cannot follow those of shape %s",
                        describe_shape(&spec.shape).text, describe_shape(&self->spec.shape).text);
    self->spec = spec;
    self->spec.shape.dims[0] += before;

    const size_t size = coh_size(rows) * coh_dtype_size(spec.dtype);
    return bytes_append(&self->bytes, data, size);
}

static coh_status append_predictions(const coh_tensor *predictions, void *user) {
    const all_output_rows *all = user;
    for (int i = 0; i < all->count; i++)
        TRY(append_rows(&all->outputs[i], predictions[i]));
    return COH_OK;
}

static coh_status predict(coh_model *model, coh_dataset *data, const coh_pass_options *options,
                          all_output_rows *all, coh_tensor *outputs) {
    TRY(predict_each(model, data, append_predictions, all, options));
    for (int i = 0; i < all->count; i++) {
        output_rows *output = &all->outputs[i];
        uint8_t *bytes = output->bytes.items;
        output->bytes.items = NULL;
        outputs[i] =
            coh_tensor_wrap(output->spec.dtype, output->spec.shape, bytes, memory_free, bytes);
        if (!coh_is_valid(outputs[i]))
            return error_pending();
    }
    return COH_OK;
}

coh_status coh_predict_many_with(coh_model *model, coh_dataset *data, coh_tensor *outputs,
                                 const coh_pass_options *options) {
    if (!model || !outputs)
        return run_settle(model, error_invalid(model ? "the list of outputs" : "the model"));
    all_output_rows all = {.count = coh_model_output_count(model)};
    all.outputs = memory_new(all.count, sizeof *all.outputs);
    const coh_scope scope = coh_scope_begin();
    const coh_status status = run_settle(
        model, all.outputs ? predict(model, data, options, &all, outputs) : COH_ERROR_MEMORY);
    for (int i = 0; all.outputs && i < all.count; i++)
        memory_free(all.outputs[i].bytes.items);
    memory_free(all.outputs);
    return scope_return_all(scope, status, outputs, all.count);
}

coh_tensor coh_predict_with(coh_model *model, coh_dataset *data, const coh_pass_options *options) {
    coh_tensor output = {0};
    if (model && coh_model_output_count(model) != 1)
        run_settle(model,
                   coh_fail(COH_ERROR_ARGUMENT, "the model has %d outputs: call coh_predict_many",
                            coh_model_output_count(model)));
    else
        coh_predict_many_with(model, data, &output, options);
    return output;
}

/* Single batches */

typedef struct single_batch {
    const coh_tensor *inputs, *targets;
    coh_tensor sample_weight;
    coh_tensor *predictions;
    coh_logs *logs;
} single_batch;

static int64_t rows_of(const coh_model *model, coh_tensor x) {
    if (coh_rank(x) == 0)
        return 0;
    return tensor_is_per_replica(x) ? coh_strategy_global_rows(run_strategy(model), x)
                                    : coh_dim(x, 0);
}

static coh_status check_rows(const coh_model *model, coh_tensor x, coh_tensor first,
                             const char *what) {
    if (!coh_is_valid(x))
        return error_invalid(what);
    const long long rows = rows_of(model, x), wanted = rows_of(model, first);
    if (rows <= 0)
        return coh_fail(COH_ERROR_SHAPE, "%s has no rows", what);
    if (rows != wanted)
        return coh_fail(COH_ERROR_SHAPE, "%s has %lld rows, but the first input has %lld", what,
                        rows, wanted);
    return COH_OK;
}

static coh_status lay_out(const coh_model *model, step_mode mode, const single_batch *given,
                          coh_tensor *batch) {
    if (!given->inputs || (mode != STEP_PREDICT && !given->targets))
        return error_invalid(given->inputs ? "the list of targets" : "the list of inputs");
    const int inputs = model_fed_count(model), outputs = coh_model_output_count(model);
    const int steps = host_step_count(model);
    for (int i = 0; i < inputs - steps; i++) {
        TRY(check_rows(model, given->inputs[i], given->inputs[0], "an input"));
        if (model_is_fed(model, steps + i))
            batch[steps + i] = given->inputs[i];
    }
    TRY(host_steps_run(model, given->inputs, batch));
    for (int i = 0; mode != STEP_PREDICT && i < outputs; i++) {
        const compile_settings *settings = training_settings(model);
        if (!output_needs_targets(&settings->outputs[i]) &&
            !(own_step_of(settings, mode) && given->targets && is_given(given->targets[i])))
            continue;
        batch[inputs + i] = given->targets[i];
        TRY(check_rows(model, given->targets[i], batch[0], "a tensor of targets"));
        batch[inputs + outputs + i] = given->sample_weight;
    }
    if (is_given(given->sample_weight))
        TRY(check_rows(model, given->sample_weight, batch[0], "the tensor of sample weights"));
    return COH_OK;
}

static coh_status run_single(coh_model *model, step_mode mode, single_batch *given) {
    TRY(training_check(model, mode));
    coh_tensor *batch = scoped_tensors(batch_length(model));
    bool *present = scoped_memory(batch_length(model), sizeof *present);
    if (!batch || !present)
        return COH_ERROR_MEMORY;
    TRY(lay_out(model, mode, given, batch));
    for (int i = 0; i < batch_length(model); i++)
        present[i] = is_given(batch[i]);
    step *worker = step_acquire(model, mode, present, (coh_numbers){0});
    if (!worker)
        return error_pending();
    TRY(step_agree_once(worker));
    TRY(agree_on_batch(run_strategy(model), batch, batch_length(model)));
    TRY(step_reset(worker));
    TRY(step_run(worker, batch, given->predictions));
    if (mode == STEP_PREDICT)
        return COH_OK;
    given->logs = logs_new();
    return step_log(worker, "", given->logs);
}

static coh_logs *score_batch(coh_model *model, step_mode mode, const coh_tensor *inputs,
                             const coh_tensor *targets, const coh_sample_options *options) {
    single_batch given = {inputs, targets, .sample_weight = sample_weight_in(options)};
    const coh_scope scope = coh_scope_begin();
    const coh_status status = training_check_no_error();
    const bool done =
        run_settle(model, status == COH_OK ? run_single(model, mode, &given) : status) == COH_OK;
    return scope_return_object(scope, done ? given.logs : NULL);
}

coh_logs *coh_train_on_batch_with(coh_model *model, const coh_tensor *inputs,
                                  const coh_tensor *targets, const coh_sample_options *options) {
    return score_batch(model, STEP_TRAIN, inputs, targets, options);
}

coh_logs *coh_test_on_batch_with(coh_model *model, const coh_tensor *inputs,
                                 const coh_tensor *targets, const coh_sample_options *options) {
    return score_batch(model, STEP_TEST, inputs, targets, options);
}

coh_status coh_predict_on_batch(coh_model *model, const coh_tensor *inputs, coh_tensor *outputs) {
    if (!model || !outputs)
        return run_settle(model, error_invalid(model ? "the list of outputs" : "the model"));
    single_batch given = {.inputs = inputs, .predictions = outputs};
    const coh_scope scope = coh_scope_begin();
    return scope_return_all(scope, run_settle(model, run_single(model, STEP_PREDICT, &given)),
                            outputs, coh_model_output_count(model));
}
