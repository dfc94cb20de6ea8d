#include "train/logs.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/object.h"

#include <math.h>
#include <string.h>

typedef struct log_entry {
    char *name;
    double value;
} log_entry;

struct coh_logs {
    object base;
    LIST(log_entry) entries;
    int64_t epoch, step;
};

static void destroy_logs(void *logs) {
    coh_logs *self = logs;
    for (size_t i = 0; i < self->entries.count; i++)
        memory_free(self->entries.items[i].name);
    memory_free(self->entries.items);
}

coh_logs *logs_new(void) {
    coh_logs *self = scope_adopt(object_new(sizeof(coh_logs), destroy_logs));
    if (self)
        logs_set_place(self, -1, -1);
    return self;
}

void logs_set_place(coh_logs *logs, int64_t epoch, int64_t step) {
    logs->epoch = epoch;
    logs->step = step;
}

int64_t coh_logs_epoch(const coh_logs *logs) {
    return check_given(logs, "the logs") ? logs->epoch : -1;
}

int64_t coh_logs_step(const coh_logs *logs) {
    return check_given(logs, "the logs") ? logs->step : -1;
}

coh_status logs_add(coh_logs *logs, const char *prefix, const char *name, double value) {
    char *joined = memory_format("%s%s", prefix, name);
    if (joined && LIST_PUSH(logs->entries, (log_entry){joined, value}) == COH_OK)
        return COH_OK;
    memory_free(joined);
    return error_pending();
}

int coh_logs_count(const coh_logs *logs) {
    return check_given(logs, "the logs") ? (int)logs->entries.count : 0;
}

static const log_entry *entry_at(const coh_logs *logs, int index) {
    const int count = coh_logs_count(logs);
    if (index >= 0 && index < count)
        return &logs->entries.items[index];
    return FAIL_NULL(COH_ERROR_ARGUMENT, "the logs have %d entries, so none at %d", count, index);
}

const char *coh_logs_name(const coh_logs *logs, int index) {
    const log_entry *entry = entry_at(logs, index);
    return entry ? entry->name : NULL;
}

double coh_logs_value(const coh_logs *logs, int index) {
    const log_entry *entry = entry_at(logs, index);
    return entry ? entry->value : NAN;
}

double coh_logs_get(const coh_logs *logs, const char *name) {
    if (!check_given(name, "the name"))
        return NAN;
    char known[1024] = "";
    for (int i = 0; i < coh_logs_count(logs); i++) {
        const log_entry *entry = &logs->entries.items[i];
        if (!strcmp(entry->name, name))
            return entry->value;
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", entry->name);
    }
    coh_fail(COH_ERROR_ARGUMENT, "the logs have no '%s', only: %s", name, known);
    return NAN;
}
