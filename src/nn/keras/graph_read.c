/* From the layers and nodes in a model's config to a model. */
#include "base/vocabulary.h"
#include "nn/arguments.h"
#include "nn/keras/layer_json.h"
#include "nn/keras/values.h"
#include "nn/model/topology.h"

#include <string.h>

/* Keras's way to name a tensor: a layer, one of its calls, and one of that call's outputs. */
typedef struct tensor_source {
    const char *layer;
    int64_t call, output;
} tensor_source;

typedef struct saved_layer saved_layer;

typedef struct saved_call {
    json_object *arguments;
    size_t first_source, source_count;
    coh_symbol *result;
    saved_layer *waiting; /* for the result */
} saved_call;

struct saved_layer {
    const char *name;
    coh_layer *layer;
    size_t first_call, call_count, calls_made;
    int first_number;  /* by which the file names its first call here */
    saved_layer *next; /* that waits for the same call, or is ready too */
};

typedef struct graph_reader {
    config *c;
    LIST(saved_layer) layers;
    vocabulary names; /* of the layers */
    LIST(saved_call) calls;
    saved_call *awaited; /* the one that was last looked for */
    LIST(tensor_source) sources;
    size_t first_source; /* of the call or the ports that are being read */
    LIST(coh_symbol *) symbols;
    LIST(coh_layer *) order;
    json_object *structures[2];
} graph_reader;

static bool is_triple(json_object *value) {
    json_object *list = value_list(value);
    return list && json_length(list) == 3 && json_text(json_item(list, 0));
}

/* A file must not bring markers of its own, so those count too, and fail. */
static bool is_saved_tensor(json_object *value) {
    return value_tagged(value, "__keras_tensor__") || is_marker(value);
}

static bool is_port(json_object *value) {
    return is_triple(value) || is_marker(value);
}

static json_object *mark_source(json_object *value, void *user) {
    graph_reader *self = user;
    json_object *history = json_member(value_tagged(value, "__keras_tensor__"), "keras_history");
    json_object *triple = value_list(history ? history : value);
    tensor_source source = {0};
    if (!is_triple(triple) || !json_to_integer(json_item(triple, 1), &source.call) ||
        !json_to_integer(json_item(triple, 2), &source.output))
        return FAIL_NULL(COH_ERROR_DATA, "a tensor is not named by a layer and two numbers");
    source.layer = json_text(json_item(triple, 0));
    const size_t index = self->sources.count - self->first_source;
    return LIST_PUSH(self->sources, source) == COH_OK ? marker_new((int)index) : NULL;
}

/* True if every leaf is null, or with `inputs`, if every leaf is one of the call's inputs. */
static bool holds_only(json_object *value, bool inputs) {
    if (!value || is_marker(value))
        return inputs == (value != NULL);
    json_object *list = value_list(value);
    for (size_t i = 0; list && i < json_length(list); i++)
        if (!holds_only(json_item(list, i), inputs))
            return false;
    for (struct lh_entry *entry = list ? NULL : json_entries(value); entry;
         entry = lh_entry_next(entry))
        if (!holds_only(lh_entry_v(entry), inputs))
            return false;
    return list || json_entries(value);
}

/* One input, or a flat list or dict of inputs and nulls. */
static bool holds_masks(json_object *value) {
    json_object *list = value_list(value);
    bool holds = list || json_entries(value);
    for (size_t i = 0; list && i < json_length(list); i++) {
        json_object *item = json_item(list, i);
        holds &= !item || is_marker(item);
    }
    for (struct lh_entry *entry = list ? NULL : json_entries(value); entry;
         entry = lh_entry_next(entry))
        holds &= !lh_entry_v(entry) || is_marker(lh_entry_v(entry));
    return holds || is_marker(value);
}

static void check_argument(config *c, const layer_class *type, const char *name,
                           json_object *value) {
    if (holds_only(value, false) || (strcmp(name, TRAINING_KEY) == 0 && !holds_only(value, true)))
        return;
    if (type->takes_mask && strcmp(name, MASK_KEY) == 0 && holds_masks(value))
        return;
    const char *const *known = arguments_names(type);
    while (*known && strcmp(*known, name) != 0)
        known++;
    if (!*known)
        config_refuse(c, "argument %s of %s", name, type->name);
    else if (!type->parameters && !holds_only(value, true))
        config_refuse(c, "a constant input of %s", type->name);
}

static void check_arguments(config *c, const layer_class *type, json_object *arguments) {
    json_object *positional = json_member(arguments, "args");
    const char *const *names = arguments_names(type);
    for (size_t i = 0; i < json_length(positional); i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i + 1);
        check_argument(c, type, *names ? *names++ : number, json_item(positional, i));
    }
    for (struct lh_entry *entry = json_entries(json_member(arguments, "kwargs")); entry;
         entry = lh_entry_next(entry))
        check_argument(c, type, lh_entry_k(entry), lh_entry_v(entry));
}

