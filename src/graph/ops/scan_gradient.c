/* A loop's gradient is another loop, which runs the other way and reads the histories that it
 * needs. It carries only the states' gradients. That of a shared input is formed afterwards from
 * the histories, so a weight gets one tall product in place of a thin one at each step. */
#include "graph/ops/scan_parts.h"
#include "graph/trace.h"

void scan_derivative_free(scan_derivative *self) {
    if (!self)
        return;
    coh_object_release(self->body);
    memory_free(self->origins);
    memory_free(self->adjoints);
    memory_free(self);
}

static const node *node_of(const scan_body *body, int index) {
    return &body->graph->nodes.items[index];
}

static void add_to(coh_tensor *total, coh_tensor part) {
    *total = total->id ? coh_add(*total, part) : part;
}

/* Computes the scalars of the body anew in the open trace. */
static void repeat_scalars(const scan_body *body, coh_tensor *values) {
    for (int i = body->input_count; i < graph_size(body->graph); i++) {
        const node *n = node_of(body, i);
        if (scan_has_rows(body, i))
            continue;
        coh_tensor inputs[3] = {INVALID_TENSOR};
        for (int k = 0; k < n->input_count; k++)
            inputs[k] = values[n->inputs[k]];
        values[i] = n->constant ? tensor_handle(tensor_over(TENSOR_PLAIN, &n->spec, n->constant))
                                : op_apply_to(&n->op, &n->spec, inputs, n->input_count);
    }
}

/* The gradient for one input of a node, given the values of all nodes. */
static coh_tensor pass_back(const scan_body *body, const coh_tensor *values, int index, int input,
                            coh_tensor upstream) {
    const node *n = node_of(body, index);
    const op_record record = {n->op, scoped_tensors(n->input_count), n->input_count,
                              .result = values[index]};
    if (!record.inputs)
        return INVALID_TENSOR;
    for (int k = 0; k < n->input_count; k++)
        record.inputs[k] = values[n->inputs[k]];
    return n->op.type->gradient(&record, input, upstream);
}

/* The tracing of a backward step. Each array has a place for each forward node. */
typedef struct sweep {
    const scan_body *forward;
    coh_tensor *values, *adjoints, *pieces;
} sweep;

/* Slices that cut a value into consecutive parts, such as gates, have their gradients joined. */
static void gather_slices(const sweep *self, int whole) {
    const scan_body *body = self->forward;
    int count = 0;
    int64_t covered = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (int i = whole + 1; i < graph_size(body->graph); i++) {
            const node *n = node_of(body, i);
            if (node_kind(n) != OP_SLICE || n->inputs[0] != whole || !self->adjoints[i].id)
                continue;
            if (pass == 1) {
                add_to(&self->adjoints[whole],
                       pass_back(body, self->values, i, 0, self->adjoints[i]));
            } else {
                covered = covered == n->op.start ? covered + scan_width(n) : -1;
                self->pieces[count++] = self->adjoints[i];
            }
        }
        if (covered == scan_width(node_of(body, whole))) {
            add_to(&self->adjoints[whole], coh_concatenate(self->pieces, count, 1));
            return;
        }
    }
}

static void sweep_back(const sweep *self) {
    const scan_body *body = self->forward;
    for (int i = graph_size(body->graph) - 1; i >= 0; i--) {
        const node *n = node_of(body, i);
        gather_slices(self, i);
        if (!self->adjoints[i].id || !n->op.type->gradient || node_kind(n) == OP_SLICE)
            continue;
        for (int k = 0; k < n->input_count; k++) {
            const node *input = node_of(body, n->inputs[k]);
            if (!scan_has_rows(body, n->inputs[k]) || !dtype_is_float(input->spec.dtype))
                continue;
            coh_tensor part = pass_back(body, self->values, i, k, self->adjoints[i]);
            if (part.id && coh_dim(part, 1) != scan_width(input))
                part = coh_sum(part, COH_KEPT_AXES(1));
            add_to(&self->adjoints[n->inputs[k]], part);
        }
    }
}

