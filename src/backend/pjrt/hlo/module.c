#include "backend/pjrt/hlo/module.h"

#include "backend/pjrt/embedding_shards.h"
#include "backend/pjrt/hlo/lowering.h"
#include "graph/embedding.h"
#include "graph/passes/shard.h"

#include <string.h>

typedef struct printer {
    const module_request *request;
    module *result;
    builder text;
    lowering ops;
    bool inlines_scalars;
    coh_status status;
    hlo *sums;            /* of each bundle */
    hlo facts;            /* of all steps */
    hlo step;             /* the number of this one */
    hlo failed;           /* on any replica */
    hlo first_not_finite; /* the node of such a variable on this replica, or NO_FAILURE */
    LIST(int) assigned;
    /* Within a loop of steps, the replicas shard the optimizer's work and slots. They all-gather
     * the weights at each step, and the slots when the loop ends. */
    sharding *sharding;
    hlo *shards; /* this replica's, of each node */
} printer;

static const node *node_at(const printer *self, int index) {
    return &self->request->graph->nodes.items[index];
}

static void add_port(printer *self, port_list *list, port where, hlo type) {
    self->text.failed |=
        LIST_PUSH(list->ports, where) != COH_OK ||
        LIST_PUSH(list->specs, (coh_spec){(coh_dtype)type.element, type.shape}) != COH_OK;
}

static hlo add_argument(printer *self, port_kind kind, int index, hlo type) {
    add_port(self, &self->result->arguments, (port){kind, index}, type);
    return hlo_add_parameter(&self->text, type);
}

static void add_result(printer *self, port_kind kind, int index, hlo value) {
    add_port(self, &self->result->results, (port){kind, index}, value);
    hlo_add_result(&self->text, value);
}

static hlo this_step_of(printer *self, hlo stacked, coh_shape shape) {
    if (self->request->steps > 1)
        stacked = hlo_dynamic_slice(&self->text, stacked, 0, self->step, 1);
    return hlo_reshape(&self->text, stacked, shape);
}

static int axis_of_shards(const printer *self, int index) {
    return shard_axis(&node_at(self, index)->spec.shape, self->request->replicas);
}

static hlo gather(printer *self, int index, hlo shard) {
    return hlo_all_gather(&self->text, shard, axis_of_shards(self, index), self->request->replicas);
}

static hlo own_shard(printer *self, int index, hlo whole) {
    builder *b = &self->text;
    const int axis = axis_of_shards(self, index);
    const int64_t length = whole.shape.dims[axis] / self->request->replicas;
    const hlo replica = hlo_item(b, hlo_flatten(b, self->facts), FACT_REPLICA);
    return hlo_dynamic_slice(b, whole, axis, hlo_with(b, "multiply", replica, length), length);
}

/* A leaf, or a value from an earlier program, becomes an argument when it is first read. */
static hlo value_of(printer *self, int index) {
    const node *n = node_at(self, index);
    const op_kind kind = node_kind(n);
    const hlo type = result_type(&self->ops, n);
    hlo *value = &self->ops.values[index];
    if (value->number)
        return *value;
    if (self->sharding[index].is_sharded && self->shards[index].number) {
        *value = gather(self, index, self->shards[index]);
    } else if (shape_count(&type.shape) == 0) {
        *value = hlo_zeros(&self->text, type);
    } else if (kind == OP_INPUT) {
        const coh_spec all = module_input_spec(n, self->request->capacity, self->request->steps);
        const hlo stacked = add_argument(self, PORT_INPUT, index, type_with_capacity(&all, 0));
        *value = this_step_of(self, stacked, type.shape);
    } else if (kind == OP_CONSTANT && self->inlines_scalars && shape_count(&type.shape) == 1) {
        lower_node(&self->ops, index);
    } else {
        const port_kind leaf = kind == OP_VARIABLE ? PORT_VARIABLE : PORT_CONSTANT;
        *value = add_argument(self, op_is_leaf(kind) ? leaf : PORT_VALUE, index, type);
    }
    return *value;
}

