/* A clone is made from a model's Keras config, as Keras makes one. */
#include "base/error.h"
#include "base/object.h"
#include "nn/keras/layer_json.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"

#include <cohort/weights.h>

/* No config names the layers that a callback makes, so their flags are copied here. */
static coh_status match_inner_layers(coh_layer *clone, const coh_layer *layer) {
    if (clone == layer)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "a callback keeps layer '%s' between calls, so the clone would share it; "
                        "make the model again and use coh_copy_weights",
                        coh_layer_name(layer));
    if (clone->type != layer->type || clone->sublayers.count != layer->sublayers.count)
        return COH_OK;
    clone->trainable = layer->trainable;
    for (size_t i = 0; i < layer->sublayers.count; i++)
        TRY(match_inner_layers(clone->sublayers.items[i].layer, layer->sublayers.items[i].layer));
    return COH_OK;
}

coh_model *coh_model_clone(coh_model *model) {
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    coh_model *clone = model_through_json(model);
    if (clone && (match_inner_layers(&clone->layer, &model->layer) != COH_OK ||
                  weights_draw(&clone->layer, clone->seed) != COH_OK ||
                  coh_copy_weights(coh_model_weights(clone), coh_model_weights(model)) != COH_OK))
        clone = NULL;
    if (clone)
        clone->keras_config = json_object_get(model->keras_config);
    error_add_context(mark, "cloning a model");
    coh_object_keep(clone);
    coh_scope_end(scope);
    return scope_adopt(clone);
}
