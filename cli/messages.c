#include "messages.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2, LINE_WIDTH = 80 };

static const char *command_name;

void messages_set_command(const char *name) {
    command_name = name;
}

COH_PRINTF(2, 0) static void say(const char *label, const char *format, va_list values) {
    fprintf(stderr, "cohort: %s: ", label);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
}

void warn_user(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("warning", format, values);
    va_end(values);
}

void exit_with(coh_status status) {
    if (status == COH_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = coh_fail(COH_ERROR_IO, "cannot write to standard output: %s", strerror(errno));
    if (status == COH_OK)
        exit(EXIT_SUCCESS);
    fprintf(stderr, "cohort: error: %s\n", coh_error_message());
    exit(EXIT_FAILURE);
}

void exit_unavailable(const char *what, const char *value) {
    exit_with(coh_fail(COH_ERROR_UNSUPPORTED, "%s %s is not available in cohort %s", what, value,
                       coh_version()));
}

static _Noreturn void point_to_help(void) {
    fprintf(stderr, "Try 'cohort %s%s--help'.\n", command_name ? command_name : "",
            command_name ? " " : "");
    exit(EXIT_USAGE);
}

void exit_usage(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("error", format, values);
    va_end(values);
    point_to_help();
}

void exit_unknown(const char *kind, const char *word, name_list names) {
    const char *nearest = names_nearest(names, word);
    if (nearest)
        exit_usage("unknown %s '%s'; did you mean '%s'?", kind, word, nearest);
    fprintf(stderr, "cohort: error: unknown %s '%s'; the choices are:\n ", kind, word);
    for (int i = 0, column = 1; names(i); i++) {
        if (column + 1 + strlen(names(i)) > LINE_WIDTH)
            column = fprintf(stderr, "\n ") - 1;
        column += fprintf(stderr, " %s", names(i));
    }
    fputc('\n', stderr);
    point_to_help();
}