/* A single element is in every shard. */
static hlo shard_of(printer *self, int index) {
    hlo *shard = &self->shards[index];
    if (!shard->number) {
        const hlo whole = value_of(self, index);
        *shard = shape_count(&whole.shape) == 1 ? whole : own_shard(self, index, whole);
    }
    return *shard;
}

/* Where a node's value is kept, in the form in which it is computed. */
static hlo *place_of(printer *self, int index) {
    return self->sharding[index].is_sharded ? &self->shards[index] : &self->ops.values[index];
}

/* The value of a node in the form in which `other` is kept. */
static hlo value_like(printer *self, int index, int other) {
    return self->sharding[other].is_sharded ? shard_of(self, index) : value_of(self, index);
}

static hlo compute_shard(printer *self, int index) {
    const node *n = node_at(self, index);
    if (node_kind(n) == OP_ALL_REDUCE)
        return self->sums[self->request->phases->nodes[index].place.bundle];
    for (int i = 0; i < n->input_count; i++)
        shard_of(self, n->inputs[i]);
    lowering on_shards = self->ops;
    on_shards.values = self->shards;
    coh_shape shape = n->spec.shape;
    shape.dims[axis_of_shards(self, index)] /= self->request->replicas;
    return lower_elementwise_part(&on_shards, n, shape);
}

static hlo part_of_sum(printer *self, bundle_place place, coh_shape shape) {
    hlo sum = self->sums[place.bundle];
    if (self->request->phases->bundles.items[place.bundle].is_shared)
        sum = hlo_slice(&self->text, sum, 0, place.offset, shape_count(&shape), 1);
    return hlo_reshape(&self->text, sum, shape);
}

static void print_node(printer *self, int index) {
    const node *n = node_at(self, index);
    const bundle_place place = self->request->phases->nodes[index].place;
    if (self->sharding[index].is_sharded) {
        self->shards[index] = compute_shard(self, index);
        return;
    }
    if (node_kind(n) == OP_ALL_REDUCE) {
        self->ops.values[index] =
            place.bundle < 0 ? value_of(self, index) : part_of_sum(self, place, n->spec.shape);
        return;
    }
    const int inputs = n->input_count - (node_kind(n) == OP_CHECK); /* the host has the message */
    for (int i = 0; i < inputs; i++)
        value_of(self, n->inputs[i]);
    if (self->status == COH_OK)
        self->status = lower_node(&self->ops, index);
}

static bool is_due(const printer *self, int index, int phase) {
    return self->request->phases->nodes[index].phase == phase &&
           !op_is_leaf(node_kind(node_at(self, index)));
}

/* The bundle's values of this replica, in one array. */
static hlo pack(printer *self, int which) {
    builder *b = &self->text;
    const phases *plan = self->request->phases;
    LIST(hlo) parts = {0};
    for (int i = 0; i < graph_size(self->request->graph); i++) {
        if (plan->nodes[i].place.bundle != which)
            continue;
        const hlo part = value_of(self, node_at(self, i)->inputs[0]);
        if (!plan->bundles.items[which].is_shared)
            return part;
        b->failed |= LIST_PUSH(parts, hlo_flatten(b, part)) != COH_OK;
    }
    if (plan->verdict.bundle == which) {
        const hlo failures = hlo_convert(b, has_failed_here(&self->ops), HLO_F32);
        b->failed |= LIST_PUSH(parts, hlo_flatten(b, failures)) != COH_OK;
    }
    const hlo packed = parts.count ? hlo_concatenate(b, parts.items, (int)parts.count, 0)
                                   : hlo_scalar_type(HLO_F32);
    memory_free(parts.items);
    return packed;
}

static hlo sum_bundle(printer *self, int which) {
    const int replicas = self->request->replicas;
    const hlo own = pack(self, which);
    for (int i = 0; i < graph_size(self->request->graph); i++)
        if (self->sharding[i].is_sharded && self->request->phases->nodes[i].place.bundle == which)
            return hlo_reduce_scatter(&self->text, own, axis_of_shards(self, i), replicas);
    return replicas > 1 ? hlo_all_reduce(&self->text, own) : own;
}

