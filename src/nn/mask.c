#include "nn/mask.h"

#include "graph/op.h"
#include "nn/arguments.h"

/* A variable's attachment is something else: see weight_settings.h. */
coh_tensor coh_mask_of(coh_tensor x) {
    const tensor *self = tensor_get(x);
    return tensor_handle(self && self->kind != TENSOR_VARIABLE ? self->attachment : NULL);
}

static coh_tensor alias_with_mask(coh_tensor x, coh_tensor mask) {
    tensor *marks = mask.id ? tensor_get(coh_cast(mask, COH_BOOL)) : NULL;
    tensor *alias = marks || !mask.id ? tensor_get(coh_alias(x)) : NULL;
    if (alias)
        alias->attachment = coh_object_keep(marks);
    return tensor_handle(alias);
}

coh_tensor coh_with_mask(coh_tensor x, coh_tensor mask) {
    return coh_mask_of(x).id == mask.id ? x : alias_with_mask(x, mask);
}

coh_tensor mask_over_features(coh_tensor x) {
    const coh_tensor mask = coh_mask_of(x);
    return mask.id ? coh_expand_dims(mask, -1) : mask;
}

void mask_remove(coh_tensor x) {
    if (!coh_mask_of(x).id)
        return;
    scope_adopt(tensor_get(x)->attachment);
    tensor_get(x)->attachment = NULL;
}

coh_tensor *mask_private_handles(const coh_tensor *tensors, int count) {
    coh_tensor *own = scoped_tensors((size_t)count);
    for (int i = 0; own && i < count; i++) {
        const coh_tensor x = tensors[i];
        int first = 0;
        while (tensors[first].id != x.id)
            first++;
        if (first < i)
            own[i] = own[first];
        else
            own[i] = coh_is_valid(x) && coh_mask_of(x).id ? alias_with_mask(x, coh_mask_of(x)) : x;
    }
    return own;
}

coh_status mask_take_arguments(coh_context *context) {
    if (!context->arguments || !context->arguments->mask_count)
        return COH_OK;
    const argument *masks = &context->arguments->masks;
    context->input_count -= context->arguments->mask_count;
    coh_tensor *inputs = scoped_tensors((size_t)context->input_count);
    if (!inputs)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < context->input_count; i++)
        inputs[i] = i < masks->count && masks->items[i].kind == ARGUMENT_INPUT
                        ? coh_with_mask(context->inputs[i], context->inputs[masks->items[i].input])
                        : context->inputs[i];
    context->inputs = inputs;
    return COH_OK;
}
