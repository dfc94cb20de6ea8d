#include "train/compile.h"

#include "base/error.h"
#include "base/options.h"
#include "nn/losses/loss.h"
#include "nn/metrics/metric.h"
#include "nn/model/model.h"
#include "nn/optimizers/optimizer.h"
#include "nn/traced/training.h"
#include "train/saving.h"

#include <math.h>
#include <string.h>

DEFINE_OPTIONS(compile, .steps_per_execution = 0);
DEFINE_OPTIONS(compile_output, COH_COMPILE_OUTPUT_DEFAULTS);

void part_set(compile_part *self, compile_part value) {
    coh_keep(value.object);
    json_object_get(value.unsupported);
    coh_release(self->object);
    json_object_put(self->unsupported);
    *self = value;
}

coh_status part_list_add(part_list *list, compile_part value) {
    TRY(LIST_PUSH(*list, (compile_part){0}));
    part_set(&list->items[list->count - 1], value);
    return COH_OK;
}

bool output_needs_targets(const output_settings *output) {
    bool needs = part_is_set(output->loss) && !traced_loss_ignores_targets(output->loss.object);
    for (const part_list *list = output->metrics; list < output->metrics + METRIC_GROUPS; list++)
        for (size_t i = 0; i < list->count; i++)
            needs |= !traced_metric_is_models(list->items[i].object);
    return needs;
}

static void clear_metrics(output_settings *output) {
    for (part_list *list = output->metrics; list < output->metrics + METRIC_GROUPS; list++) {
        for (size_t i = 0; i < list->count; i++)
            part_set(&list->items[i], (compile_part){0});
        memory_free(list->items);
        *list = (part_list){0};
    }
}

static void destroy_settings(void *settings) {
    compile_settings *self = settings;
    coh_release(self->steps);
    part_set(&self->optimizer, (compile_part){0});
    for (int i = 0; i < self->output_count; i++) {
        part_set(&self->outputs[i].loss, (compile_part){0});
        clear_metrics(&self->outputs[i]);
    }
}

compile_settings *compile_settings_new(const coh_model *model) {
    const int count = coh_model_output_count(model);
    compile_settings *self =
        scope_adopt(object_new(sizeof *self + count * sizeof(output_settings), destroy_settings));
    if (!self)
        return NULL;
    self->steps_per_execution = 1;
    self->output_count = count;
    for (int i = 0; i < count; i++)
        self->outputs[i].loss_weight = 1;
    return self;
}

static coh_status copy_settings(compile_settings *self, const compile_settings *source) {
    part_set(&self->optimizer, source->optimizer);
    self->steps_per_execution = source->steps_per_execution;
    self->run_eagerly = source->run_eagerly;
    self->steps = coh_keep(source->steps);
    for (int i = 0; i < self->output_count; i++) {
        const output_settings *from = &source->outputs[i];
        output_settings *to = &self->outputs[i];
        part_set(&to->loss, from->loss);
        to->loss_weight = from->loss_weight;
        for (int group = 0; group < METRIC_GROUPS; group++)
            for (size_t m = 0; m < from->metrics[group].count; m++)
                TRY(part_list_add(&to->metrics[group], from->metrics[group].items[m]));
    }
    return COH_OK;
}

/* The model's state */

void training_clear_history(training_state *self) {
    while (self->history.count)
        coh_release(self->history.items[--self->history.count]);
}

static void forget_steps(training_state *self) {
    for (int mode = 0; mode < STEP_MODES; mode++) {
        coh_release(self->steps[mode]);
        self->steps[mode] = NULL;
    }
}

static void destroy_training(void *state) {
    training_state *self = state;
    forget_steps(self);
    coh_release(self->settings);
    training_clear_history(self);
    memory_free(self->history.items);
}

training_state *training_of(coh_model *model) {
    if (!model_compiled(model)) {
        training_state *self = object_new(sizeof *self, destroy_training);
        model_set_compiled(model, self);
        coh_release(self);
    }
    return model_compiled(model);
}

compile_settings *training_settings(const coh_model *model) {
    const training_state *self = model_compiled(model);
    return self ? self->settings : NULL;
}

coh_status training_set(coh_model *model, compile_settings *settings) {
    training_state *self = training_of(model);
    if (!self)
        return error_pending();
    forget_steps(self);
    coh_release(self->settings);
    self->settings = coh_keep(settings);
    return COH_OK;
}

