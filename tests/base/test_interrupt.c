#include "base/interrupt.h"

#include "checks.h"

#include <signal.h>

TEST(a_hangup_interrupts_but_not_under_nohup) {
    signal(SIGHUP, SIG_IGN);
    assert_int_equal(coh_interrupt_on_signals(), COH_OK);
    raise(SIGHUP);
    assert_false(interrupt_is_pending());

    signal(SIGHUP, SIG_DFL);
    assert_int_equal(coh_interrupt_on_signals(), COH_OK);
    raise(SIGHUP);
    raise(SIGHUP); /* the terminal and the shell may each send one */
    assert_string_equal(describe_interrupt(interrupt_cause()), " by SIGHUP");
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(a_hangup_interrupts_but_not_under_nohup)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
