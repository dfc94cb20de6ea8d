/* The chief's writing of one checkpoint: at once, or from a snapshot on a thread of its own.
 *
 * A snapshot copies nothing. It holds on to the variables' storage, so a step that comes before the
 * write has let go of one puts its new value elsewhere. */
#ifndef COHORT_CHECKPOINT_SNAPSHOT_H
#define COHORT_CHECKPOINT_SNAPSHOT_H

#include "checkpoint/contents.h"
#include "checkpoint/folder.h"

typedef struct snapshot snapshot;

typedef struct snapshot_plan {
    folder *folder;
    const char *path;
    const char *start; /* the bytes in front of the data */
    size_t start_size;
    int64_t keep;
    bool streams; /* each piece is written as it comes */
} snapshot_plan;

/* Release it with coh_object_release, which waits for its thread or drops an unfinished file. */
snapshot *snapshot_new(const snapshot_plan *plan);
/* Takes over the reference to the next piece of the data. NULL is a failure to make one. The
 * file is not written if a piece has values that its entry does not allow. */
coh_status snapshot_add(snapshot *self, const entry *source, storage *values);
/* After the last piece. Starts the thread, or finishes a file that streams. */
coh_status snapshot_commit(snapshot *self);
bool snapshot_is_written(const snapshot *self);
/* Raises the thread's error in this one. */
coh_status snapshot_wait(snapshot *self);

#endif
