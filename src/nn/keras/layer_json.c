#include "nn/keras/layer_json.h"

#include "base/notice.h"
#include "nn/layers/custom.h"
#include "nn/layers/lora.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"
#include "nn/regularizer.h"
#include "nn/traced/layer.h"

#include <string.h>

#define SHARED_ID "shared_object_id"

void json_session_free(json_session *session) {
    refusals_free(&session->refused);
    for (size_t i = 0; i < session->shared.count; i++) {
        coh_object_release(session->shared.items[i].layer);
        json_object_put(session->shared.items[i].written);
    }
    memory_free(session->shared.items);
    index_map_free(&session->places);
}

static shared_layer *recall(const json_session *session, uint64_t key) {
    const int place = index_map_get(&session->places, key);
    return place < 0 ? NULL : &session->shared.items[place];
}

static coh_status remember(json_session *session, shared_layer shared) {
    TRY(LIST_PUSH(session->shared, shared));
    coh_object_keep(shared.layer);
    json_object_get(shared.written);
    const uint64_t key = shared.written ? (uintptr_t)shared.layer : (uint64_t)shared.id;
    return index_map_put(&session->places, key, (int)session->shared.count - 1);
}

static void map_policy(coh_layer *self, config *c) {
    static const char *const policies[] = {"float32", "mixed_float16", "mixed_bfloat16",
                                           "float16", "bfloat16",      "float64"};
    if (c->writing)
        config_put(c, "dtype", json_object_new_string(self->policy ? self->policy : policies[0]));
    config_object opened;
    if (!config_take_object(c, "dtype", "a dtype policy", &opened))
        return;
    const char *name = opened.class_name, *inner = json_member_text(opened.config, "name");
    if (inner && !opened.is_custom &&
        (strcmp(name, "DTypePolicy") == 0 || strcmp(name, "FloatDTypePolicy") == 0))
        name = inner;
    for (size_t i = 0; i < COUNT_OF(policies); i++)
        if (strcmp(name, policies[i]) == 0) {
            self->policy = policies[i];
            c->session->other_policy = i ? policies[i] : c->session->other_policy;
            return;
        }
    config_refuse(c, "dtype policy %s", name);
}

