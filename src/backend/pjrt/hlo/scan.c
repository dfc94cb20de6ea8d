/* A scan as one while loop, which carries the states and the histories that the graph reads. */
#include "graph/scan.h"

#include "backend/pjrt/hlo/lowering.h"

/* Sequences and histories have their steps first while the loop runs, so that a step is one block.
 */
typedef struct scan_loop {
    lowering inner;
    const scan_body *body;
    hlo *inputs;
    LIST(const node *) histories;
    coh_status status;
} scan_loop;

static hlo swap_rows_and_steps(builder *b, hlo x) {
    return hlo_transpose(b, x, (int64_t[]){1, 0, 2});
}

/* The state is the count of steps done, the body's states, and the histories. */
static hlo has_steps_left(void *user, const hlo *state) {
    const scan_loop *self = user;
    return hlo_compare_with(self->inner.b, "LT", state[0], self->body->steps);
}

static void take_step(void *user, hlo *state) {
    scan_loop *self = user;
    builder *b = self->inner.b;
    const scan_body *body = self->body;
    const int states = scan_state_count(body);
    hlo *values = self->inner.values, *histories = state + 1 + states, step = state[0];
    if (body->reverse)
        step = hlo_binary(b, "subtract", hlo_integer(b, step.element, body->steps - 1), step);
    for (int i = 0; i < body->input_count; i++) {
        values[i] = i < states ? state[1 + i] : self->inputs[i];
        if (body->roles[i] == SCAN_SEQUENCE)
            values[i] = hlo_reshape(b, hlo_dynamic_slice(b, values[i], 0, step, 1),
                                    shape_remove(&values[i].shape, 0));
    }
    for (int i = body->input_count; self->status == COH_OK && i < graph_size(body->graph); i++)
        self->status = lower_node(&self->inner, i);
    for (size_t i = 0; i < self->histories.count; i++) {
        coh_shape one_step = histories[i].shape;
        one_step.dims[0] = 1;
        const hlo value = hlo_broadcast(b, values[self->histories.items[i]->op.index], one_step);
        histories[i] = hlo_dynamic_update(b, histories[i], value, 0, step);
    }
    for (int i = 0; i < states; i++)
        state[1 + i] = hlo_broadcast(b, values[body->graph->outputs.items[i]], state[1 + i].shape);
    state[0] = hlo_with(b, "add", state[0], 1);
}

static void print_loop(lowering *outer, int index, scan_loop *self, hlo *state) {
    builder *b = outer->b;
    const node *nodes = outer->graph->nodes.items;
    const int states = scan_state_count(self->body);
    hlo *histories = state + 1 + states;
    state[0] = hlo_integer(b, HLO_I32, 0);
    for (int i = 0; i < self->body->input_count; i++) {
        self->inputs[i] = operand_of(outer, &nodes[index], i);
        if (i < states)
            state[1 + i] = self->inputs[i];
        if (self->body->roles[i] == SCAN_SEQUENCE)
            self->inputs[i] = swap_rows_and_steps(b, self->inputs[i]);
    }
    for (size_t i = 0; i < self->histories.count; i++) {
        const hlo type = result_type(outer, self->histories.items[i]);
        const int64_t *dims = type.shape.dims;
        histories[i] = hlo_zeros(b, hlo_type(type.element, COH_SHAPE(dims[1], dims[0], dims[2])));
    }
    if (self->body->steps > 0)
        hlo_while(b, &(hlo_loop){has_steps_left, take_step, self}, state,
                  1 + states + (int)self->histories.count);
    outer->values[index] = hlo_concatenate(b, state + 1, states, 1);
    for (size_t i = 0; i < self->histories.count; i++)
        outer->values[self->histories.items[i] - nodes] = swap_rows_and_steps(b, histories[i]);
}

coh_status lower_scan(lowering *outer, int index) {
    const node *nodes = outer->graph->nodes.items;
    scan_loop self = {.inner = *outer, .body = nodes[index].op.body};
    for (int i = index + 1; self.status == COH_OK && i < graph_size(outer->graph); i++)
        if (node_kind(&nodes[i]) == OP_SCAN_HISTORY && nodes[i].inputs[0] == index)
            self.status = LIST_PUSH(self.histories, &nodes[i]);
    self.inner.graph = self.body->graph;
    self.inner.values = scoped_memory(graph_size(self.body->graph), sizeof(hlo));
    self.inputs = scoped_memory(self.body->input_count, sizeof(hlo));
    hlo *state = scoped_memory(1 + scan_state_count(self.body) + self.histories.count, sizeof(hlo));
    if (!self.inner.values || !self.inputs || !state)
        self.status = COH_ERROR_MEMORY;
    if (self.status == COH_OK)
        print_loop(outer, index, &self, state);
    memory_free(self.histories.items);
    return self.status;
}
