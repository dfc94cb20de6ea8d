/* What the command says on standard error, and how it ends. In a cluster only the chief speaks,
 * and a failure on any process ends them all. */
#ifndef COHORT_CLI_MESSAGES_H
#define COHORT_CLI_MESSAGES_H

#include "names.h"

#define TRY(call)                         \
    do {                                  \
        const coh_status tried_ = (call); \
        if (tried_ != COH_OK)             \
            return tried_;                \
    } while (0)

enum { MESSAGE_SIZE = 4096 };

typedef struct printable_text {
    char text[MESSAGE_SIZE];
} printable_text;
/* Users' text without control characters, or the secrets of an address. */
printable_text printable(const char *text);

/* Prints a line on standard error, with users' text made fit for a terminal. */
void say(const char *format, ...) COH_PRINTF(1, 2);
void warn_user(const char *format, ...) COH_PRINTF(1, 2);

/* Ends the command: with 0 if all went well and all results were written, else with the pending
 * error's message and 1, or 75 for an interrupted run. */
_Noreturn void exit_with(coh_status status);

/* Wrong usage exits with 2. */
_Noreturn void exit_usage(const char *format, ...) COH_PRINTF(1, 2);
/* Suggests the nearest name, or else lists them all. `kind` is a noun such as "optimizer". */
_Noreturn void exit_unknown(const char *kind, const char *word, name_list names);

/* Makes usage errors point to this command's help. */
void messages_set_command(const char *name);

#endif
