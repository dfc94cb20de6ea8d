/* Luong's and Bahdanau's attention, which have one head and no projections. */
#include "nn/arguments.h"
#include "nn/layers/attention_axes.h"
#include "nn/layers/dropout.h"
#include "nn/mask.h"

#include <cohort/layers.h>

DEFINE_OPTIONS(attention_layer, .trainable = true);
DEFINE_OPTIONS(additive_attention, COH_ADDITIVE_ATTENTION_DEFAULTS);

enum { PLAIN, ADDITIVE };

static void map_attention(coh_layer *self, config *c) {
    static const char *const modes[] = {"dot", "concat", NULL};
    coh_attention_layer_options *options = self->options;
    config_bool(c, "use_scale", &options->use_scale);
    if (self->type->variant == PLAIN)
        config_choice(c, "score_mode", &options->score_mode, modes);
    config_number(c, "dropout", &options->dropout);
    if (!c->writing || options->seed)
        config_seed(c, "seed", &options->seed);
}

static coh_status prepare_attention(coh_layer *self) {
    const coh_attention_layer_options *options = self->options;
    if ((unsigned)options->score_mode > (self->type->variant == PLAIN))
        return coh_fail(COH_ERROR_ARGUMENT, "it has no score_mode %d", options->score_mode);
    self->outputs = options->return_attention_scores ? 2 : 1;
    return layer_expect_fraction("dropout", options->dropout);
}

static coh_status add_keywords(const coh_layer *self, json_object *arguments) {
    const coh_attention_layer_options *options = self->options;
    json_object *keywords = json_member(arguments, "kwargs");
    if (self->outputs == 2)
        TRY(json_put(keywords, "return_attention_scores", json_object_new_boolean(true)));
    if (options->use_causal_mask)
        TRY(json_put(keywords, "use_causal_mask", json_object_new_boolean(true)));
    return COH_OK;
}

static coh_status note_application(coh_layer *self, const call_arguments *arguments) {
    const argument *inputs = arguments_find(self->type, arguments, "inputs");
    bool is_supported = inputs->count >= 2;
    for (int i = 0; i < inputs->count; i++)
        is_supported &= inputs->items[i].kind == ARGUMENT_INPUT;
    const bool adds_scores =
        arguments_find(self->type, arguments, "return_attention_scores")->number != 0 &&
        self->outputs == 1;
    if (!is_supported || (adds_scores && self->is_built))
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "layer '%s' (%s): not supported: a constant input, or "
                        "return_attention_scores in only some of the models that share it",
                        coh_layer_name(self), self->type->name);
    self->outputs += adds_scores;
    return COH_OK;
}

static coh_status build_attention(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    const coh_attention_layer_options *options = self->options;
    const coh_initializer ones = {.kind = COH_ONES};
    const coh_regularizer none = {0};
    int64_t features = 0;
    if (options->use_scale && self->type->variant == ADDITIVE) {
        TRY(layer_fixed_extent(&inputs[0], -1, &features));
        return layer_add_weight(self, "scale", COH_SHAPE(features), (coh_initializer){0}, none);
    }
    if (options->use_scale)
        TRY(layer_add_weight(self, "scale", COH_SCALAR_SHAPE, ones, none));
    return options->score_mode == COH_SCORE_CONCAT
               ? layer_add_weight(self, "concat_score_weight", COH_SCALAR_SHAPE, ones, none)
               : COH_OK;
}

static coh_tensor scaled(const coh_layer *self, coh_tensor x) {
    const coh_attention_layer_options *options = self->options;
    return options->use_scale ? coh_mul(x, layer_variable(self, 0)) : x;
}

static coh_tensor score(const coh_layer *self, coh_tensor query, coh_tensor key) {
    const coh_attention_layer_options *options = self->options;
    if (self->type->variant == PLAIN && options->score_mode == COH_SCORE_DOT)
        return scaled(self, coh_matmul_transposed(query, key, false, true));
    const coh_tensor pairs = coh_add(coh_expand_dims(query, -2), coh_expand_dims(key, -3));
    if (self->type->variant == ADDITIVE)
        return coh_sum(scaled(self, coh_tanh(pairs)), COH_AXES(-1));
    return coh_mul(coh_sum(coh_tanh(scaled(self, pairs)), COH_AXES(-1)),
                   layer_variable(self, self->weights.count - 1));
}

