/* The callbacks that set the learning rate. */
#include "base/error.h"
#include "base/notice.h"
#include "base/options.h"
#include "nn/optimizers/optimizer.h"
#include "train/callbacks/monitor.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>

DEFINE_OPTIONS(reduce_on_plateau, COH_REDUCE_ON_PLATEAU_DEFAULTS);
DEFINE_OPTIONS(learning_rate_scheduler, .user = NULL);

static const char OWNER[] = "reduce on plateau";

static coh_status refuse_schedule(const coh_run *run, const char *owner) {
    if (!coh_model_optimizer(run->model)->options.common.schedule)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT,
                    "%s: the optimizer follows a schedule; give it a plain learning rate", owner);
}

typedef struct plateau {
    coh_reduce_on_plateau_options options;
    monitor watched;
    struct {
        double best;
        int64_t waited, cooling;
        uint64_t watched;
    } state;
} plateau;

static void release_plateau(void *user) {
    monitor_free(&((plateau *)user)->watched);
    memory_free(user);
}

static coh_status begin_plateau(coh_run *run, void *user) {
    plateau *self = user;
    TRY(refuse_schedule(run, OWNER));
    TRY(monitor_begin(&self->watched, OWNER, run));
    self->state =
        (__typeof__(self->state)){.best = NAN, .watched = monitor_identity(&self->watched)};
    return COH_OK;
}

static coh_status resume_plateau(coh_run *run, void *user) {
    plateau *self = user;
    return monitor_has_changed(&self->watched, OWNER, self->state.watched)
               ? begin_plateau(run, user)
               : COH_OK;
}

static coh_status reduce(plateau *self, const coh_run *run) {
    coh_optimizer *optimizer = coh_model_optimizer(run->model);
    const double rate = coh_optimizer_learning_rate(optimizer);
    if (!(rate > (float)self->options.min_learning_rate))
        return COH_OK;
    const double lower = fmax(rate * self->options.factor, self->options.min_learning_rate);
    notice_send("%s has stopped improving, so after epoch %" PRId64 " the learning rate is %.6g",
                self->watched.name, run->epoch + 1, lower);
    self->state.cooling = self->options.cooldown;
    self->state.waited = 0;
    return coh_optimizer_set_learning_rate(optimizer, lower);
}

static coh_status judge_epoch(coh_run *run, void *user) {
    plateau *self = user;
    double value = NAN;
    if (!monitor_read(&self->watched, run->final_logs, &value))
        return COH_OK;
    if (self->state.cooling > 0) {
        self->state.cooling--;
        self->state.waited = 0;
    }
    if (monitor_improves(&self->watched, value, self->state.best)) {
        self->state.best = value;
        self->state.waited = 0;
        return COH_OK;
    }
    const bool is_due = !self->state.cooling && ++self->state.waited >= self->options.patience;
    return is_due ? reduce(self, run) : COH_OK;
}

coh_callback *coh_reduce_on_plateau_with(const coh_reduce_on_plateau_options *given) {
    const coh_reduce_on_plateau_options options = reduce_on_plateau_options(given);
    if (!(options.factor >= 0 && options.factor < 1))
        return FAIL_NULL(COH_ERROR_ARGUMENT, "%s: the factor must be from 0 to below 1, not %g",
                         OWNER, options.factor);
    if (options.patience < 0 || options.cooldown < 0 || !(options.min_learning_rate >= 0))
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "%s: patience, cooldown and min_learning_rate must not be negative",
                         OWNER);
    plateau *self = memory_new(1, sizeof *self);
    if (!self || monitor_init(&self->watched, OWNER, options.monitor, options.goal,
                              options.min_delta) != COH_OK) {
        memory_free(self);
        return NULL;
    }
    self->options = options;
    return coh_callback(.user = self, .release = release_plateau, .on_train_begin = begin_plateau,
                        .on_resume = resume_plateau, .on_epoch_end = judge_epoch,
                        .name = "reduce_on_plateau", .state = &self->state,
                        .state_size = sizeof self->state);
}

typedef struct scheduler {
    coh_rate_function function;
    void *user;
    void (*release)(void *user);
} scheduler;

static void release_user(const scheduler *self) {
    if (self->release)
        self->release(self->user);
}

static void release_scheduler(void *self) {
    release_user(self);
    memory_free(self);
}

static coh_status begin_scheduler(coh_run *run, void *user) {
    (void)user;
    return refuse_schedule(run, "the learning rate scheduler");
}

static coh_status set_rate(coh_run *run, void *user) {
    const scheduler *self = user;
    coh_optimizer *optimizer = coh_model_optimizer(run->model);
    return coh_optimizer_set_learning_rate(
        optimizer, self->function(run->epoch, coh_optimizer_learning_rate(optimizer), self->user));
}

coh_callback *coh_learning_rate_scheduler_with(coh_rate_function function,
                                               const coh_learning_rate_scheduler_options *given) {
    const coh_learning_rate_scheduler_options options = learning_rate_scheduler_options(given);
    const scheduler settings = {function, options.user, options.release};
    scheduler *self = check_given(function, "the learning rate's function")
                          ? memory_copy(&settings, sizeof settings)
                          : NULL;
    if (!self) {
        release_user(&settings);
        return NULL;
    }
    return coh_callback(.user = self, .release = release_scheduler,
                        .on_train_begin = begin_scheduler, .on_epoch_begin = set_rate,
                        .name = "learning_rate_scheduler");
}