/* An input's number says at first what it is: a state, the seed's gradient, or a forward node. */
static void trace_step(const sweep *self, trace *open, int seed) {
    const scan_body *body = self->forward;
    const int states = scan_state_count(body);
    for (int i = 0; i < states; i++)
        self->pieces[i] = trace_input(open, i, &node_of(body, i)->spec, false);
    if (seed != SCAN_LAST_STATES)
        self->adjoints[seed] = trace_input(open, states, &node_of(body, seed)->spec, false);
    for (int i = 0; i < graph_size(body->graph); i++)
        if (i < body->input_count || scan_has_rows(body, i))
            self->values[i] = trace_input(open, states + 1 + i, &node_of(body, i)->spec, false);
    repeat_scalars(body, self->values);
    for (int i = 0; i < states; i++)
        add_to(&self->adjoints[body->graph->outputs.items[i]], self->pieces[i]);
    sweep_back(self);
    for (int i = 0; i < states; i++)
        if (!self->adjoints[i].id)
            self->adjoints[i] = coh_zeros_like(self->values[i]);
}

/* The backward step, with the gradient of each forward node that has one as an output. The states'
 * come first, and `adjoints` tells where each is among them. */
static graph *record_step(const scan_body *forward, scan_derivative *made) {
    const size_t count = forward->graph->nodes.count;
    const error_mark mark = error_mark_now();
    coh_tensor *room = scoped_tensors(3 * count);
    int *kept = scoped_memory(count, sizeof *kept), kept_count = 0;
    graph *step = NULL;
    trace inner;
    if (room && kept && trace_open(&inner, &solo_replica_group) == COH_OK) {
        const sweep self = {forward, room, room + count, room + 2 * count};
        trace_step(&self, &inner, made->seed);
        for (size_t i = 0; i < count; i++) {
            made->adjoints[i] = self.adjoints[i].id ? kept_count : SCAN_NO_NODE;
            if (self.adjoints[i].id)
                kept[kept_count++] = graph_add_value(inner.graph, op_operand(self.adjoints[i]));
        }
        if (error_since(mark) == COH_OK)
            step = graph_prune(inner.graph, kept, kept_count, false);
        trace_close(&inner);
    }
    return step;
}

static coh_status derive(const scan_body *forward, scan_derivative *made) {
    made->adjoints = memory_new(forward->graph->nodes.count, sizeof(int));
    graph *step = made->adjoints ? record_step(forward, made) : NULL;
    int count = 0;
    while (step && count < graph_size(step) && node_kind(&step->nodes.items[count]) == OP_INPUT)
        count++;
    made->body = scan_body_new(step, count, forward->steps, !forward->reverse);
    made->origins = memory_new(count, sizeof(int));
    if (!step || !made->body || !made->origins)
        return error_pending();

    const int states = scan_state_count(forward);
    for (int i = 0; i < graph_size(forward->graph); i++)
        if (made->adjoints[i] != SCAN_NO_NODE)
            made->adjoints[i] = step->outputs.items[made->adjoints[i]];
    step->outputs.count = states;
    for (int i = 0; i < count; i++) {
        const int source = step->nodes.items[i].op.index - states - 1;
        const bool is_given = source >= states && source < forward->input_count;
        made->origins[i] = source < 0 ? SCAN_NO_NODE : source;
        made->body->roles[i] = i < states ? SCAN_STATE
                               : is_given ? forward->roles[source]
                                          : SCAN_SEQUENCE;
        step->nodes.items[i].op.index = i;
    }
    return COH_OK;
}

/* Kept with the body, so that the gradients of all inputs come from one node. */
static const scan_derivative *derivative_of(scan_body *body, int seed) {
    for (size_t i = 0; i < body->derivatives.count; i++)
        if (body->derivatives.items[i]->seed == seed)
            return body->derivatives.items[i];
    scan_derivative *made = memory_new(1, sizeof *made);
    if (made)
        made->seed = seed;
    if (made && derive(body, made) == COH_OK && LIST_PUSH(body->derivatives, made) == COH_OK)
        return made;
    scan_derivative_free(made);
    return NULL;
}

