#include "base/text.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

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
