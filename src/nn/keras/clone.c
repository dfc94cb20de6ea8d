/* A clone is made from a model's Keras config, as Keras makes one. */
#include "base/error.h"
#include "base/object.h"
#include "nn/model/topology.h"

#include <cohort/weights.h>

coh_model *coh_model_clone(coh_model *model) {
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    const char *json = coh_model_to_json(model);
    coh_model *clone = json ? coh_model_from_json(json) : NULL;
    if (clone && coh_copy_weights(coh_model_weights(clone), coh_model_weights(model)) != COH_OK)
        clone = NULL;
    if (clone)
        clone->keras_config = json_object_get(model->keras_config);
    error_add_context(mark, "cloning a model");
    coh_object_keep(clone);
    coh_scope_end(scope);
    return scope_adopt(clone);
}
