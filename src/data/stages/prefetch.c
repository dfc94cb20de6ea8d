/* Threads that make elements ahead. They take turns to draw, which fixes the order, and then read
 * side by side. */
#include "base/integers.h"
#include "base/options.h"
#include "base/threads.h"
#include "data/iterator.h"

#include <pthread.h>
#include <string.h>

enum { MAX_AHEAD = 1 << 16 };

DEFINE_OPTIONS(prefetch, COH_PREFETCH_DEFAULTS);

typedef struct slot {
    drawn_element drawn;
    bool is_last; /* the draw gave the end or an error */
    bool is_ready;
    failure outcome;
    coh_tensor *values; /* kept, if it is ready and all went well */
} slot;

struct prefetcher {
    coh_iterator *iterator;
    int columns, slot_count, thread_count;
    slot *slots; /* a ring */
    coh_tensor *values;
    pthread_t *threads;

    pthread_mutex_t lock; /* over what follows, and the slots' flags */
    pthread_cond_t has_work, has_result;
    int64_t given, claimed, drawn; /* elements so far, in rising order */
    bool is_drawing, has_ended, is_filling, stops;
};

static slot *slot_of(const prefetcher *self, int64_t element) {
    return &self->slots[element % self->slot_count];
}

static bool can_draw(const prefetcher *self) {
    return !self->has_ended && self->drawn - self->given < self->slot_count;
}

/* Both steps are entered and left with the lock held. */
static void draw_one(prefetcher *self) {
    slot *next = slot_of(self, self->drawn);
    self->is_drawing = true;
    pthread_mutex_unlock(&self->lock);
    const error_mark mark = error_mark_now();
    failure_take(&next->outcome, iterator_draw(self->iterator, &next->drawn), mark);
    pthread_mutex_lock(&self->lock);
    self->is_drawing = false;
    self->has_ended = next->is_last = next->outcome.status != COH_OK;
    self->drawn++;
    pthread_cond_signal(&self->has_work);
    if (self->is_filling)
        pthread_cond_signal(&self->has_result);
}

static void read_one(prefetcher *self) {
    slot *next = slot_of(self, self->claimed++);
    pthread_mutex_unlock(&self->lock);
    if (!next->is_last) {
        const error_mark mark = error_mark_now();
        const coh_scope scope = coh_scope_begin();
        const coh_status status = iterator_read(self->iterator, &next->drawn.rows, next->values);
        for (int i = 0; i < self->columns; i++)
            next->values[i] = status == COH_OK ? coh_keep(next->values[i]) : INVALID_TENSOR;
        coh_scope_end(scope);
        failure_take(&next->outcome, status, mark);
    }
    pthread_mutex_lock(&self->lock);
    next->is_ready = true;
    pthread_cond_signal(&self->has_result);
}

