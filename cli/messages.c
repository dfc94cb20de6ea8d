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

void say(const char *format, ...) {
    char message[MESSAGE_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    fprintf(stderr, "%s\n", message);
}

void warn_user(const char *format, ...) {
    if (!cluster_is_chief())
        return;
    va_list values;
    va_start(values, format);
    fputs("cohort: warning: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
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

const char *shown_path(const char *path) {
    if (strncmp(path, "http://", 7) != 0 && strncmp(path, "https://", 8) != 0)
        return path;
    static char name[MESSAGE_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(path, "?"), path);
    const char *last = strrchr(name, '/') + 1, *at = strrchr(last, '@');
    return at ? at + 1 : last;
}