static void map_common_options(coh_layer *self, config *c) {
    /* Keras's ops take none of these and its inputs have a dtype of their own, as do some ops. But
     * older versions wrote a policy for ops. */
    const char *dtype = json_member_text(c->json, "dtype");
    if (self->type == input_class ||
        (self->type->module && (c->writing || (dtype && strcmp(dtype, "float32") != 0))))
        return;
    config_bool(c, "trainable", &self->trainable);
    if (!self->type->own_dtype && (!c->writing || self->type != &functional_class))
        map_policy(self, c);
    if (self->type->takes_lora)
        lora_map(self, c);
    if (!c->writing || regularizer_is_set(self->activity_regularizer))
        regularizer_map(c, "activity_regularizer", &self->activity_regularizer);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Notes a refusal if there is none. */
static const layer_class *find_class(config *c, const config_object *opened) {
    const char *name = opened->class_name;
    if (!strcmp(opened->module, TRACED_MODULE) && !strcmp(name, TRACED_CLASS))
        return &traced_layer_class;
    if (opened->is_custom) {
        config_refuse(c, "custom or subclassed class %s", name);
        return NULL;
    }
    if (strcmp(name, sequential_class.name) == 0)
        return &sequential_class;
    if (strcmp(name, functional_class.name) == 0)
        return &functional_class;
    const bool is_op = starts_with(opened->module, "keras.src.ops") ||
                       starts_with(opened->module, "keras.ops") ||
                       starts_with(opened->module, "keras.src.activations");
    const layer_class *type = layer_class_named(name, is_op);
    if (!type)
        config_refuse(c, "%s %s", is_op ? "op" : "class", name);
    return type;
}

static coh_layer *read_model(config *c, const layer_class *type, const char *name) {
    coh_layer common = {.type = type, .trainable = true};
    map_common_options(&common, c);
    coh_model *model = graph_read(c, type, name);
    if (config_finish(c) != COH_OK || !model)
        return NULL;
    /* Each layer inside has its own saved flag. */
    model->layer.trainable = common.trainable;
    model->layer.policy = common.policy;
    model->layer.activity_regularizer = common.activity_regularizer;
    return layer_prepare(&model->layer) == COH_OK ? &model->layer : NULL;
}

static coh_layer *read_layer(config *c, const layer_class *type, const char *name) {
    coh_layer *self = layer_blank(type);
    if (!self || layer_set_name(self, name) != COH_OK)
        return NULL;
    map_common_options(self, c);
    if (type->map)
        type->map(self, c);
    if (config_finish(c) != COH_OK)
        return NULL;
    return c->refused->count || layer_prepare(self) == COH_OK ? self : NULL;
}

/* The keys around a config are read elsewhere, or repeat what the graph says. */
static coh_status check_envelope(json_object *json, const config *c) {
    static const char *const keys[] = {
        "module",        "class_name",   "config",         "registered_name", "name",
        "inbound_nodes", "build_config", "compile_config", SHARED_ID,         FIRST_CALL_KEY,
        "keras_version", "backend",      KEEPS_MASK_KEY};
    config envelope = config_reader(json, c->refused, "%s", c->owner);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        config_take(&envelope, keys[i]);
    return config_finish(&envelope);
}

coh_layer *layer_from_json(json_session *session, json_object *json) {
    config_object opened;
    if (!config_open_object(json, &opened) || !opened.config)
        return FAIL_NULL(COH_ERROR_DATA, "a layer or model lacks its class_name or its config");
    json_object *id = json_member(json, SHARED_ID);
    const shared_layer *earlier = id ? recall(session, (uint64_t)json_object_get_int64(id)) : NULL;
    if (earlier)
        return earlier->layer;

    const char *name = json_member_text(opened.config, "name");
    config c = config_reader(opened.config, &session->refused, "layer '%s'",
                             name ? name : opened.class_name);
    c.session = session;
    config_text(&c, "name", &name);
    const layer_class *type = find_class(&c, &opened);
    if (!type || check_envelope(json, &c) != COH_OK)
        return NULL;
    const bool is_model = type->call == model_run_nodes;
    coh_layer *self = (is_model ? read_model : read_layer)(&c, type, name);
    if (!self)
        return NULL;
    self->drops_mask =
        session->is_from_3_16 && !json_object_get_boolean(json_member(json, KEEPS_MASK_KEY));
    if (!is_model)
        self->build_config = json_object_get(json_member(json, "build_config"));
    if (id && remember(session, (shared_layer){self, .id = json_object_get_int64(id)}) != COH_OK)
        return NULL;
    return self;
}

static const char *module_of(const layer_class *type) {
    if (type == &sequential_class)
        return "keras";
    if (type == &functional_class)
        return "keras.src.models.functional";
    return type->module ? type->module : type->home ? type->home : "keras.layers";
}

/* Keras builds a Sequential only if this names the shape of its input layer. */
static json_object *chain_build_config(json_object *written) {
    json_object *layers = json_member(json_member(written, "config"), "layers");
    json_object *input = json_member(json_item(layers, 0), "config");
    config c = config_writer();
    config_put(&c, "input_shape", json_object_get(json_member(input, "batch_shape")));
    return config_written(&c);
}

shared_layer *json_session_find(const json_session *session, const coh_layer *layer) {
    return recall(session, (uintptr_t)layer);
}

static json_object *write_again(const shared_layer *earlier, const char *name) {
    static const char *const keys[] = {"module", "class_name", "config", "registered_name",
                                       SHARED_ID};
    config c = config_writer();
    /* A name that a model had to change serves in all of them. */
    if (strcmp(name, coh_layer_name(earlier->layer)) != 0)
        json_put_text(json_member(earlier->written, "config"), "name", name);
    json_put(earlier->written, SHARED_ID, json_object_new_int64(earlier->id));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_object *value = json_member(earlier->written, keys[i]);
        if (value)
            config_put(&c, keys[i], json_object_get(value));
        else
            config_put_null(&c, keys[i]);
    }
    return config_written(&c);
}

static coh_status complete_envelope(json_session *session, coh_layer *layer, json_object *written) {
    /* Keras finds the classes that it does not export by this name. */
    if (layer->type->module || layer->type->home || layer->type == &functional_class)
        TRY(json_put_text(written, "registered_name", layer->type->name));
    if (layer->type == &sequential_class)
        TRY(json_put(written, "build_config", chain_build_config(written)));
    else if (layer->build_config)
        TRY(json_put(written, "build_config", json_object_get(layer->build_config)));
    if (layer->type->mask_rule == MASK_OWN_OR_DROPPED && !layer->drops_mask)
        TRY(json_put(written, KEEPS_MASK_KEY, json_object_new_boolean(true)));
    /* An input that two models share is only a description, and each gets its own. */
    if (layer->type == input_class)
        return COH_OK;
    return remember(session,
                    (shared_layer){layer, (int64_t)session->shared.count + 1, .written = written});
}