/* All but the last phase. */
static void print_phase(printer *self, int phase) {
    const phases *plan = self->request->phases;
    for (int i = 0; i < graph_size(self->request->graph); i++)
        if (is_due(self, i, phase))
            print_node(self, i);
    for (size_t i = 0; i < plan->bundles.count; i++)
        if (plan->bundles.items[i].phase == phase + 1)
            self->sums[i] = sum_bundle(self, (int)i);
}

static void reach_verdict(printer *self) {
    builder *b = &self->text;
    const phases *plan = self->request->phases;
    self->failed = hlo_binary(b, "or", self->failed, has_failed_here(&self->ops));
    if (plan->verdict.bundle >= 0 &&
        plan->bundles.items[plan->verdict.bundle].phase < self->request->end_phase &&
        self->sums[plan->verdict.bundle].number) {
        const hlo failures = part_of_sum(self, plan->verdict, COH_SCALAR_SHAPE);
        self->failed = hlo_binary(b, "or", self->failed, hlo_compare_with(b, "NE", failures, 0));
    }
    /* Or XLA repeats all checks in the kernel of each variable. */
    self->failed = hlo_unary(b, "optimization_barrier", self->failed);
}

static hlo unless_failed(printer *self, hlo old, hlo next) {
    return self->request->phases->can_fail ? hlo_select(&self->text, self->failed, old, next)
                                           : next;
}

/* Later nodes read the variable's new value rather than the node's, which differ only when nobody
 * wants their results. So a weight's update needs nothing of its slots' old values, and those can
 * be overwritten at once. */
static void assign_from(printer *self, int index, hlo *variables) {
    for (size_t i = 0; i < self->assigned.count; i++) {
        const int variable = self->assigned.items[i];
        if (node_at(self, variable)->assigned != index)
            continue;
        hlo *next = place_of(self, index);
        *next = unless_failed(self, value_like(self, variable, index), *next);
        if (self->request->stores_updates)
            *next = hlo_unary(&self->text, "optimization_barrier", *next);
        variables[i] = value_like(self, index, variable);
        return;
    }
}

static void watch(printer *self, int variable, hlo stored) {
    builder *b = &self->text;
    if (!node_at(self, variable)->must_stay_finite)
        return;
    const hlo each =
        hlo_op(b, "is_finite", hlo_type(HLO_BOOL, stored.shape), &stored, 1, HLO_NO_ATTRIBUTES);
    const hlo all = hlo_reduce(b, "and", each, hlo_integer(b, HLO_BOOL, 1), 0, each.shape.rank);
    const hlo verdict =
        hlo_select(b, all, hlo_integer(b, HLO_I32, NO_FAILURE), hlo_integer(b, HLO_I32, variable));
    self->first_not_finite = hlo_binary(b, "minimum", self->first_not_finite, verdict);
}

/* See graph/finite.h. Replicas can differ only where each has a shard of a variable. */
static void fail_unless_finite(printer *self) {
    builder *b = &self->text;
    const hlo first = hlo_convert(b, self->first_not_finite, HLO_I64);
    hlo *reported = &self->ops.failure[REPORT_NODE];
    *reported = hlo_select(b, self->failed, *reported, first);
    hlo is_bad = hlo_compare_with(b, "NE", first, NO_FAILURE);
    bool has_shards = false;
    for (size_t i = 0; i < self->assigned.count; i++)
        has_shards |= self->sharding[self->assigned.items[i]].is_sharded ||
                      is_sharded_by_row(node_at(self, self->assigned.items[i]));
    if (has_shards)
        is_bad = hlo_compare_with(b, "NE", hlo_all_reduce(b, hlo_convert(b, is_bad, HLO_F32)), 0);
    self->failed = hlo_binary(b, "or", self->failed, is_bad);
}

