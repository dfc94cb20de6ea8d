#include "checkpoint/snapshot.h"

#include "base/error.h"
#include "base/threads.h"
#include "checkpoint/format.h"

#include <math.h>
#include <pthread.h>

typedef struct piece {
    storage *values;
    char *name;
    coh_dtype checked; /* COH_NO_DTYPE if any value will do */
    bool may_be_infinite;
} piece;

struct snapshot {
    object base;
    snapshot_plan plan; /* with its own copies of the path and the start */
    LIST(piece) pieces;
    format_writer writer;

    pthread_t thread;
    bool running;
    atomic_bool written;
    coh_status status;
    char message[1024];
};

static void wait_for_thread(snapshot *self) {
    if (self->running)
        pthread_join(self->thread, NULL);
    self->running = false;
}

static void release_piece(piece *self) {
    coh_object_release(self->values);
    memory_free(self->name);
    *self = (piece){0};
}

static void destroy_snapshot(void *released) {
    snapshot *self = released;
    wait_for_thread(self);
    format_writer_close(&self->writer, COH_END);
    for (size_t i = 0; i < self->pieces.count; i++)
        release_piece(&self->pieces.items[i]);
    memory_free(self->pieces.items);
    memory_free((char *)self->plan.path);
    memory_free((char *)self->plan.start);
}

static coh_status open_file(snapshot *self) {
    return format_writer_open(&self->writer, self->plan.path, self->plan.start,
                              self->plan.start_size);
}

snapshot *snapshot_new(const snapshot_plan *plan) {
    snapshot *self = object_new(sizeof *self, destroy_snapshot);
    if (!self)
        return NULL;
    self->plan = *plan;
    self->plan.path = memory_copy_text(plan->path);
    self->plan.start = memory_copy(plan->start, plan->start_size);
    if (self->plan.path && self->plan.start && (!plan->streams || open_file(self) == COH_OK))
        return self;
    coh_object_release(self);
    return NULL;
}

static coh_status check_values(const piece *self) {
    const size_t count = self->checked ? self->values->bytes / coh_dtype_size(self->checked) : 0;
    if (elements_are_finite(self->checked, self->values->data, count))
        return COH_OK;
    for (size_t i = 0; i < count; i++) {
        const double value = element_load(self->checked, self->values->data, (int64_t)i);
        if (isnan(value) || (isinf(value) && !self->may_be_infinite))
            return coh_fail(COH_ERROR_NUMERIC, "'%s' has values that are not finite", self->name);
    }
    return COH_OK;
}

static coh_status write_and_release(snapshot *self, piece *next) {
    coh_status status = check_values(next);
    if (status == COH_OK)
        status = format_write(&self->writer, next->values->data, next->values->bytes);
    release_piece(next);
    return status;
}

coh_status snapshot_add(snapshot *self, const entry *source, storage *values) {
    if (!values)
        return error_pending();
    /* A metric's sums may be NaN, and a plain variable may start a minimum at infinity. */
    piece added = {values, memory_copy_text(source->name),
                   source->kind == ENTRY_VALUE ? COH_NO_DTYPE : source->spec.dtype,
                   .may_be_infinite = !source->is_weight};
    if (added.name && self->plan.streams)
        return write_and_release(self, &added);
    if (added.name && LIST_PUSH(self->pieces, added) == COH_OK)
        return COH_OK;
    release_piece(&added);
    return COH_ERROR_MEMORY;
}

static coh_status finish_file(snapshot *self) {
    if (!self->plan.streams)
        TRY(open_file(self));
    for (size_t i = 0; i < self->pieces.count; i++)
        TRY(write_and_release(self, &self->pieces.items[i]));
    TRY(format_writer_close(&self->writer, folder_check_claim(self->plan.folder)));
    return folder_add(self->plan.folder, self->plan.path, self->plan.keep);
}

static void *write_behind(void *pointer) {
    snapshot *self = pointer;
    self->status = finish_file(self);
    snprintf(self->message, sizeof self->message, "%s", coh_error_message());
    self->written = true;
    return NULL;
}

coh_status snapshot_commit(snapshot *self) {
    if (!self->plan.streams)
        self->running = thread_start(&self->thread, NULL, write_behind, self) == 0;
    if (self->running)
        return COH_OK;
    self->written = true;
    return finish_file(self);
}

bool snapshot_is_written(const snapshot *self) {
    return self->written;
}

coh_status snapshot_wait(snapshot *self) {
    wait_for_thread(self);
    return self->status == COH_OK ? COH_OK : coh_fail(self->status, "%s", self->message);
}
