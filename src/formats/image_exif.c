/* The one EXIF tag that changes the pixels. It lies in the first directory of a TIFF structure. */
#include "formats/image_codec.h"

#include <string.h>

enum { PREFIX_BYTES = 6, ENTRY_BYTES = 12, TAG_ORIENTATION = 0x112, TYPE_SHORT = 3 };

/* Gives 0 beyond the end. */
static int64_t read_integer(coh_span tiff, int64_t offset, int size) {
    const uint8_t *bytes = tiff.data;
    int64_t value = 0;
    for (int i = 0; i < size && offset + size <= tiff.count; i++)
        value = value << 8 | bytes[offset + (*bytes == 'M' ? i : size - 1 - i)];
    return value;
}

int exif_orientation(coh_span block) {
    if (block.count >= PREFIX_BYTES && memcmp(block.data, "Exif", 5) == 0)
        block = (coh_span){(const char *)block.data + PREFIX_BYTES, block.count - PREFIX_BYTES};
    if (read_integer(block, 2, 2) != 42)
        return 0;
    const int64_t directory = read_integer(block, 4, 4), count = read_integer(block, directory, 2);
    for (int64_t i = 0, entry = directory + 2; i < count; i++, entry += ENTRY_BYTES) {
        if (read_integer(block, entry, 2) != TAG_ORIENTATION)
            continue;
        const int size = read_integer(block, entry + 2, 2) == TYPE_SHORT ? 2 : 4;
        const int64_t orientation = read_integer(block, entry + 8, size);
        return orientation <= 8 ? (int)orientation : 0;
    }
    return 0;
}
