/* MultiHeadAttention and GroupQueryAttention. */
#include "nn/arguments.h"
#include "nn/initializer.h"
#include "nn/layers/affine.h"
#include "nn/layers/attention_axes.h"
#include "nn/layers/lists.h"
#include "nn/mask.h"
#include "nn/regularizer.h"
#include "tensor/tensor.h"

#include <cohort/layers.h>

#include <string.h>

DEFINE_OPTIONS(multi_head_attention, COH_MULTI_HEAD_ATTENTION_DEFAULTS);

typedef struct attention {
    coh_multi_head_attention_options options;
    coh_regularizer activity_regularizer; /* as in Keras, it applies to each projection */
    bool has_key;                         /* the third input is a key, rather than a mask */
} attention;

enum { MULTI_HEAD, GROUPED };

static const char *const parameters[] = {"query",
                                         "value",
                                         "key",
                                         "query_mask",
                                         "value_mask",
                                         "key_mask",
                                         "attention_mask",
                                         "return_attention_scores",
                                         "training",
                                         "use_causal_mask",
                                         NULL};

static void map_attention(coh_layer *self, config *c) {
    attention *layer = self->options;
    coh_multi_head_attention_options *options = &layer->options;
    const bool is_grouped = self->type->variant == GROUPED;
    config_int(c, is_grouped ? "num_query_heads" : "num_heads", &options->num_heads);
    config_int(c, is_grouped ? "head_dim" : "key_dim", &options->key_dim);
    if (is_grouped) {
        int shared = (int)options->num_key_value_heads;
        config_int(c, "num_key_value_heads", &shared);
        options->num_key_value_heads = shared;
    } else {
        config_int(c, "value_dim", &options->value_dim);
        list_map_optional(c, "output_shape", options->output_shape);
        list_map_optional(c, "attention_axes", options->attention_axes);
    }
    config_number(c, "dropout", &options->dropout);
    config_bool(c, "use_bias", &options->use_bias);
    /* Older versions of Keras know neither. */
    if (!c->writing || options->use_gate)
        config_bool(c, "use_gate", &options->use_gate);
    if (!c->writing || options->sliding_window)
        config_int(c, "sliding_window", &options->sliding_window);
    weight_map(c, WEIGHT_OF(options, kernel));
    weight_map(c, WEIGHT_OF(options, bias));
    if (c->writing)
        regularizer_map(c, "activity_regularizer", &layer->activity_regularizer);
    config_seed(c, "seed", &options->seed);
}

static coh_status prepare_attention(coh_layer *self) {
    attention *layer = self->options;
    coh_multi_head_attention_options *options = &layer->options;
    const bool is_grouped = self->type->variant == GROUPED;
    const int64_t shared = options->num_key_value_heads;
    if (is_grouped ? shared < 1 || options->num_heads % shared || options->value_dim ||
                         options->output_shape[0] || options->attention_axes[0]
                   : shared != 0)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "grouped attention alone needs num_key_value_heads, which must divide the "
                        "heads, and it takes no value_dim, output_shape or attention_axes");
    options->value_dim = options->value_dim ? options->value_dim : options->key_dim;
    TRY(layer_expect_positive("num_heads", options->num_heads));
    TRY(layer_expect_positive("key_dim", options->key_dim));
    TRY(layer_expect_positive("value_dim", options->value_dim));
    TRY(layer_expect_fraction("dropout", options->dropout));
    if (options->sliding_window)
        TRY(layer_expect_positive("sliding_window", options->sliding_window));
    for (int i = 0; i < list_length(options->output_shape); i++)
        TRY(layer_expect_positive("output_shape", options->output_shape[i]));
    self->outputs = options->return_attention_scores ? 2 : 1;
    layer->activity_regularizer = self->activity_regularizer;
    if (!is_grouped)
        self->activity_regularizer = (coh_regularizer){0};
    TRY(initializer_prepare(self, &options->kernel_initializer, COH_GLOROT_UNIFORM));
    return initializer_prepare(self, &options->bias_initializer, COH_ZEROS);
}

