/* Assertions and random inputs for tests of the public API. */
#ifndef COHORT_TESTS_CHECKS_H
#define COHORT_TESTS_CHECKS_H

#include "base/memory.h"
#include "base/random.h"
#include "errors.h"
#include "tensor/tensor.h"

#include <math.h>

static inline double element(coh_tensor x, int64_t index) {
    return element_load(coh_dtype_of(x), coh_data(x), index);
}

static inline void assert_same_spec(coh_tensor actual, coh_tensor expected) {
    const coh_spec a = {coh_dtype_of(actual), coh_shape_of(actual)};
    const coh_spec b = {coh_dtype_of(expected), coh_shape_of(expected)};
    assert_no_error();
    assert_string_equal(describe_spec(&a).text, describe_spec(&b).text);
}

static inline void assert_same_bits(coh_tensor actual, coh_tensor expected) {
    assert_same_spec(actual, expected);
    if (memcmp(coh_data(actual), coh_data(expected),
               coh_size(actual) * coh_dtype_size(coh_dtype_of(actual))) != 0)
        fail_msg("got\n%s\nbut wanted\n%s", coh_format(actual), coh_format(expected));
}

/* The tolerance is relative to an expected element, or absolute for one below 1. */
static inline void assert_near(coh_tensor actual, coh_tensor expected, double tolerance) {
    assert_same_spec(actual, expected);
    for (int64_t i = 0; i < coh_size(actual); i++) {
        const double got = element(actual, i), wanted = element(expected, i);
        if (got != wanted && !(fabs(got - wanted) <= tolerance * fmax(1, fabs(wanted))))
            fail_msg("element %lld is %.9g, not %.9g", (long long)i, got, wanted);
    }
}

static inline void assert_prints(coh_tensor x, const char *text) {
    assert_no_error();
    assert_string_equal(coh_format(x), text);
}

#define FLOATS(shape, ...) coh_floats(shape, (float[]){__VA_ARGS__})
#define INTS(shape, ...) coh_ints(shape, (int32_t[]){__VA_ARGS__})

/* A seeded source of choices. */
typedef struct dice {
    uint64_t seed, thrown;
} dice;

/* From `low` to `high`, both included. */
static inline int roll(dice *d, int low, int high) {
    return low + (int)random_below(d->seed, d->thrown++, high - low + 1);
}

static inline coh_tensor roll_floats(dice *d, coh_shape shape, double low, double high) {
    return coh_random_uniform(coh_random_key(random_fold(d->seed, d->thrown++)), shape, low, high);
}

static inline int begin_scoped(void **state) {
    static coh_scope scope;
    scope = coh_scope_begin();
    *state = &scope;
    coh_error_clear();
    return 0;
}

static inline int end_scoped(void **state) {
    coh_scope_end(*(coh_scope *)*state);
    coh_set_threads(0);
    assert_no_error();
    return 0;
}

/* Defines a test, and names it in a group. It runs in a scope and must leave no error behind. */
#define TEST(name) static void name(__attribute__((unused)) void **state)
#define SCOPED(name) cmocka_unit_test_setup_teardown(name, begin_scoped, end_scoped)

#endif
