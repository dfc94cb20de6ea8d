/* From symbols to a model's nodes and layers. The layers' order decides where their weights and
 * optimizer slots lie in a file, so it must be the one that Keras arrives at. */
#include "nn/model/topology.h"

#include "base/index_map.h"
#include "base/integers.h"

#include <stdlib.h>

typedef struct found_layer {
    coh_layer *layer;
    int found;     /* its place in the walk */
    int64_t depth; /* deeper layers come first */
    int rank;      /* and among equals, those of lower rank */
    int calls;
} found_layer;

typedef struct walk {
    coh_model *model;
    LIST(const coh_symbol *) sources; /* of each node */
    LIST(found_layer) layers;
    index_map node_places, layer_places; /* by address */
} walk;

static int find_node(const walk *self, const coh_symbol *symbol) {
    const coh_symbol *source = symbol->first ? symbol->first : symbol;
    return index_map_get(&self->node_places, (uintptr_t)source);
}

static model_link link_to(const walk *self, const coh_symbol *symbol) {
    return (model_link){find_node(self, symbol), symbol->index};
}

static coh_status visit(walk *self, const coh_symbol *symbol) {
    if (find_node(self, symbol) >= 0)
        return COH_OK;
    const coh_symbol *source = symbol->first ? symbol->first : symbol;
    int member = index_map_get(&self->layer_places, (uintptr_t)source->layer);
    if (member < 0) {
        member = (int)self->layers.count;
        TRY(LIST_PUSH(self->layers, (found_layer){source->layer, member, .rank = member}));
        TRY(index_map_put(&self->layer_places, (uintptr_t)source->layer, member));
    }
    for (int i = 0; i < source->input_count; i++)
        TRY(visit(self, source->inputs[i]));

    coh_model *model = self->model;
    const int first_link = (int)model->links.count;
    for (int i = 0; i < source->input_count; i++)
        TRY(LIST_PUSH(model->links, link_to(self, source->inputs[i])));
    TRY(index_map_put(&self->node_places, (uintptr_t)source, (int)self->sources.count));
    TRY(LIST_PUSH(self->sources, source));
    TRY(LIST_PUSH(model->nodes,
                  (model_node){member, first_link, source->input_count, model->value_count,
                               source->arguments, self->layers.items[member].calls++}));
    coh_object_keep(source->arguments);
    model->value_count += source->layer->outputs;
    return COH_OK;
}

/* Keras's depth: the longest way to an output, where no call of a shared layer lies shallower than
 * a later call of it. */
static coh_status measure_depths(walk *self) {
    const coh_model *model = self->model;
    int64_t *depths = scoped_memory(model->nodes.count, sizeof *depths);
    if (!depths)
        return COH_ERROR_MEMORY;
    for (size_t i = model->nodes.count; i-- > 0;) {
        const model_node *node = &model->nodes.items[i];
        found_layer *layer = &self->layers.items[node->member];
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every node has a layer */
        layer->depth = max64(layer->depth, depths[i]);
        for (int j = 0; j < node->link_count; j++) {
            const int parent = model->links.items[node->first_link + j].node;
            depths[parent] = max64(depths[parent], layer->depth + 1);
        }
    }
    return COH_OK;
}

static int compare_layers(const void *left, const void *right) {
    const found_layer *a = left, *b = right;
    if (a->depth != b->depth)
        return a->depth > b->depth ? -1 : 1;
    return a->rank != b->rank ? a->rank - b->rank : a->found - b->found;
}

static void follow_order(walk *self, const model_plan *plan) {
    for (size_t i = 0; i < self->layers.count; i++) {
        self->layers.items[i].depth = 0;
        self->layers.items[i].rank = (int)plan->order_count;
    }
    for (int rank = (int)plan->order_count - 1; rank >= 0; rank--) {
        const int member = index_map_get(&self->layer_places, (uintptr_t)plan->order[rank]);
        if (member >= 0)
            self->layers.items[member].rank = rank;
    }
}

static coh_status adopt_layers(walk *self) {
    qsort(self->layers.items, self->layers.count, sizeof *self->layers.items, compare_layers);
    int *places = scoped_memory(self->layers.count, sizeof *places);
    if (!places)
        return COH_ERROR_MEMORY;
    coh_model *model = self->model;
    for (size_t i = 0; i < self->layers.count; i++) {
        const found_layer *found = &self->layers.items[i];
        places[found->found] = (int)i;
        TRY(LIST_PUSH(model->layer.sublayers, (sublayer){NULL, found->layer}));
        coh_object_keep(found->layer);
    }
    for (size_t i = 0; i < model->nodes.count; i++)
        model->nodes.items[i].member = places[model->nodes.items[i].member];
    return COH_OK;
}

static coh_status check_inputs(const walk *self, coh_symbols inputs) {
    int *listed = scoped_memory(self->sources.count, sizeof *listed);
    if (!listed)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < inputs.count; i++) {
        const int node = find_node(self, inputs.items[i]);
        if (self->sources.items[node]->layer->type != input_class)
            return coh_fail(COH_ERROR_ARGUMENT, "input %d of the model is not from coh_input", i);
        listed[node]++;
    }
    for (size_t node = 0; node < self->sources.count; node++) {
        const coh_layer *layer = self->sources.items[node]->layer;
        if (layer->type == input_class && listed[node] != 1)
            return coh_fail(COH_ERROR_ARGUMENT, "the input '%s' %s is %s among the model's inputs",
                            coh_layer_name(layer),
                            describe_open_shape(&input_layer_spec(layer)->shape).text,
                            listed[node] ? "more than once" : "needed for an output, but is not");
    }
    return COH_OK;
}

static coh_status link_ports(const walk *self, coh_symbols symbols, model_ports *ports) {
    ports->items = memory_new((size_t)symbols.count, sizeof *ports->items);
    if (!ports->items)
        return COH_ERROR_MEMORY;
    ports->count = symbols.count;
    for (int i = 0; i < symbols.count; i++)
        ports->items[i].link = link_to(self, symbols.items[i]);
    return COH_OK;
}

static coh_status check_symbols(coh_symbols symbols, const char *what) {
    if (symbols.count < 1 || !symbols.items)
        return coh_fail(COH_ERROR_ARGUMENT, "a model needs %s", what);
    for (int i = 0; i < symbols.count; i++)
        if (!symbols.items[i])
            return error_invalid(what);
    return COH_OK;
}

static coh_status gather(walk *self, const model_plan *plan) {
    TRY(check_symbols(plan->inputs, "an input"));
    TRY(check_symbols(plan->outputs, "an output"));
    for (int i = 0; i < plan->outputs.count; i++)
        TRY(visit(self, plan->outputs.items[i]));
    TRY(measure_depths(self));
    const size_t used = self->layers.count;
    for (int i = 0; i < plan->inputs.count; i++)
        TRY(visit(self, plan->inputs.items[i]));
    for (size_t i = used; i < self->layers.count; i++)
        self->layers.items[i].rank = -1;
    TRY(check_inputs(self, plan->inputs));
    if (plan->order)
        follow_order(self, plan);
    TRY(link_ports(self, plan->inputs, &self->model->inputs));
    TRY(link_ports(self, plan->outputs, &self->model->outputs));
    return adopt_layers(self);
}

coh_status model_gather_nodes(coh_model *model, const model_plan *plan) {
    walk self = {.model = model};
    const coh_status status = gather(&self, plan);
    memory_free(self.sources.items);
    memory_free(self.layers.items);
    index_map_free(&self.node_places);
    index_map_free(&self.layer_places);
    return status;
}
