#include "base/error.h"

#include "base/text.h"

#include <cohort/notice.h>

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A fixed buffer, so that running out of memory can be reported too. */
enum { MESSAGE_SIZE = 4096 };

static _Thread_local struct {
    coh_status status;
    uint64_t failures; /* every failure counts, also one whose message is dropped */
    uint64_t first;    /* the number of the failure that the message describes */
    uint64_t messages;
    char message[MESSAGE_SIZE];
} current;

coh_status coh_error_status(void) {
    return current.status;
}

const char *coh_error_message(void) {
    return current.message;
}

void coh_error_clear(void) {
    current.status = COH_OK;
    current.message[0] = '\0';
}

coh_status coh_fail(coh_status status, const char *format, ...) {
    if (status == COH_OK || status == COH_END)
        status = COH_ERROR_ARGUMENT;
    current.failures++;
    if (current.status == COH_OK) {
        current.status = status;
        current.first = current.failures;
        current.messages++;
        char raw[MESSAGE_SIZE];
        va_list arguments;
        va_start(arguments, format);
        text_print_list(raw, sizeof raw, format, arguments);
        va_end(arguments);
        /* A line break is the caller's own unless it comes from a value inside a sentence. */
        const bool keeps_lines = strchr(format, '\n') || strcmp(format, "%s") == 0;
        coh_printable(current.message, MESSAGE_SIZE, raw, keeps_lines);
    }
    return status;
}

coh_status error_invalid(const char *what) {
    coh_fail(COH_ERROR_ARGUMENT, "%s is NULL or invalid", what);
    return current.status;
}

error_mark error_mark_now(void) {
    return (error_mark){current.failures};
}

coh_status error_since(error_mark mark) {
    return current.failures > mark.failures ? current.status : COH_OK;
}

static bool message_is_newer(error_mark mark) {
    return current.status != COH_OK && current.first > mark.failures;
}

void error_add_context(error_mark mark, const char *format, ...) {
    if (!message_is_newer(mark))
        return;
    char raw[MESSAGE_SIZE], joined[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    coh_printable(joined, MESSAGE_SIZE / 2, raw, false);
    const size_t used = strlen(joined);
    snprintf(joined + used, MESSAGE_SIZE - used, ": %.*s", (int)(MESSAGE_SIZE - used - 3),
             current.message);
    memcpy(current.message, joined, strlen(joined) + 1);
}

void error_rewind(error_mark mark) {
    if (message_is_newer(mark))
        coh_error_clear();
    current.failures = mark.failures;
}

coh_status error_forgive(error_mark mark) {
    if (error_since(mark) == COH_ERROR_MEMORY)
        return COH_ERROR_MEMORY;
    error_rewind(mark);
    return COH_OK;
}

uint64_t error_identity(void) {
    return current.messages + 1;
}
