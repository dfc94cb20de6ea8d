/* The options and weights of the recurrent layers. */
#include "nn/layers/recurrent.h"

#include "nn/activation.h"
#include "nn/arguments.h"
#include "nn/initializer.h"
#include "nn/layers/affine.h"

#include <string.h>

DEFINE_OPTIONS(recurrent, COH_RECURRENT_DEFAULTS);

const char *const recurrent_parameters[] = {"sequences", "initial_state", NULL};

/* As in Keras's files, the weights belong to a layer inside, the last. It is never called. */
static const layer_class holder_classes[] = {
    [CELL_SIMPLE] = {.name = "SimpleRNNCell"},
    [CELL_GRU] = {.name = "GRUCell"},
    [CELL_LSTM] = {.name = "LSTMCell"},
};

void recurrent_map_loop(coh_layer *self, config *c) {
    recurrent *layer = self->options;
    coh_recurrent_options *options = &layer->options;
    config_bool(c, "return_sequences", &options->return_sequences);
    config_bool(c, "return_state", &options->return_state);
    config_bool(c, "go_backwards", &options->go_backwards);
    bool is_stateful = options->stateful;
    if (!c->writing || is_stateful)
        config_bool(c, "stateful", &is_stateful);
    options->stateful = is_stateful;
    config_bool(c, "unroll", &layer->unroll);
    config_bool(c, "zero_output_for_mask", &options->zero_output_for_mask);
    config_require(c, "time_major", "false");
}

static void map_cell(coh_layer *self, config *c) {
    coh_recurrent_options *options = self->options;
    const cell_kind kind = self->type->variant;
    config_int(c, "units", &options->units);
    affine_map(self, c, AFFINE_OF(options));
    weight_map(c, WEIGHT_OF(options, recurrent));
    if (kind != CELL_SIMPLE)
        activation_map(self, c, "recurrent_activation", &options->recurrent_activation);
    if (kind == CELL_LSTM)
        config_bool(c, "unit_forget_bias", &options->unit_forget_bias);
    if (kind == CELL_GRU)
        config_bool(c, "reset_after", &options->reset_after);
    config_number(c, "dropout", &options->dropout);
    config_number(c, "recurrent_dropout", &options->recurrent_dropout);
    config_seed(c, "seed", &options->seed);
    config_take(c, "use_cudnn");
    config_take(c, "implementation");
}

static void map_recurrent(coh_layer *self, config *c) {
    recurrent_map_loop(self, c);
    map_cell(self, c);
}

static coh_status prepare_recurrent(coh_layer *self) {
    coh_recurrent_options *options = self->options;
    TRY(layer_expect_positive("units", options->units));
    TRY(layer_expect_fraction("dropout", options->dropout));
    TRY(layer_expect_fraction("recurrent_dropout", options->recurrent_dropout));
    self->max_inputs = self->type->variant == CELL_LSTM ? 3 : 2;
    self->outputs = options->return_state ? self->max_inputs : 1;
    TRY(initializer_prepare(self, &options->recurrent_initializer, COH_ORTHOGONAL));
    return affine_prepare(self, AFFINE_OF(options));
}

coh_status recurrent_keywords(const coh_layer *self, json_object *arguments) {
    (void)self;
    json_object *positional = json_member(arguments, "args");
    const size_t count = json_length(positional);
    if (count == 1)
        return COH_OK;
    json_object *states = json_object_new_array();
    TRY(json_put(json_member(arguments, "kwargs"), "initial_state", states));
    for (size_t i = 1; i < count; i++)
        TRY(json_append(states, marker_new((int)i)));
    json_object_array_del_idx(positional, 1, count - 1);
    return COH_OK;
}

coh_status recurrent_applied(coh_layer *self, const call_arguments *arguments) {
    const argument *states = arguments_find(self->type, arguments, "initial_state");
    const argument_kind sequences = arguments_find(self->type, arguments, "sequences")->kind;
    bool are_tensors = (sequences == ARGUMENT_INPUT || sequences == ARGUMENT_LIST) &&
                       (states->kind <= ARGUMENT_INPUT || states->kind == ARGUMENT_LIST);
    for (int i = 0; i < states->count; i++)
        are_tensors &= states->items[i].kind == ARGUMENT_INPUT;
    if (recurrent_of(self) && recurrent_of(self)->is_cell)
        return coh_fail(COH_ERROR_UNSUPPORTED, "layer '%s' (%s): not supported outside an RNN",
                        coh_layer_name(self), self->type->name);
    if (are_tensors)
        return COH_OK;
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "layer '%s' (%s): not supported: a constant input or initial_state",
                    coh_layer_name(self), self->type->name);
}

