/* A replica computes what the same ops give eagerly on its rows alone. */
#include "random_shapes.h"

enum { PROGRAMS = 150 };

static void check_program(uint64_t seed) {
    dice d = {~seed, 0};
    program self = {seed, {false}};
    const int replicas = roll(&d, 1, 4);
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = replicas);
    coh_tensor batch, whole;
    make_inputs(&d, replicas, &batch, &whole);
    batch = coh_strategy_split(strategy, batch);
    coh_tensor traced[OUTPUTS], eager[OUTPUTS];
    coh_strategy_run(strategy, coh_trace(body, .inputs = 2, .outputs = OUTPUTS, .user = &self),
                     (coh_tensor[]){batch, whole}, traced);
    assert_no_error();
    for (int replica = 0; replica < replicas; replica++) {
        body((coh_tensor[]){coh_strategy_local_result(strategy, batch, replica), whole}, eager,
             &self);
        for (int i = 0; i < OUTPUTS; i++)
            assert_near(coh_strategy_local_result(strategy, traced[i], replica), eager[i], 1e-3);
    }
}

TEST(a_replica_computes_as_if_alone) {
    for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
        const coh_scope scope = coh_scope_begin();
        check_program(seed);
        coh_scope_end(scope);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(a_replica_computes_as_if_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