static void *work(void *pointer) {
    prefetcher *self = pointer;
    threads_set_alone(true);
    pthread_mutex_lock(&self->lock);
    while (!self->stops) {
        if (self->claimed < self->drawn)
            read_one(self);
        else if (!self->is_drawing && can_draw(self))
            draw_one(self);
        else
            pthread_cond_wait(&self->has_work, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* Signals are the host's business, so these threads take none. */
static coh_status start_threads(prefetcher *self, int wanted) {
    int error = 0;
    while (!error && self->thread_count < wanted) {
        error = thread_start(&self->threads[self->thread_count], NULL, work, self);
        self->thread_count += !error;
    }
    if (self->thread_count)
        return COH_OK;
    return coh_fail(COH_ERROR_MEMORY, "prefetch: cannot start a thread: %s", strerror(error));
}

prefetcher *prefetcher_new(coh_iterator *iterator) {
    const walk_settings *settings = &iterator->dataset->walk;
    prefetcher *self = memory_new(1, sizeof *self);
    if (!self)
        return NULL;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->has_work, NULL);
    pthread_cond_init(&self->has_result, NULL);
    /* Replicas with files of their own have a prefetcher each. */
    const int usual = (int)ceil_div(coh_threads(), iterator->cursor->setup.shards);
    const int threads = (int)min64(settings->threads ? settings->threads : usual, settings->ahead);
    self->iterator = iterator;
    self->columns = iterator->dataset->schema->count;
    self->threads = memory_new(threads, sizeof *self->threads);
    self->values = memory_new((size_t)settings->ahead * self->columns, sizeof *self->values);
    self->slots = self->threads && self->values ? memory_new(settings->ahead, sizeof(slot)) : NULL;
    for (; self->slots && self->slot_count < settings->ahead; self->slot_count++)
        self->slots[self->slot_count].values =
            self->values + (size_t)self->slot_count * self->columns;
    if (self->slots && start_threads(self, threads) == COH_OK)
        return self;
    prefetcher_free(self);
    return NULL;
}

void prefetcher_free(prefetcher *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stops = true;
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    for (int i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    for (int i = 0; i < self->slot_count; i++) {
        rows_free(&self->slots[i].drawn.rows);
        for (int j = 0; j < self->columns; j++)
            coh_release(self->slots[i].values[j]);
    }
    pthread_cond_destroy(&self->has_work);
    pthread_cond_destroy(&self->has_result);
    pthread_mutex_destroy(&self->lock);
    memory_free(self->slots);
    memory_free(self->values);
    memory_free(self->threads);
    memory_free(self);
}

coh_status prefetcher_next(prefetcher *self, coh_tensor *element, drawn_element *drawn) {
    slot *next = slot_of(self, self->given);
    pthread_mutex_lock(&self->lock);
    while (!next->is_ready)
        pthread_cond_wait(&self->has_result, &self->lock);
    pthread_mutex_unlock(&self->lock);
    drawn->skipped = next->drawn.skipped;
    coh_status status = failure_raise(&next->outcome);
    if (next->is_last)
        return status;
    const row_list spare = drawn->rows;
    drawn->rows = next->drawn.rows;
    next->drawn.rows = spare;
    for (int i = 0; i < self->columns; i++) {
        element[i] = next->values[i];
        next->values[i] = INVALID_TENSOR;
        if (element[i].id && !scope_adopt(tensor_get(element[i])))
            status = COH_ERROR_MEMORY;
    }
    pthread_mutex_lock(&self->lock);
    next->is_ready = false;
    self->given++;
    pthread_cond_signal(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* The caller draws what is missing, rather than wait for the reads that come between. */
int64_t prefetcher_fill(prefetcher *self) {
    pthread_mutex_lock(&self->lock);
    self->is_filling = true;
    while (can_draw(self)) {
        if (self->is_drawing)
            pthread_cond_wait(&self->has_result, &self->lock);
        else
            draw_one(self);
    }
    self->is_filling = false;
    const int64_t waiting = self->drawn - self->given - self->has_ended;
    pthread_mutex_unlock(&self->lock);
    return waiting;
}

drawn_element *prefetcher_waiting(prefetcher *self, int64_t index) {
    return &slot_of(self, self->given + index)->drawn;
}

static const stage setting = {.name = NULL};

coh_dataset *coh_prefetch_with(coh_dataset *dataset, const coh_prefetch_options *given) {
    const coh_prefetch_options options = prefetch_options(given);
    if (options.elements < 1 || options.elements > MAX_AHEAD || options.threads < 0 ||
        options.threads > MAX_THREADS)
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "prefetch: needs 1 to %d elements and 0 to %d threads, not %d and %d",
                         MAX_AHEAD, MAX_THREADS, options.elements, options.threads);
    coh_dataset *self = dataset_after(dataset, &setting);
    if (self) {
        self->walk.ahead = options.elements;
        self->walk.threads = options.threads;
    }
    return self;
}

coh_dataset *coh_shard_by_files(coh_dataset *dataset) {
    coh_dataset *self = dataset_after(dataset, &setting);
    if (self)
        self->walk.by_files = true;
    return self;
}
