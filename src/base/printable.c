/* Makes users' text safe to show: addresses lose their secrets, and terminals get no commands. */
#include "base/text.h"

#include <cohort/notice.h>

#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define ADDRESS_ENDS " \n\""

/* Skips any "user:password@" at the start of what follows "://". */
static const char *skip_user(const char *start) {
    const size_t length = strcspn(start, "/?#" ADDRESS_ENDS);
    const char *at = memrchr(start, '@', length), *colon = memchr(start, ':', length);
    /* A colon with no port after it starts a password, which may have been typed unescaped. */
    if (colon && *start != '[' && (!at || colon < at)) {
        const size_t digits = strspn(colon + 1, DIGITS);
        const bool is_port = strchr(digits ? "/?#:,;')" ADDRESS_ENDS : " \n", colon[1 + digits]);
        if (!at && !is_port) {
            at = strchr(colon, '@');
            if (!at)
                return colon + strcspn(colon, ADDRESS_ENDS);
        }
    }
    return at ? at + 1 : start;
}

/* Skips a query or fragment, but not the punctuation of the sentence around the address. */
static const char *skip_query(const char *start) {
    const char *end = start + strcspn(start, ADDRESS_ENDS);
    while (strchr(":,;')", end[-1]))
        end--;
    return end;
}

/* The length of the UTF-8 character at `text`, or 0 if the bytes there are not one. */
static int decode_utf8(const char *text, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    *code = *bytes;
    if (*code < 0x80)
        return 1;
    if (*code < 0xc0 || *code > 0xf4)
        return 0;
    const int length = *code < 0xe0 ? 2 : *code < 0xf0 ? 3 : 4;
    *code &= 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    return *code >= smallest[length] && *code <= 0x10ffff && *code >> 11 != 0x1b ? length : 0;
}

/* C0, C1, the line and paragraph separators, and what overrides the direction of writing. */
static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

typedef enum escaping { ESCAPE_NOTHING, ESCAPE_WITHIN_LINES, ESCAPE_ALL } escaping;

/* Takes one character off the text, and gives the length of what stands for it in `shown`. */
static int take_character(const char **text, escaping mode, char shown[8]) {
    const char *start = *text;
    uint32_t code = 0;
    const int length = mode == ESCAPE_NOTHING ? 1 : decode_utf8(start, &code);
    *text += length ? length : 1;
    if (!length)
        return snprintf(shown, 8, "\\x%02x", (uint8_t)*start);
    if (mode == ESCAPE_NOTHING || !is_control(code) || (code == '\n' && mode != ESCAPE_ALL)) {
        memcpy(shown, start, length);
        return length;
    }
    if (code == '\n' || code == '\r' || code == '\t')
        return snprintf(shown, 8, "\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : 't');
    return snprintf(shown, 8, "\\u%04x", (uint16_t)code);
}

static size_t show(char *to, size_t size, const char *text, escaping mode) {
    const char *const first = text, *query = NULL;
    size_t needed = 0, used = 0;
    while (*text) {
        if (text == query) {
            text = skip_query(text);
            continue;
        }
        char shown[8];
        const int length = take_character(&text, mode, shown);
        needed += length;
        if (to && needed < size) {
            memcpy(to + used, shown, length);
            used = needed;
        }
        if (text - first < 5 || text[-1] != '/' || strncmp(text - 3, "://", 3) != 0)
            continue;
        /* In a bucket's path, a question mark is a wildcard. */
        if (strncmp(text - 5, "gs", 2) == 0)
            continue;
        text = skip_user(text);
        query = text + strcspn(text, "?#" ADDRESS_ENDS);
        query = *query == '?' || *query == '#' ? query : NULL;
    }
    if (size)
        to[used] = '\0';
    return needed;
}

size_t coh_printable(char *to, size_t size, const char *text, bool keeps_lines) {
    return show(to, to ? size : 0, text ? text : "",
                keeps_lines ? ESCAPE_WITHIN_LINES : ESCAPE_ALL);
}

printable_text text_show(const char *text) {
    printable_text shown;
    show(shown.text, sizeof shown.text, text, ESCAPE_ALL);
    return shown;
}

shown_path text_show_path(const char *path) {
    shown_path shown;
    show(shown.text, sizeof shown.text, path, ESCAPE_NOTHING);
    return shown;
}
