/* Keras's RNN over one built-in cell or a stack of them. It comes only from files. Here each cell
 * is a whole recurrent layer, which runs through all steps before the next one starts. */
#include "nn/keras/layer_json.h"
#include "nn/keras/values.h"
#include "nn/layers/recurrent.h"

enum { MAX_CELLS = 64 };

static bool is_cell(const coh_layer *layer) {
    return layer && recurrent_of(layer) && recurrent_of(layer)->is_cell && !layer->is_built;
}

/* A cell lies in the weights file under its class, as in "cells/lstm_cell_1". */
static void add_to_stack(coh_layer *self, config *c, coh_layer *cell) {
    int earlier = 0;
    for (size_t i = 0; cell && i < self->sublayers.count; i++)
        earlier += self->sublayers.items[i].layer->type == cell->type;
    if (cell && (!is_cell(cell) || self->sublayers.count == MAX_CELLS)) {
        config_refuse(c, "a stack with %s, or of over %d cells", cell->type->name, MAX_CELLS);
    } else if (cell) {
        char name[96];
        snprintf(name, sizeof name, earlier ? "cells/%s_%d" : "cells/%s", cell->snake_class,
                 earlier);
        layer_add_sublayer(self, name, cell);
    }
}

static void map_stack(coh_layer *self, config *c) {
    json_object *list = value_list(config_take(c, "cells"));
    for (size_t i = 0; i < json_length(list); i++)
        add_to_stack(self, c, layer_from_json(c->session, json_item(list, i)));
    if (!c->writing)
        return;
    list = json_object_new_array();
    for (size_t i = 0; i < self->sublayers.count; i++) {
        coh_layer *cell = self->sublayers.items[i].layer;
        json_append(list, layer_to_json(c->session, cell, coh_layer_name(cell)));
    }
    config_put(c, "cells", list);
}

static void call_stack(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                       coh_tensor *outputs) {
    (void)context, (void)inputs, (void)outputs;
    coh_fail(COH_ERROR_UNSUPPORTED, "not supported: %s outside an RNN", self->type->name);
}

/* NULL past the last. */
static coh_layer *cell_at(const coh_layer *self, size_t index) {
    coh_layer *cell = recurrent_of(self)->cell;
    if (cell->type->call != call_stack)
        return index == 0 ? cell : NULL;
    return index < cell->sublayers.count ? cell->sublayers.items[index].layer : NULL;
}

static void map_rnn(coh_layer *self, config *c) {
    recurrent_map_loop(self, c);
    layer_map_inner(c, "cell", &recurrent_of(self)->cell);
}

static coh_status prepare_rnn(coh_layer *self) {
    recurrent *layer = self->options;
    if (!layer->cell || !is_cell(cell_at(self, 0)))
        return coh_fail(COH_ERROR_UNSUPPORTED, "it needs an LSTMCell, a GRUCell or a SimpleRNNCell "
                                               "of its own, or a stack of those");
    for (size_t i = 0; cell_at(self, i); i++)
        self->max_inputs += recurrent_states(cell_at(self, i));
    self->outputs = layer->options.return_state ? self->max_inputs : 1;
    return layer_add_sublayer(self, "cell", layer->cell);
}

/* All cells but the last give their outputs at every step, in the order of the input. */
static coh_status build_rnn(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    const recurrent *outer = self->options;
    coh_spec sequences = inputs[0];
    coh_layer *cell = NULL;
    for (size_t i = 0; (cell = cell_at(self, i)); i++) {
        if (cell->is_built)
            return coh_fail(COH_ERROR_UNSUPPORTED, "not supported: a cell that is used twice");
        recurrent *own = cell->options;
        const bool is_last = !cell_at(self, i + 1);
        own->options.return_sequences = !is_last || outer->options.return_sequences;
        own->options.go_backwards = outer->options.go_backwards;
        own->options.zero_output_for_mask = outer->options.zero_output_for_mask;
        own->options.stateful = outer->options.stateful;
        own->flips_outputs = is_last ? outer->flips_outputs : outer->options.go_backwards;
        cell->outputs = cell->max_inputs;
        TRY(layer_build(cell, &sequences, 1));
        sequences.shape.dims[2] = own->options.units;
    }
    return COH_OK;
}

static void call_rnn(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                     coh_tensor *outputs) {
    if (recurrent_check_states(self, context->input_count) != COH_OK)
        return;
    coh_tensor x = recurrent_sequences(context);
    const coh_tensor mask = coh_mask_of(x);
    const coh_layer *cell = NULL;
    for (int i = 0, before = 0; (cell = cell_at(self, (size_t)i)); i++) {
        const int count = context->input_count > 1 ? cell->max_inputs : 1;
        coh_tensor given[1 + MAX_STATES] = {coh_with_mask(x, mask)}, made[1 + MAX_STATES];
        for (int j = 1; j < count; j++)
            given[j] = inputs[before + j];
        if (layer_call_sublayer(context, cell, given, count, made) != COH_OK)
            return;
        x = made[0];
        for (int j = 1; self->outputs > 1 && j < cell->outputs; j++)
            outputs[before + j] = made[j];
        before += recurrent_states(cell);
    }
    const bool has_mask = !self->drops_mask && recurrent_of(self)->options.return_sequences;
    outputs[0] = coh_with_mask(x, has_mask ? coh_mask_of(inputs[0]) : (coh_tensor){0});
}

static const layer_class classes[] = {
    {.name = "StackedRNNCells", .map = map_stack, .call = call_stack},
    {.name = "RNN",
     .size = sizeof(recurrent),
     .parameters = recurrent_parameters,
     .float_inputs = true,
     .takes_mask = true,
     .mask_rule = MASK_OWN_OR_DROPPED,
     .map = map_rnn,
     .prepare = prepare_rnn,
     .applied = recurrent_applied,
     .build = build_rnn,
     .call = call_rnn},
};
DEFINE_LAYER_FAMILY(rnn, classes);
