/* PGM and PPM, binary and plain. stb would ignore their maximum value, and refuse the plain kind.
 */
#include "formats/image_codec.h"

#include "base/error.h"

#include <string.h>

enum { MAX_SAMPLE = 65535, MAX_NUMBER = 1 << 30 };

typedef struct scanner {
    const uint8_t *at, *end;
} scanner;

static bool is_space(uint8_t byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* The decimal number after any spaces and comments, or -1. */
static int64_t next_number(scanner *text) {
    for (bool in_comment = false; text->at < text->end; text->at++) {
        in_comment = *text->at == '#' || (in_comment && *text->at != '\n' && *text->at != '\r');
        if (!in_comment && !is_space(*text->at))
            break;
    }
    const uint8_t *start = text->at;
    int64_t value = 0;
    while (text->at < text->end && *text->at >= '0' && *text->at <= '9' && value <= MAX_NUMBER)
        value = 10 * value + (*text->at++ - '0');
    return text->at == start || value > MAX_NUMBER ? -1 : value;
}

bool pnm_recognise(coh_span start) {
    const uint8_t *bytes = start.data;
    if (start.count < 4 || bytes[0] != 'P' || !bytes[1] || !strchr("2356", bytes[1]) ||
        !is_space(bytes[2]))
        return false;
    scanner text = {bytes + 2, bytes + start.count};
    const int64_t width = next_number(&text);
    const bool is_on_one_line = text.at < text.end && *text.at == ' ';
    const int64_t height = next_number(&text), maximum = next_number(&text);
    /* A comment may reach beyond the bytes that are given. */
    if (memchr(bytes, '#', text.at - bytes))
        return maximum > 0 || text.at == text.end;
    /* A table whose one column is named P2 starts much the same. */
    return width > 0 && height > 0 && maximum > 0 &&
           (is_on_one_line || maximum == UINT8_MAX || maximum == MAX_SAMPLE);
}

static coh_status fail(const char *cause) {
    return coh_fail(COH_ERROR_DATA, "cannot decode the PGM or PPM image: %s", cause);
}

static int64_t next_binary(scanner *text, int size) {
    text->at += size;
    return size == 1 ? text->at[-1] : text->at[-2] << 8 | text->at[-1];
}

coh_status pnm_decode(coh_span bytes, const coh_image_options *options, picture *to) {
    const uint8_t *start = bytes.data;
    const bool is_plain = start[1] <= '3';
    scanner text = {start + 2, start + bytes.count};
    to->width = next_number(&text);
    to->height = next_number(&text);
    to->channels = start[1] == '3' || start[1] == '6' ? 3 : 1;
    const int64_t maximum = next_number(&text);
    if (text.at == text.end)
        return fail("it is cut short");
    if (to->width < 0 || to->height < 0 || maximum < 1 || maximum > MAX_SAMPLE ||
        !is_space(*text.at++))
        return fail("its header is damaged");
    TRY(picture_check_size(to->height, to->width, options));
    const int size = !is_plain && maximum > UINT8_MAX ? 2 : 1;
    const int64_t count = to->height * to->width * to->channels;
    if (count > (text.end - text.at) / size)
        return fail("it is cut short");
    TRY(picture_allocate(to));
    if (!is_plain && maximum == UINT8_MAX) {
        memcpy(to->pixels, text.at, count);
        return COH_OK;
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t value = is_plain ? next_number(&text) : next_binary(&text, size);
        if (value < 0 || value > maximum)
            return fail(value < 0 && text.at == text.end ? "it is cut short"
                                                         : "a value is not from 0 to its maximum");
        /* The high byte, as for a PNG of 16 bits. */
        to->pixels[i] =
            (uint8_t)(maximum == MAX_SAMPLE ? value >> 8
                                            : (UINT8_MAX * value + maximum / 2) / maximum);
    }
    return COH_OK;
}
