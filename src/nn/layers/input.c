#include "nn/keras/values.h"
#include "nn/model/topology.h"

#include <string.h>

DEFINE_OPTIONS(input, .dtype = COH_NO_DTYPE);

typedef struct input {
    coh_spec spec;
    /* What a file said, to write it back. Neither limits what a call may give. */
    int64_t batch_size;
    char type_name[16];
} input;

static void map_input(coh_layer *self, config *c) {
    input *options = self->options;
    coh_shape shape = options->spec.shape;
    shape.dims[0] = options->batch_size;
    const char *type_name = c->writing ? options->type_name : "float32";
    config_shape(c, "batch_shape", &shape);
    config_text(c, "dtype", &type_name);
    config_require(c, "sparse", "false");
    config_require(c, "ragged", "false");
    config_require(c, "optional", "false");
    if (c->writing)
        return;
    options->batch_size = shape.dims[0];
    options->spec = (coh_spec){
        strcmp(type_name, "string") == 0 ? COH_STRING : value_to_dtype(type_name), shape};
    snprintf(options->type_name, sizeof options->type_name, "%s", type_name);
    if (!options->spec.dtype)
        config_refuse(c, "inputs of type %s", type_name);
}

static coh_status prepare_input(coh_layer *self) {
    coh_spec *spec = &((input *)self->options)->spec;
    if (spec->shape.rank < 1)
        return coh_fail(COH_ERROR_DATA, "it has no batch_shape");
    coh_shape least = spec->shape;
    least.dims[0] = 1;
    for (int axis = 1; axis < least.rank; axis++) {
        least.dims[axis] = least.dims[axis] == COH_ANY ? 1 : least.dims[axis];
        TRY(layer_expect_positive("each extent", least.dims[axis]));
    }
    spec->shape.dims[0] = COH_BATCH;
    return shape_check(&least, false);
}

static const layer_class classes[] = {
    {.name = "InputLayer", .size = sizeof(input), .map = map_input, .prepare = prepare_input},
};
DEFINE_LAYER_FAMILY(input, classes);

const layer_class *const input_class = &classes[0];

const coh_spec *input_layer_spec(const coh_layer *layer) {
    return &((const input *)layer->options)->spec;
}

int64_t input_layer_batch_size(const coh_layer *layer) {
    return ((const input *)layer->options)->batch_size;
}

coh_symbol *coh_input_with(const coh_input_options *given) {
    const coh_input_options options = input_options(given);
    input made = {{options.dtype ? options.dtype : COH_FLOAT32, {.rank = 1}},
                  options.batch_size > 0 ? options.batch_size : COH_BATCH,
                  ""};
    if (!dtype_is_span(made.spec.dtype) && dtype_check(made.spec.dtype) != COH_OK)
        return NULL;
    snprintf(made.type_name, sizeof made.type_name, "%s", coh_dtype_name(made.spec.dtype));
    for (int axis = 1; axis < COH_MAX_RANK; axis++) {
        made.spec.shape.dims[axis] = options.shape[axis - 1];
        if (options.shape[axis - 1])
            made.spec.shape.rank = axis + 1;
    }
    return symbol_for_input(
        layer_new(input_class, &made, sizeof made, options.name, true, (coh_regularizer){0}));
}
