/* Pre-emption: asking runs to save a checkpoint and stop with COH_ERROR_INTERRUPTED. */
#ifndef COHORT_INTERRUPT_H
#define COHORT_INTERRUPT_H

#include <cohort/core.h>

COH_BEGIN_DECLS

/* Makes each run in this process that has checkpoints save and stop. It may be called from any
 * thread, and from a signal handler. */
COH_API void coh_interrupt(void);
/* Takes that back, so that training can go on in the same process. */
COH_API void coh_interrupt_clear(void);
/* Installs handlers that interrupt on SIGTERM, SIGHUP, SIGUSR1 and SIGINT. A second SIGINT kills.
 * A SIGHUP that is ignored, as under nohup, stays so. */
COH_API coh_status coh_interrupt_on_signals(void);

COH_END_DECLS

#endif
