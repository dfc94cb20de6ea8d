#include "results.h"

#include "messages.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void results_print(const coh_logs *logs) {
    int width = 0;
    for (int i = 0; i < coh_logs_count(logs); i++) {
        const int length = (int)strlen(printable(coh_logs_name(logs, i)).text);
        width = length > width ? length : width;
    }
    for (int i = 0; i < coh_logs_count(logs); i++)
        printf("%-*s  %.6g\n", width, printable(coh_logs_name(logs, i)).text,
               coh_logs_value(logs, i));
}

static void write_string(FILE *stream, const char *text) {
    fputc('"', stream);
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        /* In UTF-8 the controls from U+0080 to U+009F follow a 0xc2. */
        const bool is_c1 = *byte == 0xc2 && byte[1] >= 0x80 && byte[1] < 0xa0;
        byte += is_c1;
        if (*byte < ' ' || *byte == 0x7f || is_c1)
            fprintf(stream, "\\u%04x", *byte);
        else
            fprintf(stream, *byte == '"' || *byte == '\\' ? "\\%c" : "%c", *byte);
    }
    fputc('"', stream);
}

void json_line_key(json_line *line, const char *name) {
    fputs(line->fields++ ? ", " : "{", line->stream);
    write_string(line->stream, name);
    fputs(": ", line->stream);
}

void json_line_text(json_line *line, const char *name, const char *text) {
    json_line_key(line, name);
    write_string(line->stream, text);
}

void json_line_integer(json_line *line, const char *name, int64_t value) {
    json_line_key(line, name);
    fprintf(line->stream, "%" PRId64, value);
}

void json_line_number(json_line *line, const char *name, double value) {
    char text[32] = "null";
    for (int digits = DBL_DIG; isfinite(value) && digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    json_line_key(line, name);
    /* With a point, a whole number still reads back as a float. */
    fprintf(line->stream, strpbrk(text, ".en") ? "%s" : "%s.0", text);
}

void json_line_logs(json_line *line, const coh_logs *logs) {
    for (int i = 0; i < coh_logs_count(logs); i++)
        json_line_number(line, coh_logs_name(logs, i), coh_logs_value(logs, i));
}

void json_line_end(json_line *line) {
    fputs(line->fields ? "}\n" : "{}\n", line->stream);
}