coh_status training_check_no_error(void) {
    return coh_error_status() == COH_OK ? COH_OK : error_invalid("an option");
}

/* Whether the optimizer serves only this model's weights, but not all that are trainable now. */
static bool has_unfrozen_weights(coh_model *model, const coh_optimizer *optimizer) {
    const coh_weights all = coh_model_weights(model), trained = coh_model_trainable_weights(model);
    size_t served = 0;
    for (int i = 0; i < all.count; i++)
        served += optimizer_place_of(optimizer, all.items[i], served) >= 0;
    for (int i = 0; served == optimizer->weights.count && i < trained.count; i++)
        if (optimizer_place_of(optimizer, trained.items[i], (size_t)i) < 0 &&
            !weight_settings_of(trained.items[i])->optimizer)
            return true;
    return false;
}

/* After unfreezing, training starts anew, as it does in Keras once the model is compiled again. */
static coh_status follow_unfreezing(coh_model *model, coh_optimizer *optimizer) {
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    if (optimizer->built && has_unfrozen_weights(model, optimizer) && error_since(mark) == COH_OK) {
        forget_steps(model_compiled(model));
        optimizer_restart(optimizer);
    }
    coh_scope_end(scope);
    return error_since(mark);
}

coh_status training_check(const coh_model *model, step_mode mode) {
    if (!model)
        return error_invalid("the model");
    if (coh_is_tracing())
        return coh_fail(COH_ERROR_ARGUMENT, "a traced function cannot fit, evaluate or predict; "
                                            "use coh_model_call there");
    if (mode == STEP_PREDICT)
        return COH_OK;
    const compile_settings *settings = training_settings(model);
    if (!settings)
        return coh_fail(COH_ERROR_ARGUMENT, "the model is not compiled, so it has no loss");
    TRY(training_refuse_unsupported(settings, mode == STEP_TRAIN));
    if (mode == STEP_TRAIN)
        TRY(follow_unfreezing((coh_model *)model, settings->optimizer.object));
    for (int i = 0; i < settings->output_count; i++)
        if (settings->outputs[i].loss.object || own_step_of(settings, mode))
            return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "the model was compiled without a loss");
}

/* Compiling */

static coh_status add_metric(part_list *list, coh_metric *metric) {
    if (!metric)
        return error_invalid("a metric");
    if (!metric->kind->score)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "metric %s takes values, not targets and predictions, so only a loop of "
                        "your own can feed it",
                        metric->name);
    return part_list_add(list, (compile_part){.object = metric});
}

static coh_status add_metrics(part_list *list, const char *names, coh_metrics more) {
    const char *separators = ", ";
    while (names && *(names += strspn(names, separators))) {
        const int length = (int)strcspn(names, separators);
        char name[128];
        snprintf(name, sizeof name, "%.*s", length, names);
        TRY(add_metric(list, coh_metric_named(name)));
        names += length;
    }
    for (int i = 0; i < more.count; i++)
        TRY(add_metric(list, more.items ? more.items[i] : NULL));
    return COH_OK;
}

static coh_status change_output(output_settings *output, const coh_compile_output_options *change) {
    if (change->loss)
        part_set(&output->loss, (compile_part){.object = change->loss});
    if (!(change->loss_weight < 0)) {
        TRY(setting_in_range("compile", "loss_weight", change->loss_weight, 0, SETTING_UNBOUNDED));
        output->loss_weight = change->loss_weight;
    }
    if (change->metrics || change->weighted_metrics || change->metric_list.count ||
        change->weighted_metric_list.count)
        clear_metrics(output);
    TRY(add_metrics(&output->metrics[PLAIN_METRICS], change->metrics, change->metric_list));
    return add_metrics(&output->metrics[WEIGHTED_METRICS], change->weighted_metrics,
                       change->weighted_metric_list);
}

static coh_status take_logits(compile_settings *settings) {
    bool any = false;
    for (int i = 0; i < settings->output_count; i++) {
        compile_part *loss = &settings->outputs[i].loss;
        any |= loss->unsupported != NULL; /* that has the better message */
        if (!loss->object || ((coh_loss *)loss->object)->kind->input != TAKES_EITHER)
            continue;
        coh_loss *changed = loss_from_logits(loss->object);
        if (!changed)
            return error_pending();
        part_set(loss, (compile_part){.object = changed});
        any = true;
    }
    return any ? COH_OK
               : coh_fail(COH_ERROR_ARGUMENT, "from_logits needs a cross-entropy as the loss");
}