static coh_status add_keywords(const coh_layer *self, json_object *arguments) {
    const coh_multi_head_attention_options *options = self->options;
    json_object *positional = json_member(arguments, "args");
    json_object *keywords = json_member(arguments, "kwargs");
    const size_t count = json_length(positional);
    if (count > 4)
        return coh_fail(COH_ERROR_ARGUMENT, "layer '%s' (%s) takes at most 4 inputs, not %zu",
                        coh_layer_name(self), self->type->name, count);
    if (count == 4) {
        TRY(json_put(keywords, "attention_mask", marker_new(3)));
        json_object_array_del_idx(positional, 3, 1);
    }
    if (self->outputs == 2)
        TRY(json_put(keywords, "return_attention_scores", json_object_new_boolean(true)));
    if (options->use_causal_mask)
        TRY(json_put(keywords, "use_causal_mask", json_object_new_boolean(true)));
    return COH_OK;
}

static coh_status note_application(coh_layer *self, const call_arguments *arguments) {
    attention *layer = self->options;
    const argument_kind key = arguments_find(self->type, arguments, "key")->kind;
    const argument *scores = arguments_find(self->type, arguments, "return_attention_scores");
    const bool adds_scores = scores->number != 0 && self->outputs == 1;
    const char *refused = NULL;
    if (arguments_find(self->type, arguments, "query")->kind != ARGUMENT_INPUT ||
        arguments_find(self->type, arguments, "value")->kind != ARGUMENT_INPUT ||
        key > ARGUMENT_INPUT)
        refused = "a constant query, value or key";
    else if (adds_scores && self->is_built)
        refused = "return_attention_scores in only some of the models that share it";
    if (refused)
        return coh_fail(COH_ERROR_UNSUPPORTED, "layer '%s' (%s): not supported: %s",
                        coh_layer_name(self), self->type->name, refused);
    layer->has_key |= key == ARGUMENT_INPUT;
    self->outputs += adds_scores;
    return COH_OK;
}

/* An EinsumDense that turns the last `summed` axes of its input into axes of these extents. */
static coh_status add_projection(coh_layer *self, const char *name, const char *group,
                                 const coh_spec *input, int summed, const int *extents,
                                 coh_activation activation) {
    const attention *layer = self->options;
    const coh_multi_head_attention_options *options = &layer->options;
    char made[COH_MAX_LIST + 1], equation[64];
    snprintf(made, sizeof made, "%.*s", list_length(extents), "cdefghi");
    snprintf(equation, sizeof equation, "...%.*s,%.*s%s->...%s", summed, "ab", summed, "ab", made,
             made);
    coh_einsum_dense_options dense = {.size = sizeof dense,
                                      .equation = equation,
                                      .activation = activation,
                                      .bias_axes = options->use_bias ? made : NULL,
                                      .kernel_initializer = options->kernel_initializer,
                                      .bias_initializer = options->bias_initializer,
                                      .kernel_regularizer = options->kernel_regularizer,
                                      .bias_regularizer = options->bias_regularizer,
                                      .kernel_constraint = options->kernel_constraint,
                                      .bias_constraint = options->bias_constraint,
                                      .name = name,
                                      .trainable = true,
                                      .activity_regularizer = layer->activity_regularizer};
    memcpy(dense.output_shape, extents, sizeof dense.output_shape);
    coh_layer *inner = coh_einsum_dense_with(&dense);
    /* In Keras's files, the groups of a MultiHeadAttention lack the underscore, but for its gate.
     */
    const bool is_public = self->type->variant == MULTI_HEAD && activation == COH_LINEAR;
    TRY(layer_add_sublayer(self, group + is_public, inner));
    return layer_build(inner, input, 1);
}

/* Sets a bit for each axis of the query that attends. */
static coh_status find_attention_axes(const coh_multi_head_attention_options *options, int rank,
                                      unsigned *axes) {
    if (rank < 3 || rank == COH_MAX_RANK)
        return coh_fail(COH_ERROR_SHAPE, "the query needs 3 to %d axes with the batch axis",
                        COH_MAX_RANK - 1);
    *axes = (1U << (rank - 1)) - 2;
    if (list_length(options->attention_axes))
        TRY(list_resolve_axes(rank, options->attention_axes, axes));
    if (*axes >> (rank - 1))
        return coh_fail(COH_ERROR_SHAPE, "the last axis cannot be among attention_axes");
    return COH_OK;
}

