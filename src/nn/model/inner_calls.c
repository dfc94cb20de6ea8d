#include "nn/model/inner_calls.h"

#include "base/index_map.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"

#include <cohort/function.h>

#include <string.h>

enum { MAX_DEPTH = 50 };

/* One run of a callback. */
typedef struct callback_run {
    coh_context *context;
    uint64_t first_birth; /* of the layers that it makes */
    index_map turns;      /* the last one of each class and name */
    int depth;
} callback_run;

static _Thread_local callback_run *current;

static bool may_adopt(const coh_context *context) {
    return context->run->finds_shapes && atomic_load(&context->layer->state) == WEIGHTS_BLANK;
}

static void run_callback(coh_context *context, const coh_custom_layer_options *custom,
                         const coh_tensor *inputs, coh_tensor *outputs) {
    callback_run *outer = current;
    callback_run self = {context, layers_made(), .depth = outer ? outer->depth + 1 : 0};
    if (self.depth == MAX_DEPTH) {
        coh_fail(COH_ERROR_UNSUPPORTED,
                 "custom layers can be nested at most %d deep; does one call itself?", MAX_DEPTH);
        return;
    }
    current = &self;
    custom->call(context, inputs, outputs, custom->user);
    current = outer;
    index_map_free(&self.turns);
}

void inner_calls_run(coh_context *context, const coh_custom_layer_options *custom,
                     const coh_tensor *inputs, coh_tensor *outputs) {
    const error_mark mark = error_mark_now();
    run_callback(context, custom, inputs, outputs);
    if (!may_adopt(context) || context->training || error_since(mark) != COH_OK)
        return;
    /* Some layers are called only in training. What fails there is reported when it trains. */
    coh_context training = *context;
    training.training = true;
    coh_tensor *unused = scoped_tensors((size_t)custom->outputs);
    if (unused)
        run_callback(&training, custom, inputs, unused);
    error_forgive(mark);
}

coh_status inner_calls_check_untracked(const coh_layer *model) {
    const coh_layer *fitted = current ? current->context->run->fitted : NULL;
    if (!fitted)
        return COH_OK;
    const coh_weights own = weights_list((coh_layer *)model, true);
    const coh_weights known = weights_list((coh_layer *)fitted, false);
    if (!own.items || !known.items)
        return error_pending();
    for (int i = 0; i < own.count; i++) {
        int place = 0;
        while (place < known.count && known.items[place].id != own.items[i].id)
            place++;
        if (place == known.count)
            return coh_fail(COH_ERROR_ARGUMENT,
                            "it gives the model '%s' to coh_model_call, so that would be neither "
                            "trained nor saved; use coh_layer_call and coh_as_layer, or freeze it",
                            coh_layer_name(model));
    }
    return COH_OK;
}

static coh_status give_key(coh_layer *layer) {
    const char *name = layer->name ? layer->name : "";
    const uint64_t kind = hash_bytes((uintptr_t)layer->type, name, strlen(name) + 1);
    const int turn = index_map_get(&current->turns, kind) + 1;
    if (turn && layer->name)
        return coh_fail(COH_ERROR_ARGUMENT, "it makes two layers that are named '%s'", layer->name);
    layer->inner_key = hash_bytes(kind, &turn, sizeof turn) | 1;
    TRY(index_map_put(&current->turns, kind, turn));
    const coh_layer *owner = current->context->layer;
    for (size_t i = 0; i < owner->sublayers.count && !layer->stands_for; i++)
        if (owner->sublayers.items[i].layer->inner_key == layer->inner_key)
            layer->stands_for = coh_object_keep(owner->sublayers.items[i].layer);
    return COH_OK;
}

static bool has_sublayer(const coh_layer *owner, const coh_layer *layer, const char *name) {
    for (size_t i = 0; i < owner->sublayers.count; i++)
        if (name ? !strcmp(owner->sublayers.items[i].name, name)
                 : owner->sublayers.items[i].layer == layer)
            return true;
    return false;
}

/* "dense", "dense_1" and so on. The scope owns it. */
static const char *free_name(const coh_layer *owner, const coh_layer *layer) {
    for (int number = 0;; number++) {
        const char *name =
            scope_adopt_text(memory_format(number ? "%s_%d" : "%s", coh_layer_name(layer), number));
        if (!name || !has_sublayer(owner, NULL, name))
            return name;
    }
}

