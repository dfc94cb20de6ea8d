#include "messages.h"

#include "cluster.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* 75 is EX_TEMPFAIL of sysexits.h: try again later. */
enum { EXIT_USAGE = 2, EXIT_INTERRUPTED = 75, LINE_WIDTH = 80 };

static const char *command_name;

void messages_set_command(const char *name) {
    command_name = name;
}

printable_text printable(const char *text) {
    printable_text shown;
    coh_printable(shown.text, sizeof shown.text, text, false);
    return shown;
}

static void print_line(const char *prefix, const char *format, va_list values) COH_PRINTF(2, 0);
static void print_line(const char *prefix, const char *format, va_list values) {
    char message[MESSAGE_SIZE];
    vsnprintf(message, sizeof message, format, values);
    fprintf(stderr, "%s%s\n", prefix, printable(message).text);
}

void say(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line("", format, values);
    va_end(values);
}

void warn_user(const char *format, ...) {
    if (!cluster_is_chief())
        return;
    va_list values;
    va_start(values, format);
    print_line("cohort: warning: ", format, values);
    va_end(values);
}

/* The chief speaks for all, once they know of the error. Out of contact, each speaks for itself. */
static _Noreturn void exit_failed(bool is_usage) {
    char message[MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", coh_error_message());
    const bool is_interrupted = coh_error_status() == COH_ERROR_INTERRUPTED;
    coh_error_clear();
    if (!cluster_vote(&is_usage) || cluster_speaks()) {
        fprintf(stderr,
                is_interrupted ? "cohort: %s; run the same command to go on\n"
                               : "cohort: error: %s\n",
                message);
        if (is_usage)
            fprintf(stderr, "Try 'cohort %s%s--help'.\n", command_name ? command_name : "",
                    command_name ? " " : "");
    }
    /* The first to exit has the launcher kill the rest, so none may before the message is out. */
    cluster_vote(&is_usage);
    exit(is_usage ? EXIT_USAGE : is_interrupted ? EXIT_INTERRUPTED : EXIT_FAILURE);
}

void exit_with(coh_status status) {
    if (status == COH_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = coh_fail(COH_ERROR_IO, "cannot write to standard output: %s", strerror(errno));
    if (cluster_settle(status) == COH_OK)
        exit(EXIT_SUCCESS);
    exit_failed(false);
}

void exit_usage(const char *format, ...) {
    char message[MESSAGE_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    coh_error_clear(); /* the library's own word on an unknown name */
    cluster_settle(coh_fail(COH_ERROR_ARGUMENT, "%s", message));
    exit_failed(true);
}

void exit_unknown(const char *kind, const char *word, name_list names) {
    const char *nearest = names_nearest(names, word);
    if (nearest)
        exit_usage("unknown %s '%s'; did you mean '%s'?", kind, word, nearest);
    char list[MESSAGE_SIZE] = "";
    size_t used = 0, line_start = 0;
    for (int i = 0; names(i) && used < sizeof list; i++) {
        const bool wraps = i == 0 || used - line_start + strlen(names(i)) > LINE_WIDTH;
        line_start = wraps ? used : line_start;
        used += snprintf(list + used, sizeof list - used, "%s %s", wraps ? "\n " : "", names(i));
    }
    exit_usage("unknown %s '%s'; the choices are:%s", kind, word, list);
}
