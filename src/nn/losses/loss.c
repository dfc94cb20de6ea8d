/* What all losses share: weighting, reduction over the global batch, and Keras's config. */
#include "nn/losses/loss.h"

#include "base/error.h"
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/formulas.h"
#include "nn/traced/training.h"
#include "tensor/shape.h"

#include <cohort/strategy.h>

#include <stdio.h>
#include <string.h>
#include <strings.h>

DEFINE_OPTIONS(loss, .reduction = COH_SUM_OVER_BATCH_SIZE);
DEFINE_OPTIONS(custom_loss, .reduction = COH_SUM_OVER_BATCH_SIZE);

static const loss_class *class_at(int index) {
    const loss_class *const lists[] = {entropy_losses, regression_losses, structured_losses};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const loss_class *kind = lists[i]; kind->name; kind++)
            if (index-- == 0)
                return kind;
    return NULL;
}

const loss_class *loss_class_named(const char *name) {
    const loss_class *kind = NULL;
    for (int i = 0; (kind = class_at(i)); i++)
        if (!strcmp(name, kind->name) || (kind->class_name && !strcmp(name, kind->class_name)) ||
            (kind->short_name && !strcasecmp(name, kind->short_name)))
            break;
    return kind;
}

const char *coh_loss_name_at(int index) {
    const loss_class *kind = NULL;
    for (int i = 0; index >= 0 && (kind = class_at(i)); i++) {
        if (index-- == 0)
            return kind->name;
        if (kind->short_name && index-- == 0)
            return kind->short_name;
    }
    return NULL;
}

loss_settings loss_defaults(const loss_class *kind) {
    loss_settings settings = kind->defaults;
    settings.axis = -1;
    settings.ignore_class = COH_NO_CLASS;
    return settings;
}

static void destroy_loss(void *loss) {
    coh_loss *self = loss;
    memory_free(self->custom_name);
    memory_free(self->class_alphas.items);
    custom_score_release(&self->custom);
}

static coh_status check_settings(const loss_class *kind, const loss_settings *settings) {
    const char *owner = kind->name;
    TRY(setting_in_range(owner, "reduction", settings->reduction, 0, COH_SUM));
    TRY(setting_in_range(owner, "label_smoothing", settings->label_smoothing, 0, 1));
    TRY(setting_in_range(owner, "the count of axes", settings->axes.count, -1, COH_MAX_RANK));
    TRY(setting_in_range(owner, "alpha", settings->alpha, 0, SETTING_UNBOUNDED));
    TRY(setting_in_range(owner, "beta", settings->beta, 0, SETTING_UNBOUNDED));
    TRY(setting_in_range(owner, "gamma", settings->gamma, 0, SETTING_UNBOUNDED));
    TRY(setting_in_range(owner, "margin", settings->margin, 0, SETTING_UNBOUNDED));
    TRY(kind->defaults.q > 0 ? setting_positive(owner, "q", settings->q) : COH_OK);
    return kind->defaults.delta > 0 ? setting_positive(owner, "delta", settings->delta) : COH_OK;
}

coh_loss *loss_new(const loss_class *kind, loss_settings settings) {
    if (check_settings(kind, &settings) != COH_OK)
        return NULL;
    coh_loss *self = scope_adopt(object_new(sizeof *self, destroy_loss));
    if (self) {
        self->kind = kind;
        self->settings = settings;
    }
    return self;
}

coh_loss *loss_changed(const coh_loss *self, loss_settings settings) {
    coh_loss *copy = loss_new(self->kind, settings);
    const number_list *alphas = &self->class_alphas;
    return copy && number_list_copy(&copy->class_alphas, alphas->items, alphas->count) == COH_OK
               ? copy
               : NULL;
}

coh_loss *loss_with_reduction(const char *name, const coh_loss_options *options) {
    const loss_class *kind = loss_class_named(name);
    loss_settings settings = loss_defaults(kind);
    settings.reduction = loss_options(options).reduction;
    return loss_new(kind, settings);
}

static coh_status score_custom(const coh_loss *self, samples *s, scores *scored) {
    return custom_score_call(&self->custom, s, scored);
}

coh_loss *coh_custom_loss_with(coh_score_function function,
                               const coh_custom_loss_options *options) {
    static const loss_class kind = {.name = "custom_loss", .score = score_custom};
    const coh_custom_loss_options full = custom_loss_options(options);
    const custom_score custom = {function, full.user, full.release};
    const loss_settings settings = {.reduction = full.reduction};
    if (!function)
        error_invalid("the loss's function");
    coh_loss *self = function ? loss_new(&kind, settings) : NULL;
    if (!self || !(self->custom_name = memory_copy_text(full.name ? full.name : kind.name))) {
        custom_score_release(&custom);
        return NULL;
    }
    self->custom = custom;
    return self;
}

