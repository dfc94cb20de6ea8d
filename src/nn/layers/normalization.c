/* The normalizations that treat each row on its own. */
#include "nn/formulas.h"
#include "nn/keras/values.h"
#include "nn/layers/gamma_beta.h"
#include "nn/layers/lists.h"
#include "nn/preprocessing/adapt.h"

#include <cohort/layers.h>

DEFINE_OPTIONS(layer_normalization, COH_LAYER_NORMALIZATION_DEFAULTS);
DEFINE_OPTIONS(group_normalization, COH_GROUP_NORMALIZATION_DEFAULTS);
DEFINE_OPTIONS(rms_normalization, COH_RMS_NORMALIZATION_DEFAULTS);
DEFINE_OPTIONS(unit_normalization, COH_UNIT_NORMALIZATION_DEFAULTS);
DEFINE_OPTIONS(normalization, COH_NORMALIZATION_DEFAULTS);

static coh_tensor standardize(gamma_beta parts, coh_tensor x, coh_axes axes, bool keeps_mean) {
    const coh_tensor centered = coh_sub(x, coh_mean(x, axes));
    const coh_tensor variance = coh_mean(coh_square(centered), axes);
    return coh_mul(keeps_mean ? x : centered, gamma_beta_inverse_deviation(parts, variance));
}

static coh_tensor scale_and_shift(const coh_layer *self, gamma_beta parts, coh_tensor x,
                                  unsigned axes) {
    return gamma_beta_shift(self, parts, gamma_beta_scale(self, parts, x, x, axes), axes);
}

/* rms_scaling overrides `scale` and `center`. */
static gamma_beta learned_parts(coh_layer_normalization_options *options) {
    static bool yes = true, no = false;
    gamma_beta parts = GAMMA_BETA_OF(options);
    parts.scale = options->rms_scaling ? &yes : parts.scale;
    parts.center = options->rms_scaling ? &no : parts.center;
    return parts;
}

static void map_layer_normalization(coh_layer *self, config *c) {
    coh_layer_normalization_options *options = self->options;
    list_map(c, "axis", options->axis);
    gamma_beta_map(c, GAMMA_BETA_OF(options));
    config_bool(c, "rms_scaling", &options->rms_scaling);
}

static coh_status prepare_layer_normalization(coh_layer *self) {
    coh_layer_normalization_options *options = self->options;
    if (list_length(options->axis) == 0)
        return coh_fail(COH_ERROR_ARGUMENT, "it needs an axis beside the batch axis");
    return gamma_beta_prepare(self, GAMMA_BETA_OF(options));
}

static coh_status build_layer_normalization(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    coh_layer_normalization_options *options = self->options;
    unsigned axes = 0;
    coh_shape shape;
    TRY(list_resolve_axes(inputs[0].shape.rank, options->axis, &axes));
    const gamma_beta parts = learned_parts(options);
    if (!*parts.scale && !*parts.center)
        return COH_OK;
    TRY(shape_along(&inputs[0], axes, &shape));
    return gamma_beta_add_weights(self, parts, shape);
}

static void call_layer_normalization(const coh_layer *self, coh_context *context,
                                     const coh_tensor *inputs, coh_tensor *outputs) {
    (void)context;
    coh_layer_normalization_options *options = self->options;
    const gamma_beta parts = learned_parts(options);
    unsigned axes = 0;
    if (list_resolve_axes(coh_rank(inputs[0]), options->axis, &axes) != COH_OK)
        return;
    const coh_tensor x = standardize(parts, inputs[0], kept_axes(axes), options->rms_scaling);
    outputs[0] = scale_and_shift(self, parts, x, axes);
}

static void map_group_normalization(coh_layer *self, config *c) {
    coh_group_normalization_options *options = self->options;
    config_int(c, "groups", &options->groups);
    config_int(c, "axis", &options->axis);
    gamma_beta_map(c, GAMMA_BETA_OF(options));
}

static coh_status prepare_group_normalization(coh_layer *self) {
    coh_group_normalization_options *options = self->options;
    if (options->groups != -1)
        TRY(layer_expect_positive("groups", options->groups));
    if (options->epsilon == 0)
        return coh_fail(COH_ERROR_ARGUMENT, "epsilon must be above 0");
    return gamma_beta_prepare(self, GAMMA_BETA_OF(options));
}

static coh_status build_group_normalization(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    coh_group_normalization_options *options = self->options;
    int64_t features = 0;
    TRY(layer_fixed_extent(&inputs[0], options->axis, &features));
    return gamma_beta_add_weights(self, GAMMA_BETA_OF(options), COH_SHAPE(features));
}

