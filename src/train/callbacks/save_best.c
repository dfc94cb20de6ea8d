#include "base/error.h"
#include "base/file.h"
#include "base/notice.h"
#include "base/options.h"
#include "train/callbacks/monitor.h"
#include "train/run.h"

#include <cohort/files.h>

#include <math.h>

DEFINE_OPTIONS(save_best, .monitor = NULL);

static const char OWNER[] = "saving the best model";

typedef struct save_best {
    char *path;
    bool weights_only;
    monitor watched;
    char *failure;  /* why the best epoch is not the one in the file, or NULL */
    double unsaved; /* its result */
    struct {
        double best;
        uint64_t watched;
    } state;
} save_best;

static void release(void *user) {
    save_best *self = user;
    monitor_free(&self->watched);
    memory_free(self->failure);
    memory_free(self->path);
    memory_free(self);
}

/* As in Keras, the best so far carries over from an earlier fit with this callback. */
static coh_status begin(coh_run *run, void *user) {
    save_best *self = user;
    TRY(monitor_begin(&self->watched, OWNER, run));
    self->state.watched = monitor_identity(&self->watched);
    return coh_is_chief(run_strategy(run->model)) ? coh_check_writable(self->path) : COH_OK;
}

static coh_status resume(coh_run *run, void *user) {
    (void)run;
    save_best *self = user;
    if (monitor_has_changed(&self->watched, OWNER, self->state.watched))
        self->state = (__typeof__(self->state)){NAN, monitor_identity(&self->watched)};
    return COH_OK;
}

static coh_status judge_epoch(coh_run *run, void *user) {
    save_best *self = user;
    double value = NAN;
    if (!monitor_read(&self->watched, run->final_logs, &value) ||
        !monitor_improves(&self->watched, value, self->state.best))
        return COH_OK;
    const error_mark mark = error_mark_now();
    const coh_status status = self->weights_only ? coh_model_save_weights(run->model, self->path)
                                                 : coh_model_save(run->model, self->path);
    if (status != COH_OK && status != COH_ERROR_IO)
        return status;
    if (status == COH_OK)
        self->state.best = value;
    const bool is_first = !self->failure;
    if (is_first || monitor_improves(&self->watched, value, self->unsaved)) {
        memory_free(self->failure);
        self->failure = status == COH_OK
                            ? NULL
                            : memory_format("the best model, of epoch %lld, was not saved: %s",
                                            (long long)run->epoch + 1, coh_error_message());
        self->unsaved = value;
    }
    if (status == COH_OK || !self->failure)
        return status;
    /* A full disk is no reason to lose the run, and a later epoch may find room. */
    if (is_first)
        notice_send("warning: training goes on, but %s", self->failure);
    error_rewind(mark);
    return COH_OK;
}

static coh_status finish(void *user) {
    save_best *self = user;
    const coh_status status = self->failure ? coh_fail(COH_ERROR_IO, "%s", self->failure) : COH_OK;
    memory_free(self->failure);
    self->failure = NULL;
    return status;
}

coh_callback *coh_save_best_with(const char *path, const coh_save_best_options *given) {
    const coh_save_best_options options = save_best_options(given);
    save_best *self = file_check_path(path) == COH_OK ? memory_new(1, sizeof *self) : NULL;
    if (!self)
        return NULL;
    *self = (save_best){memory_copy_text(path), options.weights_only, .state.best = NAN};
    if (!self->path ||
        monitor_init(&self->watched, OWNER, options.monitor, options.goal, 0) != COH_OK) {
        release(self);
        return NULL;
    }
    coh_callback *callback =
        coh_callback(.user = self, .release = release, .on_train_begin = begin,
                     .on_epoch_end = judge_epoch, .name = "save_best", .on_resume = resume,
                     .state = &self->state, .state_size = sizeof self->state);
    if (callback)
        callback->finish = finish;
    return callback;
}
