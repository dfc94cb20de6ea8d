#include "checkpoint/snapshot.h"

#include "base/error.h"
#include "checkpoint/format.h"

#include <pthread.h>
#include <signal.h>

struct snapshot {
    object base;
    snapshot_plan plan; /* with its own copies of the path and the start */
    LIST(storage *) pieces;
    format_writer writer;

    pthread_t thread;
    bool running;
    atomic_bool written;
    coh_status status;
    char message[1024];
};

static void join(snapshot *self) {
    if (self->running)
        pthread_join(self->thread, NULL);
    self->running = false;
}

static void destroy_snapshot(void *released) {
    snapshot *self = released;
    join(self);
    format_writer_close(&self->writer, COH_END);
    for (size_t i = 0; i < self->pieces.count; i++)
        coh_object_release(self->pieces.items[i]);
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

static coh_status write_and_release(snapshot *self, storage *piece) {
    const coh_status status = format_write(&self->writer, piece->data, piece->bytes);
    coh_object_release(piece);
    return status;
}

coh_status snapshot_add(snapshot *self, storage *piece) {
    if (!piece)
        return error_pending();
    if (self->plan.streams)
        return write_and_release(self, piece);
    const coh_status status = LIST_PUSH(self->pieces, piece);
    if (status != COH_OK)
        coh_object_release(piece);
    return status;
}

static coh_status finish_file(snapshot *self) {
    if (!self->plan.streams)
        TRY(open_file(self));
    for (size_t i = 0; i < self->pieces.count; i++) {
        storage *piece = self->pieces.items[i];
        self->pieces.items[i] = NULL;
        TRY(write_and_release(self, piece));
    }
    TRY(format_writer_close(&self->writer, folder_check_claim(self->plan.folder)));
    return folder_prune(self->plan.folder, self->plan.keep);
}

static void *write_behind(void *pointer) {
    snapshot *self = pointer;
    self->status = finish_file(self);
    snprintf(self->message, sizeof self->message, "%s", coh_error_message());
    self->written = true;
    return NULL;
}

coh_status snapshot_commit(snapshot *self) {
    if (!self->plan.streams) {
        /* The program's signals are for its own threads. */
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        self->running = pthread_create(&self->thread, NULL, write_behind, self) == 0;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    if (self->running)
        return COH_OK;
    self->written = true;
    return finish_file(self);
}

bool snapshot_is_written(const snapshot *self) {
    return self->written;
}

coh_status snapshot_wait(snapshot *self) {
    join(self);
    return self->status == COH_OK ? COH_OK : coh_fail(self->status, "%s", self->message);
}
