/* What the recurrent layers compute. The inputs of all steps are multiplied at once, before the
 * loop, which is left with the product of the state. */
#include "graph/scan.h"
#include "nn/activation.h"
#include "nn/layers/dropout.h"
#include "nn/layers/recurrent.h"
#include "nn/model/run.h"

enum { KERNEL, RECURRENT_KERNEL, BIAS };
enum { ABSENT = -1 };

/* The inputs of the loop, and where each is among them. */
typedef struct cell {
    const coh_layer *layer;
    const coh_recurrent_options *options;
    coh_context *context;
    scan_input inputs[MAX_STATES + 3 + 3 * MAX_GATES];
    int count;
    int projected, mask;
    int held_output; /* a further state, where the output before the first step is not the state */
    /* The state is multiplied once for all gates, unless each sees it differently. */
    int products;
    int matrices[MAX_GATES], biases[MAX_GATES], dropouts[MAX_GATES];
} cell;

static int add_input(cell *self, scan_role role, coh_tensor value) {
    self->inputs[self->count] = (scan_input){role, value};
    return self->count++;
}

static coh_tensor weight_of(const cell *self, int which) {
    const coh_layer *owner = self->layer;
    if (!recurrent_of(owner)->is_cell)
        owner = owner->sublayers.items[owner->sublayers.count - 1].layer;
    return layer_variable(owner, which);
}

static coh_tensor part_of(coh_tensor x, int index, int count) {
    const int64_t width = coh_dim(x, -1) / count;
    return coh_slice(x, -1, index * width, (index + 1) * width);
}

static coh_tensor product_of(const cell *self, const coh_tensor *in, int index, coh_tensor state) {
    if (self->dropouts[index] != ABSENT)
        state = coh_mul(state, in[self->dropouts[index]]);
    const coh_tensor product = coh_matmul(state, in[self->matrices[index]]);
    return self->biases[index] == ABSENT ? product : coh_add(product, in[self->biases[index]]);
}

/* What the state gives to one gate. */
static coh_tensor gate_product(const cell *self, const coh_tensor *in, int gate, coh_tensor all) {
    return self->products > 1 ? product_of(self, in, gate, in[0])
                              : part_of(all, gate, recurrent_gates(self->layer));
}

static coh_tensor activate(const cell *self, coh_tensor x) {
    return activation_apply(self->context, self->options->activation, x);
}

static coh_tensor open_gate(const cell *self, coh_tensor x) {
    return activation_apply(self->context, self->options->recurrent_activation, x);
}

static void step_lstm(const cell *self, const coh_tensor *in, coh_tensor *states) {
    coh_tensor parts[MAX_GATES];
    for (int i = 0; i < self->products; i++)
        parts[i] = product_of(self, in, i, in[0]);
    const coh_tensor sum = coh_add(in[self->projected], coh_concatenate(parts, self->products, 1));
    const coh_tensor input = open_gate(self, part_of(sum, 0, 4));
    const coh_tensor forget = open_gate(self, part_of(sum, 1, 4));
    const coh_tensor candidate = activate(self, part_of(sum, 2, 4));
    const coh_tensor output = open_gate(self, part_of(sum, 3, 4));
    const coh_tensor kept = coh_mul(forget, in[1]);
    states[1] = coh_add(kept, coh_mul(input, candidate));
    states[0] = coh_mul(output, activate(self, states[1]));
}

static void step_gru(const cell *self, const coh_tensor *in, coh_tensor *states) {
    const coh_tensor x = in[self->projected];
    const coh_tensor all = self->products > 1 ? INVALID_TENSOR : product_of(self, in, 0, in[0]);
    coh_tensor gates[2];
    for (int i = 0; i < 2; i++) {
        const coh_tensor given = part_of(x, i, 3);
        gates[i] = open_gate(self, coh_add(given, gate_product(self, in, i, all)));
    }
    const coh_tensor update = gates[0], reset = gates[1];
    const coh_tensor remembered = self->options->reset_after
                                      ? coh_mul(reset, gate_product(self, in, 2, all))
                                      : product_of(self, in, 2, coh_mul(reset, in[0]));
    const coh_tensor candidate = activate(self, coh_add(part_of(x, 2, 3), remembered));
    states[0] = coh_add(candidate, coh_mul(update, coh_sub(in[0], candidate)));
}

static coh_tensor take_step(const coh_tensor *in, coh_tensor *states, const void *user) {
    const cell *self = user;
    const cell_kind kind = self->layer->type->variant;
    if (kind == CELL_LSTM)
        step_lstm(self, in, states);
    else if (kind == CELL_GRU)
        step_gru(self, in, states);
    else
        states[0] = activate(self, coh_add(in[self->projected], product_of(self, in, 0, in[0])));
    if (self->mask == ABSENT)
        return states[0];
    const coh_tensor output = states[0];
    for (int i = 0; i < recurrent_states(self->layer); i++)
        states[i] = coh_where(in[self->mask], states[i], in[i]);
    if (self->held_output != ABSENT)
        return states[self->held_output] = coh_where(in[self->mask], output, in[self->held_output]);
    return self->options->zero_output_for_mask ? coh_where(in[self->mask], output, coh_scalar(0))
                                               : states[0];
}

static bool drops_state(const cell *self) {
    return self->context->training && self->options->recurrent_dropout > 0;
}