static void update_rows(printer *self, const node *n, hlo *variables) {
    hlo arrays[EMBEDDING_MOST_VARIABLES] = {0}, changed[EMBEDDING_MOST_VARIABLES] = {0};
    for (int k = 0; k < n->input_count; k++) {
        if (k < embedding_operands(n))
            arrays[k] = value_of(self, n->inputs[k]);
        else if (k != embedding_operands(n) + UPDATE_RULE) /* that is written into the text */
            value_of(self, n->inputs[k]);
    }
    lower_row_update(&self->ops, n, self->failed, arrays, changed);
    for (int k = 0; k < embedding_operands(n); k++)
        watch(self, n->inputs[k], changed[k]);
    for (size_t i = 0; i < self->assigned.count; i++)
        for (int k = 0; k < embedding_operands(n); k++)
            if (self->assigned.items[i] == n->inputs[k])
                variables[i] = arrays[k];
}

/* The checks come first, so that the rest knows the verdict. */
static void print_last_phase(printer *self, hlo *variables) {
    const phases *plan = self->request->phases;
    const int size = graph_size(self->request->graph), phase = plan->count - 1;
    for (int i = 0; i < size; i++)
        if (is_due(self, i, phase) && plan->nodes[i].is_checked)
            print_node(self, i);
    reach_verdict(self);
    self->first_not_finite = hlo_integer(&self->text, HLO_I32, NO_FAILURE);
    for (int i = 0; i < size; i++) {
        if (node_at(self, i)->is_effect) {
            update_rows(self, node_at(self, i), variables);
        } else if (is_due(self, i, phase) && !plan->nodes[i].is_checked) {
            print_node(self, i);
            assign_from(self, i, variables);
        }
    }
    for (size_t i = 0; i < self->assigned.count; i++) {
        const int variable = self->assigned.items[i];
        if (variables[i].number == place_of(self, variable)->number)
            variables[i] = unless_failed(
                self, variables[i], value_like(self, node_at(self, variable)->assigned, variable));
        if (graph_assigns(self->request->graph, variable))
            watch(self, variable, variables[i]);
    }
    if (plan->can_fail)
        fail_unless_finite(self);
}

/* What passes from step to step: these, the failure, the assigned variables and the outputs. */
enum { STATE_STEP, STATE_FAILED, STATE_FAILURE, STATE_VARIABLES = STATE_FAILURE + FAILURE_PARTS };

static void take_step(void *user, hlo *state) {
    printer *self = user;
    builder *b = &self->text;
    const graph *source = self->request->graph;
    hlo *variables = state + STATE_VARIABLES, *outputs = variables + self->assigned.count;
    self->step = state[STATE_STEP];
    self->failed = state[STATE_FAILED];
    memcpy(self->ops.failure, state + STATE_FAILURE, sizeof self->ops.failure);
    for (size_t i = 0; i < self->assigned.count; i++) {
        self->ops.values[self->assigned.items[i]] = (hlo){0};
        *place_of(self, self->assigned.items[i]) = variables[i];
    }
    if (self->facts.number)
        self->ops.facts = this_step_of(self, self->facts, COH_SHAPE(FACT_COUNT));

    const int end = self->request->end_phase;
    const bool is_last = end == self->request->phases->count;
    for (int phase = self->request->first_phase; phase < end - is_last; phase++)
        print_phase(self, phase);
    if (is_last)
        print_last_phase(self, variables);
    else
        reach_verdict(self);

    for (size_t i = 0; is_last && i < source->outputs.count; i++)
        outputs[i] = value_of(self, source->outputs.items[i]);
    memcpy(state + STATE_FAILURE, self->ops.failure, sizeof self->ops.failure);
    state[STATE_FAILED] = self->failed;
    state[STATE_STEP] = hlo_select(b, self->failed, self->step, hlo_with(b, "add", self->step, 1));
}

