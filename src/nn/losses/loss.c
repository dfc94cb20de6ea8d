/* What all losses share: weighting, reduction over the global batch, and Keras's config. */
#include "nn/losses/loss.h"

#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/keras/values.h"
#include "nn/model/settings.h"

#include <cohort/strategy.h>

DEFINE_OPTIONS(custom_loss, .reduction = COH_SUM_OVER_BATCH_SIZE);

static void destroy_loss(void *loss) {
    coh_loss *self = loss;
    memory_free(self->custom_name);
    custom_score_release(&self->custom);
}

static coh_status check_settings(const char *owner, const loss_settings *settings) {
    TRY(setting_in_range(owner, "reduction", settings->reduction, 0, COH_SUM));
    TRY(setting_in_range(owner, "label_smoothing", settings->label_smoothing, 0, 1));
    return setting_positive(owner, "delta", settings->delta);
}

coh_loss *loss_new(const loss_class *kind, loss_settings settings) {
    if (check_settings(kind->name, &settings) != COH_OK)
        return NULL;
    coh_loss *self = scope_adopt(object_new(sizeof *self, destroy_loss));
    if (self) {
        self->kind = kind;
        self->settings = settings;
    }
    return self;
}

static coh_status score_custom(const coh_loss *self, samples *s, scores *scored) {
    return custom_score_call(&self->custom, s, scored);
}

coh_loss *coh_custom_loss_with(coh_score_function function,
                               const coh_custom_loss_options *options) {
    static const loss_class kind = {.name = "custom_loss", .score = score_custom};
    const coh_custom_loss_options full = custom_loss_options(options);
    const custom_score custom = {function, full.user, full.release};
    loss_settings settings = loss_default_settings();
    settings.reduction = full.reduction;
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
    if (!name) {
        error_invalid("the loss's name");
        return NULL;
    }
    const loss_class *kind = loss_class_named(name);
    return kind ? loss_new(kind, loss_default_settings())
                : setting_unknown("loss", name, coh_loss_name_at);
}

const char *coh_loss_name(const coh_loss *loss) {
    if (!loss) {
        error_invalid("the loss");
        return NULL;
    }
    return loss->custom_name ? loss->custom_name : loss->kind->name;
}

bool loss_is_crossentropy(const coh_loss *self) {
    return self->kind->activation != COH_LINEAR;
}

coh_loss *loss_from_logits(coh_loss *self) {
    if (!loss_is_crossentropy(self))
        return self;
    if (!self->kind->class_name) { /* Keras could not save that */
        coh_fail(COH_ERROR_ARGUMENT,
                 "to take logits, name the binary, categorical or sparse cross-entropy, not '%s'",
                 self->kind->name);
        return NULL;
    }
    loss_settings settings = self->settings;
    settings.from_logits = true;
    return loss_new(self->kind, settings);
}

coh_status loss_score(const coh_loss *self, samples s, scores *scored) {
    const error_mark mark = error_mark_now();
    *scored = (scores){0};
    TRY(samples_prepare(&s));
    TRY(self->kind->score(self, &s, scored));
    return error_since(mark);
}

/* Dividing by the sum over all replicas, or giving zero if that is zero. */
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
    if (self->settings.reduction == COH_SUM)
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
    if (loss_score(self, *s, &scored) == COH_OK &&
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

void loss_map_options(config *c, const loss_class *kind, loss_settings *settings) {
    config_take(c, "dtype");
    if (kind->map)
        kind->map(c, settings);
}

static void map_loss(config *c, const loss_class *kind, loss_settings *settings) {
    /* Keras sums what "none" leaves when it takes gradients, but logs its mean: that is refused. */
    static const char *const reductions[] = {"sum_over_batch_size", "mean_with_sample_weight",
                                             "sum", "mean", NULL};
    const char *name = kind->name;
    config_text(c, "name", &name);
    if (config_is_null(c, "reduction"))
        config_refuse(c, "option reduction=null");
    int choice = settings->reduction;
    config_choice(c, "reduction", &choice, reductions);
    settings->reduction = choice > COH_SUM ? COH_SUM_OVER_BATCH_SIZE : choice;
    loss_map_options(c, kind, settings);
}

coh_loss *loss_from_json(json_object *json, refusals *refused) {
    config_object opened;
    if (!setting_open(json, "loss", refused, &opened))
        return NULL;
    const loss_class *kind = loss_class_named(opened.class_name);
    if (!kind)
        return setting_refuse("loss", &opened, refused);
    loss_settings settings = loss_default_settings();
    config c = config_reader(opened.config, refused, "loss %s", kind->name);
    map_loss(&c, kind, &settings);
    return config_finish(&c) == COH_OK ? loss_new(kind, settings) : NULL;
}

json_object *loss_to_json(const coh_loss *self) {
    if (self->custom_name)
        return setting_custom_to_json(self->custom_name);
    if (!self->kind->class_name)
        return json_made(json_object_new_string(self->kind->name));
    loss_settings settings = self->settings;
    config c = config_writer();
    map_loss(&c, self->kind, &settings);
    return config_written_object(&c, "keras.losses", self->kind->class_name);
}
