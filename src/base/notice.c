#include "base/notice.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local struct {
    coh_notice_handler handler;
    void *user;
    bool is_muted;
} current;

void coh_set_notice_handler(coh_notice_handler handler, void *user) {
    current.handler = handler;
    current.user = user;
}

bool notice_mute(bool mutes) {
    const bool was_muted = current.is_muted;
    current.is_muted = mutes;
    return was_muted;
}

void notice_send(const char *format, ...) {
    if (!current.handler || current.is_muted)
        return;
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    current.handler(text_show(message).text, current.user);
}