/* The learned scale multiplies the query, which is smaller than the scores. */
static coh_tensor attend_by_products(const coh_layer *self, coh_context *context,
                                     const coh_tensor *inputs) {
    const coh_attention_layer_options *options = self->options;
    const coh_tensor in[] = {coh_expand_dims(scaled(self, inputs[0]), -2),
                             coh_expand_dims(inputs[context->input_count > 2 ? 2 : 1], -2),
                             coh_expand_dims(inputs[1], -2)};
    coh_attention_options how = {sizeof how, .scale = 1, .mask = coh_mask_of(inputs[1]),
                                 .causal = argument_get(context, "use_causal_mask")->number != 0};
    if (how.mask.id)
        how.mask = coh_expand_dims(coh_expand_dims(how.mask, -2), -2);
    attention_set_dropout(&how, context, options->dropout, options->seed);
    return coh_squeeze(attend_along(COH_AXES(coh_rank(inputs[0]) - 2), in, how, NULL), -2);
}

/* For scores that are no products, or that the caller wants. */
static void attend_by_scores(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                             coh_tensor *outputs) {
    const coh_attention_layer_options *options = self->options;
    const coh_tensor query = inputs[0], value = inputs[1];
    coh_tensor scores = score(self, query, context->input_count > 2 ? inputs[2] : value);
    coh_tensor allowed = coh_mask_of(value);
    allowed = allowed.id ? coh_expand_dims(allowed, -2) : allowed;
    if (argument_get(context, "use_causal_mask")->number != 0) {
        const coh_tensor is_past = coh_greater_equal(
            coh_expand_dims(coh_range(coh_dim(scores, -2)), 1), coh_range(coh_dim(scores, -1)));
        allowed = allowed.id ? coh_logical_and(allowed, is_past) : is_past;
    }
    scores = coh_softmax(allowed.id ? coh_where(allowed, scores, coh_scalar(-1e9)) : scores, -1);
    scores = allowed.id ? coh_where(allowed, scores, coh_scalar(0)) : scores;
    scores = dropout_apply(context, scores, options->dropout, coh_shape_of(scores), options->seed);
    outputs[0] = coh_matmul(scores, value);
    if (self->outputs == 2)
        outputs[1] = scores;
}

static void call_attention(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    const coh_attention_layer_options *options = self->options;
    const coh_tensor query = inputs[0];
    if (coh_rank(query) < 3) {
        coh_fail(COH_ERROR_SHAPE, "the query needs at least 3 axes with the batch axis");
        return;
    }
    if (self->type->variant == PLAIN && options->score_mode == COH_SCORE_DOT &&
        self->outputs == 1 && coh_rank(inputs[1]) == coh_rank(query))
        outputs[0] = attend_by_products(self, context, inputs);
    else
        attend_by_scores(self, context, inputs, outputs);
    if (coh_mask_of(query).id)
        outputs[0] = coh_where(mask_over_features(query), outputs[0], coh_scalar(0));
}

static const char *const parameters[] = {
    "inputs", MASK_KEY, TRAINING_KEY, "return_attention_scores", "use_causal_mask", NULL};

#define ATTENTION(NAME, VARIANT)                                                                \
    {                                                                                           \
        .name = (NAME), .variant = (VARIANT), .size = sizeof(coh_attention_layer_options),      \
        .defaults = &(const coh_attention_layer_options){.use_scale = (VARIANT) == ADDITIVE},   \
        .parameters = parameters, .min_inputs = 2, .max_inputs = 3, .takes_list = true,         \
        .float_inputs = true, .takes_mask = true, .mask_rule = MASK_KEPT, .map = map_attention, \
        .prepare = prepare_attention, .keywords = add_keywords, .applied = note_application,    \
        .build = build_attention, .call = call_attention                                        \
    }

static const layer_class classes[] = {
    ATTENTION("Attention", PLAIN),
    ATTENTION("AdditiveAttention", ADDITIVE),
};
DEFINE_LAYER_FAMILY(dot_attention, classes);
DEFINE_LAYER(attention_layer, attention_layer, classes[PLAIN]);
DEFINE_LAYER(additive_attention, additive_attention, classes[ADDITIVE]);
