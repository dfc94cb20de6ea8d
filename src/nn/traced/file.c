#include "nn/traced/file.h"

#include "nn/keras/layer_json.h"
#include "nn/model/topology.h"

#include <string.h>

bool traced_is_within(json_object *json) {
    bool found = traced_config(json);
    for (size_t i = 0; !found && i < json_length(json); i++)
        found = traced_is_within(json_item(json, i));
    for (struct lh_entry *entry = json_entries(json); !found && entry; entry = lh_entry_next(entry))
        found = traced_is_within(lh_entry_v(entry));
    return found;
}

static json_object *original_of(json_object *json) {
    return traced_config(json) ? json_member(traced_config(json), "keras") : json;
}

/* Copies compile settings, with what Keras had in place of each traced part. A metric that only
 * logs a further result of another had nothing, and is left out. */
static coh_status restore_originals(json_object *json, json_object **copy) {
    json_object *given = original_of(json);
    const bool is_list = json_object_is_type(given, json_type_array);
    if (given != json || (!is_list && !json_entries(given))) {
        *copy = json_object_get(given);
        return COH_OK;
    }
    *copy = json_made(is_list ? json_object_new_array() : json_object_new_object());
    coh_status status = *copy ? COH_OK : COH_ERROR_MEMORY;
    json_object *item = NULL;
    for (size_t i = 0; status == COH_OK && i < json_length(given); i++)
        if (!json_member(traced_config(json_item(given, i)), "repeats") &&
            (status = restore_originals(json_item(given, i), &item)) == COH_OK)
            status = item ? json_append(*copy, item) : json_append_null(*copy);
    for (struct lh_entry *entry = json_entries(given); status == COH_OK && entry;
         entry = lh_entry_next(entry))
        if ((status = restore_originals(lh_entry_v(entry), &item)) == COH_OK)
            status = item ? json_put(*copy, lh_entry_k(entry), item)
                          : json_put_null(*copy, lh_entry_k(entry));
    *copy = json_unless_failed(*copy, status);
    return status;
}

/* Layers may have been frozen or unfrozen since the file was read. */
static void note_freezing(const coh_model *model, json_object *json) {
    json_object *layers = json_member(json_member(json, "config"), "layers");
    for (size_t i = 0; i < model->layer.sublayers.count; i++) {
        const sublayer *member = &model->layer.sublayers.items[i];
        json_object *saved = json_item(layers, i), *options = json_member(saved, "config");
        const char *name = json_member_text(options, "name");
        if (!name || strcmp(name, member->name) != 0)
            continue;
        json_object_set_boolean(json_member(options, "trainable"), member->layer->trainable);
        if (model_of(member->layer))
            note_freezing(model_of(member->layer), saved);
    }
}

/* A custom layer is traced for the inputs that it was built for, and may be given others too. */
static bool can_be_read(json_object *ours) {
    const coh_scope scope = coh_scope_begin();
    const bool is_read = model_from_json(ours, "the model", true);
    coh_scope_end(scope);
    return is_read;
}

json_object *traced_config_for_keras(const coh_model *model, json_object *ours) {
    if (!model->keras_config && traced_is_within(json_member(ours, "config")) && !can_be_read(ours))
        return NULL;
    json_object *source = model->keras_config ? model->keras_config : ours, *settings = NULL;
    note_freezing(model, model->keras_config);
    json_object *made = json_made(json_object_new_object());
    coh_status status = made ? COH_OK : COH_ERROR_MEMORY;
    for (struct lh_entry *entry = json_entries(source); status == COH_OK && entry;
         entry = lh_entry_next(entry))
        status = lh_entry_v(entry)
                     ? json_put(made, lh_entry_k(entry), json_object_get(lh_entry_v(entry)))
                     : json_put_null(made, lh_entry_k(entry));
    if (status == COH_OK)
        status = restore_originals(json_member(ours, "compile_config"), &settings);
    if (settings)
        status = json_put(made, "compile_config", settings);
    return json_unless_failed(made, status);
}
