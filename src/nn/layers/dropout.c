#include "nn/layers/dropout.h"

#include "nn/layers/spatial.h"
#include "nn/model/topology.h"
#include "nn/regularizer.h"

#include <cohort/random.h>

DEFINE_OPTIONS(dropout, .trainable = true);
DEFINE_OPTIONS(spatial_dropout, .trainable = true);

coh_tensor dropout_apply(coh_context *context, coh_tensor x, double rate, coh_shape mask,
                         int64_t seed) {
    if (!context->training || rate == 0)
        return x;
    const coh_tensor noise = coh_random_uniform(layer_random_key(context, seed), mask, 0, 1);
    const double gain = rate < 1 ? 1 / (1 - rate) : 0;
    return coh_where(coh_greater_equal(noise, coh_scalar(rate)), coh_mul(x, coh_scalar(gain)),
                     coh_scalar(0));
}

static void map_dropout(coh_layer *self, config *c) {
    coh_dropout_options *options = self->options;
    config_number(c, "rate", &options->rate);
    config_seed(c, "seed", &options->seed);
    config_shape(c, "noise_shape", &options->noise_shape);
}

static coh_status prepare_dropout(coh_layer *self) {
    const coh_dropout_options *options = self->options;
    TRY(layer_expect_fraction("rate", options->rate));
    if ((unsigned)options->noise_shape.rank > COH_MAX_RANK)
        return coh_fail(COH_ERROR_ARGUMENT, "noise_shape has more than %d axes", COH_MAX_RANK);
    return COH_OK;
}

/* A shorter noise shape lines up with the last axes. A number for the batch axis, other than 1,
 * means a draw for each row, however many there are. */
static coh_status find_mask_shape(const coh_shape *noise, const coh_shape *input, coh_shape *mask) {
    *mask = *input;
    const int missing = input->rank - noise->rank;
    bool fits = missing >= 0;
    for (int axis = 0; noise->rank && fits && axis < input->rank; axis++) {
        const int64_t extent = axis < missing ? 1 : noise->dims[axis - missing];
        if (extent == 1)
            mask->dims[axis] = 1;
        else
            fits = axis == 0 || extent == COH_ANY || extent == input->dims[axis];
    }
    if (fits)
        return COH_OK;
    return coh_fail(COH_ERROR_SHAPE, "noise_shape %s does not fit the input",
                    describe_open_shape(noise).text);
}

static void call_dropout(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    const coh_dropout_options *options = self->options;
    const coh_shape shape = coh_shape_of(inputs[0]);
    coh_shape mask;
    if (find_mask_shape(&options->noise_shape, &shape, &mask) == COH_OK)
        outputs[0] = dropout_apply(context, inputs[0], options->rate, mask, options->seed);
}

static void map_spatial_dropout(coh_layer *self, config *c) {
    coh_spatial_dropout_options *options = self->options;
    config_number(c, "rate", &options->rate);
    config_seed(c, "seed", &options->seed);
    if (self->type->variant > 1)
        spatial_map_format(c, &options->data_format);
    /* Keras's constructor takes neither. */
    if (c->writing && c->json)
        json_object_object_del(c->json, "trainable");
    if (c->writing && regularizer_is_set(self->activity_regularizer))
        config_refuse(c, "writing an activity_regularizer of %s", self->type->name);
}

static coh_status prepare_spatial_dropout(coh_layer *self) {
    const coh_spatial_dropout_options *options = self->options;
    TRY(layer_expect_fraction("rate", options->rate));
    return spatial_check_format_from_2d(options->data_format, self->type->variant);
}

static void call_spatial_dropout(const coh_layer *self, coh_context *context,
                                 const coh_tensor *inputs, coh_tensor *outputs) {
    const coh_spatial_dropout_options *options = self->options;
    if (spatial_check_input(self, inputs[0]) != COH_OK)
        return;
    coh_shape mask = coh_shape_of(inputs[0]);
    for (int axis = 0; axis < self->type->variant; axis++)
        mask.dims[spatial_first_axis(options->data_format) + axis] = 1;
    outputs[0] = dropout_apply(context, inputs[0], options->rate, mask, options->seed);
}

#define DROPOUT(NAME, RANK, KIND)                                                \
    {                                                                            \
        .name = (NAME), .variant = (RANK), .size = sizeof(coh_##KIND##_options), \
        .float_inputs = true, .mask_rule = MASK_KEPT, .map = map_##KIND,         \
        .prepare = prepare_##KIND, .call = call_##KIND                           \
    }

static const layer_class classes[] = {
    DROPOUT("Dropout", 0, dropout),
    DROPOUT("SpatialDropout1D", 1, spatial_dropout),
    DROPOUT("SpatialDropout2D", 2, spatial_dropout),
    DROPOUT("SpatialDropout3D", 3, spatial_dropout),
};
DEFINE_LAYER_FAMILY(dropout, classes);
DEFINE_LAYER(dropout, dropout, classes[0]);
DEFINE_LAYER(spatial_dropout1d, spatial_dropout, classes[1]);
DEFINE_LAYER(spatial_dropout2d, spatial_dropout, classes[2]);
DEFINE_LAYER(spatial_dropout3d, spatial_dropout, classes[3]);