json_object *layer_to_json(json_session *session, coh_layer *layer, const char *name) {
    const shared_layer *earlier = json_session_find(session, layer);
    if (earlier)
        return write_again(earlier, name);
    const layer_class *type = layer->type;
    config c = config_writer();
    c.session = session;
    c.refused = &session->refused;
    snprintf(c.owner, sizeof c.owner, "layer '%s'", name);
    /* Early versions saved some ops without a name, and cannot load them with one. */
    if (!type->module || layer->is_named)
        config_text(&c, "name", &name);
    map_common_options(layer, &c);
    if (model_of(layer))
        graph_write(&c, model_of(layer));
    else if (type->map)
        type->map(layer, &c);
    /* A class that no file can name writes itself as a traced layer. */
    const bool is_traced =
        !model_of(layer) && layer_class_named(type->name, type->module != NULL) != type;
    if (is_traced && !type->map)
        config_refuse(&c, "writing this layer, whose weights coh_model_save_weights can save");
    json_object *written = is_traced ? config_written_object(&c, TRACED_MODULE, TRACED_CLASS)
                                     : config_written_object(&c, module_of(type), type->name);
    return written ? json_unless_failed(written, complete_envelope(session, layer, written)) : NULL;
}

void layer_map_inner(config *c, const char *key, coh_layer **inner) {
    json_object *json = config_take(c, key);
    if (json)
        *inner = layer_from_json(c->session, json);
    else if (c->writing)
        config_put(c, key, layer_to_json(c->session, *inner, coh_layer_name(*inner)));
}

/* Frees the session. */
static coh_model *read_outermost(json_session session, json_object *json, const char *source) {
    const error_mark mark = error_mark_now();
    coh_layer *layer = layer_from_json(&session, json);
    if (error_since(mark) == COH_OK && refusals_raise(&session.refused) == COH_OK &&
        !model_of(layer))
        coh_fail(COH_ERROR_DATA, "it describes a layer, not a model");
    json_session_free(&session);
    if (error_since(mark) != COH_OK)
        return NULL;
    if (session.other_policy)
        notice_send("%s has the dtype policy %s; it is computed in float32", source,
                    session.other_policy);
    /* Two loaded models may have one name, and must still fit into one outer model. */
    layer->is_named = false;
    return model_of(layer);
}

coh_model *model_from_json(json_object *json, const char *source, bool is_from_3_16) {
    return read_outermost((json_session){.is_from_3_16 = is_from_3_16}, json, source);
}

static json_object *write_outermost(json_session *session, const coh_model *model) {
    if (!check_given(model, "the model"))
        return NULL;
    json_object *json =
        layer_to_json(session, (coh_layer *)&model->layer, coh_layer_name(&model->layer));
    return json ? json_unless_failed(json, refusals_raise(&session->refused)) : NULL;
}

json_object *model_to_json(const coh_model *model) {
    json_session session = {.writes_traces = true};
    json_object *json = write_outermost(&session, model);
    json_session_free(&session);
    return json;
}

/* The reader takes each of them for a shared layer that it has met already. */
static coh_status hand_over_custom_layers(const json_session *writer, json_session *reader) {
    for (size_t i = 0; i < writer->shared.count; i++) {
        const shared_layer *each = &writer->shared.items[i];
        if (!custom_layer_has_inner(each->layer))
            continue;
        coh_layer *again = custom_layer_again(
            each->layer, json_member_text(json_member(each->written, "config"), "name"));
        TRY(again ? remember(reader, (shared_layer){again, .id = each->id}) : error_pending());
        TRY(json_put(each->written, SHARED_ID, json_object_new_int64(each->id)));
    }
    return COH_OK;
}

coh_model *model_through_json(const coh_model *model) {
    json_session writer = {.writes_traces = true, .is_cloning = true}, reader = {0};
    json_object *json = write_outermost(&writer, model);
    coh_model *made = NULL;
    if (json && hand_over_custom_layers(&writer, &reader) == COH_OK) {
        /* Parts of what was written are shared with the model, so the reader gets a copy. */
        const char *text = json_format(json);
        json_object *copy = text ? json_parse(text, strlen(text)) : NULL;
        if (copy) {
            made = read_outermost(reader, copy, "the model");
            reader = (json_session){0};
        }
        json_object_put(copy);
    }
    json_object_put(json);
    json_session_free(&reader);
    json_session_free(&writer);
    return made;
}

const char *coh_model_to_json(const coh_model *model) {
    json_object *json = model_to_json(model);
    return json_hand_to_scope(json) == COH_OK ? json_format(json) : NULL;
}

coh_model *coh_model_from_json(const char *text) {
    if (!check_given(text, "the JSON"))
        return NULL;
    json_object *json = json_parse(text, strlen(text));
    coh_model *model = json ? model_from_json(json, "the model", false) : NULL;
    json_object_put(json);
    return model && weights_draw(&model->layer, model->seed) == COH_OK ? model : NULL;
}
