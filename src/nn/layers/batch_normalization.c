#include "graph/finite.h"
#include "nn/formulas.h"
#include "nn/initializer.h"
#include "nn/layers/gamma_beta.h"
#include "nn/layers/lists.h"
#include "nn/mask.h"

#include <cohort/layers.h>
#include <cohort/strategy.h>

DEFINE_OPTIONS(batch_normalization, COH_BATCH_NORMALIZATION_DEFAULTS);

typedef struct batch_normalization {
    coh_batch_normalization_options options;
    bool synchronized; /* what a file said: the statistics are global either way */
} batch_normalization;

/* The weights after gamma and beta. The last three are there only with renorm. */
enum { MOVING_MEAN, MOVING_VARIANCE, MOVING_STDDEV, RENORM_MEAN, RENORM_STDDEV };

static void map_clipping(config *c, coh_batch_normalization_options *options) {
    json_object *json = config_take(c, "renorm_clipping");
    config limits = c->writing ? config_writer() : config_reader(json, c->refused, "%s", c->owner);
    config_optional_number(&limits, "rmin", &options->rmin, 0);
    config_optional_number(&limits, "rmax", &options->rmax, INFINITY);
    config_optional_number(&limits, "dmax", &options->dmax, INFINITY);
    if (c->writing)
        config_put(c, "renorm_clipping", config_written(&limits));
    else
        config_finish(&limits);
}

static void map_batch_normalization(coh_layer *self, config *c) {
    batch_normalization *layer = self->options;
    coh_batch_normalization_options *options = &layer->options;
    config_int(c, "axis", &options->axis);
    config_number(c, "momentum", &options->momentum);
    gamma_beta_map(c, GAMMA_BETA_OF(options));
    initializer_map(c, "moving_mean_initializer", &options->moving_mean_initializer);
    initializer_map(c, "moving_variance_initializer", &options->moving_variance_initializer);
    config_bool(c, "synchronized", &layer->synchronized);
    /* Older versions of Keras know none of these. */
    if (!c->writing || options->renorm) {
        config_bool(c, "renorm", &options->renorm);
        config_number(c, "renorm_momentum", &options->renorm_momentum);
        map_clipping(c, options);
    }
}

static coh_status prepare_batch_normalization(coh_layer *self) {
    coh_batch_normalization_options *options = self->options;
    TRY(layer_expect_fraction("momentum", options->momentum));
    TRY(layer_expect_fraction("renorm_momentum", options->renorm_momentum));
    if (!(options->rmin <= options->rmax && options->dmax >= 0))
        return coh_fail(COH_ERROR_ARGUMENT, "rmin must not exceed rmax, nor dmax be negative");
    if (options->renorm && options->per_replica)
        return coh_fail(COH_ERROR_UNSUPPORTED, "not supported: renorm with per_replica");
    TRY(initializer_prepare(self, &options->moving_mean_initializer, COH_ZEROS));
    TRY(initializer_prepare(self, &options->moving_variance_initializer, COH_ONES));
    return gamma_beta_prepare(self, GAMMA_BETA_OF(options));
}

static coh_status add_renorm_state(coh_layer *self, coh_spec spec) {
    const coh_batch_normalization_options *options = self->options;
    coh_initializer deviation = options->moving_variance_initializer;
    if (deviation.kind > COH_CONSTANT)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "not supported: renorm with a random moving_variance_initializer");
    deviation.value = sqrt(deviation.value);
    if (deviation.values.id)
        deviation.values = coh_sqrt(deviation.values);
    TRY(layer_add_state(self, "moving_stddev", spec, deviation));
    TRY(layer_add_state(self, "renorm_mean", spec, options->moving_mean_initializer));
    return layer_add_state(self, "renorm_stddev", spec, deviation);
}

