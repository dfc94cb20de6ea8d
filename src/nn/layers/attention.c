/* MultiHeadAttention and GroupQueryAttention. */
#include "nn/arguments.h"
#include "nn/formulas.h"
#include "nn/initializer.h"
#include "nn/layers/affine.h"
#include "nn/layers/dropout.h"
#include "nn/layers/lists.h"
#include "nn/layers/resample.h"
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

typedef struct equations {
    char score[64], combine[64];
    coh_axes key_axes; /* of the scores */
} equations;

/* The scores have the axes that do not attend, the heads, the query's places and the key's. */
static coh_status write_equations(const coh_multi_head_attention_options *options, int rank,
                                  equations *written) {
    unsigned axes = 0;
    TRY(find_attention_axes(options, rank, &axes));
    const int count = __builtin_popcount(axes);
    if (rank + count > COH_MAX_RANK)
        return coh_fail(COH_ERROR_SHAPE, "the scores would have more than %d axes", COH_MAX_RANK);
    char query[COH_MAX_RANK + 1] = "", key[COH_MAX_RANK + 1] = "", scores[COH_MAX_RANK + 1] = "";
    int used = 0;
    for (int axis = 0; axis <= rank; axis++) {
        query[axis] = (char)('a' + axis);
        key[axis] = (char)((axes >> axis & 1 ? 'A' : 'a') + axis);
        if (axis < rank && !(axes >> axis & 1))
            scores[used++] = query[axis];
    }
    written->key_axes = (coh_axes){.count = count};
    for (int i = 0; i < count; i++) {
        const int given = options->attention_axes[0] ? options->attention_axes[i] : i + 1;
        const int axis = given < 0 ? given + rank : given;
        scores[used + i] = query[axis];
        scores[used + count + i] = key[axis];
        written->key_axes.axes[i] = used + count + i;
    }
    snprintf(written->score, sizeof written->score, "%s,%s->%s", query, key, scores);
    snprintf(written->combine, sizeof written->combine, "%s,%s->%s", scores, key, query);
    return COH_OK;
}

static void restrict_mask(coh_tensor *mask, coh_tensor allowed) {
    allowed = coh_cast(allowed, COH_BOOL);
    *mask = mask->id ? coh_logical_and(*mask, allowed) : allowed;
}

/* Which keys each query may attend to; invalid if all. Tells whether a query may be left with none.
 */
static coh_tensor find_mask(const coh_context *context, bool *may_be_empty) {
    static const char *const of_keys[] = {"value_mask", "key_mask"};
    const coh_multi_head_attention_options *options = context->layer->options;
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
    /* Keras's MultiHeadAttention ignores the argument query_mask. */
    given = argument_get(context, "query_mask");
    if (given->kind && context->layer->type->variant == GROUPED)
        restrict_mask(&mask, coh_expand_dims(argument_tensor(context, given), -1));
    else if (coh_mask_of(context->inputs[0]).id)
        restrict_mask(&mask, mask_over_features(context->inputs[0]));
    *may_be_empty = mask.id || options->sliding_window;
    const bool is_causal = argument_get(context, "use_causal_mask")->number != 0;
    if (!is_causal && !options->sliding_window)
        return mask;
    const int64_t queries = coh_dim(context->inputs[0], 1), keys = coh_dim(context->inputs[1], 1);
    const coh_tensor lag =
        coh_sub(coh_reshape(coh_range(queries), COH_SHAPE(1, queries, 1)), coh_range(keys));
    if (is_causal)
        restrict_mask(&mask, coh_greater_equal(lag, coh_scalar(0)));
    if (options->sliding_window)
        restrict_mask(&mask, coh_less(coh_abs(lag), coh_scalar(options->sliding_window)));
    return mask;
}

/* Where the mask leaves no place, all count alike. */
static coh_tensor softmax_among(coh_tensor x, coh_axes axes, coh_tensor mask) {
    const coh_shape shape = coh_shape_of(x), places = coh_shape_of(mask);
    coh_shape joined;
    if (shape_broadcast(&shape, &places, &joined) && shape_equal(&joined, &shape))
        return softmax_over(coh_where(mask, x, coh_scalar(-1e9)), axes);
    coh_fail(COH_ERROR_SHAPE, "a mask of shape %s does not fit scores of shape %s",
             describe_shape(&places).text, describe_shape(&shape).text);
    return INVALID_TENSOR;
}

static coh_tensor weigh_keys(const coh_context *context, coh_tensor scores, coh_axes key_axes) {
    const coh_multi_head_attention_options *options = context->layer->options;
    bool may_be_empty = false;
    coh_tensor mask = find_mask(context, &may_be_empty);
    if (!mask.id)
        return softmax_over(scores, key_axes);
    for (int rank = coh_rank(mask); rank < coh_rank(scores); rank++)
        mask = coh_expand_dims(mask, -2 * key_axes.count - 1);
    const coh_tensor weights = softmax_among(scores, key_axes, mask);
    /* In Keras a query with no key attends to all of them alike on the plain path for sequences,
     * and to none on the general one. */
    const bool is_plain = options->dropout == 0 && coh_rank(context->inputs[0]) == 3 &&
                          argument_get(context, "return_attention_scores")->number == 0;
    return may_be_empty && !is_plain ? coh_where(mask, weights, coh_scalar(0)) : weights;
}

/* Applies the next sublayer; they come in the order of build_attention. */
static coh_tensor project(coh_context *context, size_t *next, coh_tensor x) {
    coh_tensor y = INVALID_TENSOR;
    layer_call_sublayer(context, context->layer->sublayers.items[(*next)++].layer, &x, 1, &y);
    return y;
}

/* Gives each query head the key or value of its group. */
static coh_tensor for_each_head(const coh_multi_head_attention_options *options, coh_tensor x) {
    const int64_t shared = options->num_key_value_heads;
    return shared && coh_is_valid(x)
               ? resample_repeat(x, coh_rank(x) - 2, options->num_heads / shared, false)
               : x;
}

static void call_attention(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    const coh_multi_head_attention_options *options = self->options;
    equations written = {0};
    if (write_equations(options, coh_rank(inputs[0]), &written) != COH_OK)
        return;
    size_t next = 0;
    coh_tensor query = project(context, &next, inputs[0]);
    const coh_tensor key = for_each_head(
        options, project(context, &next, inputs[argument_get(context, "key")->kind ? 2 : 1]));
    const coh_tensor gate = options->use_gate ? project(context, &next, inputs[0]) : INVALID_TENSOR;
    const coh_tensor value = for_each_head(options, project(context, &next, inputs[1]));

    query = coh_mul(query, coh_scalar(1 / sqrt(options->key_dim)));
    const coh_tensor scores = coh_einsum(written.score, (coh_tensor[]){query, key}, 2);
    if (!coh_is_valid(scores))
        return;
    const coh_tensor weights = weigh_keys(context, scores, written.key_axes);
    const coh_tensor kept =
        dropout_apply(context, weights, options->dropout, coh_shape_of(scores), options->seed);
    const coh_tensor heads = coh_einsum(written.combine, (coh_tensor[]){kept, value}, 2);
    outputs[0] = project(context, &next, options->use_gate ? coh_mul(heads, gate) : heads);
    outputs[0] = coh_with_mask(outputs[0], coh_mask_of(inputs[0]));
    if (self->outputs == 2)
        outputs[1] = weights;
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
