/* Builds each layer for its inputs, and finds its outputs' shapes by tracing its call. Open extents
 * are tried at two lengths, and whatever changes with them is open too. */
#include "nn/formulas.h"
#include "nn/model/topology.h"
#include "tensor/dtype.h"

#include <cohort/function.h>

#include <string.h>

enum { PROBES = 2 };

typedef struct builder {
    coh_model *model;
    int probes;               /* 1 if no input has an open extent */
    coh_spec *values[PROBES]; /* for each probe, the spec of each value */
    coh_spec *inputs;         /* room for one node's */
    int64_t length;           /* of an open extent in the first probe */
    const model_node *node;   /* the one that is being traced */
} builder;

static void trace_node(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const builder *self = user;
    coh_model *model = self->model;
    const model_node *node = self->node;
    const coh_layer *layer = model_member(model, node)->layer;
    model_run run = {.counter = model->counter, .finds_shapes = true};
    const coh_context context = {.run = &run,
                                 .layer = layer,
                                 .has_converted = true,
                                 .inputs = inputs,
                                 .input_count = node->link_count,
                                 .arguments = node->arguments};
    if (run_layer(context, outputs) == COH_OK)
        for (int i = 0; i < layer->outputs; i++)
            model->activations[node->first_value + i] = run.step_activation && !model_of(layer)
                                                            ? run.step_activation
                                                            : activation_behind(outputs[i]);
}

static coh_spec *gather_inputs(const builder *self, const coh_spec *values) {
    const coh_model *model = self->model;
    for (int i = 0; i < self->node->link_count; i++)
        self->inputs[i] =
            values[model_value(model, model->links.items[self->node->first_link + i])];
    return self->inputs;
}

static coh_status merge_probes(const builder *self, int value) {
    const coh_spec *first = &self->values[0][value], *last = &self->values[self->probes - 1][value];
    if (first->shape.rank != last->shape.rank)
        return coh_fail(COH_ERROR_SHAPE, "the output's rank depends on an open extent");
    coh_spec *merged = &self->model->specs[value];
    *merged = *first;
    for (int axis = 0; axis < first->shape.rank; axis++)
        if (first->shape.dims[axis] != last->shape.dims[axis] || first->shape.dims[axis] < 0)
            merged->shape.dims[axis] = COH_ANY;
    return COH_OK;
}

/* For an extent that the host opens. What came before it is the same in both probes. */
static void probe_open_extents(builder *self, int probe, coh_spec *spec) {
    for (int axis = 1; axis < spec->shape.rank; axis++) {
        if (spec->shape.dims[axis] != COH_ANY)
            continue;
        spec->shape.dims[axis] = self->length * (probe + 1);
        if (self->probes < PROBES)
            memcpy(self->values[1], self->values[0], self->model->value_count * sizeof *spec);
        self->probes = PROBES;
    }
}

/* Strings cannot be traced into a nested model, which knows its outputs anyway. */
static void take_nested_outputs(builder *self, const coh_model *nested, int probe) {
    for (int i = 0; i < nested->outputs.count; i++) {
        const int inner = model_value(nested, nested->outputs.items[i].link);
        const int outer = self->node->first_value + i;
        self->model->activations[outer] = nested->activations[inner];
        self->values[probe][outer] = nested->specs[inner];
        probe_open_extents(self, probe, &self->values[probe][outer]);
    }
    self->model->host_steps += probe == 0 ? nested->host_steps : 0;
}

static coh_status infer_outputs(builder *self, const coh_layer *layer, coh_function *function,
                                int probe) {
    const coh_model *nested = model_of(layer);
    if (nested && nested->host_steps) {
        take_nested_outputs(self, nested, probe);
        return COH_OK;
    }
    coh_spec *inputs = gather_inputs(self, self->values[probe]);
    coh_spec *outputs = self->values[probe] + self->node->first_value;
    for (int i = 0; i < self->node->link_count; i++) {
        if (!layer_needs_host(layer, i, inputs[i].dtype))
            continue;
        self->model->host_steps += probe == 0;
        TRY(layer->type->host->describe(layer, i, &inputs[i]));
        probe_open_extents(self, probe, &inputs[i]);
        if (dtype_is_span(inputs[i].dtype)) { /* the call can only pass these on */
            *outputs = inputs[i];
            return COH_OK;
        }
    }
    for (int i = 0; i < self->node->link_count; i++)
        if (inputs[i].dtype == COH_STRING)
            return coh_fail(COH_ERROR_SHAPE, "it takes numbers, not strings; put a StringLookup, "
                                             "Hashing or TextVectorization before it");
    return coh_infer(function, inputs, outputs);
}

