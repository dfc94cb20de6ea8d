#include "nn/arguments.h"
#include "nn/model/topology.h"

/* Walking and releasing symbols recurses. */
enum { MAX_DEPTH = 8192 };

static void symbol_destroy(void *symbol) {
    coh_symbol *self = symbol;
    for (int i = 0; i < self->input_count; i++)
        coh_object_release(self->inputs[i]);
    coh_object_release(self->first);
    coh_object_release(self->layer);
    coh_object_release(self->arguments);
}

static coh_symbol *symbol_new(int input_count) {
    const size_t size = sizeof(coh_symbol) + (size_t)input_count * sizeof(coh_symbol *);
    return scope_adopt(object_new(size, symbol_destroy));
}

coh_symbol *symbol_for_input(coh_layer *layer) {
    coh_symbol *self = layer ? symbol_new(0) : NULL;
    if (self)
        self->layer = coh_object_keep(layer);
    return self;
}

static coh_status check_application(const coh_layer *layer, coh_symbols inputs, int masks) {
    if (!layer)
        return error_invalid("the layer");
    for (int i = 0; i < inputs.count; i++) {
        if (!inputs.items || !inputs.items[i])
            return error_invalid("a layer's input");
        if (inputs.items[i]->depth >= MAX_DEPTH)
            return coh_fail(COH_ERROR_UNSUPPORTED, "a model can be at most %d layers deep",
                            MAX_DEPTH);
    }
    inputs.count -= masks;
    const bool few = inputs.count < layer->min_inputs;
    if (!few && (inputs.count <= layer->max_inputs || layer->type->module))
        return COH_OK;
    const int limit = few ? layer->min_inputs : layer->max_inputs;
    const char *bound = few ? "at least " : "at most ";
    return coh_fail(COH_ERROR_ARGUMENT, "layer '%s' (%s) takes %s%d input%s, not %d",
                    coh_layer_name(layer), layer->type->name,
                    layer->min_inputs == layer->max_inputs ? "" : bound, limit,
                    limit == 1 ? "" : "s", inputs.count);
}

coh_symbol *symbol_apply(coh_layer *layer, coh_symbols inputs, json_object *json) {
    call_arguments *arguments = arguments_from_json(layer, json);
    if (!arguments || check_application(layer, inputs, arguments->mask_count) != COH_OK ||
        (layer->type->applied && layer->type->applied(layer, arguments) != COH_OK))
        return NULL;
    coh_symbol *self = symbol_new(inputs.count);
    if (!self)
        return NULL;
    self->layer = coh_object_keep(layer);
    self->arguments = coh_object_keep(arguments);
    self->input_count = inputs.count;
    for (int i = 0; i < inputs.count; i++) {
        self->inputs[i] = coh_object_keep(inputs.items[i]);
        if (inputs.items[i]->depth >= self->depth)
            self->depth = inputs.items[i]->depth + 1;
    }
    return self;
}

coh_symbol *coh_apply_to(coh_layer *layer, coh_symbols inputs) {
    if (check_application(layer, inputs, 0) != COH_OK)
        return NULL;
    const coh_model *nested = model_of(layer);
    json_object *arguments =
        arguments_for_inputs(layer, inputs.count, nested ? nested->inputs.structure : NULL);
    coh_symbol *self = arguments ? symbol_apply(layer, inputs, arguments) : NULL;
    json_object_put(arguments);
    return self;
}

coh_symbol *coh_symbol_output(coh_symbol *symbol, int index) {
    if (!check_given(symbol, "the symbol"))
        return NULL;
    coh_symbol *first = symbol->first ? symbol->first : symbol;
    if (index < 0 || index >= first->layer->outputs)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "layer '%s' has no output %d; it has %d",
                         coh_layer_name(first->layer), index, first->layer->outputs);
    coh_symbol *self = symbol_new(0);
    if (self) {
        self->first = coh_object_keep(first);
        self->index = index;
        self->depth = first->depth;
    }
    return self;
}
