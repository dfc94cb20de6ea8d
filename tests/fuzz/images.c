/* The fuzzer of image files. The length of the file picks the options. */
#include "fuzz.h"

static coh_status run_images(const input *given) {
    const part file = input_part(given, "image");
    const coh_span bytes = {file.data, (int64_t)file.size};
    const int64_t side = file.size % 3 ? 0 : 5;
    const coh_tensor image =
        coh_decode_image(bytes, .height = side, .width = side, .channels = (int)(file.size % 5),
                         .antialias = file.size % 2, .max_pixels = 1 << 14);
    REQUIRE(!coh_is_valid(image) || coh_size(image) > 0);
    return outcome(coh_is_valid(image));
}

/* The files in inputs/images are the seeds of the binary formats. */
static void sow_images(void) {
    static const char *const seeds[] = {"P2 2 1 15\n0 15\n", "P3\n# a\n1 1\n300\n1 2 300",
                                        "P5\n2 2\n255\nabcd", "P6 1 1 65535 aabbcc"};
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        seed_text("image", "%s", seeds[i]);
        seed_end();
    }
}

const fuzzer images_fuzzer = {"images", run_images, sow_images};