static void tell_batch_size(coh_layer *layer, int64_t batch_size) {
    if (layer->is_built)
        return;
    layer->batch_size = batch_size;
    for (size_t i = 0; i < layer->sublayers.count; i++)
        tell_batch_size(layer->sublayers.items[i].layer, batch_size);
}

static coh_status build_node(builder *self, coh_layer *layer) {
    const model_node *node = self->node;
    const model_node *first = &self->model->nodes.items[self->model->inputs.items[0].link.node];
    tell_batch_size(layer, input_layer_batch_size(model_member(self->model, first)->layer));
    TRY(layer_build(layer, gather_inputs(self, self->model->specs), node->link_count));
    coh_function *function =
        coh_trace(trace_node, .inputs = node->link_count, .outputs = layer->outputs, .user = self);
    for (int probe = 0; probe < self->probes; probe++)
        TRY(infer_outputs(self, layer, function, probe));
    for (int i = 0; i < layer->outputs; i++)
        TRY(merge_probes(self, node->first_value + i));
    return COH_OK;
}

static void probe_inputs(builder *self, int64_t length) {
    coh_model *model = self->model;
    for (int i = 0; i < model->inputs.count; i++) {
        const model_node *node = &model->nodes.items[model->inputs.items[i].link.node];
        const coh_spec *spec = input_layer_spec(model_member(model, node)->layer);
        model->specs[node->first_value] = *spec;
        model->activations[node->first_value] = COH_LINEAR;
        for (int probe = 0; probe < PROBES; probe++) {
            coh_spec *probed = &self->values[probe][node->first_value];
            *probed = *spec;
            for (int axis = 1; axis < spec->shape.rank; axis++)
                if (spec->shape.dims[axis] == COH_ANY) {
                    probed->shape.dims[axis] = length * (probe + 1);
                    self->probes = PROBES;
                }
        }
    }
}

static coh_status build_nodes(builder *self, int64_t length) {
    coh_model *model = self->model;
    self->length = length;
    model->host_steps = 0;
    probe_inputs(self, length);
    for (size_t i = 0; i < model->nodes.count; i++) {
        self->node = &model->nodes.items[i];
        coh_layer *layer = model_member(model, self->node)->layer;
        if (layer->type == input_class)
            continue;
        const error_mark mark = error_mark_now();
        const coh_scope scope = coh_scope_begin();
        const coh_status status = build_node(self, layer);
        coh_scope_end(scope);
        if (status != COH_OK) {
            model_blame_node(model, self->node, gather_inputs(self, model->specs),
                             self->node->link_count, mark);
            return status;
        }
    }
    return COH_OK;
}

coh_status model_build_layers(coh_model *model) {
    /* Lengths with many factors, since a skip connection across pooling needs whole quotients. The
     * short ones are for a table of positions. The last attempt gives the message. */
    static const int64_t lengths[] = {768, 3600, 96, 16, 2, 3600};
    const size_t count = (size_t)model->value_count;
    model->specs = memory_new(count, sizeof(coh_spec));
    model->activations = memory_new(count, sizeof(coh_activation));
    coh_spec *room = memory_new(PROBES * count + model->links.count, sizeof(coh_spec));
    coh_status status = COH_ERROR_MEMORY;
    if (model->specs && model->activations && room) {
        builder self = {model, 1, {room, room + count}, room + PROBES * count, 0, NULL};
        const error_mark mark = error_mark_now();
        status = build_nodes(&self, lengths[0]);
        for (size_t i = 1; i < COUNT_OF(lengths); i++) {
            if (status == COH_OK || status == COH_ERROR_MEMORY || self.probes == 1)
                break;
            error_rewind(mark);
            status = build_nodes(&self, lengths[i]);
            error_add_context(mark, "with %lld or %lld for None", (long long)lengths[i],
                              2 * (long long)lengths[i]);
        }
    }
    memory_free(room);
    return status;
}
