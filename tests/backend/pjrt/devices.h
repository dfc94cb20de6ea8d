/* Tests on XLA's real CPU plugin, with the native back end as the judge. */
#ifndef COHORT_TESTS_BACKEND_PJRT_DEVICES_H
#define COHORT_TESTS_BACKEND_PJRT_DEVICES_H

#include "backend/pjrt/client.h"
#include "checks.h"

#include <stdlib.h>

#define assert_ok(call) ((void)(call), assert_no_error())

static inline coh_strategy *on_devices(int replicas) {
    return coh_mirrored_strategy(.replicas = replicas, .devices = "xla-cpu");
}

static inline coh_strategy *native(int replicas) {
    return coh_mirrored_strategy(.replicas = replicas, .devices = "cpu");
}

static inline int without_disk_cache(void **state) {
    (void)state;
    return setenv("COHORT_PROGRAM_CACHE", "off", 1);
}

/* As assert_near, but NaN equals NaN and whole numbers are compared exactly. */
static inline void assert_agrees(int output, coh_tensor actual, coh_tensor expected,
                                 double tolerance) {
    assert_same_spec(actual, expected);
    if (!dtype_is_float(coh_dtype_of(expected)))
        assert_same_bits(actual, expected);
    for (int64_t i = 0; i < coh_size(actual); i++) {
        const double got = element(actual, i), wanted = element(expected, i);
        const bool is_near =
            isfinite(wanted) && fabs(got - wanted) <= tolerance * fmax(1, fabs(wanted));
        if (got != wanted && !is_near && !(isnan(got) && isnan(wanted)))
            fail_msg("element %lld of output %d is %.9g, not %.9g", (long long)i, output, got,
                     wanted);
    }
}

enum { MOST_VALUES = 128 };

/* Runs a function on both back ends. The first `batches` inputs are split. */
static inline void compare_runs(coh_function *function, int replicas, const coh_tensor *inputs,
                                int batches, double tolerance) {
    coh_strategy *strategies[] = {on_devices(replicas), native(replicas)};
    coh_tensor given[MOST_VALUES], outputs[2][MOST_VALUES];
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < coh_function_input_count(function); i++)
            given[i] = i < batches ? coh_strategy_split(strategies[side], inputs[i]) : inputs[i];
        assert_ok(coh_strategy_run(strategies[side], function, given, outputs[side]));
    }
    for (int i = 0; i < coh_function_output_count(function); i++)
        for (int replica = 0; replica < replicas; replica++)
            assert_agrees(i, coh_strategy_local_result(strategies[1], outputs[0][i], replica),
                          coh_strategy_local_result(strategies[1], outputs[1][i], replica),
                          tolerance);
}

#endif