static coh_status change_all(compile_settings *settings, const coh_compile_options *change) {
    if (change->steps_per_execution < 0)
        return coh_fail(COH_ERROR_ARGUMENT, "steps_per_execution must be at least 1, not %lld",
                        (long long)change->steps_per_execution);
    if (change->steps_per_execution)
        settings->steps_per_execution = change->steps_per_execution;
    settings->run_eagerly |= change->run_eagerly;
    if (change->optimizer)
        part_set(&settings->optimizer, (compile_part){.object = change->optimizer});
    const coh_compile_output_options each = {
        COH_COMPILE_OUTPUT_DEFAULTS,        .loss = change->loss,
        .metrics = change->metrics,         .weighted_metrics = change->weighted_metrics,
        .metric_list = change->metric_list, .weighted_metric_list = change->weighted_metric_list,
    };
    for (int i = 0; i < settings->output_count; i++)
        TRY(change_output(&settings->outputs[i], &each));
    return change->from_logits ? take_logits(settings) : COH_OK;
}

/* A copy of the model's settings to change, or the defaults. */
static compile_settings *draft(const coh_model *model, bool keep) {
    if (!model)
        error_invalid("the model");
    if (!model || training_check_no_error() != COH_OK)
        return NULL;
    const compile_settings *old = keep ? training_settings(model) : NULL;
    compile_settings *settings = compile_settings_new(model);
    return settings && (!old || copy_settings(settings, old) == COH_OK) ? settings : NULL;
}

static coh_status adopt(coh_model *model, compile_settings *settings) {
    const int replicas = coh_strategy_replica_count(model_strategy(model));
    if (settings->run_eagerly && replicas > 1)
        return coh_fail(COH_ERROR_ARGUMENT, "run_eagerly needs one replica, not %d", replicas);
    if (!part_is_set(settings->optimizer))
        part_set(&settings->optimizer, (compile_part){.object = coh_rmsprop()});
    return part_is_set(settings->optimizer) ? training_set(model, settings) : error_pending();
}

static coh_status compile(coh_model *model, const coh_compile_options *options, bool keep) {
    const coh_compile_options full = compile_options(options);
    const coh_scope scope = coh_scope_begin();
    compile_settings *settings = draft(model, keep);
    const coh_status status = settings && change_all(settings, &full) == COH_OK
                                  ? adopt(model, settings)
                                  : error_pending();
    coh_scope_end(scope);
    return status;
}

coh_status coh_compile_with(coh_model *model, const coh_compile_options *options) {
    return compile(model, options, false);
}

coh_status coh_recompile_with(coh_model *model, const coh_compile_options *options) {
    return compile(model, options, true);
}

static output_settings *find_output(const coh_model *model, compile_settings *settings,
                                    const char *name) {
    if (!check_given(name, "the output's name"))
        return NULL;
    char known[1024] = "";
    size_t used = 0;
    for (int i = 0; i < settings->output_count; i++) {
        const char *own = coh_model_output_name(model, i);
        if (!strcmp(name, own))
            return &settings->outputs[i];
        if (used < sizeof known)
            used += snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", own);
    }
    return FAIL_NULL(COH_ERROR_ARGUMENT, "the model has no output '%s', only: %s", name, known);
}

coh_status coh_compile_output_with(coh_model *model, const char *output,
                                   const coh_compile_output_options *options) {
    const coh_compile_output_options full = compile_output_options(options);
    const coh_scope scope = coh_scope_begin();
    compile_settings *settings = draft(model, true);
    output_settings *found = settings ? find_output(model, settings, output) : NULL;
    const coh_status status =
        found && change_output(found, &full) == COH_OK ? adopt(model, settings) : error_pending();
    coh_scope_end(scope);
    return status;
}

DEFINE_OPTIONS(compile_steps, .train = NULL);

static void release_steps(void *steps) {
    const coh_compile_steps_options *given = &((own_steps *)steps)->given;
    if (given->release)
        given->release(given->user);
}

coh_status coh_compile_steps_with(coh_model *model, const coh_compile_steps_options *options) {
    own_steps given = {.given = compile_steps_options(options)};
    own_steps *steps = object_new(sizeof *steps, release_steps);
    if (!steps) {
        release_steps(&given);
        return COH_ERROR_MEMORY;
    }
    steps->given = given.given;
    const coh_scope scope = coh_scope_begin();
    compile_settings *settings = draft(model, true);
    if (settings) {
        coh_release(settings->steps);
        settings->steps = coh_keep(steps);
    }
    const coh_status status = settings ? adopt(model, settings) : error_pending();
    coh_scope_end(scope);
    coh_release(steps);
    return status;
}

