#include "nn/topology.h"

#include <cohort/layers.h>
#include <cohort/random.h>

DEFINE_OPTIONS(dropout, .trainable = true);

static void map_dropout(coh_layer *self, config *c) {
    coh_dropout_options *options = self->options;
    config_number(c, "rate", &options->rate);
    config_seed(c, "seed", &options->seed);
    config_shape(c, "noise_shape", &options->noise_shape);
}

static coh_status prepare_dropout(coh_layer *self) {
    const coh_dropout_options *options = self->options;
    if (!(options->rate >= 0 && options->rate <= 1))
        return coh_fail(COH_ERROR_ARGUMENT, "rate must be from 0 to 1, not %g", options->rate);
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
    const coh_tensor x = inputs[0];
    const coh_shape shape = coh_shape_of(x);
    coh_shape mask;
    if (find_mask_shape(&options->noise_shape, &shape, &mask) != COH_OK)
        return;
    if (!context->training || options->rate == 0) {
        outputs[0] = x;
        return;
    }
    const coh_tensor noise =
        coh_random_uniform(layer_random_key(context, options->seed), mask, 0, 1);
    const double gain = options->rate < 1 ? 1 / (1 - options->rate) : 0;
    outputs[0] = coh_where(coh_greater_equal(noise, coh_scalar(options->rate)),
                           coh_mul(x, coh_scalar(gain)), coh_scalar(0));
}

static const layer_class classes[] = {
    {.name = "Dropout",
     .size = sizeof(coh_dropout_options),
     .float_inputs = true,
     .map = map_dropout,
     .prepare = prepare_dropout,
     .call = call_dropout},
};
DEFINE_LAYER_FAMILY(dropout, classes);
DEFINE_LAYER(dropout, dropout, classes[0]);
