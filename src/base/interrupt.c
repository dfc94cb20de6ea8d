#include "base/interrupt.h"

#include "base/memory.h"

#include <cohort/interrupt.h>

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

enum { BY_CALL = -1 };

static const struct {
    int number;
    const char *text;
} signals[] = {{SIGTERM, " by SIGTERM"},
               {SIGHUP, " by SIGHUP"},
               {SIGUSR1, " by SIGUSR1"},
               {SIGINT, " by SIGINT"}};

static atomic_int pending;
_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "signal handlers set it");

int interrupt_cause(void) {
    return pending;
}

void coh_interrupt(void) {
    pending = BY_CALL;
}

void coh_interrupt_clear(void) {
    pending = 0;
}

static void on_signal(int number) {
    pending = number;
}

coh_status coh_interrupt_on_signals(void) {
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        /* Under nohup, the user wants the run to outlive its terminal. */
        struct sigaction before;
        if (signals[i].number == SIGHUP && sigaction(SIGHUP, NULL, &before) == 0 &&
            before.sa_handler == SIG_IGN)
            continue;
        /* A launcher and a scheduler may both pass on one SIGTERM, so only a second SIGINT kills.
         */
        struct sigaction action = {.sa_handler = on_signal};
        action.sa_flags = (int)(SA_RESTART | (signals[i].number == SIGINT ? SA_RESETHAND : 0));
        if (sigaction(signals[i].number, &action, NULL) != 0)
            return coh_fail(COH_ERROR_UNSUPPORTED, "cannot handle signals: %s", strerror(errno));
    }
    return COH_OK;
}

const char *describe_interrupt(int cause) {
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (signals[i].number == cause)
            return signals[i].text;
    return "";
}