/* One backward loop in the open trace. */
typedef struct backward {
    const op_record *applied;
    const scan_derivative *derivative;
    coh_tensor *inputs;
} backward;

static void find_inputs(const backward *self, coh_tensor upstream) {
    scan_body *forward = self->applied->op.body;
    const scan_derivative *derivative = self->derivative;
    for (int i = 0; i < derivative->body->input_count; i++) {
        const int source = derivative->origins[i];
        const scan_role role = derivative->body->roles[i];
        if (role == SCAN_STATE)
            self->inputs[i] = derivative->seed == SCAN_LAST_STATES
                                  ? scan_state_in(forward, upstream, i)
                                  : coh_zeros_like(self->applied->inputs[i]);
        else if (source == SCAN_NO_NODE)
            self->inputs[i] = upstream;
        else
            self->inputs[i] = role == SCAN_SEQUENCE
                                  ? scan_history(forward, self->applied->inputs, source)
                                  : self->applied->inputs[source];
    }
}

static coh_tensor gradient_history(const backward *self, int forward_node) {
    return scan_history(self->derivative->body, self->inputs,
                        self->derivative->adjoints[forward_node]);
}

static coh_tensor steps_as_rows(coh_tensor history) {
    const coh_shape shape = coh_shape_of(history);
    return coh_reshape(history, COH_SHAPE(shape.dims[0] * shape.dims[1], shape.dims[2]));
}

/* Each reader's own gradient rule, applied to all steps at once. */
static coh_tensor shared_gradient(const backward *self, int input, coh_tensor *values) {
    scan_body *body = self->applied->op.body;
    const coh_tensor *given = self->applied->inputs;
    for (int i = 0; i < graph_size(body->graph); i++)
        if (scan_has_rows(body, i))
            values[i] = steps_as_rows(scan_history(body, given, i));
        else if (i < body->input_count)
            values[i] = given[i];
    repeat_scalars(body, values);
    coh_tensor total = INVALID_TENSOR;
    for (int i = body->input_count; i < graph_size(body->graph); i++) {
        const node *n = node_of(body, i);
        if (self->derivative->adjoints[i] == SCAN_NO_NODE || !n->op.type->gradient)
            continue;
        for (int k = 0; k < n->input_count; k++) {
            if (n->inputs[k] != input)
                continue;
            coh_tensor part =
                pass_back(body, values, i, k, steps_as_rows(gradient_history(self, i)));
            if (node_kind(n) != OP_MATMUL)
                part = coh_reshape(
                    coh_sum(part, coh_size(given[input]) == 1 ? COH_ALL_AXES : COH_AXES(0)),
                    coh_shape_of(given[input]));
            add_to(&total, part);
        }
    }
    return total.id ? total : coh_zeros_like(given[input]);
}

static coh_tensor gradient_for(const backward *self, int input) {
    const scan_body *forward = self->applied->op.body;
    const scan_role role = forward->roles[input];
    if (role == SCAN_STATE)
        return scan_state_in(forward, scan_last_states(self->derivative->body, self->inputs),
                             input);
    if (role == SCAN_SHARED) {
        coh_tensor *values = scoped_tensors(forward->graph->nodes.count);
        return values ? shared_gradient(self, input, values) : INVALID_TENSOR;
    }
    if (self->derivative->adjoints[input] == SCAN_NO_NODE)
        return coh_zeros_like(self->applied->inputs[input]);
    const coh_tensor history = gradient_history(self, input);
    return role == SCAN_SEQUENCE ? history : coh_sum(history, COH_AXES(1));
}

coh_tensor scan_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const error_mark mark = error_mark_now();
    backward self = {applied, derivative_of(applied->op.body, applied->op.index), NULL};
    if (self.derivative)
        self.inputs = scoped_tensors(self.derivative->body->input_count);
    if (!self.inputs)
        return INVALID_TENSOR;
    find_inputs(&self, upstream);
    const coh_tensor result = gradient_for(&self, input);
    return error_since(mark) == COH_OK ? result : INVALID_TENSOR;
}