static coh_status build_attention(coh_layer *self, const coh_spec *inputs, int count) {
    const attention *layer = self->options;
    const coh_multi_head_attention_options *options = &layer->options;
    const coh_spec *query = &inputs[0], *value = &inputs[1];
    const coh_spec *key = layer->has_key && count > 2 ? &inputs[2] : value;
    unsigned axes = 0;
    int64_t features = 0;
    TRY(find_attention_axes(options, query->shape.rank, &axes));
    TRY(layer_fixed_extent(key, -1, &features));
    TRY(layer_fixed_extent(value, -1, &features));
    TRY(layer_fixed_extent(query, -1, &features));

    const int shared =
        options->num_key_value_heads ? (int)options->num_key_value_heads : options->num_heads;
    const int queries[COH_MAX_LIST] = {options->num_heads, options->key_dim};
    const int gates[COH_MAX_LIST] = {options->num_heads, options->value_dim};
    const int keys[COH_MAX_LIST] = {shared, options->key_dim};
    const int values[COH_MAX_LIST] = {shared, options->value_dim};
    TRY(add_projection(self, "query", "_query_dense", query, 1, queries, COH_LINEAR));
    TRY(add_projection(self, "key", "_key_dense", key, 1, keys, COH_LINEAR));
    if (options->use_gate)
        TRY(add_projection(self, "gate", "_gate_dense", query, 1, gates, COH_SIGMOID));
    TRY(add_projection(self, "value", "_value_dense", value, 1, values, COH_LINEAR));

    coh_spec heads = *query;
    heads.shape.dims[heads.shape.rank - 1] = options->num_heads;
    heads.shape.dims[heads.shape.rank++] = options->value_dim;
    const int as_query[COH_MAX_LIST] = {(int)features};
    return add_projection(self, "attention_output", "_output_dense", &heads, 2,
                          options->output_shape[0] ? options->output_shape : as_query, COH_LINEAR);
}

/* They keep the order in which they were given. */
static coh_status list_attention_axes(const coh_multi_head_attention_options *options, int rank,
                                      coh_axes *listed) {
    unsigned axes = 0;
    TRY(find_attention_axes(options, rank, &axes));
    *listed = (coh_axes){.count = __builtin_popcount(axes)};
    for (int i = 0; i < listed->count; i++) {
        const int given = options->attention_axes[0] ? options->attention_axes[i] : i + 1;
        listed->axes[i] = given < 0 ? given + rank : given;
    }
    return COH_OK;
}

static void restrict_mask(coh_tensor *mask, coh_tensor allowed) {
    allowed = coh_cast(allowed, COH_BOOL);
    *mask = mask->id ? coh_logical_and(*mask, allowed) : allowed;
}

/* Which keys each query may attend to, by the given mask and the keys'; invalid if all. */
static coh_tensor find_mask(const coh_context *context) {
    static const char *const of_keys[] = {"value_mask", "key_mask"};
    coh_tensor mask = INVALID_TENSOR;
    const argument *given = argument_get(context, "attention_mask");
    if (given->kind)
        restrict_mask(&mask, argument_tensor(context, given));
    for (size_t i = 0; i < COUNT_OF(of_keys); i++) {
        given = argument_get(context, of_keys[i]);
        const int input = i == 1 && argument_get(context, "key")->kind ? 2 : 1;
        const coh_tensor keys =
            given->kind ? argument_tensor(context, given) : coh_mask_of(context->inputs[input]);
        if (keys.id)
            restrict_mask(&mask, coh_expand_dims(keys, -2));
    }
    return mask;
}

/* Keras's MultiHeadAttention ignores the argument query_mask. */
static coh_tensor find_query_mask(const coh_context *context) {
    const argument *given = argument_get(context, "query_mask");
    return given->kind && context->layer->type->variant == GROUPED
               ? argument_tensor(context, given)
               : coh_mask_of(context->inputs[0]);
}

/* With more axes than a sequence has, Keras still makes its masks for axis 1 and lines them up with
 * the scores' last axes. So they all have to become one explicit mask. */
