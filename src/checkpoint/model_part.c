/* A model as part of a run's state: its weights, its random state, and what it is made of. */
#include "base/error.h"
#include "base/shortage.h"
#include "checkpoint/checkpoints.h"
#include "nn/keras/layer_json.h"
#include "nn/keras/values.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"
#include "nn/preprocessing/lookup.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <string.h>

typedef struct model_part {
    state_part part;
    json_object *description;
} model_part;

static coh_status describe_layers(const coh_model *model, json_object *into);

/* A vocabulary would make each save slow, and could outgrow the header. */
static coh_status abridge_lists(json_object *settings) {
    enum { MOST_ITEMS = 100 };
    for (struct lh_entry *at = value_entries(settings); at; at = lh_entry_next(at)) {
        json_object *list = lh_entry_v(at);
        if (json_object_is_type(list, json_type_object))
            TRY(abridge_lists(list));
        if (!json_object_is_type(list, json_type_array) ||
            json_object_array_length(list) <= MOST_ITEMS)
            continue;
        uint32_t sum = 0;
        for (size_t i = 0; i < json_object_array_length(list); i++) {
            json_object *item = json_object_array_get_idx(list, i);
            const char *text = value_text(item) ? value_text(item) : value_format(item);
            if (!text)
                return error_pending();
            sum = crc32_gzip_refl(sum, (const unsigned char *)text, strlen(text) + 1);
        }
        char digest[64];
        snprintf(digest, sizeof digest, "%zu items with the checksum %08" PRIx32,
                 json_object_array_length(list), sum);
        TRY(value_put_text(settings, lh_entry_k(at), digest));
    }
    return COH_OK;
}

/* One that was adapted is not among the layer's settings, yet gives the weights their meaning. */
static coh_status describe_vocabulary(const lookup *table, json_object *settings) {
    if (!table || !lookup_has_asset(table))
        return COH_OK;
    uint32_t sum = 0;
    for (int i = 0; i < vocabulary_count(&table->tokens); i++) {
        const coh_span token = vocabulary_token(&table->tokens, i);
        sum = crc32_gzip_refl(sum, token.data, token.count);
        sum = crc32_gzip_refl(sum, (const unsigned char *)"\n", 1);
    }
    char digest[64];
    snprintf(digest, sizeof digest, "%d tokens with the checksum %08" PRIx32,
             vocabulary_count(&table->tokens), sum);
    return value_put_text(settings, "vocabulary", digest);
}

/* A custom layer has no settings that could be written down. */
static coh_status describe_settings(const sublayer *member, json_object *into) {
    const error_mark mark = error_mark_now();
    json_session session = {0};
    json_object *json = layer_to_json(&session, member->layer, member->name);
    json_session_free(&session);
    error_forgive(mark);
    json_object *settings = value_get(json, "config");
    if (json_object_is_type(settings, json_type_object)) {
        json_object_object_del(settings, "dtype");
        json_object_object_del(settings, "name");
        if (abridge_lists(settings) == COH_OK &&
            describe_vocabulary(lookup_of(member->layer), settings) == COH_OK)
            value_put(into, "config", json_object_get(settings));
    }
    json_object_put(json);
    return error_since(mark);
}

static coh_status describe_link(const coh_model *model, model_link link, json_object *list) {
    char text[256];
    snprintf(text, sizeof text, link.index ? "%s:%d" : "%s",
             model_member(model, &model->nodes.items[link.node])->name, link.index);
    return value_append(list, value_made(json_object_new_string(text)));
}

static coh_status describe_connections(const coh_model *model, json_object *layers,
                                       json_object *into) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        const model_node *node = &model->nodes.items[i];
        json_object *layer = json_object_array_get_idx(layers, (size_t)node->member);
        for (int j = 0; j < node->link_count; j++)
            TRY(describe_link(model, model->links.items[node->first_link + j],
                              value_get(layer, "inputs")));
    }
    json_object *outputs = value_made(json_object_new_array());
    TRY(value_put(into, "outputs", outputs));
    for (int i = 0; i < model->outputs.count; i++)
        TRY(describe_link(model, model->outputs.items[i].link, outputs));
    return COH_OK;
}

static coh_status describe_layers(const coh_model *model, json_object *into) {
    json_object *layers = value_made(json_object_new_array());
    TRY(value_put(into, "layer", layers));
    for (size_t i = 0; i < model->layer.sublayers.count; i++) {
        const sublayer *member = &model->layer.sublayers.items[i];
        json_object *layer = value_made(json_object_new_object());
        TRY(value_append(layers, layer));
        TRY(value_put_text(layer, "name", member->name));
        TRY(value_put_text(layer, "class_name", member->layer->type->name));
        TRY(model_of(member->layer) ? describe_layers(model_of(member->layer), layer)
                                    : describe_settings(member, layer));
        TRY(value_put(layer, "inputs", value_made(json_object_new_array())));
    }
    return describe_connections(model, layers, into);
}

static coh_status describe_model(const coh_model *model, json_object *into) {
    char seed[24];
    snprintf(seed, sizeof seed, "%" PRIu64, model->seed);
    TRY(describe_layers(model, into));
    return value_put_text(into, "seed", seed);
}

static coh_status list_model(state_part *part, contents *all) {
    coh_model *model = part->subject;
    TRY(contents_add_setting(all, part->name, ((model_part *)part)->description, true));
    size_t count = 0;
    const named_weight *weights = weights_by_path(&model->layer, &count);
    if (!weights)
        return error_pending();
    for (size_t i = 0; i < count; i++)
        TRY(contents_add_variable(all, contents_name(part->name, "%s", weights[i].path),
                                  weights[i].variable));
    return contents_add_variable(all, contents_name(part->name, "random_counter"), model->counter);
}

static void destroy_model_part(state_part *part) {
    json_object_put(((model_part *)part)->description);
}

coh_status coh_checkpoints_add_model(coh_checkpoints *self, const char *name, coh_model *model) {
    static const state_part_class kind = {list_model, .destroy = destroy_model_part};
    if (!model)
        return error_invalid("the model");
    weights_mark_in_use(&model->layer);
    const coh_scope scope = coh_scope_begin();
    json_object *description = value_made(json_object_new_object());
    model_part *made = description && describe_model(model, description) == COH_OK
                           ? checkpoints_add(self, name, &kind, sizeof *made, model)
                           : NULL;
    coh_scope_end(scope);
    if (!made) {
        json_object_put(description);
        return error_pending();
    }
    made->description = description;
    made->part.strategy = model->strategy;
    return COH_OK;
}
