/* cmocka, and assertions on the thread's pending error. */
#ifndef COHORT_TESTS_ERRORS_H
#define COHORT_TESTS_ERRORS_H

#include <cohort/cohort.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static inline void assert_no_error(void) {
    if (coh_error_status() != COH_OK)
        fail_msg("%s", coh_error_message());
}

/* Checks the pending error's status, and that its message has each piece of text. Clears it. */
#define assert_error(status, ...) \
    check_error(status, (const char *[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)

static inline void check_error(coh_status status, const char *const *pieces, const char *file,
                               int line) {
    bool matches = coh_error_status() == status;
    for (; *pieces; pieces++)
        matches = matches && strstr(coh_error_message(), *pieces);
    if (!matches) {
        print_error("unexpected error %d: \"%s\"\n", coh_error_status(), coh_error_message());
        _fail(file, line);
    }
    coh_error_clear();
}

#endif
