/* Notices: what the user may want to know, but is no failure. The library never prints them. */
#ifndef COHORT_NOTICE_H
#define COHORT_NOTICE_H

#include <cohort/core.h>

COH_BEGIN_DECLS

/* The message is one line without a newline, valid during the call. One that the user
 * should look into starts with "warning: ". */
typedef void (*coh_notice_handler)(const char *message, void *user);

/* Receives the calling thread's notices. With NULL, the default, they are dropped. */
COH_API void coh_set_notice_handler(coh_notice_handler handler, void *user);

/* Copies text so that it is safe to print. Each address in it loses its user, password and query.
 * Control characters, those that override the direction of writing, and bytes that are not UTF-8
 * become escapes such as \u001b. Newlines stay if `keeps_lines` is set. Like snprintf, it writes at
 * most `size` bytes and returns the full length. Errors and notices have been through it already.
 */
COH_API size_t coh_printable(char *to, size_t size, const char *text, bool keeps_lines);

COH_END_DECLS

#endif
