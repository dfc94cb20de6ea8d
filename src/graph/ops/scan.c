#include "graph/ops/scan_parts.h"
#include "graph/tape.h"
#include "graph/trace.h"

static const op_type scan_op = {OP_SCAN, "scan", scan_gradient};
static const op_type history_op = {OP_SCAN_HISTORY, "scan_history", NULL};
/* Only tapes see this one: a history as a function of the loop's inputs. */
static const op_type taped_history_op = {OP_SCAN_HISTORY, "scan_history", scan_gradient};

static void destroy_body(void *body) {
    scan_body *self = body;
    for (size_t i = 0; i < self->derivatives.count; i++)
        scan_derivative_free(self->derivatives.items[i]);
    memory_free(self->derivatives.items);
    memory_free(self->roles);
    graph_free(self->graph);
}

scan_body *scan_body_new(graph *steps, int input_count, int64_t length, bool reverse) {
    scan_body *self = steps ? object_new(sizeof *self, destroy_body) : NULL;
    if (!self) {
        graph_free(steps);
        return NULL;
    }
    self->graph = steps;
    self->input_count = input_count;
    self->steps = length;
    self->reverse = reverse;
    self->roles = memory_new(input_count, sizeof *self->roles);
    if (self->roles)
        return self;
    coh_object_release(self);
    return NULL;
}

/* The op carries this, so that workers notice if their bodies differ. */
static int64_t digest_of(const scan_body *body) {
    return (int64_t)(graph_fingerprint(body->graph) + body->reverse);
}

static const tensor **operands_of(const scan_body *body, const coh_tensor *inputs) {
    const tensor **operands = scoped_memory(body->input_count, sizeof(tensor *));
    for (int i = 0; operands && i < body->input_count; i++)
        if (!(operands[i] = op_operand(inputs[i])))
            return NULL;
    return operands;
}

coh_tensor scan_last_states(scan_body *body, const coh_tensor *inputs) {
    coh_spec result = body->graph->nodes.items[0].spec;
    for (int i = 1; i < scan_state_count(body); i++)
        result.shape.dims[1] += scan_width(&body->graph->nodes.items[i]);
    const op what = {&scan_op, body, .index = SCAN_LAST_STATES, .start = digest_of(body)};
    const tensor **operands = operands_of(body, inputs);
    return operands ? op_apply(&what, &result, operands, body->input_count) : INVALID_TENSOR;
}

coh_tensor scan_history(scan_body *body, const coh_tensor *inputs, int index) {
    if (index < body->input_count && body->roles[index] == SCAN_SEQUENCE)
        return inputs[index];
    coh_spec result = body->graph->nodes.items[index].spec;
    result.shape = shape_insert(&result.shape, 1, body->steps);
    const coh_tensor loop = scan_last_states(body, inputs);
    const tensor *history =
        tensor_get(op_apply_to(&(op){&history_op, .index = index}, &result, &loop, 1));
    const tensor **operands = history ? operands_of(body, inputs) : NULL;
    const bool is_taped = operands && tapes_record(&(op){&taped_history_op, body, .index = index},
                                                   operands, body->input_count, history) == COH_OK;
    return is_taped ? history->handle : INVALID_TENSOR;
}

coh_tensor scan_state_in(const scan_body *body, coh_tensor states, int state) {
    int64_t start = 0;
    for (int i = 0; i < state; i++)
        start += scan_width(&body->graph->nodes.items[i]);
    return coh_slice(states, 1, start, start + scan_width(&body->graph->nodes.items[state]));
}

/* A request under way. */
typedef struct loop {
    const scan_request *request;
    int state_count;
    int64_t steps;
    coh_tensor *inputs;  /* as the caller gave them */
    coh_tensor *in_step; /* as a step sees them */
} loop;

static coh_status read_inputs(loop *self) {
    const scan_request *request = self->request;
    self->steps = -1;
    for (int i = 0; i < request->count; i++) {
        const scan_role role = request->inputs[i].role;
        const tensor *given = op_operand(request->inputs[i].value);
        if (!given)
            return error_pending();
        self->inputs[i] = given->handle;
        const coh_shape *shape = &given->spec.shape;
        if (role == SCAN_SEQUENCE && self->steps < 0 && shape->rank == 3)
            self->steps = shape->dims[1];
        const bool has_rows = shape->rank == (role == SCAN_SEQUENCE ? 3 : 2) &&
                              shape->dims[0] == coh_dim(self->inputs[0], 0) &&
                              shape_batch_axes(shape) <= 1 && shape->dims[shape->rank - 1] > 0;
        const bool fits = role == SCAN_SHARED     ? shape->rank <= 2 && !shape_batch_axes(shape)
                          : role == SCAN_SEQUENCE ? has_rows && shape->dims[1] == self->steps
                          : role == SCAN_STATE    ? has_rows && i == self->state_count++ &&
                                                     given->spec.dtype == COH_FLOAT32
                                               : has_rows;
        if (!fits)
            return coh_fail(COH_ERROR_SHAPE, "a loop over steps cannot take %s as its input %d",
                            describe_spec(&given->spec).text, i);
    }
    if (!self->state_count || self->steps < 1)
        return coh_fail(COH_ERROR_SHAPE,
                        "a loop needs a state and a sequence of at least one step");
    return COH_OK;
}

static coh_tensor take_step(const loop *self, coh_tensor *states) {
    const error_mark mark = error_mark_now();
    const coh_tensor output = self->request->step(self->in_step, states, self->request->user);
    for (int i = 0; i < self->state_count && error_since(mark) == COH_OK; i++) {
        const coh_spec before = spec_of(self->in_step[i]), after = spec_of(states[i]);
        if (!spec_equal(&before, &after))
            coh_fail(COH_ERROR_SHAPE, "a step turns a state of %s into %s",
                     describe_spec(&before).text, describe_spec(&after).text);
    }
    if (error_since(mark) == COH_OK && coh_rank(output) != 2)
        coh_fail(COH_ERROR_SHAPE, "a step's output needs two axes");
    return error_since(mark) == COH_OK ? output : INVALID_TENSOR;
}

