#include "nn/layers/masks.h"

#include <string.h>

static bool is_among(const coh_layer *layer, const char *const *names) {
    for (; *names; names++)
        if (strcmp(layer->type->name, *names) == 0)
            return true;
    return false;
}

static bool passes_mask(const coh_layer *layer) {
    static const char *const names[] = {"Activation",
                                        "Dense",
                                        "Dropout",
                                        "ELU",
                                        "GroupNormalization",
                                        "Identity",
                                        "LayerNormalization",
                                        "LeakyReLU",
                                        "Normalization",
                                        "ReLU",
                                        "Rescaling",
                                        "SpatialDropout1D",
                                        NULL};
    return !layer->type->module && is_among(layer, names);
}

static bool discards_mask(const coh_layer *layer) {
    static const char *const names[] = {
        "AveragePooling1D",   "Conv1D",       "Conv1DTranspose", "Cropping1D",
        "DepthwiseConv1D",    "Dot",          "EinsumDense",     "Flatten",
        "GlobalMaxPooling1D", "MaxPooling1D", "Permute",         "Reshape",
        "SeparableConv1D",    "UpSampling1D", "ZeroPadding1D",   NULL};
    return layer->type->module || is_among(layer, names);
}

/* The depth of this recursion is at most that of the model. */
static bool mask_is_used(const coh_model *model, int node) {
    for (int i = 0; i < model->outputs.count; i++)
        if (model->outputs.items[i].link.node == node)
            return true;
    for (size_t later = (size_t)node + 1; later < model->nodes.count; later++) {
        const model_node *reader = &model->nodes.items[later];
        const coh_layer *layer = model_member(model, reader)->layer;
        for (int i = 0; i < reader->link_count; i++)
            if (model->links.items[reader->first_link + i].node == node && !discards_mask(layer) &&
                (!passes_mask(layer) || mask_is_used(model, (int)later)))
                return true;
    }
    return false;
}

const coh_layer *masks_find_used(const coh_model *model) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        const coh_layer *layer = model_member(model, &model->nodes.items[i])->layer;
        if (layer->makes_mask && mask_is_used(model, (int)i))
            return layer;
    }
    return NULL;
}
