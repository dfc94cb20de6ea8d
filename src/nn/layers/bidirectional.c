#include "nn/arithmetic.h"
#include "nn/keras/layer_json.h"
#include "nn/layers/recurrent.h"
#include "tensor/tensor.h"

#include <string.h>

DEFINE_OPTIONS(bidirectional, .trainable = true);

static void map_bidirectional(coh_layer *self, config *c) {
    static const char *const modes[] = {"concat", "sum", "mul", "ave", NULL};
    coh_bidirectional_options *options = self->options;
    if (config_is_null(c, "merge_mode"))
        options->merge_mode = COH_MERGE_NONE;
    if (c->writing && options->merge_mode == COH_MERGE_NONE)
        config_put_null(c, "merge_mode");
    else
        config_choice(c, "merge_mode", &options->merge_mode, modes);
    layer_map_inner(c, "layer", &options->layer);
    layer_map_inner(c, "backward_layer", &options->backward_layer);
}

static coh_status name_half(coh_layer *half, const char *prefix, const char *stem) {
    if (strncmp(coh_layer_name(half), prefix, strlen(prefix)) == 0)
        return COH_OK;
    char *name = memory_format("%s%s", prefix, stem);
    const coh_status status = name ? layer_set_name(half, name) : COH_ERROR_MEMORY;
    memory_free(name);
    return status;
}

static coh_layer *backward_copy(const coh_layer *forward) {
    recurrent copy = *recurrent_of(forward);
    if (copy.cell)
        return FAIL_NULL(COH_ERROR_UNSUPPORTED, "around an RNN it needs a backward_layer");
    copy.options.go_backwards = true;
    coh_layer *made = layer_new(forward->type, &copy, sizeof copy, NULL, forward->trainable,
                                forward->activity_regularizer);
    return made && name_half(made, "backward_", coh_layer_name(forward)) == COH_OK ? made : NULL;
}

static coh_status check_half(const coh_layer *half) {
    if (!half)
        return error_invalid("its layer");
    if (!recurrent_of(half) || recurrent_of(half)->is_cell || recurrent_states(half) > MAX_STATES)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "it needs an LSTM, a GRU, a SimpleRNN or an RNN of one cell, not %s",
                        half->type->name);
    if (half->is_built)
        return coh_fail(COH_ERROR_ARGUMENT, "layer '%s' is already part of a model",
                        coh_layer_name(half));
    return COH_OK;
}

static coh_status prepare_bidirectional(coh_layer *self) {
    coh_bidirectional_options *options = self->options;
    if ((unsigned)options->merge_mode > COH_MERGE_NONE)
        return coh_fail(COH_ERROR_ARGUMENT, "%d is no merge_mode", options->merge_mode);
    TRY(check_half(options->layer));
    if (!options->backward_layer)
        options->backward_layer = backward_copy(options->layer);
    if (!options->backward_layer)
        return error_pending();
    TRY(check_half(options->backward_layer));
    coh_recurrent_options *forward = options->layer->options;
    coh_recurrent_options *backward = options->backward_layer->options;
    if (forward->go_backwards == backward->go_backwards ||
        forward->return_sequences != backward->return_sequences ||
        forward->return_state != backward->return_state)
        return coh_fail(COH_ERROR_ARGUMENT, "its layers must differ in go_backwards, and agree in "
                                            "return_sequences and return_state");
    forward->zero_output_for_mask = backward->zero_output_for_mask = forward->return_sequences;
    recurrent_of(options->backward_layer)->flips_outputs = true;
    const int states = recurrent_states(options->layer) + recurrent_states(options->backward_layer);
    self->max_inputs = 1 + states;
    self->outputs = 1 + (options->merge_mode == COH_MERGE_NONE) + forward->return_state * states;
    TRY(name_half(options->layer, "forward_", coh_layer_name(options->layer)));
    TRY(layer_add_sublayer(self, "forward_layer", options->layer));
    return layer_add_sublayer(self, "backward_layer", options->backward_layer);
}

static coh_status build_bidirectional(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    TRY(layer_build(self->sublayers.items[0].layer, inputs, 1));
    return layer_build(self->sublayers.items[1].layer, inputs, 1);
}

static coh_tensor merge(coh_merge_mode mode, const coh_tensor *halves) {
    if (mode == COH_MERGE_CONCAT)
        return coh_concatenate(halves, 2, -1);
    if (mode == COH_MERGE_MUL)
        return coh_mul(halves[0], halves[1]);
    return times(coh_add(halves[0], halves[1]), mode == COH_MERGE_AVE ? 0.5 : 1);
}

static void call_bidirectional(const coh_layer *self, coh_context *context,
                               const coh_tensor *inputs, coh_tensor *outputs) {
    const coh_bidirectional_options *options = self->options;
    const int results = options->merge_mode == COH_MERGE_NONE ? 2 : 1;
    if (recurrent_check_states(self, context->input_count) != COH_OK)
        return;
    coh_tensor halves[2];
    for (int half = 0, before = 0; half < 2; half++) {
        const coh_layer *inner = self->sublayers.items[half].layer;
        const int count = context->input_count > 1 ? inner->max_inputs : 1;
        coh_tensor given[1 + MAX_STATES] = {recurrent_sequences(context)}, made[1 + MAX_STATES];
        for (int i = 1; i < count; i++)
            given[i] = inputs[before + i];
        if (layer_call_sublayer(context, inner, given, count, made) != COH_OK)
            return;
        halves[half] = made[0];
        for (int i = 1; i < inner->outputs; i++)
            outputs[results + before + i - 1] = made[i];
        before += recurrent_states(inner);
    }
    const bool has_mask =
        !self->drops_mask && recurrent_of(options->layer)->options.return_sequences;
    const coh_tensor mask = has_mask ? coh_mask_of(inputs[0]) : INVALID_TENSOR;
    for (int i = 0; i < results; i++)
        outputs[i] =
            coh_with_mask(results == 2 ? halves[i] : merge(options->merge_mode, halves), mask);
}

static const layer_class classes[] = {
    {.name = "Bidirectional",
     .size = sizeof(coh_bidirectional_options),
     .parameters = recurrent_parameters,
     .takes_mask = true,
     .mask_rule = MASK_OWN_OR_DROPPED,
     .map = map_bidirectional,
     .prepare = prepare_bidirectional,
     .keywords = recurrent_keywords,
     .applied = recurrent_applied,
     .build = build_bidirectional,
     .call = call_bidirectional},
};
DEFINE_LAYER_FAMILY(bidirectional, classes);
DEFINE_LAYER(bidirectional, bidirectional, classes[0]);
