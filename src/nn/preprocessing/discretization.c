#include "nn/keras/values.h"
#include "nn/preprocessing/adapt.h"
#include "nn/preprocessing/encoding.h"
#include "nn/preprocessing/quantiles.h"
#include "tensor/tensor.h"

#include <math.h>

DEFINE_OPTIONS(discretization, COH_DISCRETIZATION_DEFAULTS);

static void map_discretization(coh_layer *self, config *c) {
    coh_discretization_options *options = self->options;
    json_object *boundaries = config_take(c, "bin_boundaries");
    if (boundaries)
        options->bin_boundaries = value_to_tensor(boundaries, COH_FLOAT32);
    else if (c->writing && options->bin_boundaries.id)
        config_put(c, "bin_boundaries", value_from_tensor(options->bin_boundaries));
    config_optional_int(c, "num_bins", &options->num_bins, 0);
    config_number(c, "epsilon", &options->epsilon);
    encoding_map(c, &options->output_mode);
    if (c->writing && c->json) /* Keras's class takes no such option */
        json_object_object_del(c->json, "trainable");
}

static coh_status prepare_discretization(coh_layer *self) {
    coh_discretization_options *options = self->options;
    TRY(encoding_check(options->output_mode, COH_IDS, COH_COUNTS));
    if (!(options->epsilon > 0 && options->epsilon <= 1))
        return coh_fail(COH_ERROR_ARGUMENT, "epsilon must be above 0 and at most 1");
    if (!options->bin_boundaries.id || options->num_bins)
        TRY(layer_expect_positive("num_bins", options->num_bins));
    if (!options->bin_boundaries.id)
        return COH_OK;
    TRY(layer_hold_floats(self, &options->bin_boundaries));
    const float *boundaries = coh_data(options->bin_boundaries);
    if (!boundaries || coh_rank(options->bin_boundaries) != 1)
        return coh_fail(COH_ERROR_ARGUMENT, "bin_boundaries must be a vector");
    for (int64_t i = 1; i < coh_size(options->bin_boundaries); i++)
        if (!(boundaries[i - 1] <= boundaries[i]))
            return coh_fail(COH_ERROR_ARGUMENT, "bin_boundaries must ascend, but %g follows %g",
                            boundaries[i], boundaries[i - 1]);
    return COH_OK;
}

/* Counts down from the last bin, which is where TensorFlow puts a NaN. */
static void call_discretization(const coh_layer *self, coh_context *context,
                                const coh_tensor *inputs, coh_tensor *outputs) {
    (void)context;
    const coh_discretization_options *options = self->options;
    if (!options->bin_boundaries.id) {
        coh_fail(COH_ERROR_ARGUMENT, "it has no boundaries yet; call coh_adapt first");
        return;
    }
    const int64_t last = coh_size(options->bin_boundaries);
    const coh_tensor below = coh_less(coh_expand_dims(inputs[0], -1), options->bin_boundaries);
    const coh_tensor bins =
        coh_sub(coh_scalar((double)last), coh_sum(coh_cast(below, COH_FLOAT32), COH_AXES(-1)));
    outputs[0] = encoding_apply(options->output_mode, (int)last + 1, coh_cast(bins, COH_INT32));
}

typedef struct running_summary {
    quantiles summary;
    double epsilon;
} running_summary;

static coh_status summarize_batch(void *user, coh_tensor batch) {
    running_summary *self = user;
    const float *values = coh_data(coh_cast(batch, COH_FLOAT32));
    return values ? quantiles_add(&self->summary, values, coh_size(batch), self->epsilon)
                  : error_pending();
}

static coh_status set_boundaries(coh_layer *self, quantiles *summary) {
    coh_discretization_options *options = self->options;
    if (!summary->count)
        return coh_fail(COH_ERROR_DATA, "all values are NaN");
    TRY(quantiles_compress(summary, 1.0 / options->num_bins));
    const int64_t count = (int64_t)summary->count - 1;
    if (self->is_built && options->output_mode != COH_IDS && options->bin_boundaries.id &&
        count != coh_size(options->bin_boundaries))
        return coh_fail(COH_ERROR_SHAPE, "that would change its output's shape within a model");
    const tensor *boundaries = tensor_new(COH_FLOAT32, &COH_SHAPE(count));
    TRY(layer_hold(self, tensor_handle(boundaries)));
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(summary->items[i].value))
            return coh_fail(COH_ERROR_DATA, "too many values are infinite");
        ((float *)boundaries->storage->data)[i] = (float)summary->items[i].value;
    }
    options->bin_boundaries = boundaries->handle;
    return COH_OK;
}

static coh_status adapt_discretization(coh_layer *self, const adapt_source *source) {
    const coh_discretization_options *options = self->options;
    if (!options->num_bins)
        return coh_fail(COH_ERROR_ARGUMENT, "it was given its boundaries, and no num_bins");
    running_summary found = {.epsilon = options->epsilon};
    coh_status status = adapt_each(source, summarize_batch, &found);
    if (status == COH_OK)
        status = set_boundaries(self, &found.summary);
    memory_free(found.summary.items);
    return status;
}

static const layer_class classes[] = {
    {.name = "Discretization",
     .size = sizeof(coh_discretization_options),
     .defaults = &(const coh_discretization_options){COH_DISCRETIZATION_DEFAULTS},
     .float_inputs = true,
     .own_dtype = true,
     .map = map_discretization,
     .prepare = prepare_discretization,
     .call = call_discretization,
     .adapt = adapt_discretization},
};
DEFINE_LAYER_FAMILY(discretization, classes);
DEFINE_LAYER(discretization, discretization, classes[0]);
