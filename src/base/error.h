/* Helpers around coh_fail. Internal functions report as public ones do: a status, or NULL. */
#ifndef COHORT_BASE_ERROR_H
#define COHORT_BASE_ERROR_H

#include <cohort/core.h>

#define TRY(call)                   \
    do {                            \
        coh_status tried_ = (call); \
        if (tried_ != COH_OK)       \
            return tried_;          \
    } while (0)

/* Fails because the argument `what` is NULL or invalid. As a rule an earlier call made it so, and
 * that call's message and status stay. Never returns COH_OK. */
coh_status error_invalid(const char *what);

/* The same as a test: false, with that error, unless the argument is given. */
static inline bool check_given(bool is_given, const char *what) {
    if (!is_given)
        error_invalid(what);
    return is_given;
}

/* coh_fail for a function that gives a pointer. */
#define FAIL_NULL(...) (coh_fail(__VA_ARGS__), NULL)

/* The status to return after a callee gave NULL or an invalid tensor. Never COH_OK. */
static inline coh_status error_pending(void) {
    const coh_status status = coh_error_status();
    return status == COH_OK ? COH_ERROR_ARGUMENT : status;
}

/* An older error may still be pending, so code that asks "did this part fail?" takes a mark. */
typedef struct error_mark {
    uint64_t failures;
} error_mark;

error_mark error_mark_now(void);
/* COH_OK unless a call has failed since the mark. */
coh_status error_since(error_mark mark);
/* Puts "context: " in front of the message, if that was raised since the mark. */
void error_add_context(error_mark mark, const char *format, ...) COH_PRINTF(2, 3);
/* Forgets what was raised since the mark. */
void error_rewind(error_mark mark);
/* The same for the failure of an optional step. Running out of memory is never forgotten, and is
 * the only error that this returns. */
coh_status error_forgive(error_mark mark);

/* Tells this thread's pending error from earlier and later ones. Never 0. */
uint64_t error_identity(void);

#endif
