/* The names of a model's layers, inputs and outputs. */
#include "nn/arguments.h"
#include "nn/keras/values.h"
#include "nn/topology.h"

#include <string.h>

static bool member_name_is_taken(const coh_model *model, const char *name, bool nested_too) {
    for (size_t i = 0; i < model->layer.sublayers.count; i++) {
        const sublayer *member = &model->layer.sublayers.items[i];
        const coh_model *nested = nested_too ? model_of(member->layer) : NULL;
        if ((member->name && strcmp(member->name, name) == 0) ||
            (nested && member_name_is_taken(nested, name, true)))
            return true;
    }
    return false;
}

static char *numbered(const char *stem, int number) {
    return number ? memory_format("%s_%d", stem, number) : memory_copy_text(stem);
}

static char *first_free_name(const coh_model *model, const char *stem, int number,
                             bool nested_too) {
    char *name = numbered(stem, number);
    while (name && member_name_is_taken(model, name, nested_too)) {
        memory_free(name);
        name = numbered(stem, ++number);
    }
    return name;
}

static coh_status name_after_place(coh_model *model, size_t place) {
    sublayer *members = model->layer.sublayers.items;
    coh_layer *layer = members[place].layer;
    int number = 0;
    for (size_t i = 0; i < place; i++)
        number += !members[i].layer->is_named &&
                  strcmp(members[i].layer->snake_class, layer->snake_class) == 0;
    members[place].name = first_free_name(model, layer->snake_class, number, false);
    layer->name = members[place].name ? memory_copy_text(members[place].name) : NULL;
    return layer->name ? COH_OK : COH_ERROR_MEMORY;
}

/* A file has one name for a layer, so this one must be free in the layer's other models too. */
static coh_status name_again(coh_model *model, sublayer *member) {
    char *stem = memory_format("%s_reused", member->layer->name);
    member->name = stem ? first_free_name(model, stem, 0, true) : NULL;
    memory_free(stem);
    return member->name ? COH_OK : COH_ERROR_MEMORY;
}

/* Names that were given come first, then those from earlier models as far as they are free. */
static coh_status name_members(coh_model *model) {
    sublayer *members = model->layer.sublayers.items;
    const size_t count = model->layer.sublayers.count;
    for (int given = 1; given >= 0; given--)
        for (size_t i = 0; i < count; i++) {
            const coh_layer *layer = members[i].layer;
            if (!layer->name || layer->is_named != given)
                continue;
            if (!member_name_is_taken(model, layer->name, false)) {
                members[i].name = memory_copy_text(layer->name);
                if (!members[i].name)
                    return COH_ERROR_MEMORY;
            } else if (given) {
                return coh_fail(COH_ERROR_ARGUMENT, "two layers are named '%s'", layer->name);
            }
        }
    for (size_t i = 0; i < count; i++)
        if (!members[i].name)
            TRY(members[i].layer->name ? name_again(model, &members[i])
                                       : name_after_place(model, i));
    return COH_OK;
}

/* The key under which a dict holds this port, or NULL. */
static const char *port_key(json_object *structure, int port) {
    if (argument_is_input(structure))
        return NULL;
    for (struct lh_entry *entry = value_entries(structure); entry; entry = lh_entry_next(entry))
        if (argument_is_input(lh_entry_v(entry)) && argument_input(lh_entry_v(entry)) == port)
            return lh_entry_k(entry);
    return NULL;
}

static bool port_name_is_taken(const model_ports *ports, int port) {
    for (int i = 0; i < port; i++)
        if (strcmp(ports->items[i].name, ports->items[port].name) == 0)
            return true;
    return false;
}

static coh_status name_ports(const coh_model *model, model_ports *ports) {
    for (int i = 0; i < ports->count; i++) {
        model_port *port = &ports->items[i];
        const char *key = port_key(ports->structure, i);
        const char *stem =
            key ? key : model_member(model, &model->nodes.items[port->link.node])->name;
        int number = 0;
        do {
            memory_free(port->name);
            port->name = numbered(stem, number++);
            if (!port->name)
                return COH_ERROR_MEMORY;
        } while (port_name_is_taken(ports, i));
    }
    return COH_OK;
}

coh_status model_name_parts(coh_model *model) {
    TRY(name_members(model));
    TRY(name_ports(model, &model->inputs));
    return name_ports(model, &model->outputs);
}

bool model_outputs_are_keyed(const coh_model *model) {
    for (int i = 0; i < model->outputs.count; i++)
        if (!port_key(model->outputs.structure, i))
            return false;
    return true;
}