coh_loss *coh_loss_named(const char *name) {
    if (!check_given(name, "the loss's name"))
        return NULL;
    const loss_class *kind = loss_class_named(name);
    return kind ? loss_new(kind, loss_defaults(kind))
                : setting_unknown("loss", name, coh_loss_name_at);
}

const char *coh_loss_name(const coh_loss *loss) {
    if (!check_given(loss, "the loss"))
        return NULL;
    return loss->custom_name ? loss->custom_name : loss->kind->name;
}

coh_loss *loss_from_logits(const coh_loss *self) {
    if (!self->kind->class_name) { /* Keras could not save that */
        return FAIL_NULL(
            COH_ERROR_ARGUMENT,
            "to take logits, name the binary, categorical or sparse cross-entropy, not '%s'",
            self->kind->name);
    }
    loss_settings settings = self->settings;
    settings.from_logits = true;
    return loss_changed(self, settings);
}

coh_status loss_class_axis(const coh_loss *self, const samples *s, int *axis) {
    const coh_shape shape = coh_shape_of(s->predictions);
    *axis = self->settings.axis;
    TRY(shape_resolve_axis("the classes", &shape, shape.rank, axis));
    if (*axis == 0)
        return coh_fail(COH_ERROR_SHAPE, "axis 0 holds the rows, not the classes");
    return COH_OK;
}

coh_status loss_index_labels(const coh_loss *self, coh_tensor *labels, int64_t classes,
                             coh_tensor *counted) {
    const bool fractional = coh_dtype_of(*labels) == COH_FLOAT32;
    const coh_tensor given = *labels, whole = coh_cast(given, COH_INT64);
    const coh_tensor last = coh_full(COH_INT64, COH_SCALAR_SHAPE, (double)classes - 1);
    *labels = coh_clip(whole, coh_scalar(0), last);
    coh_tensor valid = fractional ? coh_equal(as_float(*labels), given) : coh_equal(*labels, whole);
    if (self->settings.ignore_class != COH_NO_CLASS) {
        const coh_tensor compared = fractional ? given : whole;
        *counted = coh_not_equal(compared, coh_full(fractional ? COH_FLOAT32 : COH_INT64,
                                                    COH_SCALAR_SHAPE, self->settings.ignore_class));
        valid = coh_logical_or(valid, coh_logical_not(*counted));
    }
    char message[160];
    snprintf(message, sizeof message,
             "label {} is not one of the %lld classes; labels must be whole numbers from 0 to %lld",
             (long long)classes, (long long)classes - 1);
    return coh_check(valid, given, COH_ERROR_DATA, message);
}

/* NaN passes, since a loss that is not finite has a message of its own. */
static coh_status check_probabilities(const coh_loss *self, coh_tensor predictions) {
    const double rounding = 1e-3;
    const coh_tensor is_outside = coh_logical_or(
        coh_less(predictions, coh_scalar(-rounding)),
        coh_greater(predictions, coh_scalar(self->settings.most_probable + rounding)));
    char message[256];
    snprintf(message, sizeof message, "the model gives {}, but %s needs probabilities; %s",
             self->kind->name,
             self->kind->input == TAKES_EITHER
                 ? "if it gives logits, say so with --from-logits (.from_logits in C)"
                 : "end it with a softmax or sigmoid, or use a cross-entropy with --from-logits");
    return coh_check(coh_logical_not(is_outside), predictions, COH_ERROR_ARGUMENT, message);
}

coh_status loss_score(const coh_loss *self, samples s, scores *scored) {
    const error_mark mark = error_mark_now();
    *scored = (scores){0};
    TRY(samples_prepare(&s));
    if (self->settings.most_probable > 0 && loss_wants_probabilities(self) &&
        !is_given(logits_of(s.predictions)))
        TRY(check_probabilities(self, s.predictions));
    TRY(self->kind->score(self, &s, scored));
    return error_since(mark);
}

/* The values' sum over that of all replicas' amounts, or zero if that is zero. */
static coh_tensor sum_over(coh_tensor values, coh_tensor amounts) {
    const coh_tensor sum = sum_of_all(values);
    const coh_tensor total = coh_all_reduce(COH_REDUCE_SUM, sum_of_all(amounts));
    const coh_tensor none = coh_equal(total, coh_scalar(0));
    return coh_mul(sum, coh_where(none, coh_scalar(0), coh_div(coh_scalar(1), total)));
}