static hlo has_steps_left(void *user, const hlo *state) {
    printer *self = user;
    builder *b = &self->text;
    const hlo steps = hlo_item(b, hlo_flatten(b, self->facts), FACT_STEPS);
    const hlo has_more = hlo_compare(b, "LT", state[STATE_STEP], steps);
    return hlo_binary(b, "and", has_more, hlo_unary(b, "not", state[STATE_FAILED]));
}

static void take_steps(printer *self, hlo *state, int count) {
    hlo *variables = state + STATE_VARIABLES;
    for (size_t i = 0; i < self->assigned.count; i++)
        if (self->sharding[self->assigned.items[i]].is_sharded)
            variables[i] = own_shard(self, self->assigned.items[i], variables[i]);
    hlo_while(&self->text, &(hlo_loop){has_steps_left, take_step, self}, state, count);
    for (size_t i = 0; i < self->assigned.count; i++)
        if (self->sharding[self->assigned.items[i]].is_sharded)
            variables[i] = gather(self, self->assigned.items[i], variables[i]);
}

static hlo bundle_type(const printer *self, int which) {
    const phases *plan = self->request->phases;
    const bundle *all = &plan->bundles.items[which];
    for (int i = 0; !all->is_shared && i < graph_size(self->request->graph); i++)
        if (plan->nodes[i].place.bundle == which)
            return result_type(&self->ops, node_at(self, i));
    return hlo_type((hlo_element)all->dtype, COH_SHAPE(all->count));
}

/* The variables come first among both the arguments and the results. */
static void add_arguments(printer *self, hlo *state) {
    builder *b = &self->text;
    const module_request *request = self->request;
    const phases *plan = request->phases;
    hlo *variables = state + STATE_VARIABLES, *outputs = variables + self->assigned.count;
    for (size_t i = 0; i < self->assigned.count; i++) {
        variables[i] = value_of(self, self->assigned.items[i]);
        if (!b->failed)
            b->parameters.items[i].reused_by = (int)i;
    }
    for (size_t i = 0; request->steps > 1 && i < request->graph->outputs.count; i++)
        outputs[i] =
            hlo_zeros(b, result_type(&self->ops, node_at(self, request->graph->outputs.items[i])));
    if (plan->needs_facts || request->steps > 1)
        self->facts = add_argument(self, PORT_FACTS, 0,
                                   hlo_type(HLO_I64, COH_SHAPE(request->steps, FACT_COUNT)));
    for (size_t i = 0; i < plan->bundles.count; i++)
        if (plan->bundles.items[i].phase == request->first_phase)
            self->sums[i] = add_argument(self, PORT_BUNDLE, (int)i, bundle_type(self, (int)i));

    state[STATE_STEP] = hlo_integer(b, HLO_I64, 0);
    state[STATE_FAILED] = hlo_integer(b, HLO_BOOL, 0);
    for (int i = 0; i < FAILURE_PARTS; i++)
        state[STATE_FAILURE + i] = hlo_integer(b, HLO_I64, i == REPORT_NODE ? NO_FAILURE : 0);
    if (!plan->can_fail || request->first_phase == 0)
        return;
    const hlo so_far =
        add_argument(self, PORT_REPORT, 0, hlo_type(HLO_I64, COH_SHAPE(REPORT_COUNT)));
    state[STATE_FAILED] = hlo_convert(b, hlo_item(b, so_far, REPORT_FAILED), HLO_BOOL);
    for (int i = 0; i < FAILURE_PARTS; i++)
        state[STATE_FAILURE + i] = hlo_item(b, so_far, i);
}

static hlo report_of(builder *b, const hlo *state) {
    hlo parts[REPORT_COUNT] = {
        [REPORT_FAILED] = state[STATE_FAILED], [REPORT_STEPS] = state[STATE_STEP]};
    for (int i = 0; i < REPORT_COUNT; i++) {
        const hlo part = i < FAILURE_PARTS ? state[STATE_FAILURE + i] : parts[i];
        parts[i] = hlo_flatten(b, hlo_convert(b, part, HLO_I64));
    }
    return hlo_concatenate(b, parts, REPORT_COUNT, 0);
}

