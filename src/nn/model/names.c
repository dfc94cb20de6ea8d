/* The names of a model's layers, inputs and outputs. */
#include "base/integers.h"
#include "base/vocabulary.h"
#include "nn/arguments.h"
#include "nn/model/topology.h"

/* Of a layer's class, or of anything else that names are made from. */
typedef struct stem_use {
    int unnamed;     /* the layers so far that were given no name */
    int next_number; /* no lower one is worth trying */
} stem_use;

typedef struct naming {
    vocabulary taken, stems;
    LIST(stem_use) uses; /* of each stem */
    vocabulary nested;   /* the names in nested models, once a layer has needed them */
    bool knows_nested;
} naming;

static void naming_free(naming *self) {
    vocabulary_free(&self->taken);
    vocabulary_free(&self->stems);
    vocabulary_free(&self->nested);
    memory_free(self->uses.items);
}

static bool holds(const vocabulary *names, const char *name) {
    return vocabulary_find(names, text_token(name)) >= 0;
}

/* Marks a new name as taken, and consumes it if that fails. */
static char *claim(naming *self, char *name) {
    if (name && vocabulary_add(&self->taken, text_token(name), &(int){0}) == COH_OK)
        return name;
    memory_free(name);
    return NULL;
}

static stem_use *use_of(naming *self, const char *stem) {
    int index = 0;
    if (vocabulary_add(&self->stems, text_token(stem), &index) != COH_OK ||
        (index == (int)self->uses.count && LIST_PUSH(self->uses, (stem_use){0}) != COH_OK))
        return NULL;
    return &self->uses.items[index];
}

static char *claim_numbered(naming *self, const char *stem, bool nested_too) {
    stem_use *use = use_of(self, stem);
    if (!use)
        return NULL;
    for (int number = (int)max64(use->unnamed, use->next_number);; number++) {
        char *name = number ? memory_format("%s_%d", stem, number) : memory_copy_text(stem);
        use->next_number = number + 1;
        if (!name || !(holds(&self->taken, name) || (nested_too && holds(&self->nested, name))))
            return claim(self, name);
        memory_free(name);
    }
}

static coh_status name_after_place(naming *self, sublayer *member) {
    member->name = claim_numbered(self, member->layer->snake_class, false);
    member->layer->name = member->name ? memory_copy_text(member->name) : NULL;
    return member->layer->name ? COH_OK : COH_ERROR_MEMORY;
}

static coh_status add_nested_names(vocabulary *names, const coh_model *model, bool own_too) {
    for (size_t i = 0; i < model->layer.sublayers.count; i++) {
        const sublayer *member = &model->layer.sublayers.items[i];
        if (own_too)
            TRY(vocabulary_add(names, text_token(member->name), &(int){0}));
        if (model_of(member->layer))
            TRY(add_nested_names(names, model_of(member->layer), true));
    }
    return COH_OK;
}

/* A file has one name for a layer, so this one must be free in the layer's other models too. */
static coh_status name_again(naming *self, const coh_model *model, sublayer *member) {
    if (!self->knows_nested)
        TRY(add_nested_names(&self->nested, model, false));
    self->knows_nested = true;
    char *stem = memory_format("%s_reused", member->layer->name);
    member->name = stem ? claim_numbered(self, stem, true) : NULL;
    memory_free(stem);
    return member->name ? COH_OK : COH_ERROR_MEMORY;
}

/* Names that were given come first, then those from earlier models as far as they are free. */
static coh_status name_members(naming *self, coh_model *model) {
    sublayer *members = model->layer.sublayers.items;
    const size_t count = model->layer.sublayers.count;
    for (int given = 1; given >= 0; given--)
        for (size_t i = 0; i < count; i++) {
            const coh_layer *layer = members[i].layer;
            if (!layer->name || layer->is_named != given)
                continue;
            if (!holds(&self->taken, layer->name)) {
                members[i].name = claim(self, memory_copy_text(layer->name));
                if (!members[i].name)
                    return COH_ERROR_MEMORY;
            } else if (given) {
                return coh_fail(COH_ERROR_ARGUMENT, "two layers are named '%s'", layer->name);
            }
        }
    for (sublayer *member = members; member < members + count; member++) {
        if (!member->name)
            TRY(member->layer->name ? name_again(self, model, member)
                                    : name_after_place(self, member));
        stem_use *use = use_of(self, member->layer->snake_class);
        if (!use)
            return COH_ERROR_MEMORY;
        use->unnamed += !member->layer->is_named;
    }
    return COH_OK;
}

/* The key under which a dict holds this port, or NULL. */
static const char *port_key(json_object *structure, int port) {
    if (is_marker(structure))
        return NULL;
    for (struct lh_entry *entry = json_entries(structure); entry; entry = lh_entry_next(entry))
        if (is_marker(lh_entry_v(entry)) && marker_input(lh_entry_v(entry)) == port)
            return lh_entry_k(entry);
    return NULL;
}

static coh_status name_ports(const coh_model *model, model_ports *ports) {
    naming names = {0};
    coh_status status = COH_OK;
    for (int i = 0; i < ports->count && status == COH_OK; i++) {
        model_port *port = &ports->items[i];
        const char *key = port_key(ports->structure, i);
        const char *stem =
            key ? key : model_member(model, &model->nodes.items[port->link.node])->name;
        port->name = claim_numbered(&names, stem, false);
        status = port->name ? COH_OK : COH_ERROR_MEMORY;
    }
    naming_free(&names);
    return status;
}

coh_status model_name_parts(coh_model *model) {
    naming names = {0};
    const coh_status status = name_members(&names, model);
    naming_free(&names);
    TRY(status);
    TRY(name_ports(model, &model->inputs));
    return name_ports(model, &model->outputs);
}

bool model_outputs_are_keyed(const coh_model *model) {
    for (int i = 0; i < model->outputs.count; i++)
        if (!port_key(model->outputs.structure, i))
            return false;
    return true;
}
