/* What the decoders of the image formats have in common. */
#ifndef COHORT_FORMATS_IMAGE_CODEC_H
#define COHORT_FORMATS_IMAGE_CODEC_H

#include <cohort/image.h>

typedef struct picture {
    uint8_t *pixels; /* the caller frees them, also after a failure */
    int64_t height, width;
    int channels;
    int orientation; /* EXIF's 1 to 8, which is yet to be applied; otherwise 0 */
} picture;

/* A decoder gives the channels that come cheapest, which need not be those of the options. Of an
 * animation it gives the first frame. */
typedef coh_status image_decoder(coh_span bytes, const coh_image_options *options, picture *to);
image_decoder jpeg_decode, png_decode, webp_decode, bmp_decode, gif_decode, pnm_decode;

bool pnm_recognise(coh_span start);

coh_status picture_check_size(int64_t height, int64_t width, const coh_image_options *options);
/* For the size and channels that it has been given. */
coh_status picture_allocate(picture *self);
/* From a block of EXIF tags, with or without JPEG's prefix "Exif"; 0 if it has none. */
int exif_orientation(coh_span block);

#endif