/* Tensors in a dict reach a layer in the order of its parameters, or of a model's inputs. */
static const char **input_order(const coh_layer *layer) {
    const coh_model *model = model_of(layer);
    const char *const *parameters = arguments_names(layer->type);
    size_t count = model ? (size_t)model->inputs.count : 0;
    while (!model && parameters[count])
        count++;
    const char **names = memory_new(count + 1, sizeof *names);
    for (size_t i = 0; names && i < count; i++)
        names[i] = model ? model->inputs.items[i].name : parameters[i];
    return names;
}

static json_object *mark_arguments(graph_reader *self, const coh_layer *layer,
                                   json_object *positional, json_object *keywords) {
    const char **order = input_order(layer);
    const value_rewriter rewriter = {is_saved_tensor, mark_source, self, order};
    self->first_source = self->sources.count;
    config c = config_writer();
    json_object *copy = NULL;
    if (order && value_rewrite(positional, &rewriter, &copy) == COH_OK)
        config_put(&c, "args", copy);
    if (order && value_rewrite(keywords, &rewriter, &copy) == COH_OK)
        config_put(&c, "kwargs", copy);
    memory_free(order);
    json_object *arguments = config_written(&c);
    return order ? arguments : json_unless_failed(arguments, COH_ERROR_MEMORY);
}

static coh_status read_call(graph_reader *self, const saved_layer *saved, json_object *node) {
    config c = config_reader(NULL, self->c->refused, "layer '%s'", saved->name);
    json_object *positional = value_list(json_member(node, "args"));
    json_object *keywords = json_member(node, "kwargs");
    if (!positional || !json_object_is_type(keywords, json_type_object) ||
        is_saved_tensor(keywords))
        return coh_fail(COH_ERROR_DATA, "%s: a node lacks its args or kwargs", c.owner);
    json_object *arguments = mark_arguments(self, saved->layer, positional, keywords);
    error_add_context(c.start, "%s", c.owner);
    TRY(json_hand_to_scope(arguments));
    check_arguments(&c, saved->layer->type, arguments);
    if (!self->c->session->is_from_3_16)
        json_object_object_del(json_member(arguments, "kwargs"), TRAINING_KEY);
    TRY(config_finish(&c));
    return LIST_PUSH(self->calls,
                     (saved_call){arguments, self->first_source,
                                  .source_count = self->sources.count - self->first_source});
}

static saved_layer *find_saved(const graph_reader *self, const char *name) {
    const int index = vocabulary_find(&self->names, text_token(name));
    return index < 0 ? NULL : &self->layers.items[index];
}

static coh_status read_member(graph_reader *self, json_object *json, coh_layer *layer) {
    const char *name = json_member_text(json, "name");
    saved_layer saved = {name ? name : coh_layer_name(layer), layer, self->calls.count,
                         .first_number = json_object_get_int(json_member(json, FIRST_CALL_KEY))};
    if (find_saved(self, saved.name))
        return coh_fail(COH_ERROR_DATA, "two layers are named '%s'", saved.name);
    json_object *nodes = value_list(json_member(json, "inbound_nodes"));
    if (layer->type == input_class) {
        const saved_call call = {.result = symbol_for_input(layer)};
        TRY(call.result ? LIST_PUSH(self->calls, call) : error_pending());
        saved.calls_made = 1;
    } else {
        for (size_t i = 0; nodes && i < json_length(nodes); i++)
            TRY(read_call(self, &saved, json_item(nodes, i)));
    }
    saved.call_count = self->calls.count - saved.first_call;
    TRY(LIST_PUSH(self->layers, saved));
    return vocabulary_add(&self->names, text_token(saved.name), &(int){0});
}

static coh_status read_layers(graph_reader *self, bool with_nodes) {
    json_object *list = value_list(config_take(self->c, "layers"));
    if (!list)
        return coh_fail(COH_ERROR_DATA, "%s has no list of layers", self->c->owner);
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *json = json_item(list, i);
        coh_layer *layer = layer_from_json(self->c->session, json);
        TRY(error_since(self->c->start));
        if (layer)
            TRY(LIST_PUSH(self->order, layer));
        if (layer && with_nodes)
            TRY(read_member(self, json, layer));
    }
    return COH_OK;
}

/* Appends the source's symbol, or gives COH_END if its call has not been made yet. */
static coh_status resolve(graph_reader *self, tensor_source source, bool is_port_of_model) {
    const saved_layer *saved = find_saved(self, source.layer);
    /* Only among a model's outputs does the first call of a nested Functional count as 1. */
    if (saved && is_port_of_model && saved->layer->type == &functional_class)
        source.call = source.call == 0 ? (int64_t)saved->call_count - 1 : source.call - 1;
    source.call -= saved ? saved->first_number : 0;
    if (!saved || source.call < 0 || source.call >= (int64_t)saved->call_count ||
        source.output < 0 || source.output >= saved->layer->outputs)
        return coh_fail(COH_ERROR_DATA, "there is no output %lld of call %lld of a layer '%s'",
                        (long long)source.output, (long long)source.call, source.layer);
    self->awaited = &self->calls.items[saved->first_call + (size_t)source.call];
    if (!self->awaited->result)
        return COH_END;
    coh_symbol *symbol = coh_symbol_output(self->awaited->result, (int)source.output);
    return symbol ? LIST_PUSH(self->symbols, symbol) : error_pending();
}

