/* Fusion, scheduling, the memory plan and replicas must not change what a program computes. Seeded
 * random programs run traced, and are compared with the same ops run eagerly one by one. */
#include "backend/cpu/kernels/isa.h"
#include "random_program.h"

#include <stdlib.h>

enum { PROGRAMS = 150 };

static void compare(int replicas, int threads, int other_replicas, int other_threads, bool eager) {
    for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
        const coh_scope scope = coh_scope_begin();
        coh_tensor actual[RESULTS], expected[RESULTS];
        run(seed, coh_mirrored_strategy(.replicas = replicas), threads, false, actual);
        run(seed, coh_mirrored_strategy(.replicas = other_replicas), other_threads, eager,
            expected);
        for (int i = 0; i < RESULTS; i++) {
            if (replicas == other_replicas)
                assert_same_bits(actual[i], expected[i]);
            else
                assert_near(actual[i], expected[i], 2e-3);
        }
        coh_scope_end(scope);
    }
}

/* Only fused ops become formulas, so this also sets each build of those beside the plain loops. */
TEST(traced_has_the_bits_of_eager) {
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++) {
        if (!isa_is_supported(set))
            continue;
        setenv("COHORT_ISA", isa_name(set), 1);
        compare(1, 2, 1, 1, true);
    }
    unsetenv("COHORT_ISA");
}

TEST(threads_change_no_bit) {
    compare(5, 3, 5, 1, false);
}

TEST(replicas_agree_with_one) {
    compare(3, 1, 1, 1, true);
    compare(8, 1, 1, 1, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(traced_has_the_bits_of_eager),
                                       SCOPED(threads_change_no_bit),
                                       SCOPED(replicas_agree_with_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
