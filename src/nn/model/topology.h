/* How a model is put together. A Sequential is a chain in the same kind of graph. */
#ifndef COHORT_NN_MODEL_TOPOLOGY_H
#define COHORT_NN_MODEL_TOPOLOGY_H

#include "nn/arguments.h"
#include "nn/model/model.h"
#include "nn/model/run.h"
#include "tensor/shape.h"

struct coh_symbol {
    object base;
    coh_symbol *first; /* NULL for an application's first output, which has the fields below */
    int index;
    coh_layer *layer;
    call_arguments *arguments; /* NULL for an input */
    int depth;
    int input_count;
    coh_symbol *inputs[];
};

/* Retains all that it is given, and the scope owns the result. */
coh_symbol *symbol_apply(coh_layer *layer, coh_symbols inputs, json_object *json);
/* The symbol of an input layer. */
coh_symbol *symbol_for_input(coh_layer *layer);

extern const layer_class *const input_class;
/* With COH_BATCH and COH_ANY. */
const coh_spec *input_layer_spec(const coh_layer *layer);
/* Negative unless it was fixed. */
int64_t input_layer_batch_size(const coh_layer *layer);

/* One output of one node. */
typedef struct model_link {
    int node, index;
} model_link;

/* One application of a layer. */
typedef struct model_node {
    int member; /* among the model's sublayers */
    int first_link, link_count;
    int first_value; /* where its outputs are among the values of a call */
    call_arguments *arguments;
    int call; /* how many earlier nodes have the same layer */
} model_node;

typedef struct model_port {
    char *name;
    model_link link;
} model_port;

typedef struct model_ports {
    model_port *items;
    int count;
    json_object *structure; /* as Keras sees them: a marker, or lists and dicts of markers */
} model_ports;

struct coh_model {
    coh_layer layer;        /* its sublayers are all layers, inputs and ops, in Keras's order */
    LIST(model_node) nodes; /* each after those that it reads */
    LIST(model_link) links;
    model_ports inputs, outputs;
    int value_count;
    int host_steps;              /* see host_steps.h */
    coh_spec *specs;             /* of each value */
    coh_activation *activations; /* the softmax or sigmoid that gave each, or else COH_LINEAR */

    coh_strategy *strategy;
    void *compiled;
    void *lineage; /* an object, or NULL: see checkpoint/lineage.h */
    json_object *data_notes;
    bool is_from_version_0_1;  /* which noted no --rescale */
    json_object *keras_config; /* of a file with traced layers: see traced/file.h */
    uint64_t seed;
    coh_tensor counter;
};

extern const layer_class sequential_class, functional_class;

/* NULL if the layer is no model. */
static inline coh_model *model_of(const coh_layer *layer) {
    return layer->type == &sequential_class || layer->type == &functional_class ? (coh_model *)layer
                                                                                : NULL;
}

static inline const sublayer *model_member(const coh_model *model, const model_node *call) {
    return &model->layer.sublayers.items[call->member];
}

static inline int model_value(const coh_model *model, model_link link) {
    return model->nodes.items[link.node].first_value + link.index;
}

/* False for an input or an op. */
static inline bool model_lists_layer(const coh_layer *layer) {
    return layer->type != input_class && !layer->type->module;
}

typedef struct model_plan {
    const layer_class *type;
    const char *name;
    coh_symbols inputs, outputs;
    /* Only a file gives these. Without an order, the layers take the one that Keras would give. */
    json_object *input_structure, *output_structure;
    coh_layer *const *order;
    size_t order_count;
} model_plan;

/* A model whose weights exist but have no values yet; the scope owns it. */
coh_model *model_assemble(const model_plan *plan);
coh_model *model_assemble_chain(coh_symbol *input, coh_layer *const *layers, int count,
                                const char *name);

/* The steps of model_assemble, in order. */
coh_status model_gather_nodes(coh_model *model, const model_plan *plan);
coh_status model_name_parts(coh_model *model);
coh_status model_build_layers(coh_model *model);

/* Checks a value for one of the inputs, and gives it that input's rank and type. */
coh_tensor model_fit_input(const coh_model *model, int index, coh_tensor x);
/* The `call` of both kinds of model. */
void model_run_nodes(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                     coh_tensor *outputs);
/* Puts the node's layer and its inputs' shapes before an error that came since the mark. */
void model_blame_node(const coh_model *model, const model_node *node, const coh_spec *inputs,
                      int count, error_mark mark);

/* As Keras shows a shape: "(None, 28, 28)". */
shape_text describe_open_shape(const coh_shape *shape);

#endif
