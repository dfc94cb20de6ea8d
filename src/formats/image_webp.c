/* WebP. libwebp's decoder of animations also reads still images, as animations of one frame. */
#include "formats/image_codec.h"

#include "base/error.h"
#include "base/library.h"
#include "base/memory.h"

#include <string.h>
#include <webp/demux.h>

/* clang-format off */
#define WEBP_FUNCTIONS(X)                                                                        \
    X(WebPAnimDecoderNewInternal) X(WebPAnimDecoderGetNext) X(WebPAnimDecoderGetDemuxer)         \
    X(WebPAnimDecoderDelete) X(WebPDemuxGetChunk) X(WebPGetFeaturesInternal)
/* clang-format on */
DEFINE_LIBRARY(libwebp, "webpdemux", api, WEBP_FUNCTIONS);

static coh_status fail(const picture *self) {
    /* libwebp fails alike for damage and for lack of memory. It needs about three canvases. */
    TRY(memory_check_room(12 * self->height * self->width + (1 << 20)));
    return coh_fail(COH_ERROR_DATA, "cannot decode the WebP image: it is damaged or cut short");
}

static coh_status read_frame(WebPAnimDecoder *decoder, bool as_stored, picture *to) {
    uint8_t *rgba = NULL;
    if (!decoder || !api.WebPAnimDecoderGetNext(decoder, &rgba, &(int){0}))
        return fail(to);
    TRY(picture_allocate(to));
    const int64_t count = to->height * to->width;
    if (to->channels == 4)
        memcpy(to->pixels, rgba, 4 * count);
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to->pixels + 3 * i, rgba + 4 * i, 3);
    WebPChunkIterator tags;
    if (!as_stored &&
        api.WebPDemuxGetChunk(api.WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &tags))
        to->orientation = exif_orientation((coh_span){tags.chunk.bytes, (int64_t)tags.chunk.size});
    return COH_OK;
}

coh_status webp_decode(coh_span bytes, const coh_image_options *options, picture *to) {
    TRY(library_load(&libwebp));
    const WebPData file = {bytes.data, bytes.count};
    WebPBitstreamFeatures features;
    if (api.WebPGetFeaturesInternal(file.bytes, file.size, &features, WEBP_DECODER_ABI_VERSION))
        return fail(to);
    TRY(picture_check_size(features.height, features.width, options));
    *to = (picture){NULL, features.height, features.width, .channels = features.has_alpha ? 4 : 3};
    WebPAnimDecoder *decoder = api.WebPAnimDecoderNewInternal(&file, NULL, WEBP_DEMUX_ABI_VERSION);
    const coh_status status = read_frame(decoder, options->as_stored, to);
    api.WebPAnimDecoderDelete(decoder);
    return status;
}