static coh_status build_batch_normalization(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    coh_batch_normalization_options *options = self->options;
    coh_spec spec = {COH_FLOAT32, {.rank = 1}};
    TRY(layer_fixed_extent(&inputs[0], options->axis, &spec.shape.dims[0]));
    TRY(gamma_beta_add_weights(self, GAMMA_BETA_OF(options), spec.shape));
    TRY(layer_add_state(self, "moving_mean", spec, options->moving_mean_initializer));
    TRY(layer_add_state(self, "moving_variance", spec, options->moving_variance_initializer));
    return options->renorm ? add_renorm_state(self, spec) : COH_OK;
}

static coh_tensor state(const coh_layer *self, int which) {
    const coh_batch_normalization_options *options = self->options;
    return layer_variable(self, (size_t)options->scale + options->center + which);
}

/* Moves a running average towards `value`, and gives its new value. */
static coh_tensor follow(coh_tensor average, coh_tensor value, double momentum) {
    const coh_tensor moved = coh_add(coh_mul(average, coh_scalar(momentum)),
                                     coh_mul(coh_stop_gradient(value), coh_scalar(1 - momentum)));
    coh_assign(average, moved);
    variable_expect_finite(average);
    return moved;
}

/* One replica's rows in one call. The statistics are vectors over the features. */
typedef struct batch {
    coh_tensor x;
    unsigned features; /* the bit of their axis */
    coh_axes others;
    coh_tensor mean, variance;
    /* x - mean is `centered` - `drift`. The drift is zero, and carries the mean's gradient, which
     * then needs no further pass over x. */
    coh_tensor centered, drift;
} batch;

static coh_tensor spread(const batch *rows, coh_tensor statistic) {
    return spread_along(statistic, rows->x, rows->features);
}

/* It is zero, rather than NaN, on a replica with no rows. */
static coh_tensor local_mean(coh_tensor x, coh_axes axes) {
    const coh_tensor count = coh_maximum(coh_count(x, axes), coh_scalar(1));
    return coh_div(coh_sum(x, axes), coh_cast(count, COH_FLOAT32));
}

/* The replicas' statistics, each weighed by its rows. */
static coh_tensor pool_replicas(const batch *rows, coh_tensor statistic) {
    const coh_tensor count = coh_cast(coh_count(rows->x, rows->others), COH_FLOAT32);
    return coh_div(coh_all_reduce(COH_REDUCE_SUM, coh_mul(statistic, count)),
                   coh_all_reduce(COH_REDUCE_SUM, count));
}

/* Padding does not count. */
static coh_tensor mean_of(const batch *rows, coh_tensor x, bool per_replica) {
    const coh_tensor mask = mask_over_features(rows->x);
    if (!mask.id)
        return (per_replica ? local_mean : coh_all_mean)(x, rows->others);
    const coh_tensor counted = coh_broadcast_to(coh_cast(mask, COH_FLOAT32), coh_shape_of(x));
    coh_tensor sum = coh_sum(coh_where(mask, x, coh_scalar(0)), rows->others);
    coh_tensor count = coh_sum(counted, rows->others);
    if (!per_replica) {
        sum = coh_all_reduce(COH_REDUCE_SUM, sum);
        count = coh_all_reduce(COH_REDUCE_SUM, count);
    }
    return coh_div(sum, coh_add(count, coh_scalar(KERAS_EPSILON)));
}

static void measure(batch *rows, bool per_replica) {
    rows->mean = mean_of(rows, rows->x, per_replica);
    const coh_tensor fixed = coh_stop_gradient(rows->mean);
    rows->centered = coh_sub(rows->x, spread(rows, fixed));
    rows->drift = coh_sub(rows->mean, fixed);
    rows->variance =
        coh_sub(mean_of(rows, coh_square(rows->centered), per_replica), coh_square(rows->drift));
}

static void learn(const coh_layer *self, const batch *rows) {
    const coh_batch_normalization_options *options = self->options;
    const bool pools = options->per_replica;
    follow(state(self, MOVING_MEAN), pools ? pool_replicas(rows, rows->mean) : rows->mean,
           options->momentum);
    follow(state(self, MOVING_VARIANCE),
           pools ? pool_replicas(rows, rows->variance) : rows->variance, options->momentum);
}

