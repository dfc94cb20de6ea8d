/* Translates a loop's body into actions. A slice is only a view, and what is the same at each step
 * is spread out to its readers' width before the first. */
#include "backend/cpu/passes/scan_parts.h"

#include "base/error.h"
#include "base/integers.h"

#include <limits.h>

/* What is known of a node of the body. */
typedef struct finding {
    bool is_needed;
    bool changes; /* from step to step */
    scan_view view;
    scan_view spread; /* its latest copy at a reader's width; of width 0 if there is none */
} finding;

typedef struct translator {
    scan_plan *made;
    const plan *whole;
    int loop; /* the node of the outer graph */
    finding *findings;
    coh_status status; /* after a failure, views mean nothing and nothing more is added */
} translator;

static const node *body_node(const translator *t, int index) {
    return &t->made->body->graph->nodes.items[index];
}

static scan_view view_of_area(translator *t, scan_area area, int64_t width, coh_dtype dtype) {
    if (t->status == COH_OK)
        t->status = LIST_PUSH(t->made->areas, area);
    return (scan_view){(int)t->made->areas.count - 1, 0, width, (int64_t)coh_dtype_size(dtype)};
}

static scan_view new_register(translator *t, scan_phase phase, int64_t width, coh_dtype dtype) {
    const bool is_lasting = phase != SCAN_EACH_STEP;
    const int now = (int)t->made->actions[SCAN_EACH_STEP].count;
    const scan_area area = {NONE, .row_stride = width * (int64_t)coh_dtype_size(dtype),
                            .first_action = is_lasting ? -1 : now,
                            .last_action = is_lasting ? INT_MAX : now};
    return view_of_area(t, area, width, dtype);
}

static scan_view view_of_outer(translator *t, int index, scan_role role) {
    const node *n = plan_node(t->whole, index);
    const int64_t width = scan_width(n), bytes = width * (int64_t)coh_dtype_size(n->spec.dtype);
    scan_area area = {index, .row_stride = role == SCAN_SHARED ? 0 : bytes};
    if (role == SCAN_SEQUENCE) {
        area.row_stride *= t->made->body->steps;
        area.step_stride = bytes;
    }
    return view_of_area(t, area, width, n->spec.dtype);
}

static scan_view columns_of(scan_view whole, int64_t first, int64_t width) {
    return (scan_view){whole.area, whole.column + first, width, whole.item};
}

/* Inputs that are left out repeat the first, or else the result. */
static void add_action(translator *t, scan_phase phase, scan_action action) {
    if (t->status != COH_OK)
        return;
    const int now = (int)t->made->actions[SCAN_EACH_STEP].count;
    action.is_dense = true;
    for (int k = -1; k < 3; k++) {
        scan_view *view = k < 0 ? &action.out : &action.in[k];
        if (!view->width)
            *view = k ? action.in[0] : action.out;
        scan_area *area = &t->made->areas.items[view->area];
        action.is_dense &= area->row_stride == view->width * view->item;
        if (phase == SCAN_EACH_STEP && area->last_action < now)
            area->last_action = now;
    }
    t->status = LIST_PUSH(t->made->actions[phase], action);
}

static void add_copy(translator *t, scan_phase phase, scan_view to, scan_view from) {
    add_action(t, phase,
               (scan_action){from.width == to.width ? SCAN_COPY : SCAN_REPEAT, to, .in = {from}});
}

static scan_phase phase_of(const translator *t, int index) {
    return t->findings[index].changes ? SCAN_EACH_STEP : SCAN_BEFORE;
}

/* A node at the width of an elementwise reader. */
static scan_view operand_of(translator *t, int index, int64_t width) {
    finding *known = &t->findings[index];
    if (known->view.width == width && scan_has_rows(t->made->body, index))
        return known->view;
    if (known->spread.width != width) {
        known->spread = new_register(t, phase_of(t, index), width, body_node(t, index)->spec.dtype);
        add_copy(t, phase_of(t, index), known->spread, known->view);
    }
    return known->spread;
}

