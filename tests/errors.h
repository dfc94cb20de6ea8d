/* cmocka, and assertions on the thread's pending error. */
#ifndef COHORT_TESTS_ERRORS_H
#define COHORT_TESTS_ERRORS_H

#include <cohort/cohort.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Many tests compare twins, so each model of a test starts as the first after its seed does. */
#ifndef MODELS_START_APART
#define AS_FIRST_MODEL(call) (coh_set_seed(coh_seed()), call)
#define coh_sequential_with(...) AS_FIRST_MODEL(coh_sequential_with(__VA_ARGS__))
#define coh_functional_with(...) AS_FIRST_MODEL(coh_functional_with(__VA_ARGS__))
#define coh_model_from_json(...) AS_FIRST_MODEL(coh_model_from_json(__VA_ARGS__))
#define coh_model_load(...) AS_FIRST_MODEL(coh_model_load(__VA_ARGS__))
#endif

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
