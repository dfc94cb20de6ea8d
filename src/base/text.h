/* Text that does not depend on the host program's locale. */
#ifndef COHORT_BASE_TEXT_H
#define COHORT_BASE_TEXT_H

#include <cohort/core.h>

#include <stdarg.h>

/* snprintf, vsnprintf, strtof and strtod in the C locale. */
void text_print(char *text, size_t size, const char *format, ...) COH_PRINTF(3, 4);
void text_print_list(char *text, size_t size, const char *format, va_list arguments)
    COH_PRINTF(3, 0);
float text_to_float(const char *text);
double text_to_double(const char *text);

bool text_is_utf8(const char *text);
/* Whether two UTF-8 names differ only in letter case, and in spaces or hyphens for underscores. */
bool text_names_alike(const char *a, const char *b);

typedef struct printable_text {
    char text[4096];
} printable_text, shown_path;
/* A user's text on one line, as coh_printable gives it. */
printable_text text_show(const char *text);
/* A path without an address's password and query, for a file that does its own escaping. */
shown_path text_show_path(const char *path);

#endif
