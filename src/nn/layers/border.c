/* Zero padding and cropping. A class's variant is its number of spatial axes. */
#include "nn/keras/values.h"
#include "nn/layers/spatial.h"
#include "tensor/tensor.h"

#include <limits.h>

DEFINE_OPTIONS(border, COH_BORDER_DEFAULTS);

typedef struct border {
    coh_border_options options; /* once prepared, `before` and `after` say it all */
    bool crops;
    int usual_cells;
} border;

/* One of `count` items of a list, or a bare value, which serves for them all. */
static json_object *item_of(json_object *json, int index, int count) {
    json_object *list = value_list(json);
    if (!list)
        return json;
    return json_length(list) == (size_t)count ? json_item(list, index) : NULL;
}

static void read_pairs(config *c, const char *key, coh_border_options *options, int rank) {
    json_object *json = config_take(c, key);
    for (int axis = 0; json && axis < rank; axis++) {
        json_object *pair = rank > 1 ? item_of(json, axis, rank) : json;
        int64_t before = 0, after = 0;
        if (!json_to_integer(item_of(pair, 0, 2), &before) ||
            !json_to_integer(item_of(pair, 1, 2), &after) || (uint64_t)(before | after) > INT_MAX) {
            config_reject(c, key, "two lengths for each axis");
            return;
        }
        options->cells = 0;
        options->before[axis] = (int)before;
        options->after[axis] = (int)after;
    }
}

static json_object *write_pairs(const coh_border_options *options, int rank) {
    if (rank == 1)
        return value_from_shape(&COH_SHAPE(options->before[0], options->after[0]));
    json_object *pairs = json_object_new_array();
    for (int axis = 0; axis < rank; axis++)
        json_append(pairs,
                    value_from_shape(&COH_SHAPE(options->before[axis], options->after[axis])));
    return pairs;
}

static void map_border(coh_layer *self, config *c) {
    border *layer = self->options;
    const int rank = self->type->variant;
    const char *key = layer->crops ? "cropping" : "padding";
    if (c->writing)
        config_put(c, key, write_pairs(&layer->options, rank));
    else
        read_pairs(c, key, &layer->options, rank);
    if (rank > 1 || !layer->crops)
        spatial_map_format(c, &layer->options.data_format);
}

static coh_status prepare_ends(const char *option, int ends[3], int rank, int cells) {
    for (int axis = 0; axis < 3; axis++) {
        if (axis >= rank && ends[axis])
            return coh_fail(COH_ERROR_ARGUMENT, "%s has more than %d numbers", option, rank);
        if (cells < 0 || ends[axis] < 0 || ends[axis] > INT_MAX - cells)
            return coh_fail(COH_ERROR_ARGUMENT, "a number of cells is negative or too large");
        ends[axis] += axis < rank ? cells : 0;
    }
    return COH_OK;
}

static coh_status prepare_border(coh_layer *self) {
    border *layer = self->options;
    coh_border_options *options = &layer->options;
    const int rank = self->type->variant;
    bool has_ends = false;
    for (int axis = 0; axis < 3; axis++)
        has_ends |= options->before[axis] || options->after[axis];
    if (options->cells == COH_ANY)
        options->cells = has_ends ? 0 : layer->usual_cells;
    TRY(prepare_ends("before", options->before, rank, options->cells));
    TRY(prepare_ends("after", options->after, rank, options->cells));
    return layer->crops ? spatial_check_format_from_2d(options->data_format, rank)
                        : spatial_check_format(options->data_format);
}

static coh_tensor crop(coh_tensor x, int axis, int64_t before, int64_t after) {
    const int64_t length = coh_dim(x, axis);
    if (before + after < length)
        return coh_slice(x, axis, before, length - after);
    return FAIL_TENSOR(COH_ERROR_SHAPE, "cutting off %lld and %lld cells leaves nothing of axis %d",
                       (long long)before, (long long)after, axis);
}

static void call_border(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                        coh_tensor *outputs) {
    (void)context;
    const border *layer = self->options;
    const coh_border_options *options = &layer->options;
    coh_tensor x = inputs[0];
    if (spatial_check_input(self, x) != COH_OK)
        return;
    for (int i = 0; i < self->type->variant; i++) {
        const int axis = spatial_first_axis(options->data_format) + i;
        x = layer->crops ? crop(x, axis, options->before[i], options->after[i])
                         : coh_pad(x, axis, options->before[i], options->after[i], 0);
    }
    outputs[0] = x;
}

#define BORDER(NAME, RANK, ...)                                                     \
    {                                                                               \
        .name = (NAME), .variant = (RANK), .size = sizeof(border),                  \
        .defaults = &(const border){.options = {COH_BORDER_DEFAULTS}, __VA_ARGS__}, \
        .map = map_border, .prepare = prepare_border, .call = call_border           \
    }

static const layer_class classes[] = {
    BORDER("ZeroPadding1D", 1, .usual_cells = 1),
    BORDER("ZeroPadding2D", 2, .usual_cells = 1),
    BORDER("Cropping1D", 1, .crops = true, .usual_cells = 1),
    BORDER("Cropping2D", 2, .crops = true),
    BORDER("ZeroPadding3D", 3, .usual_cells = 1),
    BORDER("Cropping3D", 3, .crops = true, .usual_cells = 1),
};
DEFINE_LAYER_FAMILY(border, classes);
DEFINE_LAYER(zero_padding1d, border, classes[0]);
DEFINE_LAYER(zero_padding2d, border, classes[1]);
DEFINE_LAYER(cropping1d, border, classes[2]);
DEFINE_LAYER(cropping2d, border, classes[3]);
DEFINE_LAYER(zero_padding3d, border, classes[4]);
DEFINE_LAYER(cropping3d, border, classes[5]);
