/* The state of the stages that draw, in one iterator. */
#ifndef COHORT_DATA_CURSOR_H
#define COHORT_DATA_CURSOR_H

#include "base/error.h"
#include "data/dataset.h"

/* An error that is put aside, for another thread or a later call. */
typedef struct failure {
    coh_status status;
    char message[2048];
} failure;

/* Takes what was raised since the mark off the thread, unless `status` is COH_OK or COH_END. */
void failure_take(failure *self, coh_status status, error_mark mark);
/* Raises it, if it is an error, and gives its status. */
coh_status failure_raise(const failure *self);

/* parallel_for with work that can fail. It raises the error of the first item that does. */
coh_status parallel_try(int threads, int64_t count, coh_status (*run)(void *context, int64_t index),
                        void *context);

/* What coh_skip_damaged has left out. */
typedef struct damage {
    int64_t rows;
    failure first;
} damage;

/* Counts a row, and takes its error off the thread. */
void damage_note(damage *self, error_mark mark);

/* What a cursor inherits from the one that draws from it. */
typedef struct cursor_setup {
    damage *damage;
    bool skips_damage;
    int shard, shards; /* the files, and the share of a batch, of one replica among so many */
    const int64_t *saved_buffer; /* the iterator's, or NULL */
} cursor_setup;

struct cursor {
    const coh_dataset *dataset;
    cursor_setup setup;
    cursor *input;
    cursor **parts; /* over the dataset's */
    uint64_t epoch;
    int64_t drawn; /* since the start: elements, or a repeat's passes */
    void *work;
};

/* The cursor of the last stage that draws. It needs a start, and does not retain the dataset. */
cursor *cursor_new(const coh_dataset *dataset, const cursor_setup *setup);
/* Accepts NULL. */
void cursor_free(cursor *self);
void cursor_start(cursor *self, uint64_t epoch);
/* Saves or restores it and all that it draws from. */
coh_status cursor_keep(cursor *self, iterator_state *positions);

static inline coh_status cursor_draw(cursor *self, row_list *rows) {
    return self->dataset->stage->draw(self, rows);
}

/* Takes over what the row holds, also if it fails. */
static inline coh_status rows_push(row_list *self, row_ref row) {
    if (self->count < self->capacity) {
        self->items[self->count++] = row;
        return COH_OK;
    }
    const coh_status status = LIST_PUSH(*self, row);
    if (status != COH_OK)
        coh_object_release(row.held);
    return status;
}

/* Drops all but the first `count`. */
void rows_cut(row_list *self, size_t count);
void rows_free(row_list *self);

/* The stage of coh_skip_damaged, below which sources skip what they cannot read. */
extern const stage skip_damaged_stage;

#endif
