/* Layers that keep every element of a row, and its type. */
#include "nn/layers/lists.h"
#include "nn/layers/spatial.h"
#include "tensor/shape.h"

DEFINE_OPTIONS(flatten, .trainable = true);
DEFINE_OPTIONS(reshape, .trainable = true);
DEFINE_OPTIONS(permute, .trainable = true);

static void map_flatten(coh_layer *self, config *c) {
    spatial_map_format(c, &((coh_flatten_options *)self->options)->data_format);
}

static coh_status prepare_flatten(coh_layer *self) {
    return spatial_check_format(((const coh_flatten_options *)self->options)->data_format);
}

static void call_flatten(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)context;
    const coh_flatten_options *options = self->options;
    const coh_shape shape = coh_shape_of(inputs[0]);
    const coh_tensor x =
        shape.rank > 2 ? spatial_channels_last(inputs[0], options->data_format) : inputs[0];
    outputs[0] = coh_reshape(x, COH_SHAPE(coh_dim(x, 0), shape_span(&shape, 1, shape.rank)));
}

static void map_reshape(coh_layer *self, config *c) {
    list_map(c, "target_shape", ((coh_reshape_options *)self->options)->target_shape);
}

static coh_status prepare_reshape(coh_layer *self) {
    const int *target = ((const coh_reshape_options *)self->options)->target_shape;
    int open = 0;
    for (int i = 0; i < list_length(target); i++) {
        open += target[i] == -1;
        if (target[i] < -1 || open > 1)
            return coh_fail(COH_ERROR_ARGUMENT, "target_shape takes lengths and at most one -1");
    }
    return COH_OK;
}

static void call_reshape(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)context;
    const int *target = ((const coh_reshape_options *)self->options)->target_shape;
    const coh_shape from = coh_shape_of(inputs[0]);
    coh_shape row = {.rank = list_length(target)};
    for (int axis = 0; axis < row.rank; axis++)
        row.dims[axis] = target[axis];
    if (shape_check(&row, true) != COH_OK)
        return;
    const int64_t given = shape_span(&from, 1, from.rank), named = shape_count(&row);
    if (shape_batch_axes(&row) ? given % named != 0 : given != named) {
        coh_fail(COH_ERROR_SHAPE, "a row of %lld elements cannot take the shape %s",
                 (long long)given, describe_request(&row).text);
        return;
    }
    for (int axis = 0; axis < row.rank; axis++)
        if (row.dims[axis] == -1)
            row.dims[axis] = given / named;
    outputs[0] = coh_reshape(inputs[0], shape_insert(&row, 0, from.dims[0]));
}

static void map_permute(coh_layer *self, config *c) {
    list_map(c, "dims", ((coh_permute_options *)self->options)->dims);
}

static coh_status prepare_permute(coh_layer *self) {
    const int *dims = ((const coh_permute_options *)self->options)->dims;
    const int count = list_length(dims);
    unsigned seen = 0;
    for (int i = 0; i < count; i++)
        seen |= dims[i] > 0 && dims[i] <= count ? 1U << dims[i] : 0;
    if (__builtin_popcount(seen) != count)
        return coh_fail(COH_ERROR_ARGUMENT, "dims must hold each of 1 to %d once", count);
    return COH_OK;
}

static void call_permute(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)context;
    const int *dims = ((const coh_permute_options *)self->options)->dims;
    const coh_shape shape = coh_shape_of(inputs[0]);
    coh_axes order = {.count = 1 + list_length(dims)};
    for (int axis = 1; axis < order.count; axis++)
        order.axes[axis] = dims[axis - 1];
    if (layer_expect_rank(&shape, order.count) == COH_OK)
        outputs[0] = coh_transpose(inputs[0], order);
}

#define RESHAPING(NAME, KIND)                                                    \
    {                                                                            \
        .name = (NAME), .size = sizeof(coh_##KIND##_options), .map = map_##KIND, \
        .prepare = prepare_##KIND, .call = call_##KIND                           \
    }

static const layer_class classes[] = {
    RESHAPING("Flatten", flatten),
    RESHAPING("Reshape", reshape),
    RESHAPING("Permute", permute),
};
DEFINE_LAYER_FAMILY(reshaping, classes);
DEFINE_LAYER(flatten, flatten, classes[0]);
DEFINE_LAYER(reshape_layer, reshape, classes[1]);
DEFINE_LAYER(permute, permute, classes[2]);