/* Reading the settings */

static const compile_settings *settings_if_any(const coh_model *model) {
    return check_given(model, "the model") ? training_settings(model) : NULL;
}

coh_optimizer *coh_model_optimizer(const coh_model *model) {
    const compile_settings *settings = settings_if_any(model);
    if (settings && settings->optimizer.unsupported)
        training_refuse_unsupported(settings, true);
    return settings ? settings->optimizer.object : NULL;
}

coh_loss *coh_model_loss(const coh_model *model, int output) {
    const compile_settings *settings = settings_if_any(model);
    const error_mark mark = error_mark_now();
    if (model)
        coh_model_output_name(model, output); /* fails if there is no such output */
    if (error_since(mark) != COH_OK || !settings)
        return NULL;
    if (settings->outputs[output].loss.unsupported)
        training_refuse_unsupported(settings, false);
    return settings->outputs[output].loss.object;
}

/* Outputs that do not suit their losses */

bool training_output_is_logits(const coh_model *model, int output) {
    const compile_settings *settings = training_settings(model);
    const coh_loss *loss = settings ? settings->outputs[output].loss.object : NULL;
    return !model_output_may_be_probabilities(model, output) &&
           !(loss && loss_wants_probabilities(loss));
}

/* A softmax over one class is always 1. */
static const char *why_constant(const coh_model *model, int output, const coh_loss *loss) {
    const coh_shape shape = coh_model_output_spec(model, output).shape;
    if (!loss || loss->kind->input == TAKES_NUMBERS || loss->settings.axis != -1 ||
        shape.rank != 2 || shape.dims[1] != 1)
        return NULL;
    if (loss->kind->targets == TARGETS_SPARSE || loss->kind->targets == TARGETS_CATEGORICAL)
        return "has one class, so its loss cannot teach it; two classes in one unit need "
               "binary_crossentropy";
    return model_output_activation(model, output) == COH_SOFTMAX
               ? "is a softmax of one unit, so it is always 1; use a sigmoid"
               : NULL;
}

static const char *doubt_about(const coh_model *model, int output, const coh_loss *loss) {
    if (loss && loss_wants_probabilities(loss) && !model_output_may_be_probabilities(model, output))
        return "does not end in a softmax or sigmoid, but its loss wants probabilities; if it "
               "gives logits, set from_logits";
    if (loss && loss->settings.from_logits && model_output_activation(model, output) != COH_LINEAR)
        return "ends in a softmax or sigmoid, but its loss was told to expect logits";
    return why_constant(model, output, loss);
}

const char *coh_compile_warning(coh_model *model) {
    const compile_settings *settings = settings_if_any(model);
    for (int i = 0; settings && i < settings->output_count; i++) {
        const char *doubt = doubt_about(model, i, settings->outputs[i].loss.object);
        if (doubt)
            return scope_adopt_text(
                memory_format("output '%s' %s", coh_model_output_name(model, i), doubt));
    }
    return NULL;
}

static coh_status add_checks(coh_model *model, compile_settings *settings) {
    for (int i = 0; i < settings->output_count; i++) {
        const coh_loss *loss = settings->outputs[i].loss.object;
        if (why_constant(model, i, loss))
            return coh_fail(COH_ERROR_ARGUMENT, "output '%s' %s", coh_model_output_name(model, i),
                            why_constant(model, i, loss));
        if (!loss || !loss_wants_probabilities(loss))
            continue;
        /* Dropout after a softmax scales probabilities past 1. */
        loss_settings changed = loss->settings;
        changed.most_probable = model_output_may_be_probabilities(model, i) ? INFINITY : 1;
        coh_loss *checking = loss_changed(loss, changed);
        if (!checking)
            return error_pending();
        part_set(&settings->outputs[i].loss, (compile_part){.object = checking});
    }
    return training_set(model, settings);
}

coh_status coh_check_outputs(coh_model *model) {
    if (model && !training_settings(model))
        return coh_fail(COH_ERROR_ARGUMENT, "the model is not compiled, so it has no loss");
    const coh_scope scope = coh_scope_begin();
    compile_settings *settings = draft(model, true);
    const coh_status status = settings ? add_checks(model, settings) : error_pending();
    coh_scope_end(scope);
    return status;
}
