#include "formats/image_codec.h"

#include "base/error.h"
#include "base/library.h"

#include <setjmp.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

/* clang-format off */
#define JPEG_FUNCTIONS(X)                                                                        \
    X(jpeg_CreateDecompress) X(jpeg_destroy_decompress) X(jpeg_mem_src) X(jpeg_read_header)      \
    X(jpeg_read_scanlines) X(jpeg_save_markers) X(jpeg_start_decompress) X(jpeg_std_error)
/* clang-format on */
DEFINE_LIBRARY(libjpeg, "jpeg", api, JPEG_FUNCTIONS);

/* Real files have about ten scans. Thousands of tiny ones can keep a decoder busy for hours. */
enum { MAX_SCANS = 500, ROWS_AT_ONCE = 16, EXIF_MARKER = JPEG_APP0 + 1 };

typedef struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool ran_out;
} decoder;

static void on_error(j_common_ptr common) {
    decoder *self = (decoder *)common;
    char text[JMSG_LENGTH_MAX];
    self->errors.format_message(common, text);
    coh_fail(self->errors.msg_code == JERR_OUT_OF_MEMORY ? COH_ERROR_MEMORY : COH_ERROR_DATA,
             "cannot decode the JPEG image: %s", self->ran_out ? "it is cut short" : text);
    longjmp(self->escape, 1);
}

/* libjpeg only warns when it makes pixels up. Other warnings, as about stray bytes, do no harm. */
static void on_message(j_common_ptr common, int level) {
    decoder *self = (decoder *)common;
    const int code = self->errors.msg_code;
    if (level >= 0)
        return;
    self->ran_out = self->ran_out || code == JWRN_JPEG_EOF;
    /* If a plain file lacks more than its end marker, a second warning follows. */
    const bool may_be_whole = !self->jpeg.progressive_mode && !self->jpeg.arith_code &&
                              self->jpeg.comps_in_scan == self->jpeg.num_components;
    if ((code == JWRN_JPEG_EOF && !may_be_whole) || code == JWRN_HIT_MARKER ||
        code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        on_error(common);
}

static void on_progress(j_common_ptr common) {
    decoder *self = (decoder *)common;
    if (self->jpeg.input_scan_number <= MAX_SCANS)
        return;
    coh_fail(COH_ERROR_DATA, "the JPEG image has more than %d scans", MAX_SCANS);
    longjmp(self->escape, 1);
}

static int find_orientation(const decoder *self) {
    for (jpeg_saved_marker_ptr marker = self->jpeg.marker_list; marker; marker = marker->next)
        if (marker->data_length > 6 && memcmp(marker->data, "Exif", 5) == 0)
            return exif_orientation((coh_span){marker->data, marker->data_length});
    return 0;
}

/* With antialiasing, libjpeg can decode at 1/2, 1/4 or 1/8 scale, which is quicker. Twice the final
 * size is left for our own filter. A side that does not halve evenly would be stretched. */
static unsigned shrinkage(const decoder *self, const coh_image_options *options) {
    const int64_t height = self->jpeg.image_height, width = self->jpeg.image_width;
    const int64_t wanted = options->height > options->width ? options->height : options->width;
    unsigned factor = 1;
    while (options->antialias && wanted && !options->random_area && factor < 8 &&
           (height | width) % (2 * factor) == 0 &&
           (height < width ? height : width) >= 4 * wanted * factor)
        factor *= 2;
    return factor;
}

/* Adobe's files hold the share of light that each ink leaves, and others the share that it takes.
 */
static void cmyk_to_rgb(picture *self, bool is_adobe) {
    const unsigned flip = is_adobe ? 0 : 255;
    for (int64_t i = 0; i < self->height * self->width; i++) {
        const uint8_t *inks = self->pixels + 4 * i;
        const unsigned light = inks[3] ^ flip;
        for (int c = 0; c < 3; c++)
            self->pixels[3 * i + c] = (uint8_t)(((inks[c] ^ flip) * light + 127) / 255);
    }
    self->channels = 3;
}

static coh_status decode(decoder *self, const coh_image_options *options, picture *to) {
    struct jpeg_decompress_struct *jpeg = &self->jpeg;
    if (!options->as_stored)
        api.jpeg_save_markers(jpeg, EXIF_MARKER, 0xffff);
    api.jpeg_read_header(jpeg, TRUE);
    TRY(picture_check_size(jpeg->image_height, jpeg->image_width, options));
    to->orientation = find_orientation(self);
    if (jpeg->jpeg_color_space == JCS_YCbCr && (options->channels == 1 || options->channels == 2))
        jpeg->out_color_space = JCS_GRAYSCALE;
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return coh_fail(COH_ERROR_DATA, "the JPEG image is neither grey, RGB nor CMYK");
    jpeg->scale_denom = shrinkage(self, options);
    api.jpeg_start_decompress(jpeg);
    to->height = jpeg->output_height;
    to->width = jpeg->output_width;
    to->channels = jpeg->output_components;
    TRY(picture_allocate(to));
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW rows[ROWS_AT_ONCE];
        unsigned count = 0;
        for (int64_t y = jpeg->output_scanline; y < to->height && count < ROWS_AT_ONCE; y++)
            rows[count++] = to->pixels + y * to->width * to->channels;
        api.jpeg_read_scanlines(jpeg, rows, count);
    }
    if (jpeg->out_color_space == JCS_CMYK)
        cmyk_to_rgb(to, jpeg->saw_Adobe_marker);
    return COH_OK;
}

static coh_status decode_guarded(decoder *self, coh_span bytes, const coh_image_options *options,
                                 picture *to) {
    if (setjmp(self->escape))
        return error_pending();
    api.jpeg_CreateDecompress(&self->jpeg, JPEG_LIB_VERSION, sizeof self->jpeg);
    self->jpeg.progress = &self->progress;
    api.jpeg_mem_src(&self->jpeg, bytes.data, bytes.count);
    return decode(self, options, to);
}

coh_status jpeg_decode(coh_span bytes, const coh_image_options *options, picture *to) {
    TRY(library_load(&libjpeg));
    decoder self = {.progress.progress_monitor = on_progress};
    self.jpeg.err = api.jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    const coh_status status = decode_guarded(&self, bytes, options, to);
    api.jpeg_destroy_decompress(&self.jpeg);
    return status;
}