static coh_status run_steps(const loop *self, coh_tensor *states, coh_tensor *each) {
    const scan_request *request = self->request;
    for (int64_t done = 0; done < self->steps; done++) {
        const int64_t at = request->reverse ? self->steps - 1 - done : done;
        for (int i = 0; i < request->count; i++) {
            self->in_step[i] = done && i < self->state_count ? states[i] : self->inputs[i];
            if (request->inputs[i].role == SCAN_SEQUENCE)
                self->in_step[i] = coh_squeeze(coh_slice(self->inputs[i], 1, at, at + 1), 1);
        }
        each[at] = take_step(self, states);
        if (!each[at].id)
            return error_pending();
    }
    return COH_OK;
}

static coh_status run_eagerly(const loop *self, coh_tensor *states, coh_tensor *outputs) {
    coh_tensor *each = scoped_tensors(self->steps);
    if (each && run_steps(self, states, each) == COH_OK)
        *outputs = coh_stack(each, (int)self->steps, 1);
    return outputs->id ? COH_OK : error_pending();
}

static bool works_along_rows(const scan_body *body, int index) {
    const node *nodes = body->graph->nodes.items, *n = &nodes[index];
    const op_kind kind = node_kind(n);
    const bool has_rows = scan_has_rows(body, index);
    if (has_rows ? n->spec.shape.dims[0] != nodes[0].spec.shape.dims[0] : n->spec.shape.rank != 0)
        return false;
    for (int k = 0; k < n->input_count; k++) {
        const int input = n->inputs[k];
        const bool is_shared = input < body->input_count && !scan_has_rows(body, input);
        const bool is_matrix = is_shared && nodes[input].spec.shape.rank == 2;
        if (is_matrix != (kind == OP_MATMUL && k == 1) || (is_shared && !has_rows))
            return false;
    }
    switch (kind) {
    case OP_CONSTANT:
        return !has_rows;
    case OP_MATMUL:
        return !n->op.transpose_a;
    case OP_SLICE:
    case OP_UNSLICE:
        return n->op.axis == 1 && n->op.step == 1;
    case OP_CONCATENATE:
        return n->op.axis == 1;
    case OP_REDUCE_SUM:
    case OP_REDUCE_MAX:
        return n->op.axis == 1 && n->spec.dtype == COH_FLOAT32;
    default:
        return op_is_elementwise(kind);
    }
}

static coh_status check_body(const scan_body *body) {
    for (int i = body->input_count; i < graph_size(body->graph); i++)
        if (!works_along_rows(body, i))
            return coh_fail(COH_ERROR_UNSUPPORTED,
                            "not supported in a recurrent step: %s that gives %s",
                            body->graph->nodes.items[i].op.type->name,
                            describe_spec(&body->graph->nodes.items[i].spec).text);
    return COH_OK;
}

/* Its outputs are the next states, the step's output and the inputs, which are thereby all kept. */
static graph *record_step(const loop *self, trace *open, coh_tensor *states, int *kept) {
    const scan_request *request = self->request;
    for (int i = 0; i < request->count; i++) {
        coh_spec spec = spec_of(self->inputs[i]);
        if (request->inputs[i].role == SCAN_SEQUENCE)
            spec.shape = shape_remove(&spec.shape, 1);
        self->in_step[i] = trace_input(open, i, &spec, false);
        if (!self->in_step[i].id)
            return NULL;
        kept[self->state_count + 1 + i] = i;
    }
    const coh_tensor output = take_step(self, states);
    for (int i = 0; i <= self->state_count; i++) {
        const coh_tensor result = output.id && i < self->state_count ? states[i] : output;
        kept[i] = graph_add_value(open->graph, op_operand(result));
        if (kept[i] < 0)
            return NULL;
    }
    return graph_prune(open->graph, kept, self->state_count + 1 + request->count, false);
}

static coh_status add_to_trace(const loop *self, coh_tensor *states, coh_tensor *outputs) {
    const scan_request *request = self->request;
    int *kept = scoped_memory((size_t)self->state_count + 1 + request->count, sizeof *kept);
    graph *steps = NULL;
    trace inner;
    if (kept && trace_open(&inner, &solo_replica_group) == COH_OK) {
        steps = record_step(self, &inner, states, kept);
        trace_close(&inner);
    }
    scan_body *body =
        scope_adopt(scan_body_new(steps, request->count, self->steps, request->reverse));
    if (!body)
        return error_pending();
    const int output = body->graph->outputs.items[self->state_count];
    body->graph->outputs.count = self->state_count;
    for (int i = 0; i < request->count; i++)
        body->roles[i] = request->inputs[i].role;
    TRY(check_body(body));

    const error_mark mark = error_mark_now();
    const coh_tensor last = scan_last_states(body, self->inputs);
    for (int i = 0; i < self->state_count; i++)
        states[i] = scan_state_in(body, last, i);
    *outputs = scan_history(body, self->inputs, output);
    return error_since(mark);
}

coh_status scan(const scan_request *request, coh_tensor *states, coh_tensor *outputs) {
    *outputs = INVALID_TENSOR;
    coh_tensor *room = scoped_tensors(2 * (size_t)request->count);
    if (!room)
        return COH_ERROR_MEMORY;
    loop self = {request, .inputs = room, .in_step = room + request->count};
    TRY(read_inputs(&self));
    return (trace_current() ? add_to_trace : run_eagerly)(&self, states, outputs);
}
