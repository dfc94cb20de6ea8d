/* Layers over sequences that keep no state: TimeDistributed, Masking and RepeatVector. */
#include "nn/keras/layer_json.h"
#include "nn/model/run.h"
#include "tensor/tensor.h"

#include <cohort/layers/recurrent.h>

#include <string.h>

DEFINE_OPTIONS(time_distributed, .trainable = true);
DEFINE_OPTIONS(masking, .trainable = true);
DEFINE_OPTIONS(repeat_vector, .trainable = true);

static void map_time_distributed(coh_layer *self, config *c) {
    layer_map_inner(c, "layer", &((coh_time_distributed_options *)self->options)->layer);
}

static coh_status prepare_time_distributed(coh_layer *self) {
    coh_layer *inner = ((coh_time_distributed_options *)self->options)->layer;
    if (inner && (inner->min_inputs != 1 || inner->outputs != 1 || !inner->type->call ||
                  inner->type->module))
        return coh_fail(COH_ERROR_UNSUPPORTED, "it needs a layer with one input and one output");
    return layer_add_sublayer(self, "layer", inner);
}

static coh_status build_time_distributed(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    if (inputs[0].shape.rank < 3)
        return coh_fail(COH_ERROR_SHAPE, "the input needs at least 3 axes with the batch axis");
    const coh_spec step = {inputs[0].dtype, shape_remove(&inputs[0].shape, 1)};
    return layer_build(self->sublayers.items[0].layer, &step, 1);
}

static bool learns_from_batch(const coh_layer *layer) {
    bool learns = layer->trainable && strcmp(layer->type->name, "BatchNormalization") == 0;
    for (size_t i = 0; i < layer->sublayers.count; i++)
        learns |= learns_from_batch(layer->sublayers.items[i].layer);
    return learns;
}

/* Some steps of each row, as rows. */
static coh_tensor steps_as_rows(coh_tensor x, int64_t first, int64_t count) {
    const coh_shape given = coh_shape_of(x);
    if (given.rank < 2)
        return FAIL_TENSOR(COH_ERROR_SHAPE, "the mask has no axis of steps");
    coh_shape shape = shape_remove(&given, 1);
    shape.dims[0] *= count;
    return coh_reshape(coh_slice(x, 1, first, first + count), shape);
}

static coh_tensor apply_to_steps(coh_context *context, coh_tensor x, int64_t first, int64_t count) {
    const coh_layer *inner = context->layer->sublayers.items[0].layer;
    const coh_tensor mask = coh_mask_of(x);
    coh_tensor rows = steps_as_rows(x, first, count), y = INVALID_TENSOR;
    if (mask.id && inner->type->takes_mask && coh_rank(mask) == coh_rank(x) - 1)
        rows = coh_with_mask(rows, steps_as_rows(mask, first, count));
    if (run_on_steps(context, inner, rows, count, &y) != COH_OK)
        return INVALID_TENSOR;
    const coh_shape made = coh_shape_of(y);
    if (made.rank == COH_MAX_RANK)
        return FAIL_TENSOR(COH_ERROR_SHAPE, "the output would have more than %d axes",
                           COH_MAX_RANK);
    coh_shape shape = shape_insert(&made, 1, count);
    shape.dims[0] = coh_dim(x, 0);
    return coh_reshape(y, shape);
}

/* All steps go through the layer at once, unless it would then pool their statistics. */
static void call_time_distributed(const coh_layer *self, coh_context *context,
                                  const coh_tensor *inputs, coh_tensor *outputs) {
    const int64_t steps = coh_dim(inputs[0], 1);
    const int64_t calls = context->training && learns_from_batch(self) ? steps : 1;
    coh_tensor *parts = scoped_tensors((size_t)calls);
    for (int64_t i = 0; parts && i < calls; i++)
        parts[i] = apply_to_steps(context, inputs[0], i, steps / calls);
    if (parts)
        outputs[0] = coh_with_mask(coh_concatenate(parts, (int)calls, 1),
                                   self->drops_mask ? INVALID_TENSOR : coh_mask_of(inputs[0]));
}

static void map_masking(coh_layer *self, config *c) {
    config_number(c, "mask_value", &((coh_masking_options *)self->options)->mask_value);
}

static void call_masking(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)context;
    const coh_tensor padding = coh_scalar(((const coh_masking_options *)self->options)->mask_value);
    const coh_tensor mask = coh_any(coh_not_equal(inputs[0], padding), COH_AXES(-1));
    outputs[0] =
        coh_with_mask(coh_where(coh_expand_dims(mask, -1), inputs[0], coh_scalar(0)), mask);
}

static void map_repeat_vector(coh_layer *self, config *c) {
    config_int(c, "n", &((coh_repeat_vector_options *)self->options)->n);
}

static coh_status prepare_repeat_vector(coh_layer *self) {
    return layer_expect_positive("n", ((const coh_repeat_vector_options *)self->options)->n);
}

static void call_repeat_vector(const coh_layer *self, coh_context *context,
                               const coh_tensor *inputs, coh_tensor *outputs) {
    (void)context;
    const coh_shape shape = coh_shape_of(inputs[0]);
    if (layer_expect_rank(&shape, 2) == COH_OK)
        outputs[0] = coh_broadcast_to(
            coh_expand_dims(inputs[0], 1),
            shape_insert(&shape, 1, ((const coh_repeat_vector_options *)self->options)->n));
}

static const layer_class classes[] = {
    {.name = "TimeDistributed",
     .size = sizeof(coh_time_distributed_options),
     .takes_mask = true,
     .mask_rule = MASK_OWN_OR_DROPPED,
     .map = map_time_distributed,
     .prepare = prepare_time_distributed,
     .build = build_time_distributed,
     .call = call_time_distributed},
    {.name = "Masking",
     .size = sizeof(coh_masking_options),
     .float_inputs = true,
     .mask_rule = MASK_OWN,
     .map = map_masking,
     .call = call_masking},
    {.name = "RepeatVector",
     .size = sizeof(coh_repeat_vector_options),
     .map = map_repeat_vector,
     .prepare = prepare_repeat_vector,
     .call = call_repeat_vector},
};
DEFINE_LAYER_FAMILY(steps, classes);
DEFINE_LAYER(time_distributed, time_distributed, classes[0]);
DEFINE_LAYER(masking, masking, classes[1]);
DEFINE_LAYER(repeat_vector, repeat_vector, classes[2]);
