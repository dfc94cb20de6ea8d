#include "nn/mask.h"

#include "graph/op.h"
#include "nn/arguments.h"
#include "nn/keras/values.h"
#include "nn/model/topology.h"

/* Gives the same values another handle, through which gradients flow. */
static const op_type alias_op = {OP_RESHAPE, "with_mask", op_pass_gradient};

coh_tensor coh_mask_of(coh_tensor x) {
    const tensor *self = tensor_get(x);
    return tensor_handle(self ? self->mask : NULL);
}

coh_tensor coh_with_mask(coh_tensor x, coh_tensor mask) {
    if (coh_mask_of(x).id == mask.id)
        return x;
    const tensor *values = op_operand(x);
    tensor *marks = mask.id ? tensor_get(coh_cast(mask, COH_BOOL)) : NULL;
    if (!values || (mask.id && !marks))
        return INVALID_TENSOR;
    tensor *alias = tensor_get(op_apply(&(op){.type = &alias_op}, &values->spec, &values, 1));
    if (alias) {
        alias->mask = coh_object_keep(marks);
        alias->logits = coh_object_keep(values->logits);
        alias->logits_axis = values->logits_axis;
    }
    return tensor_handle(alias);
}

coh_tensor mask_over_features(coh_tensor x) {
    const coh_tensor mask = coh_mask_of(x);
    return mask.id ? coh_expand_dims(mask, -1) : mask;
}

void mask_remove(coh_tensor x) {
    tensor *self = tensor_get(x);
    if (!self || !self->mask)
        return;
    scope_adopt(self->mask);
    self->mask = NULL;
}

static json_object *masks_in(const layer_class *type, json_object *arguments) {
    return type->takes_mask ? value_get(value_get(arguments, "kwargs"), MASK_KEY) : NULL;
}

int mask_input_count(const layer_class *type, json_object *arguments) {
    json_object *masks = masks_in(type, arguments), *list = value_list(masks);
    if (argument_is_input(masks))
        return 1;
    int count = 0;
    for (size_t i = 0; list && i < json_object_array_length(list); i++)
        count += argument_is_input(json_object_array_get_idx(list, i));
    for (struct lh_entry *entry = list ? NULL : value_entries(masks); entry;
         entry = lh_entry_next(entry))
        count += argument_is_input(lh_entry_v(entry));
    return count;
}

/* A model's masks come in the form of its inputs: one, a list or a dict. */
static json_object *mask_for_input(const coh_layer *layer, json_object *masks, int input) {
    json_object *list = value_list(masks);
    const coh_model *model = model_of(layer);
    if (argument_is_input(masks))
        return input == 0 ? masks : NULL;
    if (list)
        return json_object_array_get_idx(list, input);
    return model ? value_get(masks, model->inputs.items[input].name) : NULL;
}

coh_status mask_take_arguments(coh_context *context) {
    const layer_class *type = context->layer->type;
    const int masks = mask_input_count(type, context->arguments);
    if (!masks)
        return COH_OK;
    context->input_count -= masks;
    coh_tensor *inputs = scoped_tensors((size_t)context->input_count);
    if (!inputs)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < context->input_count; i++) {
        json_object *mask = mask_for_input(context->layer, masks_in(type, context->arguments), i);
        inputs[i] = argument_is_input(mask)
                        ? coh_with_mask(context->inputs[i], context->inputs[argument_input(mask)])
                        : context->inputs[i];
    }
    context->inputs = inputs;
    return COH_OK;
}