/* As in Keras, each gate has dropout of its own if there is recurrent dropout. */
static coh_tensor project(const cell *self, coh_tensor x) {
    const coh_recurrent_options *options = self->options;
    const int count = drops_state(self) && options->dropout > 0 ? recurrent_gates(self->layer) : 1;
    const coh_shape noise = COH_SHAPE(coh_dim(x, 0), 1, coh_dim(x, 2));
    coh_tensor parts[MAX_GATES];
    for (int i = 0; i < count; i++) {
        const coh_tensor kept =
            dropout_apply(self->context, x, options->dropout, noise, options->seed);
        parts[i] = coh_matmul(kept, part_of(weight_of(self, KERNEL), i, count));
    }
    const coh_tensor product = coh_concatenate(parts, count, 2);
    if (!options->use_bias)
        return product;
    const coh_tensor bias = weight_of(self, BIAS);
    return coh_add(product, coh_rank(bias) == 2 ? coh_slice(bias, 0, 0, 1) : bias);
}

static void add_products(cell *self, const coh_shape *state) {
    const coh_recurrent_options *options = self->options;
    const bool is_gru = self->layer->type->variant == CELL_GRU;
    self->products =
        drops_state(self) || (is_gru && !options->reset_after) ? recurrent_gates(self->layer) : 1;
    for (int i = 0; i < self->products; i++) {
        self->matrices[i] = add_input(
            self, SCAN_SHARED, part_of(weight_of(self, RECURRENT_KERNEL), i, self->products));
        self->biases[i] = self->dropouts[i] = ABSENT;
        if (is_gru && options->reset_after && options->use_bias) {
            const coh_tensor bias = coh_squeeze(coh_slice(weight_of(self, BIAS), 0, 1, 2), 0);
            self->biases[i] = add_input(self, SCAN_SHARED, part_of(bias, i, self->products));
        }
        if (drops_state(self))
            self->dropouts[i] =
                add_input(self, SCAN_PER_ROW,
                          dropout_apply(self->context, coh_ones(COH_FLOAT32, *state),
                                        options->recurrent_dropout, *state, options->seed));
    }
}

static coh_status add_inputs(cell *self, const coh_tensor *inputs, int count) {
    const error_mark mark = error_mark_now();
    const coh_shape given = coh_shape_of(inputs[0]);
    TRY(recurrent_check_states(self->layer, count));
    TRY(layer_expect_rank(&given, 3));
    const coh_shape state = COH_SHAPE(given.dims[0], self->options->units);
    for (int i = 0; i < recurrent_states(self->layer); i++) {
        const coh_tensor initial = count > 1 ? inputs[1 + i]
                                   : self->options->stateful
                                       ? recurrent_recall(self->layer, i, inputs[0])
                                       : coh_zeros(COH_FLOAT32, state);
        const coh_shape shape = coh_shape_of(initial);
        if (!shape_equal(&shape, &state))
            return coh_fail(COH_ERROR_SHAPE, "an initial state needs the shape %s, and has %s",
                            describe_shape(&state).text, describe_shape(&shape).text);
        add_input(self, SCAN_STATE, initial);
    }
    const coh_tensor mask = coh_mask_of(recurrent_sequences(self->context));
    self->held_output =
        mask.id && (count > 1 || self->options->stateful) && !self->options->zero_output_for_mask
            ? add_input(self, SCAN_STATE, coh_zeros(COH_FLOAT32, state))
            : ABSENT;
    self->projected = add_input(self, SCAN_SEQUENCE, project(self, inputs[0]));
    self->mask = !mask.id ? ABSENT
                          : add_input(self, SCAN_SEQUENCE,
                                      coh_rank(mask) == 3 ? coh_any(mask, COH_KEPT_AXES(2))
                                                          : coh_expand_dims(mask, -1));
    add_products(self, &state);
    return error_since(mark);
}

static coh_tensor last_output(const cell *self, const coh_tensor *states) {
    const coh_tensor state = states[self->held_output == ABSENT ? 0 : self->held_output];
    if (self->mask == ABSENT || !self->options->zero_output_for_mask)
        return state;
    const coh_tensor mask = self->inputs[self->mask].value;
    const int64_t last = self->options->go_backwards ? 0 : coh_dim(mask, 1) - 1;
    return coh_where(coh_squeeze(coh_slice(mask, 1, last, last + 1), 1), state, coh_scalar(0));
}

void recurrent_call(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                    coh_tensor *outputs) {
    const recurrent *layer = self->options;
    const coh_recurrent_options *options = &layer->options;
    cell loop = {self, options, .context = context};
    coh_tensor states[MAX_STATES + 1], each;
    if (add_inputs(&loop, inputs, context->input_count) != COH_OK ||
        scan(&(scan_request){loop.inputs, loop.count, options->go_backwards, take_step, &loop},
             states, &each) != COH_OK)
        return;
    if (options->go_backwards != layer->flips_outputs)
        each = coh_strided_slice(each, 1, COH_OPEN, COH_OPEN, -1);
    const coh_tensor mask = self->drops_mask ? INVALID_TENSOR : coh_mask_of(inputs[0]);
    outputs[0] = options->return_sequences ? coh_with_mask(each, mask) : last_output(&loop, states);
    for (int i = 1; i < self->outputs; i++)
        outputs[i] = states[i - 1];
    for (int i = 0; options->stateful && !context->run->finds_shapes && i < recurrent_states(self);
         i++)
        recurrent_remember(self, i, states[i]);
}