static void add_results(printer *self, const hlo *state) {
    const graph *source = self->request->graph;
    const phases *plan = self->request->phases;
    const int end = self->request->end_phase;
    const hlo *variables = state + STATE_VARIABLES, *outputs = variables + self->assigned.count;
    for (size_t i = 0; i < self->assigned.count; i++)
        add_result(self, PORT_VARIABLE, self->assigned.items[i], variables[i]);
    for (size_t i = 0; end == plan->count && i < source->outputs.count; i++)
        if (shape_count(&outputs[i].shape))
            add_result(self, PORT_OUTPUT, (int)i, outputs[i]);
    for (int i = 0; i < graph_size(source); i++) {
        const node *n = node_at(self, i);
        if (plan->nodes[i].phase == end - 1 && plan->nodes[i].last_use >= end &&
            !op_is_leaf(node_kind(n)) && shape_count(&n->spec.shape))
            add_result(self, PORT_VALUE, i, self->ops.values[i]);
    }
    for (size_t i = 0; i < plan->bundles.count; i++)
        if (plan->bundles.items[i].phase == end)
            add_result(self, PORT_BUNDLE, (int)i, self->sums[i]);
    /* A program must have a result. */
    if (plan->can_fail || self->text.results.count == 0)
        add_result(self, PORT_REPORT, 0, report_of(&self->text, state));
}

static coh_status print(printer *self) {
    const graph *source = self->request->graph;
    const bool is_last = self->request->end_phase == self->request->phases->count;
    for (int i = 0; i < graph_size(source); i++) {
        const node *n = node_at(self, i);
        /* An eager op has only constants. As arguments, they let its program be used again. */
        self->inlines_scalars |= node_kind(n) == OP_INPUT || node_kind(n) == OP_VARIABLE;
        if (is_last && graph_assigns(source, i) && shape_count(&n->spec.shape))
            TRY(LIST_PUSH(self->assigned, i));
        for (int k = 0; n->is_effect && k < embedding_operands(n); k++)
            TRY(LIST_PUSH(self->assigned, n->inputs[k]));
    }
    const int count = (int)(STATE_VARIABLES + self->assigned.count + source->outputs.count);
    hlo *state = scoped_memory(count, sizeof *state);
    if (!state)
        return COH_ERROR_MEMORY;
    add_arguments(self, state);
    if (self->request->steps > 1)
        take_steps(self, state, count);
    else
        take_step(self, state);
    add_results(self, state);
    TRY(self->status);
    self->result->text = hlo_finish(&self->text);
    return self->result->text ? COH_OK : COH_ERROR_MEMORY;
}

coh_status module_print(module *result, const module_request *request) {
    *result = (module){0};
    printer self = {
        request, result, .sums = scoped_memory(request->phases->bundles.count, sizeof(hlo)),
        .sharding =
            request->steps > 1 && request->replicas > 1
                ? graph_find_shards(request->graph, (shard_rules){MOST_BUNDLED, request->replicas})
                : memory_new(graph_size(request->graph), sizeof(sharding)),
        .shards = scoped_memory(graph_size(request->graph), sizeof(hlo))};
    self.ops = (lowering){.b = &self.text,
                          .graph = request->graph,
                          .values = scoped_memory(graph_size(request->graph), sizeof(hlo)),
                          .capacity = request->capacity,
                          .precision = request->graph->replica_group.precision,
                          .narrow_convolutions = request->narrow_convolutions};
    const coh_status status = self.sums && self.sharding && self.shards && self.ops.values
                                  ? print(&self)
                                  : COH_ERROR_MEMORY;
    hlo_discard(&self.text);
    memory_free(self.sharding);
    memory_free(self.assigned.items);
    return status;
}

void module_free(module *self) {
    memory_free(self->text);
    memory_free(self->arguments.ports.items);
    memory_free(self->arguments.specs.items);
    memory_free(self->results.ports.items);
    memory_free(self->results.specs.items);
}