coh_status recurrent_check_states(const coh_layer *self, int inputs) {
    if (inputs == 1 || inputs == self->max_inputs)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "it takes %d initial states or none, not %d",
                    self->max_inputs - 1, inputs - 1);
}

coh_tensor recurrent_sequences(const coh_context *context) {
    const bool is_heeded =
        context->input_count == 1 || !context->arguments || context->arguments->mask_count;
    return is_heeded ? context->inputs[0] : coh_with_mask(context->inputs[0], (coh_tensor){0});
}

static coh_status add_bias(const coh_layer *self, coh_layer *cell, int64_t width) {
    coh_recurrent_options *options = self->options;
    const bool has_two = self->type->variant == CELL_GRU && options->reset_after;
    TRY(weight_add(cell, "bias", has_two ? COH_SHAPE(2, width) : COH_SHAPE(width),
                   WEIGHT_OF(options, bias)));
    if (self->type->variant == CELL_LSTM && options->unit_forget_bias) {
        layer_weight *bias = &cell->weights.items[cell->weights.count - 1];
        bias->first_one = bias->ones = options->units;
    }
    return COH_OK;
}

static coh_status build_recurrent(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    coh_recurrent_options *options = self->options;
    const int64_t width = (int64_t)recurrent_gates(self) * options->units;
    int64_t features = 0;
    TRY(layer_expect_rank(&inputs[0].shape, 3));
    TRY(layer_fixed_extent(&inputs[0], -1, &features));
    const coh_spec state = {COH_FLOAT32, COH_SHAPE(COH_BATCH, options->units)};
    TRY(activation_build(self, options->activation, &state));
    TRY(activation_build(self, options->recurrent_activation, &state));

    coh_layer *cell = self;
    if (!recurrent_of(self)->is_cell) {
        cell = layer_blank(&holder_classes[self->type->variant]);
        TRY(layer_add_sublayer(self, "cell", cell));
        TRY(layer_set_name(cell, coh_layer_name(self)));
        cell->is_built = true;
    }
    TRY(weight_add(cell, "kernel", COH_SHAPE(features, width), WEIGHT_OF(options, kernel)));
    TRY(weight_add(cell, "recurrent_kernel", COH_SHAPE(options->units, width),
                   WEIGHT_OF(options, recurrent)));
    if (options->use_bias)
        TRY(add_bias(self, cell, width));
    return options->stateful ? recurrent_add_states(self) : COH_OK;
}

#define RECURRENT(NAME, KIND, IS_CELL)                                                             \
    {                                                                                              \
        .name = (NAME), .variant = (KIND), .size = sizeof(recurrent),                              \
        .defaults = &(const recurrent){.options = {COH_RECURRENT_DEFAULTS}, .is_cell = (IS_CELL)}, \
        .parameters = recurrent_parameters, .float_inputs = true, .takes_mask = true,              \
        .mask_rule = (IS_CELL) ? MASK_OWN : MASK_OWN_OR_DROPPED,                                   \
        .map = (IS_CELL) ? map_cell : map_recurrent, .prepare = prepare_recurrent,                 \
        .keywords = recurrent_keywords, .applied = recurrent_applied, .build = build_recurrent,    \
        .call = recurrent_call                                                                     \
    }

static const layer_class classes[] = {
    RECURRENT("SimpleRNN", CELL_SIMPLE, false), RECURRENT("GRU", CELL_GRU, false),
    RECURRENT("LSTM", CELL_LSTM, false),        RECURRENT("SimpleRNNCell", CELL_SIMPLE, true),
    RECURRENT("GRUCell", CELL_GRU, true),       RECURRENT("LSTMCell", CELL_LSTM, true),
};
DEFINE_LAYER_FAMILY(recurrent, classes);
DEFINE_LAYER(simple_rnn, recurrent, classes[CELL_SIMPLE]);
DEFINE_LAYER(gru, recurrent, classes[CELL_GRU]);
DEFINE_LAYER(lstm, recurrent, classes[CELL_LSTM]);

recurrent *recurrent_of(const coh_layer *layer) {
    return layer->type->call == recurrent_call || !strcmp(layer->type->name, "RNN") ? layer->options
                                                                                    : NULL;
}
