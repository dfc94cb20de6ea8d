#include "nn/model/host_steps.h"

#include "nn/model/topology.h"
#include "tensor/tensor.h"

/* A model, as one of the calls that lead to it from the outermost. */
typedef struct frame {
    const coh_model *model;
    const struct frame *outer;
    const model_node *call;   /* in the outer one */
    const coh_tensor *inputs; /* of the outermost */
} frame;

static model_link link_of(const coh_model *model, const model_node *node, int input) {
    return model->links.items[node->first_link + input];
}

static const coh_spec *spec_of(const coh_model *model, const model_node *node, int input) {
    return &model->specs[model_value(model, link_of(model, node, input))];
}

static coh_tensor value_at(const frame *at, model_link link);

static coh_tensor input_at(const frame *at, model_link link) {
    int port = 0;
    while (at->model->inputs.items[port].link.node != link.node)
        port++;
    return model_fit_input(at->model, port,
                           at->outer
                               ? value_at(at->outer, link_of(at->outer->model, at->call, port))
                               : at->inputs[port]);
}

/* Computes a value from the model's inputs, and nothing that it does not need. */
static coh_tensor value_at(const frame *at, model_link link) {
    const model_node *node = &at->model->nodes.items[link.node];
    const coh_layer *layer = model_member(at->model, node)->layer;
    const coh_model *nested = model_of(layer);
    if (layer->type == input_class)
        return input_at(at, link);
    if (nested)
        return value_at(&(frame){nested, at, node, NULL}, nested->outputs.items[link.index].link);
    if (layer->weights.count || layer->sublayers.count)
        return FAIL_TENSOR(
            COH_ERROR_UNSUPPORTED,
            "it runs in the input pipeline, so it cannot follow layer '%s', which has weights",
            coh_layer_name(layer));
    coh_tensor *inputs = scoped_tensors((size_t)node->link_count + layer->outputs);
    if (!inputs)
        return INVALID_TENSOR;
    for (int i = 0; i < node->link_count; i++) {
        inputs[i] = value_at(at, link_of(at->model, node, i));
        if (!inputs[i].id)
            return INVALID_TENSOR;
    }
    const coh_context context = {.run = &(model_run){.counter = at->model->counter},
                                 .layer = layer,
                                 .inputs = inputs,
                                 .input_count = node->link_count,
                                 .arguments = node->arguments};
    coh_tensor *outputs = inputs + node->link_count;
    return run_layer(context, outputs) == COH_OK ? outputs[link.index] : INVALID_TENSOR;
}

/* Handles one step, and moves on the array that `next` points to. */
typedef coh_status (*step_visitor)(const frame *at, const model_node *node, int input, void *next);

static coh_status visit_steps(const frame *at, step_visitor visit, void *next) {
    const coh_model *model = at->model;
    for (size_t i = 0; model->host_steps && i < model->nodes.count; i++) {
        const model_node *node = &model->nodes.items[i];
        const sublayer *member = model_member(model, node);
        const coh_model *nested = model_of(member->layer);
        if (nested)
            TRY(visit_steps(&(frame){nested, at, node, NULL}, visit, next));
        for (int input = 0; input < node->link_count; input++) {
            if (!layer_needs_host(member->layer, input, spec_of(model, node, input)->dtype))
                continue;
            const error_mark mark = error_mark_now();
            const coh_status status = visit(at, node, input, next);
            error_add_context(mark, "layer '%s' (%s)", member->name, member->layer->type->name);
            TRY(status);
        }
    }
    return COH_OK;
}

static coh_status describe_step(const frame *at, const model_node *node, int input, void *next) {
    const coh_layer *layer = model_member(at->model, node)->layer;
    coh_spec *spec = (*(coh_spec **)next)++;
    *spec = *spec_of(at->model, node, input);
    TRY(layer->type->host->describe(layer, input, spec));
    if (dtype_is_span(spec->dtype))
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "it gives strings, which only coh_model_call can return");
    return COH_OK;
}

static coh_status run_step(const frame *at, const model_node *node, int input, void *next) {
    const coh_layer *layer = model_member(at->model, node)->layer;
    coh_tensor *result = (*(coh_tensor **)next)++;
    *result = run_on_host(layer, input, value_at(at, link_of(at->model, node, input)));
    return result->id ? COH_OK : error_pending();
}

int host_step_count(const coh_model *model) {
    return model->host_steps;
}

coh_status host_step_specs(const coh_model *model, coh_spec *specs) {
    return visit_steps(&(frame){.model = model}, describe_step, (void *)&specs);
}

coh_status host_steps_run(const coh_model *model, const coh_tensor *inputs, coh_tensor *results) {
    return visit_steps(&(frame){.model = model, .inputs = inputs}, run_step, (void *)&results);
}

bool model_is_fed(const coh_model *model, int place) {
    const int input = place - model->host_steps;
    return input < 0 || !dtype_is_span(coh_model_input_spec(model, input).dtype);
}
