#include "formats/image_codec.h"

#include "base/error.h"
#include "base/library.h"
#include "base/memory.h"

#include <png.h>
#include <string.h>

/* clang-format off */
#define PNG_FUNCTIONS(X)                                                                         \
    X(png_create_info_struct) X(png_create_read_struct_2) X(png_destroy_read_struct)             \
    X(png_error) X(png_get_channels) X(png_get_eXIf_1) X(png_get_image_height)                   \
    X(png_get_image_width) X(png_get_io_ptr) X(png_longjmp) X(png_read_info) X(png_read_row)     \
    X(png_read_update_info) X(png_set_expand) X(png_set_interlace_handling)                      \
    X(png_set_keep_unknown_chunks) X(png_set_longjmp_fn) X(png_set_read_fn) X(png_set_strip_16)
/* clang-format on */
DEFINE_LIBRARY(libpng, "png", api, PNG_FUNCTIONS);

static void on_error(png_structp png, const char *text) {
    coh_fail(COH_ERROR_DATA, "cannot decode the PNG image: %s", text);
    api.png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *text) {
    (void)png, (void)text;
}

/* Without memory libpng would drop the orientation and go on. Our allocator records the failure. */
static png_voidp allocate(png_structp png, png_alloc_size_t bytes) {
    (void)png;
    return memory_new(1, bytes);
}

static void release(png_structp png, png_voidp block) {
    (void)png;
    memory_free(block);
}

static void on_read(png_structp png, png_bytep to, size_t size) {
    coh_span *left = api.png_get_io_ptr(png);
    if (size > (size_t)left->count)
        api.png_error(png, "it is cut short");
    memcpy(to, left->data, size);
    *left = (coh_span){(const char *)left->data + size, left->count - (int64_t)size};
}

static coh_status decode(png_structp png, png_infop info, const coh_image_options *options,
                         picture *to) {
    /* Texts and colour profiles are of no use here, and can unpack to any size. */
    api.png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER,
                                    (png_const_bytep) "zTXt\0iTXt\0tEXt\0iCCP", 4);
    api.png_read_info(png, info);
    to->height = api.png_get_image_height(png, info);
    to->width = api.png_get_image_width(png, info);
    TRY(picture_check_size(to->height, to->width, options));
    png_bytep tags = NULL;
    png_uint_32 size = 0;
    if (!options->as_stored && api.png_get_eXIf_1(png, info, &size, &tags))
        to->orientation = exif_orientation((coh_span){tags, size});
    api.png_set_expand(png);
    api.png_set_strip_16(png);
    const int passes = api.png_set_interlace_handling(png);
    api.png_read_update_info(png, info);
    to->channels = api.png_get_channels(png, info);
    TRY(picture_allocate(to));
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < to->height; y++)
            api.png_read_row(png, to->pixels + y * to->width * to->channels, NULL);
    return COH_OK;
}

static coh_status decode_guarded(png_structp png, png_infop info, const coh_image_options *options,
                                 picture *to) {
    if (setjmp(*api.png_set_longjmp_fn(png, longjmp, sizeof(jmp_buf))))
        return error_pending();
    return decode(png, info, options, to);
}

coh_status png_decode(coh_span bytes, const coh_image_options *options, picture *to) {
    TRY(library_load(&libpng));
    const error_mark mark = error_mark_now();
    png_structp png = api.png_create_read_struct_2(PNG_LIBPNG_VER_STRING, NULL, on_error,
                                                   on_warning, NULL, allocate, release);
    png_infop info = png ? api.png_create_info_struct(png) : NULL;
    if (info)
        api.png_set_read_fn(png, &bytes, on_read);
    const coh_status status = info ? decode_guarded(png, info, options, to)
                                   : coh_fail(COH_ERROR_MEMORY, "there is no memory for an image");
    api.png_destroy_read_struct(&png, &info, NULL);
    return status != COH_OK ? status : error_since(mark);
}