static coh_status make_call(graph_reader *self, const saved_layer *saved, saved_call *call) {
    self->symbols.count = 0;
    for (size_t i = 0; i < call->source_count; i++)
        TRY(resolve(self, self->sources.items[call->first_source + i], false));
    call->result =
        symbol_apply(saved->layer, (coh_symbols){(int)self->symbols.count, self->symbols.items},
                     call->arguments);
    return call->result ? COH_OK : error_pending();
}

static void move_first(saved_layer **from, saved_layer **to) {
    saved_layer *moved = *from;
    *from = moved->next;
    moved->next = *to;
    *to = moved;
}

/* Makes a layer's calls as far as their inputs exist, and those that have waited for them. */
static coh_status advance(graph_reader *self, saved_layer *ready) {
    while (ready) {
        if (ready->calls_made == ready->call_count) {
            ready = ready->next;
            continue;
        }
        saved_call *call = &self->calls.items[ready->first_call + ready->calls_made];
        const coh_status status = make_call(self, ready, call);
        if (status == COH_END) {
            move_first(&ready, &self->awaited->waiting);
            continue;
        }
        TRY(status);
        ready->calls_made++;
        while (call->waiting)
            move_first(&call->waiting, &ready);
    }
    return COH_OK;
}

/* A shared layer's later call may read a layer that the list has further on. */
static coh_status make_calls(graph_reader *self) {
    for (size_t i = 0; i < self->layers.count; i++)
        TRY(advance(self, &self->layers.items[i]));
    for (size_t i = 0; i < self->layers.count; i++) {
        const saved_layer *saved = &self->layers.items[i];
        if (saved->calls_made < saved->call_count)
            return coh_fail(COH_ERROR_DATA, "layer '%s' depends on a cycle", saved->name);
    }
    return COH_OK;
}

static coh_status read_ports(graph_reader *self, json_object *json, json_object **structure) {
    self->first_source = self->sources.count;
    TRY(value_rewrite(json, &(value_rewriter){is_port, mark_source, self, NULL}, structure));
    for (size_t i = self->first_source; i < self->sources.count; i++)
        TRY(resolve(self, self->sources.items[i], true));
    return COH_OK;
}

static coh_model *read_functional(graph_reader *self, const char *name) {
    json_object *inputs = config_take(self->c, "input_layers");
    json_object *outputs = config_take(self->c, "output_layers");
    if (read_layers(self, true) != COH_OK || self->c->refused->count || make_calls(self) != COH_OK)
        return NULL;
    self->symbols.count = 0;
    if (read_ports(self, inputs, &self->structures[0]) != COH_OK)
        return NULL;
    const int input_count = (int)self->symbols.count;
    if (read_ports(self, outputs, &self->structures[1]) != COH_OK)
        return NULL;
    const int output_count = (int)self->symbols.count - input_count;
    if (!input_count || !output_count)
        return FAIL_NULL(COH_ERROR_DATA, "%s lacks input_layers or output_layers", self->c->owner);
    return model_assemble(
        &(model_plan){.type = &functional_class,
                      .name = name,
                      .inputs = {input_count, self->symbols.items},
                      .outputs = {output_count, self->symbols.items + input_count},
                      .input_structure = self->structures[0],
                      .output_structure = self->structures[1],
                      .order = self->order.items,
                      .order_count = self->order.count});
}

static coh_model *read_sequential(graph_reader *self, const char *name) {
    config_take(self->c, "build_input_shape"); /* the input layer has it too */
    if (read_layers(self, false) != COH_OK || self->c->refused->count)
        return NULL;
    coh_layer **layers = self->order.items;
    if (self->order.count < 2 || layers[0]->type != input_class)
        return FAIL_NULL(COH_ERROR_DATA,
                         "the Sequential model '%s' needs layers and an input shape: begin it with "
                         "keras.Input(shape), or call its build() before saving",
                         name ? name : "");
    return model_assemble_chain(symbol_for_input(layers[0]), layers + 1, (int)self->order.count - 1,
                                name);
}

coh_model *graph_read(config *c, const layer_class *type, const char *name) {
    graph_reader self = {.c = c};
    const coh_scope scope = coh_scope_begin();
    coh_model *model = (type == &sequential_class ? read_sequential : read_functional)(&self, name);
    memory_free(self.layers.items);
    vocabulary_free(&self.names);
    memory_free(self.calls.items);
    memory_free(self.sources.items);
    memory_free(self.symbols.items);
    memory_free(self.order.items);
    json_object_put(self.structures[0]);
    json_object_put(self.structures[1]);
    return scope_return_object(scope, model);
}
