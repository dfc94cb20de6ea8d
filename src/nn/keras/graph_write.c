/* A model's layers and nodes, as its config has them. */
#include "nn/arguments.h"
#include "nn/keras/layer_json.h"
#include "nn/keras/values.h"
#include "nn/model/topology.h"

/* What the markers that are being replaced stand for: a node's inputs, or else ports. */
typedef struct marked {
    const json_session *session;
    const coh_model *model;
    const model_node *node;
    const model_ports *ports;
} marked;

static int earlier_calls(const json_session *session, const coh_layer *layer) {
    const shared_layer *written = json_session_find(session, layer);
    return written ? written->calls : 0;
}

static void count_calls(json_session *session, const coh_model *model) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        shared_layer *written =
            json_session_find(session, model_member(model, &model->nodes.items[i])->layer);
        if (written)
            written->calls++;
    }
}

/* Keras calls the layers of a Sequential once it has read the outermost Sequential around them. */
static void count_calls_if_chain(json_session *session, const coh_layer *layer) {
    shared_layer *written = json_session_find(session, layer);
    if (layer->type != &sequential_class || written->is_counted)
        return;
    written->is_counted = true;
    for (size_t i = 0; i < layer->sublayers.count; i++)
        count_calls_if_chain(session, layer->sublayers.items[i].layer);
    count_calls(session, model_of(layer));
}

static json_object *name_tensor(const marked *self, model_link link) {
    const coh_model *model = self->model;
    const model_node *node = &model->nodes.items[link.node];
    const sublayer *member = model_member(model, node);
    /* Among the ports, the first call of a nested Functional counts as 1. */
    const int call = earlier_calls(self->session, member->layer) + node->call +
                     (self->ports && member->layer->type == &functional_class);
    const error_mark mark = error_mark_now();
    json_object *triple = json_object_new_array();
    json_append(triple, json_object_new_string(member->name));
    json_append(triple, json_object_new_int(call));
    json_append(triple, json_object_new_int(link.index));
    return json_unless_failed(triple, error_since(mark));
}

static json_object *replace_marker(json_object *marker, void *user) {
    const marked *self = user;
    const coh_model *model = self->model;
    const int index = marker_input(marker);
    if (self->ports)
        return name_tensor(self, self->ports->items[index].link);
    const model_link link = model->links.items[self->node->first_link + index];
    const coh_spec *spec = &model->specs[model_value(model, link)];
    config c = config_writer();
    config_put(&c, "shape", value_from_shape(&spec->shape));
    config_put(&c, "dtype", json_object_new_string(coh_dtype_name(spec->dtype)));
    config_put(&c, "keras_history", name_tensor(self, link));
    return value_with_tag("__keras_tensor__", config_written(&c));
}

static json_object *replace_markers(json_object *tree, marked meaning) {
    json_object *copy = NULL;
    value_rewrite(tree, &(value_rewriter){is_marker, replace_marker, &meaning, NULL}, &copy);
    return copy;
}

static coh_status start_calls(const json_session *session, const sublayer *entry,
                              json_object *written) {
    TRY(json_put(written, "inbound_nodes", json_object_new_array()));
    const int first = earlier_calls(session, entry->layer);
    if (first)
        TRY(json_put(written, FIRST_CALL_KEY, json_object_new_int(first)));
    return json_put_text(written, "name", entry->name);
}

static coh_status write_chain(config *c, const coh_model *model, json_object *list) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        const sublayer *member = model_member(model, &model->nodes.items[i]);
        TRY(json_append(list, layer_to_json(c->session, member->layer, member->name)));
    }
    return COH_OK;
}

static coh_status write_graph(config *c, const coh_model *model, json_object *list) {
    json_session *session = c->session;
    for (size_t i = 0; i < model->layer.sublayers.count; i++) {
        const sublayer *member = &model->layer.sublayers.items[i];
        TRY(json_append(list, layer_to_json(session, member->layer, member->name)));
        count_calls_if_chain(session, member->layer);
    }
    for (size_t i = 0; i < model->layer.sublayers.count; i++)
        TRY(start_calls(session, &model->layer.sublayers.items[i], json_item(list, i)));
    for (size_t i = 0; i < model->nodes.count; i++) {
        const model_node *node = &model->nodes.items[i];
        json_object *written = json_item(list, (size_t)node->member);
        if (node->arguments)
            TRY(json_append(
                json_member(written, "inbound_nodes"),
                replace_markers(node->arguments->json, (marked){session, model, node, NULL})));
    }
    const model_ports *inputs = &model->inputs, *outputs = &model->outputs;
    config_put(c, "input_layers",
               replace_markers(inputs->structure, (marked){session, model, NULL, inputs}));
    config_put(c, "output_layers",
               replace_markers(outputs->structure, (marked){session, model, NULL, outputs}));
    count_calls(session, model);
    return COH_OK;
}

void graph_write(config *c, const coh_model *model) {
    json_object *list = json_object_new_array();
    const bool is_chain = model->layer.type == &sequential_class;
    config_put(c, "layers",
               json_unless_failed(list, (is_chain ? write_chain : write_graph)(c, model, list)));
}
