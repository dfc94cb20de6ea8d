/* From the bytes of a file to upright pixels of the size and channels that are wanted. */
#include "formats/image.h"

#include "base/error.h"
#include "base/file.h"
#include "base/options.h"
#include "formats/image_codec.h"
#include "formats/image_resize.h"
#include "tensor/tensor.h"

#include <inttypes.h>

enum { DEFAULT_MAX_PIXELS = 1 << 27 };

DEFINE_OPTIONS(image, .column = NULL);

#ifndef COHORT_HAS_IMAGES
#define jpeg_decode NULL
#define png_decode NULL
#endif
#ifndef COHORT_HAS_WEBP
#define webp_decode NULL
#endif
#ifndef COHORT_HAS_STB
#define bmp_decode NULL
#define gif_decode NULL
#endif

typedef struct image_format {
    const char *name;
    const char *magic; /* its first bytes, where ? stands for any */
    size_t magic_size;
    image_decoder *decode;
    const char *packages; /* that a build needs for it; NULL if no build reads it */
} image_format;

#define MAGIC(text) .magic = (text), .magic_size = sizeof(text) - 1

static const image_format formats[] = {
    {"JPEG", MAGIC("\xff\xd8\xff"), jpeg_decode, "libjpeg-dev and libpng-dev"},
    {"PNG", MAGIC("\x89PNG\r\n\x1a\n"), png_decode, "libjpeg-dev and libpng-dev"},
    {"WebP", MAGIC("RIFF????WEBP"), webp_decode, "libwebp-dev"},
    {"GIF", MAGIC("GIF87a"), gif_decode, "libstb-dev"},
    {"GIF", MAGIC("GIF89a"), gif_decode, "libstb-dev"},
    /* The zeros are in the size of its header, and tell it from a table that starts with BMI. */
    {"BMP", MAGIC("BM?????????????\0\0\0"), bmp_decode, "libstb-dev"},
    {"TIFF", MAGIC("II*\0")},
    {"TIFF", MAGIC("MM\0*")},
    {"BigTIFF", MAGIC("II+\0")},
    {"BigTIFF", MAGIC("MM\0+")},
    {"AVIF", MAGIC("\0???ftypavi")},
    {"HEIC", MAGIC("\0???ftyphe")},
    {"HEIF", MAGIC("\0???ftypmif1")},
    {"JPEG 2000", MAGIC("\0\0\0\x0cjP  ")},
    {"JPEG 2000", MAGIC("\xff\x4f\xff\x51")},
    {"JPEG XL", MAGIC("\0\0\0\x0cJXL ")},
    {"JPEG XL", MAGIC("\xff\x0a")},
    {"OpenEXR", MAGIC("\x76\x2f\x31\x01")},
    {"Photoshop", MAGIC("8BPS\0")},
    {"Radiance HDR", MAGIC("#?RADIANCE")},
    {"QOI", MAGIC("qoif\0")},
    {"SVG", MAGIC("<svg ")},
};

static bool has_magic(coh_span start, const image_format *format) {
    if ((size_t)start.count < format->magic_size)
        return false;
    for (size_t i = 0; i < format->magic_size; i++)
        if (format->magic[i] != '?' && format->magic[i] != ((const char *)start.data)[i])
            return false;
    return true;
}

static const image_format *find_format(const void *start, size_t size) {
    static const image_format pnm = {"PGM or PPM", .decode = pnm_decode, .packages = ""};
    const coh_span bytes = {start, size < IMAGE_START_BYTES ? (int64_t)size : IMAGE_START_BYTES};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (has_magic(bytes, &formats[i]))
            return &formats[i];
    return pnm_recognise(bytes) ? &pnm : NULL;
}

bool image_recognise(const void *start, size_t size) {
    const image_format *format = find_format(start, size);
    return format && format->packages;
}

const char *image_unread_format(const void *start, size_t size) {
    const image_format *format = find_format(start, size);
    return format && !format->packages ? format->name : NULL;
}

bool coh_is_image(coh_span bytes) {
    return bytes.data && bytes.count > 0 && image_recognise(bytes.data, bytes.count);
}

coh_status image_check_options(const coh_image_options *given, coh_image_options *full) {
    *full = image_options(given);
    full->max_pixels = full->max_pixels > 0 ? full->max_pixels : DEFAULT_MAX_PIXELS;
    if (full->height || full->width)
        TRY(image_check_new_size(full->height, full->width));
    if (full->channels < 0 || full->channels > 4)
        return coh_fail(COH_ERROR_ARGUMENT, "an image has 1 to 4 channels, not %d", full->channels);
    if (!(full->random_area >= 0 && full->random_area <= 1))
        return coh_fail(COH_ERROR_ARGUMENT, "random_area is a share from 0 to 1, not %g",
                        full->random_area);
    return COH_OK;
}

coh_status picture_check_size(int64_t height, int64_t width, const coh_image_options *options) {
    if (!height || !width)
        return coh_fail(COH_ERROR_DATA, "the image has no pixels");
    if (height * width <= options->max_pixels)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA,
                    "the image is %" PRId64 " pixels wide and %" PRId64
                    " high, but the limit is %" PRId64 " pixels",
                    width, height, options->max_pixels);
}