/* Corrects the normalized rows towards the running statistics, and then moves those. */
static coh_tensor renormalize(const coh_layer *self, const batch *rows, coh_tensor normalized) {
    const coh_batch_normalization_options *options = self->options;
    const coh_tensor epsilon = coh_scalar(options->epsilon);
    const coh_tensor deviation = coh_sqrt(coh_add(rows->variance, epsilon));
    const coh_tensor running = coh_maximum(state(self, RENORM_STDDEV), coh_sqrt(epsilon));
    const coh_tensor r =
        coh_clip(coh_div(deviation, running), coh_scalar(options->rmin), coh_scalar(options->rmax));
    const coh_tensor d = coh_clip(coh_div(coh_sub(rows->mean, state(self, RENORM_MEAN)), running),
                                  coh_scalar(-options->dmax), coh_scalar(options->dmax));
    follow(state(self, RENORM_MEAN), rows->mean, options->renorm_momentum);
    follow(state(self, RENORM_STDDEV), deviation, options->renorm_momentum);
    follow(state(self, MOVING_MEAN), rows->mean, options->momentum);
    const coh_tensor moving = follow(state(self, MOVING_STDDEV), deviation, options->momentum);
    coh_assign(state(self, MOVING_VARIANCE), coh_relu(coh_sub(coh_square(moving), epsilon)));
    variable_expect_finite(state(self, MOVING_VARIANCE));
    return coh_add(coh_mul(normalized, spread(rows, coh_stop_gradient(r))),
                   spread(rows, coh_stop_gradient(d)));
}

static void call_batch_normalization(const coh_layer *self, coh_context *context,
                                     const coh_tensor *inputs, coh_tensor *outputs) {
    coh_batch_normalization_options *options = self->options;
    const gamma_beta parts = GAMMA_BETA_OF(options);
    const int rank = coh_rank(inputs[0]);
    int axis = options->axis;
    if (layer_resolve_axis(rank, &axis) != COH_OK)
        return;
    batch rows = {.x = inputs[0], .features = 1U << axis};
    rows.others = kept_axes(((1U << rank) - 1) & ~rows.features);
    rows.others.keep_dims = false;

    const bool learns = context->training && self->trainable;
    if (learns) {
        measure(&rows, options->per_replica);
    } else {
        rows.centered = coh_sub(rows.x, spread(&rows, state(self, MOVING_MEAN)));
        rows.variance = state(self, MOVING_VARIANCE);
    }
    const coh_tensor gain = spread(&rows, gamma_beta_inverse_deviation(parts, rows.variance));
    if (learns && options->renorm) {
        const coh_tensor centered = coh_sub(rows.centered, spread(&rows, rows.drift));
        coh_tensor y = renormalize(self, &rows, coh_mul(centered, gain));
        y = gamma_beta_scale(self, parts, y, rows.x, rows.features);
        outputs[0] = gamma_beta_shift(self, parts, y, rows.features);
        return;
    }
    const coh_tensor scale = gamma_beta_scale(self, parts, gain, rows.x, rows.features);
    const coh_tensor y = coh_mul(rows.centered, scale);
    if (!learns) {
        outputs[0] = gamma_beta_shift(self, parts, y, rows.features);
        return;
    }
    learn(self, &rows);
    const coh_tensor offset = coh_neg(coh_mul(spread(&rows, rows.drift), scale));
    outputs[0] = coh_add(
        y, options->center ? coh_add(offset, spread(&rows, layer_variable(self, options->scale)))
                           : offset);
}

static const layer_class classes[] = {
    {.name = "BatchNormalization",
     .size = sizeof(batch_normalization),
     .defaults = &(const batch_normalization){.options = {COH_BATCH_NORMALIZATION_DEFAULTS}},
     .float_inputs = true,
     .takes_mask = true,
     .mask_rule = MASK_KEPT,
     .map = map_batch_normalization,
     .prepare = prepare_batch_normalization,
     .build = build_batch_normalization,
     .call = call_batch_normalization},
};
DEFINE_LAYER_FAMILY(batch_normalization, classes);
DEFINE_LAYER(batch_normalization, batch_normalization, classes[0]);
