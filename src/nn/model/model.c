/* Making models, and what they tell about themselves. */
#include "nn/arguments.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"
#include "tensor/tensor.h"

#include <string.h>

DEFINE_OPTIONS(model, .name = NULL);

const layer_class sequential_class = {
    .name = "Sequential", .takes_mask = true, .mask_rule = MASK_OWN, .call = model_run_nodes};
const layer_class functional_class = {
    .name = "Functional", .takes_mask = true, .mask_rule = MASK_OWN, .call = model_run_nodes};

static void free_ports(model_ports *ports) {
    for (int i = 0; i < ports->count; i++)
        memory_free(ports->items[i].name);
    memory_free(ports->items);
    json_object_put(ports->structure);
}

static void model_destroy(void *model) {
    coh_model *self = model;
    coh_object_release(self->compiled);
    coh_object_release(self->lineage);
    json_object_put(self->data_notes);
    json_object_put(self->keras_config);
    coh_object_release(self->strategy);
    if (self->counter.id)
        coh_tensor_release(self->counter);
    for (size_t i = 0; i < self->nodes.count; i++)
        coh_object_release(self->nodes.items[i].arguments);
    memory_free(self->nodes.items);
    memory_free(self->links.items);
    memory_free(self->specs);
    memory_free(self->activations);
    free_ports(&self->inputs);
    free_ports(&self->outputs);
    layer_destroy(&self->layer);
}

static coh_status set_structure(model_ports *ports, json_object *given) {
    if (given)
        ports->structure = json_object_get(given);
    else
        ports->structure = ports->count == 1 ? marker_new(0) : marker_list(ports->count);
    return ports->structure ? COH_OK : COH_ERROR_MEMORY;
}

static coh_status assemble(coh_model *self, const model_plan *plan) {
    TRY(layer_init(&self->layer, plan->type));
    TRY(layer_set_name(&self->layer, plan->name));
    if (coh_is_tracing())
        return coh_fail(COH_ERROR_ARGUMENT, "a model cannot be made inside a traced function");
    self->layer.min_inputs = self->layer.max_inputs = plan->inputs.count;
    self->layer.outputs = plan->outputs.count;
    self->layer.is_built = true;
    self->seed = coh_seed();
    self->strategy = coh_object_keep(coh_current_strategy());
    self->counter = coh_tensor_keep(
        coh_variable(coh_zeros(COH_INT64, COH_SCALAR_SHAPE), .name = "random_counter"));
    if (!self->strategy || !self->counter.id)
        return error_pending();
    TRY(model_gather_nodes(self, plan));
    for (size_t i = 0; i < self->nodes.count; i++)
        TRY(layer_count_inner_call(&self->layer, model_member(self, &self->nodes.items[i])->layer));
    TRY(set_structure(&self->inputs, plan->input_structure));
    TRY(set_structure(&self->outputs, plan->output_structure));
    TRY(model_name_parts(self));
    return model_build_layers(self);
}

coh_model *model_assemble(const model_plan *plan) {
    coh_model *self = object_new(sizeof *self, model_destroy);
    const coh_scope scope = coh_scope_begin();
    const bool assembled = self && assemble(self, plan) == COH_OK;
    coh_scope_end(scope);
    if (assembled)
        return scope_adopt(self);
    coh_object_release(self);
    return NULL;
}

typedef struct chain {
    LIST(coh_layer *) order;
    LIST(coh_symbol *) ends; /* all outputs of the last layer so far */
} chain;

static coh_status extend_chain(chain *self, coh_symbol *applied) {
    if (!applied)
        return error_pending();
    TRY(LIST_PUSH(self->order, applied->layer));
    self->ends.count = 0;
    for (int i = 0; i < applied->layer->outputs; i++)
        TRY(LIST_PUSH(self->ends, coh_symbol_output(applied, i)));
    return COH_OK;
}

static coh_symbols chain_ends(const chain *self) {
    return (coh_symbols){(int)self->ends.count, self->ends.items};
}

coh_model *model_assemble_chain(coh_symbol *input, coh_layer *const *layers, int count,
                                const char *name) {
    if (!input) {
        error_invalid("the input");
        return NULL;
    }
    if (count < 1 || !layers || !input->layer || input->layer->type != input_class) {
        coh_fail(COH_ERROR_ARGUMENT, "a Sequential model needs a coh_input and at least one layer");
        return NULL;
    }
    chain self = {0};
    coh_status status = extend_chain(&self, input);
    for (int i = 0; i < count && status == COH_OK; i++)
        status = extend_chain(&self, coh_apply_to(layers[i], chain_ends(&self)));
    coh_model *model = NULL;
    if (status == COH_OK) {
        const coh_model *last = model_of(layers[count - 1]);
        model =
            model_assemble(&(model_plan){.type = &sequential_class,
                                         .name = name,
                                         .inputs = {1, &input},
                                         .outputs = chain_ends(&self),
                                         .output_structure = last ? last->outputs.structure : NULL,
                                         .order = self.order.items,
                                         .order_count = self.order.count});
    }
    memory_free(self.order.items);
    memory_free(self.ends.items);
    return model;
}

static coh_model *drawn(coh_model *model) {
    return model && weights_draw(&model->layer, model->seed) == COH_OK ? model : NULL;
}

coh_model *coh_sequential_with(coh_symbol *input, coh_layer *const *layers, int count,
                               const coh_model_options *options) {
    return drawn(model_assemble_chain(input, layers, count, model_options(options).name));
}