static void call_group_normalization(const coh_layer *self, coh_context *context,
                                     const coh_tensor *inputs, coh_tensor *outputs) {
    (void)context;
    coh_group_normalization_options *options = self->options;
    const gamma_beta parts = GAMMA_BETA_OF(options);
    const coh_shape shape = coh_shape_of(inputs[0]);
    int axis = options->axis;
    if (layer_resolve_axis(shape.rank, &axis) != COH_OK)
        return;
    const int64_t features = shape.dims[axis];
    const int64_t groups = options->groups == -1 ? features : options->groups;
    if (features < 1 || features % groups) {
        coh_fail(COH_ERROR_SHAPE, "%lld features cannot form %lld equal groups",
                 (long long)features, (long long)groups);
        return;
    }
    const coh_shape grouped = COH_SHAPE(shape.dims[0], shape_span(&shape, 1, axis), groups,
                                        shape_span(&shape, axis, shape.rank) / groups);
    const coh_tensor x =
        standardize(parts, coh_reshape(inputs[0], grouped), COH_KEPT_AXES(1, 3), false);
    outputs[0] = scale_and_shift(self, parts, coh_reshape(x, shape), 1U << axis);
}

static void map_rms_normalization(coh_layer *self, config *c) {
    coh_rms_normalization_options *options = self->options;
    list_map(c, "axis", options->axis);
    config_number(c, "epsilon", &options->epsilon);
}

static coh_status build_rms_normalization(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    const coh_rms_normalization_options *options = self->options;
    unsigned axes = 0;
    coh_shape shape;
    if (!(options->epsilon >= 0) || list_length(options->axis) == 0)
        return coh_fail(COH_ERROR_ARGUMENT, "it needs an axis, and an epsilon of at least 0");
    TRY(list_resolve_axes(inputs[0].shape.rank, options->axis, &axes));
    TRY(shape_along(&inputs[0], axes, &shape));
    return layer_add_weight(self, "scale", shape, (coh_initializer){.kind = COH_ONES},
                            (coh_regularizer){0});
}

static void call_rms_normalization(const coh_layer *self, coh_context *context,
                                   const coh_tensor *inputs, coh_tensor *outputs) {
    (void)context;
    const coh_rms_normalization_options *options = self->options;
    const coh_tensor x = inputs[0];
    unsigned axes = 0;
    if (list_resolve_axes(coh_rank(x), options->axis, &axes) != COH_OK)
        return;
    const coh_tensor power = coh_mean(coh_square(x), kept_axes(axes));
    const coh_tensor unit = coh_mul(x, coh_rsqrt(coh_add(power, coh_scalar(options->epsilon))));
    outputs[0] = coh_mul(unit, spread_along(layer_variable(self, 0), x, axes));
}

static void map_unit_normalization(coh_layer *self, config *c) {
    list_map(c, "axis", ((coh_unit_normalization_options *)self->options)->axis);
}

static void call_unit_normalization(const coh_layer *self, coh_context *context,
                                    const coh_tensor *inputs, coh_tensor *outputs) {
    (void)context;
    const coh_unit_normalization_options *options = self->options;
    unsigned axes = 0;
    if (list_resolve_axes(coh_rank(inputs[0]), options->axis, &axes) == COH_OK)
        outputs[0] = unit_length(inputs[0], kept_axes(axes), 1e-12);
}

static void map_statistic(config *c, const char *key, coh_tensor *statistic) {
    json_object *json = config_take(c, key);
    const error_mark mark = error_mark_now();
    if (json)
        *statistic = value_to_tensor(json, COH_FLOAT32);
    else if (c->writing && statistic->id)
        config_put(c, key, value_from_tensor(*statistic));
    else
        config_put_null(c, key);
    error_add_context(mark, "%s: %s", c->owner, key);
}

static void map_normalization(coh_layer *self, config *c) {
    coh_normalization_options *options = self->options;
    list_map(c, "axis", options->axis);
    config_bool(c, "invert", &options->invert);
    map_statistic(c, "mean", &options->mean);
    map_statistic(c, "variance", &options->variance);
}