static coh_tensor reduce_scores(const coh_loss *self, const scores *scored,
                                coh_tensor sample_weights) {
    coh_tensor weights, values = scored->values;
    if (scores_weights(scored, sample_weights, &weights) != COH_OK)
        return (coh_tensor){0};
    if (is_given(weights))
        values = coh_mul(values, weights);
    if (self->settings.reduction == COH_SUM && (is_given(weights) || !scored->is_one_value))
        return sum_of_all(values);
    if (self->settings.reduction == COH_MEAN_WITH_SAMPLE_WEIGHT && is_given(weights))
        return sum_over(values, coh_stop_gradient(weights));
    if (is_given(scored->mask))
        return sum_over(values, as_float(scored->mask));
    return coh_compute_average_loss(values);
}

static coh_tensor call(const coh_loss *self, const samples *s, bool reduce) {
    if (!coh_loss_name(self))
        return (coh_tensor){0};
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    scores scored;
    coh_tensor result = {0};
    if (reduce && traced_loss_json(self))
        result = traced_loss_part(self, s);
    else if (loss_score(self, *s, &scored) == COH_OK &&
             scores_restrict(&scored, coh_mask_of(s->predictions)) == COH_OK)
        result = reduce ? reduce_scores(self, &scored, s->weights) : scored.values;
    result = coh_scope_return(scope, result);
    if (error_since(mark) == COH_ERROR_SHAPE)
        error_add_context(mark, "loss %s", coh_loss_name(self));
    return result;
}

coh_tensor loss_part(const coh_loss *self, const samples *s) {
    return call(self, s, true);
}

coh_tensor coh_loss_call_with(const coh_loss *loss, coh_tensor targets, coh_tensor predictions,
                              const coh_sample_options *options) {
    const samples s = samples_from(targets, predictions, options);
    return call(loss, &s, true);
}

coh_tensor coh_loss_values(const coh_loss *loss, coh_tensor targets, coh_tensor predictions) {
    const samples s = samples_from(targets, predictions, NULL);
    return call(loss, &s, false);
}

/* Keras's config */

void loss_map_options(config *c, coh_loss *self) {
    const loss_class *kind = self->kind;
    config_take(c, "dtype");
    config_take(c, "fn"); /* see setting_open */
    if (kind->map)
        kind->map(c, &self->settings);
    const bool has_list = c->writing
                              ? self->class_alphas.count > 0
                              : kind->input == TAKES_EITHER && json_member(c->json, "alpha") &&
                                    !json_is_number(json_member(c->json, "alpha"));
    if (has_list)
        number_list_map(c, "alpha", &self->class_alphas);
}

static void map_loss(config *c, coh_loss *self) {
    loss_settings *settings = &self->settings;
    /* Keras sums what "none" leaves when it takes gradients, but logs its mean: that is refused. */
    static const char *const reductions[] = {"sum_over_batch_size", "mean_with_sample_weight",
                                             "sum", "mean", NULL};
    const char *name = self->kind->name;
    config_text(c, "name", &name);
    if (config_is_null(c, "reduction"))
        config_refuse(c, "option reduction=null");
    int choice = settings->reduction;
    config_choice(c, "reduction", &choice, reductions);
    settings->reduction = choice > COH_SUM ? COH_SUM_OVER_BATCH_SIZE : choice;
    loss_map_options(c, self);
}

coh_loss *loss_from_json(json_object *json, refusals *refused) {
    if (traced_config(json))
        return traced_loss_new(json);
    config_object opened;
    if (!setting_open(json, "loss", refused, &opened))
        return NULL;
    const loss_class *kind = loss_class_named(opened.class_name);
    return kind ? loss_from_config(kind, opened.config, refused)
                : setting_refuse("loss", &opened, refused);
}

coh_loss *loss_from_config(const loss_class *kind, json_object *json, refusals *refused) {
    coh_loss *self = loss_new(kind, loss_defaults(kind));
    if (!self)
        return NULL;
    config c = config_reader(json, refused, "loss %s", kind->name);
    map_loss(&c, self);
    return config_finish(&c) == COH_OK && check_settings(kind, &self->settings) == COH_OK ? self
                                                                                          : NULL;
}

json_object *loss_to_json(const coh_loss *self) {
    if (traced_loss_json(self))
        return json_object_get(traced_loss_json(self));
    if (self->custom_name)
        return setting_custom_to_json(self->custom_name);
    if (!self->kind->class_name)
        return json_made(json_object_new_string(self->kind->name));
    coh_loss fields = *self;
    config c = config_writer();
    map_loss(&c, &fields);
    return config_written_object(&c, "keras.losses", self->kind->class_name);
}