coh_model *coh_functional_with(coh_symbols inputs, coh_symbols outputs,
                               const coh_model_options *options) {
    return drawn(model_assemble(&(model_plan){.type = &functional_class,
                                              .name = model_options(options).name,
                                              .inputs = inputs,
                                              .outputs = outputs}));
}

static bool is_model(const coh_model *model) {
    if (!model)
        error_invalid("the model");
    return model != NULL;
}

coh_layer *coh_as_layer(coh_model *model) {
    return is_model(model) ? &model->layer : NULL;
}

int coh_model_layer_count(const coh_model *model) {
    int count = 0;
    for (size_t i = 0; is_model(model) && i < model->layer.sublayers.count; i++)
        count += model_lists_layer(model->layer.sublayers.items[i].layer);
    return count;
}

coh_layer *coh_model_layer(const coh_model *model, int index) {
    if (!is_model(model))
        return NULL;
    int wanted = index < 0 ? index + coh_model_layer_count(model) : index;
    for (size_t i = 0; i < model->layer.sublayers.count && wanted >= 0; i++)
        if (model_lists_layer(model->layer.sublayers.items[i].layer) && wanted-- == 0)
            return model->layer.sublayers.items[i].layer;
    coh_fail(COH_ERROR_ARGUMENT, "the model has no layer %d; it has %d", index,
             coh_model_layer_count(model));
    return NULL;
}

coh_layer *coh_model_find_layer(const coh_model *model, const char *name) {
    if (!is_model(model))
        return NULL;
    for (size_t i = 0; name && i < model->layer.sublayers.count; i++) {
        const sublayer *member = &model->layer.sublayers.items[i];
        if (model_lists_layer(member->layer) && strcmp(member->name, name) == 0)
            return member->layer;
    }
    coh_fail(COH_ERROR_ARGUMENT, "the model has no layer named '%s'", name ? name : "");
    return NULL;
}

static const model_port *find_port(const coh_model *model, bool is_input, int index) {
    if (!is_model(model))
        return NULL;
    const model_ports *ports = is_input ? &model->inputs : &model->outputs;
    if (index >= 0 && index < ports->count)
        return &ports->items[index];
    coh_fail(COH_ERROR_ARGUMENT, "the model has no %s %d; it has %d", is_input ? "input" : "output",
             index, ports->count);
    return NULL;
}

static const char *port_name(const model_port *port) {
    return port ? port->name : NULL;
}

static coh_spec port_spec(const coh_model *model, const model_port *port) {
    return port ? model->specs[model_value(model, port->link)] : (coh_spec){0};
}

int coh_model_input_count(const coh_model *model) {
    return is_model(model) ? model->inputs.count : 0;
}

int coh_model_output_count(const coh_model *model) {
    return is_model(model) ? model->outputs.count : 0;
}

const char *coh_model_input_name(const coh_model *model, int index) {
    return port_name(find_port(model, true, index));
}

const char *coh_model_output_name(const coh_model *model, int index) {
    return port_name(find_port(model, false, index));
}

coh_spec coh_model_input_spec(const coh_model *model, int index) {
    return port_spec(model, find_port(model, true, index));
}

coh_spec coh_model_output_spec(const coh_model *model, int index) {
    return port_spec(model, find_port(model, false, index));
}

coh_weights coh_model_weights(coh_model *model) {
    return weights_list(coh_as_layer(model), false);
}

coh_weights coh_model_trainable_weights(coh_model *model) {
    return weights_list(coh_as_layer(model), true);
}

int64_t coh_model_parameter_count(const coh_model *model) {
    weight_counts counts = {0};
    if (is_model(model))
        weights_count(&model->layer, &counts);
    return counts.all;
}

coh_strategy *model_strategy(const coh_model *model) {
    return model->strategy;
}

json_object *model_data_notes(const coh_model *model) {
    return model->data_notes;
}

void model_set_data_notes(coh_model *model, json_object *notes) {
    json_object *old = model->data_notes;
    model->data_notes = json_object_get(notes);
    json_object_put(old);
}

void *model_compiled(const coh_model *model) {
    return model->compiled;
}

void model_set_compiled(coh_model *model, void *compiled) {
    void *old = model->compiled;
    model->compiled = coh_object_keep(compiled);
    coh_object_release(old);
}

coh_tensor model_random_counter(const coh_model *model) {
    return model->counter;
}

coh_status model_regularizers(const coh_model *model, coh_regularizer *regularizers, int count) {
    return weights_regularizers(&model->layer, regularizers, count);
}

coh_activation model_output_activation(const coh_model *model, int index) {
    return model->activations[model_value(model, model->outputs.items[index].link)];
}

/* Only first inputs are followed, so that the walk takes no longer than the model is deep. */
bool model_output_may_be_probabilities(const coh_model *model, int index) {
    model_link link = model->outputs.items[index].link;
    while (model->activations[model_value(model, link)] == COH_LINEAR) {
        const model_node *node = &model->nodes.items[link.node];
        const coh_layer *layer = model_member(model, node)->layer;
        const bool is_wrapper = !model_of(layer) && layer->sublayers.count == 1;
        const coh_model *inner = model_of(is_wrapper ? layer->sublayers.items[0].layer : layer);
        if (inner && link.index < inner->outputs.count)
            return model_output_may_be_probabilities(inner, link.index);
        if (!node->link_count || layer->weights.count || layer->sublayers.count)
            return false;
        link = model->links.items[node->first_link];
    }
    return true;
}
