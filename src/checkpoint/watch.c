#include "checkpoint/watch.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/interrupt.h"
#include "base/machine.h"
#include "distribute/agreement.h"

#include <math.h>

enum { MAX_GROWTH = 4 };
static const double POLL_SECONDS = 0.1;

int64_t watch_steps_allowed(const watch *self, int64_t step) {
    return watch_is_due(self, step) ? 1 : self->step + self->stride - step;
}

bool watch_is_due(const watch *self, int64_t step) {
    return step < self->step || step - self->step >= self->stride;
}

static int64_t next_stride(const watch *self, int64_t step, double now) {
    const double done = (double)(step - self->step);
    if (!self->stride || done <= 0)
        return max64(self->stride, 1);
    const double fitting = done * POLL_SECONDS / fmax(now - self->time, 1e-9);
    return (int64_t)fmax(1, fmin(fitting, fmax(MAX_GROWTH * done, (double)self->stride)));
}

coh_status watch_poll(watch *self, coh_strategy *strategy, int64_t step, poll_result *found) {
    enum { INTERRUPT, SAVE, STRIDE, FIELDS };
    const double now = machine_seconds();
    const int64_t own[FIELDS] = {interrupt_cause(), found->save_is_due,
                                 next_stride(self, step, now)};
    const coh_scope scope = coh_scope_begin();
    const int64_t *all = workers_all_gather(strategy, "a look for interrupts", own, FIELDS);
    if (all) {
        *self = (watch){step, all[STRIDE], now};
        *found = (poll_result){.save_is_due = all[SAVE]};
        for (int worker = 0; worker < coh_worker_count(strategy) && !found->interrupt; worker++)
            found->interrupt = (int)all[worker * FIELDS + INTERRUPT];
    }
    coh_scope_end(scope);
    return all ? COH_OK : error_pending();
}
