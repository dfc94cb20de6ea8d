/* Image files. Messages say what is wrong, and leave it to the caller to say where. */
#ifndef COHORT_FORMATS_IMAGE_H
#define COHORT_FORMATS_IMAGE_H

#include <cohort/image.h>

#define IMAGE_MAX_FILE_BYTES ((size_t)1 << 30)

#define IMAGE_FORMATS "JPEG, PNG, BMP, GIF, WebP, PGM or PPM"

/* Both need a file's first IMAGE_START_BYTES. The second names an image format that is not read,
 * such as "TIFF", or gives NULL. */
enum { IMAGE_START_BYTES = 32 };
bool image_recognise(const void *start, size_t size);
const char *image_unread_format(const void *start, size_t size);

/* Completes a caller's options, which may be NULL, and checks them. */
coh_status image_check_options(const coh_image_options *given, coh_image_options *full);

/* Decodes into `to`, which has room for the height, width and channels that the completed options
 * must name. `key` is for `random_area`. */
coh_status image_decode_into(coh_span bytes, const coh_image_options *options, uint64_t key,
                             uint8_t *to);

#endif
