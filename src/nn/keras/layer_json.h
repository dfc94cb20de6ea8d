/* Layers and models as Keras serializes them. */
#ifndef COHORT_NN_KERAS_LAYER_JSON_H
#define COHORT_NN_KERAS_LAYER_JSON_H

#include "base/index_map.h"
#include "nn/layer.h"

#include <cohort/model.h>

/* A layer that may come again in another model of the same file. The session retains it. */
typedef struct shared_layer {
    coh_layer *layer;
    int64_t id;
    json_object *written;
    int calls;       /* that Keras will have made of it, by this point in the file */
    bool is_counted; /* of a model: its own calls are among its layers' */
} shared_layer;

/* The reading or writing of one outermost model. Zero is a fresh one. */
typedef struct json_session {
    refusals refused;
    LIST(shared_layer) shared;
    index_map places;         /* of those: by id in reading, and by address in writing */
    const char *other_policy; /* one that was read and is not float32 */
    bool is_from_3_16;
    bool writes_traces; /* which a description that is only compared does without */
    bool is_cloning;    /* custom layers with inner layers are made again, and not traced */
} json_session;

void json_session_free(json_session *session);
/* NULL if the layer has not been written yet. */
shared_layer *json_session_find(const json_session *session, const coh_layer *layer);

/* Keras numbers a layer's calls through all the models of a file when it reads. Where a model's
 * numbers do not start at 0, this key beside `inbound_nodes`, which Keras ignores, says so. */
#define FIRST_CALL_KEY "first_node_index"
/* Beside a layer's config, where Keras ignores it, since a saved file names another version. */
#define KEEPS_MASK_KEY "keeps_mask"

/* The scope owns the layer. Once anything has been refused, the rest is only read for what else it
 * asks for: the result is then unfit for use, or NULL with no error. */
coh_layer *layer_from_json(json_session *session, json_object *json);
json_object *layer_to_json(json_session *session, coh_layer *layer, const char *name);

/* An option that is a layer. When reading, the scope owns it. */
void layer_map_inner(config *c, const char *key, coh_layer **inner);

/* The graph in a model's config. */
coh_model *graph_read(config *c, const layer_class *type, const char *name);
void graph_write(config *c, const coh_model *model);

/* An outermost model, whose weights have no values yet. Notices begin with `source`. Before 3.16,
 * Keras saved `training=False` in calls that did not ask for it and let the run's flag win, so such
 * flags are dropped unless `is_from_3_16`. That also decides a layer's `drops_mask`. */
coh_model *model_from_json(json_object *json, const char *source, bool is_from_3_16);
json_object *model_to_json(const coh_model *model);
/* Writes the model and reads it back. Its weights have no values yet, and the scope owns it. */
coh_model *model_through_json(const coh_model *model);

#endif
