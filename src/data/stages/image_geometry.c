/* Resizing, cropping and flipping the images of a dataset. */
#include "base/error.h"
#include "base/options.h"
#include "base/random.h"
#include "data/stages/image_transform.h"
#include "formats/image_resize.h"

#include <inttypes.h>
#include <string.h>

DEFINE_OPTIONS(resize_images, .column = NULL);
DEFINE_OPTIONS(crop_images, .column = NULL);
DEFINE_OPTIONS(flip_images, .column = NULL);

#define IMAGES "images (two or three axes)"

static bool is_image(const coh_spec *row) {
    return (row->shape.rank == 2 || row->shape.rank == 3) && shape_count(&row->shape) > 0 &&
           row->dtype != COH_STRING && coh_item_dtype(row->dtype) == COH_NO_DTYPE;
}

static bool is_resizable(const coh_spec *row) {
    return is_image(row) && (row->dtype == COH_UINT8 || row->dtype == COH_FLOAT32);
}

static int64_t channels_of(const coh_spec *row) {
    return row->shape.rank == 3 ? row->shape.dims[2] : 1;
}

static size_t pixel_bytes(const coh_spec *row) {
    return channels_of(row) * coh_dtype_size(row->dtype);
}

static coh_dataset *add_sized(coh_dataset *dataset, const char *name, image_transform settings) {
    if (image_check_new_size(settings.options.height, settings.options.width) != COH_OK)
        return NULL;
    coh_spec row = dataset->schema->columns[settings.column].row;
    row.shape.dims[0] = settings.options.height;
    row.shape.dims[1] = settings.options.width;
    return image_transform_add(dataset, name, settings, row);
}

static coh_status resize(const image_transform *self, const row_request *request, int64_t index,
                         const void *from, void *to) {
    (void)request, (void)index;
    const coh_image_options *options = &self->options;
    const int64_t *dims = self->from.shape.dims, channels = channels_of(&self->from);
    pixel_grid part = {from, dims[0], dims[1], dims[1] * channels, channels, self->from.dtype};
    if (options->keep_aspect)
        part = image_middle(part, options->height, options->width);
    return image_resize(&part, options->height, options->width, options->antialias, to);
}

coh_dataset *coh_resize_images_with(coh_dataset *dataset, int64_t height, int64_t width,
                                    const coh_resize_images_options *options) {
    const coh_resize_images_options full = resize_images_options(options);
    const image_transform settings = {
        .make = resize,
        .column =
            image_transform_column(dataset, full.column, is_resizable, "uint8 or float32 " IMAGES),
        .options = {.height = height,
                    .width = width,
                    .antialias = full.antialias,
                    .keep_aspect = full.keep_aspect}};
    return settings.column < 0 ? NULL : add_sized(dataset, "resize_images", settings);
}

/* Where the part starts along an axis; within the padding, that is negative. */
static int64_t crop_start(const image_transform *self, uint64_t key, int axis, int64_t length) {
    const int64_t slack = self->from.shape.dims[axis] + 2 * self->padding - length;
    return (self->is_random ? (int64_t)random_below(key, axis, slack + 1) : slack / 2) -
           self->padding;
}

static coh_status crop(const image_transform *self, const row_request *request, int64_t index,
                       const void *from, void *to) {
    const int64_t *dims = self->from.shape.dims, height = self->options.height,
                  width = self->options.width;
    const uint64_t key = request_key(request, index);
    const int64_t top = crop_start(self, key, 0, height), left = crop_start(self, key, 1, width);
    const int64_t first = left < 0 ? 0 : left,
                  end = left + width < dims[1] ? left + width : dims[1];
    const size_t pixel = pixel_bytes(&self->from);
    if (self->padding)
        memset(to, 0, height * width * pixel);
    for (int64_t y = top < 0 ? 0 : top; first < end && y < top + height && y < dims[0]; y++)
        memcpy((char *)to + ((y - top) * width + first - left) * pixel,
               (const char *)from + (y * dims[1] + first) * pixel, (end - first) * pixel);
    return COH_OK;
}

coh_dataset *coh_crop_images_with(coh_dataset *dataset, int64_t height, int64_t width,
                                  const coh_crop_images_options *options) {
    const coh_crop_images_options full = crop_images_options(options);
    const image_transform settings = {
        .make = crop,
        .column = image_transform_column(dataset, full.column, is_image, IMAGES),
        .options = {.height = height, .width = width},
        .padding = full.padding,
        .is_random = full.random};
    if (settings.column < 0)
        return NULL;
    const int64_t *dims = dataset->schema->columns[settings.column].row.shape.dims;
    if (full.padding < 0 || full.padding > INT32_MAX || height > dims[0] + 2 * full.padding ||
        width > dims[1] + 2 * full.padding)
        return FAIL_NULL(COH_ERROR_SHAPE,
                         "cannot crop %" PRId64 " by %" PRId64 " pixels from images of %" PRId64
                         " by %" PRId64 " with a padding of %" PRId64,
                         height, width, dims[0], dims[1], full.padding);
    return add_sized(dataset, "crop_images", settings);
}

static inline void reverse(const char *from, char *to, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + (count - 1 - i) * size, size);
}

static coh_status flip(const image_transform *self, const row_request *request, int64_t index,
                       const void *from, void *to) {
    const int64_t *dims = self->from.shape.dims;
    const size_t pixel = pixel_bytes(&self->from), row = dims[1] * pixel;
    if (self->is_random && random_below(request_key(request, index), 0, 2)) {
        memcpy(to, from, dims[0] * row);
    } else if (self->is_vertical) {
        reverse(from, to, dims[0], row);
    } else {
        /* With a constant size, a pixel of RGB is copied without a call. */
        for (size_t at = 0; at < dims[0] * row; at += row)
            if (pixel == 3)
                reverse((const char *)from + at, (char *)to + at, dims[1], 3);
            else
                reverse((const char *)from + at, (char *)to + at, dims[1], pixel);
    }
    return COH_OK;
}

coh_dataset *coh_flip_images_with(coh_dataset *dataset, const coh_flip_images_options *options) {
    const coh_flip_images_options full = flip_images_options(options);
    const image_transform settings = {
        .make = flip,
        .column = image_transform_column(dataset, full.column, is_image, IMAGES),
        .is_random = !full.always,
        .is_vertical = full.vertical};
    return settings.column < 0 ? NULL
                               : image_transform_add(dataset, "flip_images", settings,
                                                     dataset->schema->columns[settings.column].row);
}