static coh_status build(coh_layer *layer, const char *name, const coh_context *call) {
    if (layer->type->applied && (!layer->is_built || current->context->run->finds_shapes))
        TRY(layer->type->applied(layer, call->arguments));
    if (layer->is_built)
        return COH_OK;
    if (!layer->name && !(layer->name = memory_copy_text(name)))
        return COH_ERROR_MEMORY;
    coh_spec *specs = memory_new((size_t)call->input_count, sizeof *specs);
    if (!specs)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < call->input_count; i++) {
        specs[i] = (coh_spec){coh_dtype_of(call->inputs[i]), coh_shape_of(call->inputs[i])};
        for (int axis = 0; axis < specs[i].shape.rank; axis++)
            if (specs[i].shape.dims[axis] < 0)
                specs[i].shape.dims[axis] = COH_ANY;
    }
    coh_eager_begin();
    const coh_status status = layer_build(layer, specs, call->input_count);
    coh_eager_end();
    memory_free(specs);
    return status;
}

static coh_status adopt(coh_layer *layer, const char *name) {
    coh_layer *owner = (coh_layer *)current->context->layer;
    weight_counts counts;
    TRY(weights_count(layer, &counts));
    if (!counts.all)
        return COH_OK;
    if (may_adopt(current->context))
        return layer_add_sublayer(owner, name, layer);
    if (!counts.trainable && atomic_load(&layer->state) != WEIGHTS_BLANK)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT,
                    "it was not called when the model was made, so its weights are no part of it");
}

static call_arguments *arguments_for(const coh_layer *layer, int count) {
    const coh_model *model = model_of(layer);
    json_object *json = arguments_for_inputs(layer, count, model ? model->inputs.structure : NULL);
    call_arguments *arguments = json ? arguments_from_json(layer, json) : NULL;
    json_object_put(json);
    return arguments;
}

/* Gives the outputs, which the scope owns, or NULL. */
static coh_tensor *call_layer(coh_layer *layer, coh_context call) {
    const coh_layer *owner = current->context->layer;
    const bool is_known = has_sublayer(owner, layer, NULL);
    const char *name = is_known ? coh_layer_name(layer) : free_name(owner, layer);
    call.layer = layer;
    call.arguments = name ? arguments_for(layer, call.input_count) : NULL;
    if (!call.arguments)
        return NULL;
    const error_mark mark = error_mark_now();
    coh_tensor *outputs =
        build(layer, name, &call) == COH_OK ? scoped_tensors((size_t)layer->outputs) : NULL;
    /* Adopting comes last, so that a layer which calls itself never holds itself. */
    if (outputs && run_inner(current->context, &call, outputs) == COH_OK && !is_known)
        adopt(layer, name);
    if (current->depth < 4) /* a layer that calls itself would bury the cause */
        error_add_context(mark, "layer '%s' (%s)", name, layer->type->name);
    return error_since(mark) == COH_OK ? outputs : NULL;
}

static coh_status check_inputs(const coh_layer *layer, const coh_tensor *inputs, int count) {
    if (count < layer->min_inputs || count > layer->max_inputs)
        return coh_fail(COH_ERROR_ARGUMENT, "layer '%s' (%s) cannot take %d input%s",
                        coh_layer_name(layer), layer->type->name, count, count == 1 ? "" : "s");
    for (int i = 0; i < count; i++)
        if (!inputs || !coh_is_valid(inputs[i]))
            return error_invalid("a layer's input");
    return COH_OK;
}

static coh_tensor call_inner(coh_layer *layer, const coh_tensor *inputs, int count,
                             coh_tensor *outputs) {
    if (outputs)
        memset(outputs, 0, (size_t)layer->outputs * sizeof *outputs);
    const bool is_new = layer->birth >= current->first_birth && !layer->inner_key;
    if (check_inputs(layer, inputs, count) != COH_OK || (is_new && give_key(layer) != COH_OK))
        return INVALID_TENSOR;
    layer = layer->stands_for ? layer->stands_for : layer;
    const coh_context call = {.inputs = inputs, .input_count = count};
    const coh_tensor *made = call_layer(layer, call);
    if (made && outputs)
        memcpy(outputs, made, (size_t)layer->outputs * sizeof *outputs);
    return made ? made[0] : INVALID_TENSOR;
}

coh_tensor coh_layer_call_on(coh_context *context, coh_layer *layer, const coh_tensor *inputs,
                             int count, coh_tensor *outputs) {
    if (!context || !layer)
        error_invalid(context ? "the layer" : "the context");
    else if (!current || current->context != context)
        coh_fail(COH_ERROR_ARGUMENT, "the context is not that of the callback which is running");
    else
        return call_inner(layer, inputs, count, outputs);
    return INVALID_TENSOR;
}
