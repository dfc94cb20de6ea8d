/* BMP and GIF, through stb_image. */
#include "formats/image_codec.h"

#include "base/error.h"
#include "base/library.h"

#include <stb/stb_image.h>
#include <stdlib.h>
#include <string.h>

#define STB_FUNCTIONS(X) X(stbi_load_from_callbacks) X(stbi_failure_reason) X(stbi_image_free)
DEFINE_LIBRARY(libstb, "stb", api, STB_FUNCTIONS);

/* stb makes up zeros beyond the end of a file, so it reads through callbacks that notice this. */
typedef struct input {
    coh_span bytes;
    int64_t position;
    bool ran_out;
} input;

static int on_read(void *user, char *to, int size) {
    input *self = user;
    const int64_t left = self->bytes.count - self->position;
    if (left <= 0) {
        self->ran_out = true;
        return 0;
    }
    size = size < left ? size : (int)left;
    memcpy(to, (const char *)self->bytes.data + self->position, size);
    self->position += size;
    return size;
}

static void on_skip(void *user, int count) {
    ((input *)user)->position += count;
}

static int on_eof(void *user) {
    const input *self = user;
    return self->position >= self->bytes.count;
}

/* A little-endian field of the header, signed if it has four bytes. Beyond the end it is 0. */
static int64_t field(coh_span bytes, int offset, int size) {
    int32_t value = 0;
    if (offset + size <= bytes.count)
        memcpy(&value, (const char *)bytes.data + offset, size);
    return value;
}

static coh_status fail_cut(const char *format) {
    return coh_fail(COH_ERROR_DATA, "cannot decode the %s image: it is cut short", format);
}

/* With `channels` 0, the image keeps its own. */
static coh_status decode(coh_span bytes, const char *format, int channels, picture *to) {
    static const stbi_io_callbacks callbacks = {on_read, on_skip, on_eof};
    TRY(library_load(&libstb));
    input from = {.bytes = bytes};
    int width = 0, height = 0, own = 0;
    uint8_t *pixels =
        api.stbi_load_from_callbacks(&callbacks, &from, &width, &height, &own, channels);
    *to = (picture){NULL, height, width, .channels = channels ? channels : own};
    const char *cause = pixels ? NULL : api.stbi_failure_reason();
    coh_status status = COH_OK;
    if (cause && strcmp(cause, "outofmem") == 0)
        status = coh_fail(COH_ERROR_MEMORY, "there is no memory for an image");
    else if (from.ran_out)
        status = fail_cut(format);
    else if (!pixels)
        status = coh_fail(COH_ERROR_DATA, "cannot decode the %s image: %s", format,
                          cause && *cause ? cause : "it is damaged");
    else if ((status = picture_allocate(to)) == COH_OK)
        memcpy(to->pixels, pixels, to->height * to->width * to->channels);
    api.stbi_image_free(pixels);
    return status;
}

coh_status bmp_decode(coh_span bytes, const coh_image_options *options, picture *to) {
    enum { OLDEST_HEADER = 12, RLE8 = 1, RLE4 = 2 };
    const int64_t header = field(bytes, 14, 4);
    const int size = header == OLDEST_HEADER ? 2 : 4;
    /* A negative height means that the top row comes first. */
    const int64_t width = llabs(field(bytes, 18, size)),
                  height = llabs(field(bytes, 18 + size, size));
    const int64_t bits = field(bytes, 20 + 2 * size, 2),
                  compression = size == 4 ? field(bytes, 30, 4) : 0;
    if (bytes.count < 14 + header)
        return fail_cut("BMP");
    TRY(picture_check_size(height, width, options));
    if (compression == RLE8 || compression == RLE4)
        return coh_fail(COH_ERROR_DATA, "BMP images with run-length compression are not read");
    if (!compression && (double)(height * width) * (double)bits > 8.0 * (double)bytes.count)
        return fail_cut("BMP");
    return decode(bytes, "BMP", 0, to);
}

/* A GIF is RGB unless alpha is asked for, as in TensorFlow. */
coh_status gif_decode(coh_span bytes, const coh_image_options *options, picture *to) {
    TRY(picture_check_size(field(bytes, 8, 2), field(bytes, 6, 2), options));
    return decode(bytes, "GIF", options->channels == 2 || options->channels == 4 ? 4 : 3, to);
}
