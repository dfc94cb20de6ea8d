/* A model's layers and nodes, as its config has them. */
#include "nn/arguments.h"
#include "nn/keras/layer_json.h"
#include "nn/keras/values.h"
#include "nn/topology.h"

/* What the markers that are being replaced stand for: a node's inputs, or else ports. */
typedef struct marked {
    const coh_model *model;
    const model_node *node;
    const model_ports *ports;
} marked;

static json_object *name_tensor(const coh_model *model, model_link link, bool is_port) {
    const model_node *node = &model->nodes.items[link.node];
    const sublayer *member = model_member(model, node);
    int call = is_port && member->layer->type == &functional_class;
    for (int i = 0; i < link.node; i++)
        call += model->nodes.items[i].member == node->member;
    const error_mark mark = error_mark_now();
    json_object *triple = json_object_new_array();
    value_append(triple, json_object_new_string(member->name));
    value_append(triple, json_object_new_int(call));
    value_append(triple, json_object_new_int(link.index));
    return value_unless_failed(triple, error_since(mark));
}

static json_object *replace_marker(json_object *marker, void *user) {
    const marked *self = user;
    const coh_model *model = self->model;
    const int index = argument_input(marker);
    if (self->ports)
        return name_tensor(model, self->ports->items[index].link, true);
    const model_link link = model->links.items[self->node->first_link + index];
    const coh_spec *spec = &model->specs[model_value(model, link)];
    config c = config_writer();
    config_put(&c, "shape", value_from_shape(&spec->shape));
    config_put(&c, "dtype", json_object_new_string(coh_dtype_name(spec->dtype)));
    config_put(&c, "keras_history", name_tensor(model, link, false));
    return value_with_tag("__keras_tensor__", config_written(&c));
}

static json_object *replace_markers(json_object *tree, marked meaning) {
    json_object *copy = NULL;
    value_rewrite(tree, &(value_rewriter){argument_is_input, replace_marker, &meaning, NULL},
                  &copy);
    return copy;
}

static json_object *write_calls(const coh_model *model, int member) {
    json_object *calls = json_object_new_array();
    coh_status status = COH_OK;
    for (size_t i = 0; i < model->nodes.count && status == COH_OK; i++) {
        const model_node *node = &model->nodes.items[i];
        if (node->member == member && node->arguments)
            status =
                value_append(calls, replace_markers(node->arguments, (marked){model, node, NULL}));
    }
    return value_unless_failed(calls, status);
}

static coh_status write_layers(config *c, const coh_model *model, json_object *list) {
    const bool is_chain = model->layer.type == &sequential_class;
    const size_t count = is_chain ? model->nodes.count : model->layer.sublayers.count;
    for (size_t i = 0; i < count; i++) {
        const int place = is_chain ? model->nodes.items[i].member : (int)i;
        const sublayer *member = &model->layer.sublayers.items[place];
        json_object *written = layer_to_json(c->session, member->layer, member->name);
        TRY(value_append(list, written));
        if (is_chain)
            continue;
        TRY(value_put_text(written, "name", member->name));
        TRY(value_put(written, "inbound_nodes", write_calls(model, place)));
    }
    return COH_OK;
}

void graph_write(config *c, const coh_model *model) {
    json_object *list = json_object_new_array();
    config_put(c, "layers", value_unless_failed(list, write_layers(c, model, list)));
    if (model->layer.type == &sequential_class)
        return;
    config_put(c, "input_layers",
               replace_markers(model->inputs.structure, (marked){model, NULL, &model->inputs}));
    config_put(c, "output_layers",
               replace_markers(model->outputs.structure, (marked){model, NULL, &model->outputs}));
}
