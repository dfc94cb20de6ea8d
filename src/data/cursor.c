#include "data/cursor.h"

#include "base/threads.h"
#include "data/iterator_state.h"

#include <pthread.h>
#include <string.h>

void failure_take(failure *self, coh_status status, error_mark mark) {
    self->status = status;
    if (status == COH_OK || status == COH_END)
        return;
    snprintf(self->message, sizeof self->message, "%s", coh_error_message());
    error_rewind(mark);
}

coh_status failure_raise(const failure *self) {
    if (self->status == COH_OK || self->status == COH_END)
        return self->status;
    return coh_fail(self->status, "%s", self->message);
}

typedef struct attempt {
    coh_status (*run)(void *context, int64_t index);
    void *context;
    pthread_mutex_t lock;      /* over the failure */
    _Atomic int64_t failed_at; /* the first item that did so far */
    failure failure;
} attempt;

static void try_item(void *pointer, int64_t index, int thread) {
    (void)thread;
    attempt *self = pointer;
    const error_mark mark = error_mark_now();
    const coh_status status = index < self->failed_at ? self->run(self->context, index) : COH_OK;
    if (status == COH_OK)
        return;
    pthread_mutex_lock(&self->lock);
    if (index < self->failed_at) {
        self->failed_at = index;
        failure_take(&self->failure, status, mark);
    }
    pthread_mutex_unlock(&self->lock);
    error_rewind(mark);
}

coh_status parallel_try(int threads, int64_t count, coh_status (*run)(void *context, int64_t index),
                        void *context) {
    attempt self = {run, context, PTHREAD_MUTEX_INITIALIZER, INT64_MAX, {COH_OK, ""}};
    parallel_for(threads, count, try_item, &self);
    pthread_mutex_destroy(&self.lock);
    return failure_raise(&self.failure);
}

void damage_note(damage *self, error_mark mark) {
    self->rows++;
    if (self->first.status == COH_OK)
        failure_take(&self->first, COH_ERROR_DATA, mark);
    else
        error_rewind(mark);
}

void rows_cut(row_list *self, size_t count) {
    while (self->count > count)
        coh_object_release(self->items[--self->count].held);
}

void rows_free(row_list *self) {
    rows_cut(self, 0);
    memory_free(self->items);
    *self = (row_list){0};
}

static bool add_inputs(cursor *self) {
    const coh_dataset *dataset = self->dataset;
    cursor_setup setup = self->setup;
    setup.skips_damage |= dataset->stage == &skip_damaged_stage;
    if (dataset->input)
        self->input = cursor_new(dataset->input, &setup);
    self->parts = memory_new(dataset->part_count, sizeof(cursor *));
    for (int i = 0; self->parts && i < dataset->part_count; i++) {
        self->parts[i] = cursor_new(dataset->parts[i], &setup);
        if (!self->parts[i])
            return false;
    }
    return self->parts && (self->input || !dataset->input);
}

cursor *cursor_new(const coh_dataset *dataset, const cursor_setup *setup) {
    while (!dataset->stage->draw)
        dataset = dataset->input;
    cursor *self = memory_new(1, sizeof *self);
    if (!self)
        return NULL;
    *self = (cursor){dataset, *setup, .work = memory_new(1, dataset->stage->work_size)};
    if (self->work && add_inputs(self))
        return self;
    cursor_free(self);
    return NULL;
}

static void stop(cursor *self) {
    if (self->dataset->stage->stop)
        self->dataset->stage->stop(self);
    memset(self->work, 0, self->dataset->stage->work_size);
}

void cursor_free(cursor *self) {
    if (!self)
        return;
    if (self->work)
        stop(self);
    for (int i = 0; self->parts && i < self->dataset->part_count; i++)
        cursor_free(self->parts[i]);
    cursor_free(self->input);
    memory_free(self->parts);
    memory_free(self->work);
    memory_free(self);
}

void cursor_start(cursor *self, uint64_t epoch) {
    stop(self);
    self->epoch = epoch;
    self->drawn = 0;
    for (int i = 0; i < self->dataset->part_count; i++)
        cursor_start(self->parts[i], epoch);
    if (self->dataset->stage->start)
        self->dataset->stage->start(self);
    else if (self->input)
        cursor_start(self->input, epoch);
}

coh_status cursor_keep(cursor *self, iterator_state *positions) {
    if (positions->restores)
        stop(self);
    TRY(iterator_state_bits(positions, &self->epoch));
    TRY(iterator_state_number(positions, &self->drawn, ITERATOR_STATE_MAX_COUNT));
    if (self->dataset->stage->keep)
        TRY(self->dataset->stage->keep(self, positions));
    for (int i = 0; i < self->dataset->part_count; i++)
        TRY(cursor_keep(self->parts[i], positions));
    return self->input ? cursor_keep(self->input, positions) : COH_OK;
}