coh_status picture_allocate(picture *self) {
    self->pixels = NULL;
    return memory_reserve(&self->pixels, &(size_t){0}, self->height * self->width * self->channels,
                          1);
}

/* Alpha is dropped, not blended, and grey is weighted as in JPEG. TensorFlow does the same. */
static void convert_pixel(const uint8_t *from, int has, uint8_t *to, int wants) {
    const int step = has >= 3;
    const unsigned red = from[0], green = from[step], blue = from[step + step];
    if (wants >= 3) {
        to[0] = (uint8_t)red;
        to[1] = (uint8_t)green;
        to[2] = (uint8_t)blue;
    } else {
        to[0] = (uint8_t)((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16);
    }
    if (wants % 2 == 0)
        to[wants - 1] = has % 2 ? 255 : from[has - 1];
}

/* Turns the picture upright and gives it `channels`. */
static coh_status rearrange(picture *self, int channels) {
    if (self->orientation <= 1 && self->channels == channels)
        return COH_OK;
    const int turn = self->orientation;
    const bool is_sideways = turn >= 5;
    const bool from_right = turn == 2 || turn == 3 || turn == 7 || turn == 8;
    const bool from_bottom = turn == 3 || turn == 4 || turn == 6 || turn == 7;
    picture upright = {.height = is_sideways ? self->width : self->height,
                       .width = is_sideways ? self->height : self->width,
                       .channels = channels};
    TRY(picture_allocate(&upright));
    const int64_t across = from_right ? -1 : 1, down = from_bottom ? -self->width : self->width;
    const int64_t corner =
        (from_right ? self->width - 1 : 0) + (from_bottom ? (self->height - 1) * self->width : 0);
    uint8_t *to = upright.pixels;
    for (int64_t y = 0; y < upright.height; y++) {
        int64_t at = corner + y * (is_sideways ? across : down);
        for (int64_t x = 0; x < upright.width; x++, to += channels) {
            convert_pixel(self->pixels + at * self->channels, self->channels, to, channels);
            at += is_sideways ? down : across;
        }
    }
    memory_free(self->pixels);
    *self = upright;
    return COH_OK;
}

static coh_status decode(coh_span bytes, const coh_image_options *options, picture *to) {
    if (!bytes.data || bytes.count <= 0)
        return coh_fail(COH_ERROR_DATA, "it is empty");
    const image_format *format = find_format(bytes.data, bytes.count);
    if (!format)
        return coh_fail(COH_ERROR_DATA, "not a " IMAGE_FORMATS " image");
    if (!format->packages)
        return coh_fail(COH_ERROR_DATA, "%s images are not read: convert it to " IMAGE_FORMATS,
                        format->name);
    if (!format->decode)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "this build reads no %s images: install %s, and build again", format->name,
                        format->packages);
    TRY(format->decode(bytes, options, to));
    return rearrange(to, options->channels ? options->channels : to->channels);
}

static coh_status fit(const picture *from, const coh_image_options *options, uint64_t key,
                      uint8_t *to) {
    const pixel_grid whole = {from->pixels,   from->height,
                              from->width,    from->width * from->channels,
                              from->channels, COH_UINT8};
    const pixel_grid part =
        options->random_area > 0 ? image_random_part(whole, options->random_area, key)
        : options->keep_aspect   ? image_middle(whole, options->height, options->width)
                                 : whole;
    return image_resize(&part, options->height, options->width, options->antialias, to);
}

coh_status image_decode_into(coh_span bytes, const coh_image_options *options, uint64_t key,
                             uint8_t *to) {
    picture decoded = {0};
    coh_status status = decode(bytes, options, &decoded);
    if (status == COH_OK)
        status = fit(&decoded, options, key, to);
    memory_free(decoded.pixels);
    return status;
}

static coh_tensor fit_tensor(const picture *from, coh_image_options options) {
    options.height = options.height ? options.height : from->height;
    options.width = options.width ? options.width : from->width;
    const tensor *result =
        tensor_new(COH_UINT8, &(coh_shape){3, {options.height, options.width, from->channels}});
    return result && fit(from, &options, 0, result->storage->data) == COH_OK ? result->handle
                                                                             : INVALID_TENSOR;
}

coh_tensor coh_decode_image_with(coh_span bytes, const coh_image_options *options) {
    coh_image_options full;
    if (image_check_options(options, &full) != COH_OK)
        return INVALID_TENSOR;
    full.random_area = 0;
    picture decoded = {0};
    const coh_tensor result =
        decode(bytes, &full, &decoded) == COH_OK ? fit_tensor(&decoded, full) : INVALID_TENSOR;
    memory_free(decoded.pixels);
    return result;
}

coh_tensor coh_load_image_with(const char *path, const coh_image_options *options) {
    size_t size = 0;
    char *bytes = file_read(path, IMAGE_MAX_FILE_BYTES, &size);
    if (!bytes)
        return INVALID_TENSOR;
    const error_mark mark = error_mark_now();
    const coh_tensor result = coh_decode_image_with((coh_span){bytes, (int64_t)size}, options);
    error_add_context(mark, "%s", path);
    memory_free(bytes);
    return result;
}