static void spell_out_masks(const coh_context *context, coh_attention_options *how) {
    if (how->query_mask.id)
        restrict_mask(&how->mask, coh_expand_dims(how->query_mask, -1));
    if (how->causal || how->window) {
        const int64_t queries = coh_dim(context->inputs[0], 1),
                      keys = coh_dim(context->inputs[1], 1);
        const coh_tensor lag =
            coh_sub(coh_reshape(coh_range(queries), COH_SHAPE(1, queries, 1)), coh_range(keys));
        if (how->causal)
            restrict_mask(&how->mask, coh_greater_equal(lag, coh_scalar(0)));
        if (how->window)
            restrict_mask(&how->mask, coh_less(coh_abs(lag), coh_scalar((double)how->window)));
    }
    how->query_mask = INVALID_TENSOR;
    how->causal = false;
    how->window = 0;
}

static coh_attention_options options_of_call(coh_context *context, int attending_axes) {
    const coh_multi_head_attention_options *options = context->layer->options;
    const int rank = coh_rank(context->inputs[0]);
    /* In Keras a query with no key attends to all of them alike on the plain path for sequences,
     * and to none on the general one. */
    const bool is_plain = options->dropout == 0 && rank == 3 &&
                          argument_get(context, "return_attention_scores")->number == 0;
    coh_attention_options how = {sizeof how,
                                 COH_ATTENTION_DEFAULTS,
                                 .causal = argument_get(context, "use_causal_mask")->number != 0,
                                 .window = options->sliding_window,
                                 .mask = find_mask(context),
                                 .query_mask = find_query_mask(context),
                                 .average_if_masked = is_plain};
    if (rank > 3)
        spell_out_masks(context, &how);
    for (int i = how.mask.id ? coh_rank(how.mask) : 0; i < rank + attending_axes && how.mask.id;
         i++)
        how.mask = coh_expand_dims(how.mask, i > 2 * attending_axes ? -2 * attending_axes - 1 : 0);
    attention_set_dropout(&how, context, options->dropout, options->seed);
    return how;
}

/* Applies the next sublayer; they come in the order of build_attention. */
static coh_tensor project(coh_context *context, size_t *next, coh_tensor x) {
    coh_tensor y = INVALID_TENSOR;
    layer_call_sublayer(context, context->layer->sublayers.items[(*next)++].layer, &x, 1, &y);
    return y;
}

static void call_attention(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    const coh_multi_head_attention_options *options = self->options;
    coh_axes axes;
    if (list_attention_axes(options, coh_rank(inputs[0]), &axes) != COH_OK)
        return;
    size_t next = 0;
    coh_tensor projected[3];
    projected[0] = project(context, &next, inputs[0]);
    projected[1] = project(context, &next, inputs[argument_get(context, "key")->kind ? 2 : 1]);
    const coh_tensor gate = options->use_gate ? project(context, &next, inputs[0]) : INVALID_TENSOR;
    projected[2] = project(context, &next, inputs[1]);

    const coh_tensor heads = attend_along(axes, projected, options_of_call(context, axes.count),
                                          self->outputs == 2 ? &outputs[1] : NULL);
    if (!coh_is_valid(heads))
        return;
    outputs[0] = project(context, &next, options->use_gate ? coh_mul(heads, gate) : heads);
    outputs[0] = coh_with_mask(outputs[0], coh_mask_of(inputs[0]));
    if (self->type->variant == GROUPED)
        return;
    /* As in Keras, later readers of the inputs, such as a residual sum, find no mask. */
    for (int i = 0; i < (argument_get(context, "key")->kind ? 3 : 2); i++)
        mask_remove(inputs[i]);
}

#define ATTENTION(NAME, VARIANT)                                                       \
    .name = (NAME), .variant = (VARIANT), .size = sizeof(attention),                   \
    .defaults = &(const attention){.options = {COH_MULTI_HEAD_ATTENTION_DEFAULTS}},    \
    .parameters = parameters, .min_inputs = 2, .max_inputs = 7, .mask_rule = MASK_OWN, \
    .map = map_attention, .prepare = prepare_attention, .keywords = add_keywords,      \
    .applied = note_application, .build = build_attention, .call = call_attention

static const layer_class classes[] = {
    {ATTENTION("MultiHeadAttention", MULTI_HEAD)},
    {ATTENTION("GroupedQueryAttention", GROUPED),
     .home = "keras.src.layers.attention.grouped_query_attention"},
};
DEFINE_LAYER_FAMILY(attention, classes);
DEFINE_LAYER(multi_head_attention, multi_head_attention, classes[MULTI_HEAD]);
DEFINE_LAYER(group_query_attention, multi_head_attention, classes[GROUPED]);