static coh_status prepare_normalization(coh_layer *self) {
    coh_normalization_options *options = self->options;
    if (!options->mean.id != !options->variance.id)
        return coh_fail(COH_ERROR_ARGUMENT, "it needs both mean and variance, or neither");
    TRY(layer_hold_floats(self, &options->mean));
    TRY(layer_hold_floats(self, &options->variance));
    if (!options->mean.id)
        return COH_OK;
    const coh_shape mean = coh_shape_of(options->mean), variance = coh_shape_of(options->variance);
    if (!shape_equal(&mean, &variance))
        return coh_fail(COH_ERROR_SHAPE, "the mean's shape %s is not the variance's %s",
                        describe_shape(&mean).text, describe_shape(&variance).text);
    return COH_OK;
}

static coh_status build_normalization(coh_layer *self, const coh_spec *inputs, int count) {
    (void)count;
    const coh_normalization_options *options = self->options;
    unsigned axes = 0;
    coh_spec spec = {.dtype = COH_FLOAT32};
    TRY(list_resolve_axes(inputs[0].shape.rank, options->axis, &axes));
    TRY(shape_along(&inputs[0], axes, &spec.shape));
    if (options->mean.id)
        return COH_OK;
    const coh_initializer zeros = {.kind = COH_ZEROS}, ones = {.kind = COH_ONES};
    TRY(layer_add_state(self, "mean", spec, zeros));
    TRY(layer_add_state(self, "variance", spec, ones));
    return layer_add_state(self, "count", (coh_spec){.dtype = COH_INT64}, zeros);
}

static void call_normalization(const coh_layer *self, coh_context *context,
                               const coh_tensor *inputs, coh_tensor *outputs) {
    (void)context;
    const coh_normalization_options *options = self->options;
    const coh_tensor x = inputs[0];
    unsigned axes = 0;
    coh_shape shape;
    if (list_resolve_axes(coh_rank(x), options->axis, &axes) != COH_OK ||
        shape_along(&(coh_spec){COH_FLOAT32, coh_shape_of(x)}, axes, &shape) != COH_OK)
        return;
    const bool is_given = options->mean.id != 0;
    coh_tensor mean = is_given ? options->mean : layer_variable(self, 0);
    coh_tensor variance = is_given ? options->variance : layer_variable(self, 1);
    mean = spread_along(coh_broadcast_to(mean, shape), x, axes);
    variance = spread_along(coh_broadcast_to(variance, shape), x, axes);
    const coh_tensor deviation = coh_maximum(coh_sqrt(variance), coh_scalar(KERAS_EPSILON));
    outputs[0] = options->invert ? coh_add(mean, coh_mul(x, deviation))
                                 : coh_div(coh_sub(x, mean), deviation);
}

#define NORMALIZATION(NAME, KIND, DEFAULTS, ADAPT)                                 \
    {                                                                              \
        .name = (NAME), .size = sizeof(coh_##KIND##_options),                      \
        .defaults = &(const coh_##KIND##_options){DEFAULTS}, .float_inputs = true, \
        .mask_rule = MASK_KEPT, .map = map_##KIND, .prepare = prepare_##KIND,      \
        .build = build_##KIND, .call = call_##KIND, .adapt = (ADAPT)               \
    }

static const layer_class classes[] = {
    NORMALIZATION("LayerNormalization", layer_normalization, COH_LAYER_NORMALIZATION_DEFAULTS,
                  NULL),
    NORMALIZATION("GroupNormalization", group_normalization, COH_GROUP_NORMALIZATION_DEFAULTS,
                  NULL),
    NORMALIZATION("Normalization", normalization, COH_NORMALIZATION_DEFAULTS, adapt_normalization),
    {.name = "RMSNormalization",
     .size = sizeof(coh_rms_normalization_options),
     .defaults = &(const coh_rms_normalization_options){COH_RMS_NORMALIZATION_DEFAULTS},
     .parameters = (const char *const[]){"x", NULL},
     .float_inputs = true,
     .map = map_rms_normalization,
     .build = build_rms_normalization,
     .call = call_rms_normalization},
    {.name = "UnitNormalization",
     .size = sizeof(coh_unit_normalization_options),
     .defaults = &(const coh_unit_normalization_options){COH_UNIT_NORMALIZATION_DEFAULTS},
     .float_inputs = true,
     .mask_rule = MASK_KEPT,
     .map = map_unit_normalization,
     .call = call_unit_normalization},
};
DEFINE_LAYER_FAMILY(normalization, classes);
DEFINE_LAYER(layer_normalization, layer_normalization, classes[0]);
DEFINE_LAYER(group_normalization, group_normalization, classes[1]);
DEFINE_LAYER(normalization, normalization, classes[2]);
DEFINE_LAYER(rms_normalization, rms_normalization, classes[3]);
DEFINE_LAYER(unit_normalization, unit_normalization, classes[4]);