static void add_map(translator *t, int index, scan_action *action) {
    const elementwise_loops *loops = ISA_PICK(t->whole->set, elementwise);
    const node *n = body_node(t, index);
    const coh_dtype from = body_node(t, n->inputs[n->input_count - 1])->spec.dtype;
    const bool copies = node_kind(n) == OP_CAST || node_kind(n) == OP_BROADCAST;
    action->verb = SCAN_MAP;
    action->map = copies ? loops->cast[from][n->spec.dtype] : loops->of_op[node_kind(n)][from];
    for (int k = 0; k < n->input_count; k++)
        action->in[k] = operand_of(t, n->inputs[k], scan_width(n));
}

static int add_matrix(translator *t, const node *product) {
    const scan_matrix added = {
        plan_node(t->whole, t->loop)->inputs[product->inputs[1]], product->op.transpose_b,
        .kept = {scan_width(body_node(t, product->inputs[0])), scan_width(product), NULL}};
    if (t->status == COH_OK)
        t->status = LIST_PUSH(t->made->matrices, added);
    return (int)t->made->matrices.count - 1;
}

static scan_view translate_op(translator *t, int index) {
    const elementwise_loops *loops = ISA_PICK(t->whole->set, elementwise);
    const node *n = body_node(t, index);
    const op_kind kind = node_kind(n);
    const scan_phase phase = phase_of(t, index);
    scan_action action = {.in = {t->findings[n->inputs[0]].view}};
    if (kind == OP_SLICE)
        return columns_of(action.in[0], n->op.start, scan_width(n));
    if (op_is_elementwise(kind))
        add_map(t, index, &action);
    action.out = new_register(t, phase, scan_width(n), n->spec.dtype);
    if (kind == OP_UNSLICE || kind == OP_CONCATENATE) {
        if (kind == OP_UNSLICE)
            add_action(t, phase, (scan_action){SCAN_ZERO, .out = action.out});
        int64_t column = n->op.start;
        for (int k = 0; k < n->input_count; k++) {
            const scan_view piece = t->findings[n->inputs[k]].view;
            add_copy(t, phase, columns_of(action.out, column, piece.width), piece);
            column += piece.width;
        }
        return action.out;
    }
    if (kind == OP_MATMUL) {
        action.verb = SCAN_MULTIPLY;
        action.matrix = add_matrix(t, n);
    } else if (!op_is_elementwise(kind)) {
        action.verb = SCAN_REDUCE;
        action.reduce = kind == OP_REDUCE_SUM ? loops->row_sum : loops->row_max;
    }
    add_action(t, phase, action);
    return action.out;
}

static scan_view translate_node(translator *t, int index) {
    const scan_body *body = t->made->body;
    const node *n = body_node(t, index);
    finding *own = &t->findings[index];
    if (n->constant)
        return view_of_area(t, (scan_area){NONE, .data = n->constant->data}, 1, n->spec.dtype);
    if (index >= body->input_count) {
        for (int k = 0; k < n->input_count; k++)
            own->changes |= t->findings[n->inputs[k]].changes;
        return translate_op(t, index);
    }
    const scan_role role = body->roles[index];
    const scan_view given = view_of_outer(t, plan_node(t->whole, t->loop)->inputs[index], role);
    own->changes = role == SCAN_STATE || role == SCAN_SEQUENCE;
    if (role != SCAN_STATE)
        return given;
    const scan_view state = new_register(t, SCAN_BEFORE, given.width, COH_FLOAT32);
    add_copy(t, SCAN_BEFORE, state, given);
    return state;
}

/* The next of the loop's histories that anything reads, or NONE. The first follows the loop. */
static int history_after(const translator *t, int outer) {
    do
        outer = t->whole->values[outer].next_history;
    while (outer != NONE && t->whole->values[outer].task == NONE);
    return outer;
}

