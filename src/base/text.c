#include "base/text.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

static locale_t plain;

static void make_plain(void) {
    plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

/* Gives the locale to go back to. Should there be no C locale, the caller's stays. */
static locale_t use_plain(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_plain);
    return uselocale(plain);
}

void text_print_list(char *text, size_t size, const char *format, va_list arguments) {
    const locale_t callers = use_plain();
    vsnprintf(text, size, format, arguments);
    uselocale(callers);
}

void text_print(char *text, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_print_list(text, size, format, arguments);
    va_end(arguments);
}

float text_to_float(const char *text) {
    const locale_t callers = use_plain();
    const float value = strtof(text, NULL);
    uselocale(callers);
    return value;
}

double text_to_double(const char *text) {
    const locale_t callers = use_plain();
    const double value = strtod(text, NULL);
    uselocale(callers);
    return value;
}

static locale_t unicode;

static void make_unicode(void) {
    unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

static locale_t use_unicode(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_unicode);
    return uselocale(unicode);
}

/* Takes one character off the text. A byte that is not UTF-8 stands for itself. */
static wint_t take_folded(const char **text) {
    wchar_t letter = 0;
    size_t length = mbrtowc(&letter, *text, strnlen(*text, MB_CUR_MAX), &(mbstate_t){0});
    if (length > MB_CUR_MAX) {
        letter = (unsigned char)**text;
        length = 1;
    }
    *text += length;
    return letter == ' ' || letter == '-' || letter == L'\u00a0' ? '_' : towlower(letter);
}

bool text_is_utf8(const char *text) {
    const locale_t callers = use_unicode();
    const bool is_valid = !unicode || mbsrtowcs(NULL, &text, 0, &(mbstate_t){0}) != (size_t)-1;
    uselocale(callers);
    return is_valid;
}

bool text_names_alike(const char *a, const char *b) {
    const locale_t callers = use_unicode();
    bool alike = true;
    while (alike && *a && *b)
        alike = take_folded(&a) == take_folded(&b);
    uselocale(callers);
    return alike && !*a && !*b;
}
