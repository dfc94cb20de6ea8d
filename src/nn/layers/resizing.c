/* Layers that give images another size. */
#include "base/integers.h"
#include "nn/layers/imaging.h"
#include "nn/layers/resample.h"
#include "nn/model/run.h"

#include <cohort/random.h>

#include <math.h>

DEFINE_OPTIONS(resizing, COH_RESIZING_DEFAULTS);
DEFINE_OPTIONS(crop, .trainable = true);

/* Height and width. */
typedef struct extents {
    int64_t of[2];
} extents;

static extents extents_of(coh_tensor images) {
    return (extents){{coh_dim(images, 1), coh_dim(images, 2)}};
}

/* How long an axis would be, beside the other one, in the proportions of `model`. */
static int64_t in_proportion(extents given, extents model, int axis) {
    const double length =
        (double)given.of[1 - axis] * (double)model.of[axis] / (double)model.of[1 - axis];
    return (int64_t)fmin(length, 0x1p62);
}

static extents largest_part(extents given, extents model) {
    extents part;
    for (int axis = 0; axis < 2; axis++)
        part.of[axis] = max64(min64(given.of[axis], in_proportion(given, model, axis)), 1);
    return part;
}

/* `size` cells, as far as there are any, from where a central part of extents `part` starts. */
static coh_tensor cut_from(coh_tensor x, extents part, extents size) {
    for (int axis = 0; axis < 2; axis++) {
        const int64_t start = (coh_dim(x, 1 + axis) - part.of[axis]) / 2;
        x = coh_slice(x, 1 + axis, start, start + size.of[axis]);
    }
    return x;
}

static coh_tensor resize(coh_tensor x, extents size, coh_interpolation interpolation,
                         bool antialias) {
    for (int axis = 0; axis < 2 && x.id; axis++)
        x = resample_resize(x, 1 + axis, size.of[axis], interpolation, antialias);
    return x;
}

static void map_resizing(coh_layer *self, config *c) {
    coh_resizing_options *options = self->options;
    config_int(c, "height", &options->height);
    config_int(c, "width", &options->width);
    config_choice(c, "interpolation", &options->interpolation, resample_names);
    config_bool(c, "antialias", &options->antialias);
    config_bool(c, "crop_to_aspect_ratio", &options->crop_to_aspect_ratio);
    config_bool(c, "pad_to_aspect_ratio", &options->pad_to_aspect_ratio);
    config_require(c, "fill_mode", "\"constant\"");
    config_number(c, "fill_value", &options->fill_value);
    imaging_map_format(c, &options->data_format);
}

static coh_status prepare_resizing(coh_layer *self) {
    const coh_resizing_options *options = self->options;
    TRY(layer_expect_positive("height", options->height));
    TRY(layer_expect_positive("width", options->width));
    if ((unsigned)options->interpolation > COH_AREA)
        return coh_fail(COH_ERROR_ARGUMENT, "%d is no interpolation", options->interpolation);
    if (options->crop_to_aspect_ratio && options->pad_to_aspect_ratio)
        return coh_fail(COH_ERROR_ARGUMENT, "it cannot both crop and pad to the aspect ratio");
    return spatial_check_format(options->data_format);
}

static void call_resizing(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                          coh_tensor *outputs) {
    const coh_resizing_options *options = self->options;
    coh_tensor x = imaging_input(context, options->data_format);
    if (!x.id)
        return;
    const extents given = extents_of(x), size = {{options->height, options->width}};
    if (options->crop_to_aspect_ratio)
        x = cut_from(x, largest_part(given, size), largest_part(given, size));
    for (int axis = 0; options->pad_to_aspect_ratio && axis < 2; axis++) {
        const int64_t border = max64(in_proportion(given, size, axis) - given.of[axis], 0) / 2;
        x = coh_pad(x, 1 + axis, border, border, options->fill_value);
    }
    x = resize(x, size, options->interpolation, options->antialias);
    if (coh_dtype_of(x) != coh_dtype_of(inputs[0]))
        x = coh_cast(coh_round(x), coh_dtype_of(inputs[0]));
    outputs[0] = spatial_restore_format(x, options->data_format);
}

static void map_crop(coh_layer *self, config *c) {
    coh_crop_options *options = self->options;
    config_int(c, "height", &options->height);
    config_int(c, "width", &options->width);
    imaging_map_format(c, &options->data_format);
}

static void map_random_crop(coh_layer *self, config *c) {
    map_crop(self, c);
    config_seed(c, "seed", &((coh_crop_options *)self->options)->seed);
}

static coh_status prepare_crop(coh_layer *self) {
    const coh_crop_options *options = self->options;
    TRY(layer_expect_positive("height", options->height));
    TRY(layer_expect_positive("width", options->width));
    return spatial_check_format(options->data_format);
}

static void call_center_crop(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                             coh_tensor *outputs) {
    (void)inputs;
    const coh_crop_options *options = self->options;
    const coh_tensor x = imaging_input(context, options->data_format);
    if (!x.id)
        return;
    const extents given = extents_of(x), size = {{options->height, options->width}};
    const bool fits = given.of[0] >= size.of[0] && given.of[1] >= size.of[1];
    const extents part = fits ? size : largest_part(given, size);
    outputs[0] = spatial_restore_format(resize(cut_from(x, part, part), size, COH_BILINEAR, false),
                                        options->data_format);
}

static void call_random_crop(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                             coh_tensor *outputs) {
    const coh_crop_options *options = self->options;
    coh_tensor x = imaging_input(context, options->data_format);
    outputs[0] = inputs[0];
    if (!x.id || !(context->training || context->run->finds_shapes))
        return;
    const extents given = extents_of(x), size = {{options->height, options->width}};
    const bool has_room = given.of[0] > size.of[0] && given.of[1] > size.of[1];
    for (int axis = 0; has_room && axis < 2; axis++) {
        const coh_tensor start =
            coh_random_integers(layer_random_key(context, options->seed), COH_SCALAR_SHAPE, 0,
                                (int32_t)(given.of[axis] - size.of[axis] + 1));
        x = coh_gather(x, coh_add(coh_range(size.of[axis]), start), 1 + axis);
    }
    if (!has_room)
        x = resize(cut_from(x, largest_part(given, size), size), size, COH_BILINEAR, false);
    outputs[0] = spatial_restore_format(x, options->data_format);
}

static const layer_class classes[] = {
    {IMAGING("Resizing", resizing, COH_RESIZING_DEFAULTS), .call = call_resizing},
    {IMAGING("CenterCrop", crop, COH_LAYER_DEFAULTS), .float_inputs = true,
     .call = call_center_crop},
    {.name = "RandomCrop",
     .variant = 2,
     .size = sizeof(coh_crop_options),
     .float_inputs = true,
     .map = map_random_crop,
     .prepare = prepare_crop,
     .call = call_random_crop},
};
DEFINE_LAYER_FAMILY(resizing, classes);
DEFINE_LAYER(resizing, resizing, classes[0]);
DEFINE_LAYER(center_crop, crop, classes[1]);
DEFINE_LAYER(random_crop, crop, classes[2]);