static void find_needed(const translator *t) {
    const graph *step = t->made->body->graph;
    for (size_t i = 0; i < step->outputs.count; i++)
        t->findings[i].is_needed = t->findings[step->outputs.items[i]].is_needed = true;
    for (int i = history_after(t, t->loop); i != NONE; i = history_after(t, i))
        t->findings[plan_node(t->whole, i)->op.index].is_needed = true;
    for (int i = graph_size(step) - 1; i >= 0; i--)
        for (int k = 0; t->findings[i].is_needed && k < body_node(t, i)->input_count; k++)
            t->findings[body_node(t, i)->inputs[k]].is_needed = true;
}

static void hand_on_states(translator *t) {
    const scan_body *body = t->made->body;
    const int states = scan_state_count(body);
    /* A state that comes straight from a state must be put aside before any is overwritten. */
    for (int i = 0; i < states; i++) {
        scan_view *next = &t->findings[i].spread;
        *next = t->findings[body->graph->outputs.items[i]].view;
        if (next->area <= t->findings[states - 1].view.area) {
            const scan_view aside = new_register(t, SCAN_EACH_STEP, next->width, COH_FLOAT32);
            add_copy(t, SCAN_EACH_STEP, aside, *next);
            *next = aside;
        }
    }
    const scan_view result = view_of_outer(t, t->loop, SCAN_PER_ROW);
    int64_t column = 0;
    for (int i = 0; i < states; i++) {
        const scan_view state = t->findings[i].view;
        add_copy(t, SCAN_EACH_STEP, state, t->findings[i].spread);
        add_copy(t, SCAN_AFTER, columns_of(result, column, state.width), state);
        column += state.width;
    }
}

static bool lives_overlap(const scan_area *a, const scan_area *b) {
    return a->first_action <= b->last_action && b->first_action <= a->last_action;
}

/* Registers of one size take turns, so that a step touches little of the cache. */
static void place_registers(scan_plan *self) {
    scan_area *areas = self->areas.items;
    for (size_t i = 0; i < self->areas.count; i++) {
        if (!scan_is_register(&areas[i]))
            continue;
        bool is_placed = false;
        for (size_t model = 0; model < i && !is_placed; model++) {
            is_placed =
                scan_is_register(&areas[model]) && areas[model].row_stride == areas[i].row_stride;
            areas[i].offset = areas[model].offset;
            for (size_t other = 0; other < i && is_placed; other++)
                is_placed = !scan_is_register(&areas[other]) ||
                            areas[other].offset != areas[i].offset ||
                            !lives_overlap(&areas[other], &areas[i]);
        }
        if (!is_placed) {
            areas[i].offset = self->register_bytes;
            self->register_bytes += round_up(areas[i].row_stride, BULK_ALIGNMENT);
        }
    }
}

static void translate(translator *t) {
    find_needed(t);
    for (int i = 0; i < graph_size(t->made->body->graph); i++) {
        if (!t->findings[i].is_needed)
            continue;
        t->findings[i].view = translate_node(t, i);
        for (int outer = history_after(t, t->loop); outer != NONE; outer = history_after(t, outer))
            if (plan_node(t->whole, outer)->op.index == i)
                add_copy(t, SCAN_EACH_STEP, view_of_outer(t, outer, SCAN_SEQUENCE),
                         t->findings[i].view);
    }
    hand_on_states(t);
    place_registers(t->made);
}

scan_plan *scan_plan_new(const plan *whole, int index) {
    const scan_body *body = plan_node(whole, index)->op.body;
    translator t = {memory_new(1, sizeof(scan_plan)), whole, index,
                    memory_new(body->graph->nodes.count, sizeof(finding)), COH_ERROR_MEMORY};
    if (t.made && t.findings) {
        t.made->body = body;
        t.made->products = ISA_PICK(whole->set, kept_product);
        t.status = COH_OK;
        translate(&t);
    }
    memory_free(t.findings);
    if (t.status == COH_OK)
        return t.made;
    scan_plan_free(t.made);
    return NULL;
}

void scan_plan_free(scan_plan *self) {
    if (!self)
        return;
    for (int phase = 0; phase < SCAN_PHASES; phase++)
        memory_free(self->actions[phase].items);
    memory_free(self->areas.items);
    memory_free(self->matrices.items);
    memory_free(self);
}
