#include "train/callbacks/monitor.h"

#include "base/notice.h"
#include "formats/tfrecord.h"
#include "train/run.h"

#include <math.h>
#include <string.h>

#define VALIDATION_PREFIX "val_"

coh_status monitor_init(monitor *self, const char *owner, const char *name, coh_goal goal,
                        double min_delta) {
    if ((unsigned)goal > COH_MAXIMIZE || !isfinite(min_delta))
        return coh_fail(COH_ERROR_ARGUMENT, "%s: the goal or min_delta is not valid", owner);
    *self = (monitor){.goal = goal, .min_delta = fabs(min_delta)};
    return !name || (self->given = memory_copy_text(name)) ? COH_OK : COH_ERROR_MEMORY;
}

void monitor_free(monitor *self) {
    memory_free(self->given);
}

static coh_goal goal_of(const coh_metric *metric) {
    if (!metric)
        return COH_MINIMIZE;
    if (metric->custom.function)
        return COH_GOAL_BY_METRIC;
    return metric->kind->rises ? COH_MAXIMIZE : COH_MINIMIZE;
}

static coh_status fail_unknown(const monitor *self, const char *owner, const coh_run *run) {
    const results *logged = step_results(run->worker);
    char known[1024] = "";
    for (size_t i = 0, used = 0; i < logged->count && used < sizeof known; i++)
        used += snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "",
                         logged->items[i].name);
    return coh_fail(COH_ERROR_ARGUMENT, "%s: the fit logs no '%s', only %s, %s", owner, self->name,
                    known,
                    run->is_validated ? "and the same after '" VALIDATION_PREFIX "'"
                                      : "and has no validation data");
}

coh_status monitor_begin(monitor *self, const char *owner, coh_run *run) {
    self->name = self->given ? self->given : run->is_validated ? VALIDATION_PREFIX "loss" : "loss";
    const size_t prefix = strlen(VALIDATION_PREFIX);
    const bool of_validation = run->is_validated && !strncmp(self->name, VALIDATION_PREFIX, prefix);
    const results *logged = step_results(run->worker);
    for (const result *each = logged->items; each < logged->items + logged->count; each++) {
        if (strcmp(each->name, self->name) != 0 &&
            !(of_validation && strcmp(each->name, self->name + prefix) == 0))
            continue;
        const coh_goal goal = self->goal ? self->goal : goal_of(each->metric);
        self->maximizes = goal == COH_MAXIMIZE;
        return goal ? COH_OK
                    : coh_fail(COH_ERROR_ARGUMENT,
                               "%s: say with .goal whether '%s' should rise or fall", owner,
                               self->name);
    }
    return fail_unknown(self, owner, run);
}

bool monitor_read(const monitor *self, const coh_logs *logs, double *value) {
    for (int i = 0; i < coh_logs_count(logs); i++) {
        if (strcmp(coh_logs_name(logs, i), self->name) == 0) {
            *value = coh_logs_value(logs, i);
            return true;
        }
    }
    return false;
}

uint64_t monitor_identity(const monitor *self) {
    return (uint64_t)self->maximizes << 32 | masked_crc(self->name, strlen(self->name));
}

bool monitor_has_changed(const monitor *self, const char *owner, uint64_t saved_identity) {
    if (saved_identity == monitor_identity(self))
        return false;
    notice_send("%s now watches %s, so it forgets its best so far", owner, self->name);
    return true;
}

bool monitor_improves(const monitor *self, double value, double on) {
    if (isnan(on))
        return !isnan(value);
    return self->maximizes ? value - self->min_delta > on : value + self->min_delta < on;
}
