/* The shuffle. It draws from a buffer of so many elements, unless it was given COH_SHUFFLE_AUTO and
 * records: those it reads by position, or else through a buffer of so many bytes. */
#include "base/error.h"
#include "base/integers.h"
#include "base/options.h"
#include "base/random.h"
#include "data/iterator_state.h"
#include "data/sources/record_index.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 512 << 20, UNMEASURED_ELEMENTS = 10000, BY_RECORDS = -1 };

DEFINE_OPTIONS(shuffle, .same_each_epoch = false);

/* The state of a shuffle with COH_SHUFFLE_AUTO. */
typedef struct automatic {
    object base;
    const record_source *source; /* NULL unless its elements are records */
    bool can_index;
    bool varies; /* an epoch may have other rows than the one before */
    pthread_mutex_t lock;
    record_index *index; /* that all iterators share, once one has made it */
} automatic;

typedef struct shuffle_work {
    row_list buffer;
    int64_t bytes; /* of the records in it */
    uint64_t key;  /* of this epoch, or 0 until the first draw */
    record_index *index;
    record_shuffler *by_position;
    int64_t left; /* by position, one more than the rows to come; otherwise 0 */
} shuffle_work;

/* A waiting batch, which stands in a shuffle's buffer as one row does. */
typedef struct bundle {
    object base;
    row_list rows;
} bundle;

static void destroy_bundle(void *self) {
    rows_free(&((bundle *)self)->rows);
}

static bundle *add_bundle(row_list *buffer) {
    bundle *added = object_new(sizeof *added, destroy_bundle);
    return added && rows_push(buffer, (row_ref){.held = added}) == COH_OK ? added : NULL;
}

static coh_status add_to_buffer(cursor *self, row_list *buffer) {
    if (!self->dataset->batch_size)
        return cursor_draw(self->input, buffer);
    bundle *added = add_bundle(buffer);
    if (!added)
        return COH_ERROR_MEMORY;
    const coh_status status = cursor_draw(self->input, &added->rows);
    if (status != COH_OK)
        rows_cut(buffer, buffer->count - 1);
    return status;
}

static void start_shuffle(cursor *self) {
    cursor_start(self->input, self->dataset->flag ? 0 : self->epoch);
}

static void stop_shuffle(cursor *self) {
    shuffle_work *work = self->work;
    rows_free(&work->buffer);
    record_shuffler_free(work->by_position);
    coh_object_release(work->index);
}

static coh_status give_shuffled(const cursor *self, row_ref chosen, row_list *rows) {
    const size_t first = rows->count;
    coh_status status = COH_OK;
    if (self->dataset->batch_size) {
        const row_list *batch = &((bundle *)chosen.held)->rows;
        for (size_t i = 0; status == COH_OK && i < batch->count; i++) {
            coh_object_keep(batch->items[i].held);
            status = rows_push(rows, batch->items[i]);
        }
        coh_object_release(chosen.held);
    } else {
        status = rows_push(rows, chosen);
    }
    /* Only the order is the same in each epoch, not the random choices about a row. */
    for (size_t i = first; self->dataset->flag && self->epoch && i < rows->count; i++)
        rows->items[i].pass = random_fold(rows->items[i].pass, self->epoch);
    return status;
}

/* The last in the buffer takes the place of the one that is chosen among the first `among`. */
static row_ref take_random(cursor *self, size_t among) {
    shuffle_work *work = self->work;
    row_ref *slot = &work->buffer.items[random_below(work->key, self->drawn++, among)];
    const row_ref chosen = *slot;
    *slot = work->buffer.items[--work->buffer.count];
    return chosen;
}

static coh_status draw_from_elements(cursor *self, int64_t size, row_list *rows) {
    row_list *buffer = &((shuffle_work *)self->work)->buffer;
    coh_status status = COH_OK;
    while (status == COH_OK && !self->drawn && (int64_t)buffer->count < size)
        status = add_to_buffer(self, buffer);
    const size_t waiting = buffer->count;
    if (status == COH_OK)
        status = add_to_buffer(self, buffer);
    if (status != COH_OK && (status != COH_END || !waiting))
        return status;
    return give_shuffled(self, take_random(self, waiting), rows);
}

static int64_t bytes_of(row_ref row) {
    return RECORD_OVERHEAD + ((const record *)row.held)->size;
}

static coh_status draw_from_bytes(cursor *self, row_list *rows) {
    shuffle_work *work = self->work;
    row_list *buffer = &work->buffer;
    coh_status status = COH_OK;
    while (status == COH_OK && work->bytes < MOST_BYTES / self->setup.shards) {
        status = cursor_draw(self->input, buffer);
        work->bytes += status == COH_OK ? bytes_of(buffer->items[buffer->count - 1]) : 0;
    }
    if (status != COH_OK && (status != COH_END || !buffer->count))
        return status;
    const row_ref chosen = take_random(self, buffer->count);
    work->bytes -= bytes_of(chosen);
    return give_shuffled(self, chosen, rows);
}

/* The caller owns the reference. */
static record_index *find_index(const cursor *self) {
    const coh_dataset *dataset = self->dataset;
    automatic *state = dataset->state;
    if (state->varies || self->setup.shards > 1 || self->setup.skips_damage)
        return record_index_new(dataset->input, state->source, self->setup,
                                dataset->flag ? 0 : self->epoch);
    pthread_mutex_lock(&state->lock);
    if (!state->index)
        state->index = record_index_new(dataset->input, state->source, self->setup, 0);
    record_index *index = coh_object_keep(state->index);
    pthread_mutex_unlock(&state->lock);
    return index;
}

static coh_status prepare_records(cursor *self) {
    shuffle_work *work = self->work;
    for (size_t i = 0; i < work->buffer.count; i++) /* which were restored */
        work->bytes += bytes_of(work->buffer.items[i]);
    if (!((const automatic *)self->dataset->state)->can_index || (self->drawn && work->left < 2))
        return COH_OK;
    work->index = find_index(self);
    if (!work->index || !work->index->is_usable)
        return work->index ? COH_OK : error_pending();
    damage *total = self->setup.damage;
    if (!self->drawn && work->index->damage.rows) {
        total->rows += work->index->damage.rows;
        if (total->first.status == COH_OK)
            total->first = work->index->damage.first;
    }
    work->left = max64(work->index->count - self->drawn, 0) + 1;
    work->by_position = record_shuffler_new(work->index, work->key, self->drawn, self->epoch);
    return work->by_position ? COH_OK : COH_ERROR_MEMORY;
}

/* The elements that the buffer holds, or BY_RECORDS. */
static int64_t buffer_size(const coh_dataset *self, const int64_t *saved) {
    return self->state && saved && *saved ? *saved : self->count;
}

static coh_status draw_shuffled(cursor *self, row_list *rows) {
    const coh_dataset *dataset = self->dataset;
    const int64_t size = buffer_size(dataset, self->setup.saved_buffer);
    shuffle_work *work = self->work;
    if (!work->key) {
        work->key = random_fold(dataset->key, dataset->flag ? 0 : self->epoch);
        if (self->setup.shards > 1)
            work->key = random_fold(work->key, ~(uint64_t)self->setup.shard);
        if (size == BY_RECORDS)
            TRY(prepare_records(self));
    }
    if (work->left == 1)
        return COH_END;
    if (!work->by_position)
        return size == BY_RECORDS ? draw_from_bytes(self, rows)
                                  : draw_from_elements(self, size, rows);
    TRY(record_shuffler_draw(work->by_position, rows));
    self->drawn++;
    work->left--;
    return COH_OK;
}

static coh_status keep_shuffle(cursor *self, iterator_state *positions) {
    shuffle_work *work = self->work;
    row_list *buffer = &work->buffer;
    if (buffer_size(self->dataset, self->setup.saved_buffer) == BY_RECORDS)
        TRY(iterator_state_number(positions, &work->left, ITERATOR_STATE_MAX_COUNT));
    if (work->left > 1 && !((const automatic *)self->dataset->state)->can_index)
        return coh_fail(COH_ERROR_DATA, "the position lies within a pass over local files, which "
                                        "only a local copy of them can finish");
    if (!self->dataset->batch_size)
        return iterator_state_rows(positions, self->dataset, buffer);
    int64_t count = (int64_t)buffer->count;
    TRY(iterator_state_number(positions, &count,
                              buffer_size(self->dataset, self->setup.saved_buffer)));
    for (int64_t i = 0; i < count; i++) {
        bundle *batch = positions->restores ? add_bundle(buffer) : buffer->items[i].held;
        TRY(batch ? iterator_state_rows(positions, self->dataset, &batch->rows) : COH_ERROR_MEMORY);
    }
    return COH_OK;
}

static column_text describe_shuffle(const coh_dataset *self, int64_t size) {
    char buffer[24] = "auto";
    if (size != BY_RECORDS)
        snprintf(buffer, sizeof buffer, "%" PRId64, size);
    column_text facts;
    snprintf(facts.text, sizeof facts.text,
             "shuffle(%s%s) with the key %016" PRIx64 " from coh_seed", buffer,
             self->flag ? ", same_each_epoch" : "", self->key);
    return facts;
}

/* The first release chose a buffer for a table where COH_SHUFFLE_AUTO is now. A run that was saved
 * with one goes on with it, so that its order stays. */
static coh_status keep_facts(const coh_dataset *self, iterator_state *positions) {
    if (self->state && positions->restores && positions->saved_buffer) {
        iterator_state ahead = *positions;
        const void *saved = NULL;
        size_t length = 0;
        TRY(iterator_state_block(&ahead, &saved, &length));
        char start[32] = "";
        memcpy(start, saved, length < sizeof start ? length : sizeof start - 1);
        const int64_t size = strtoll(start + strlen("shuffle("), NULL, 10);
        if (size > 0 && size != self->count)
            *positions->saved_buffer = size;
    }
    return iterator_state_fact(
        positions, describe_shuffle(self, buffer_size(self, positions->saved_buffer)).text);
}

static const stage shuffle = {.name = "shuffle",
                              .work_size = sizeof(shuffle_work),
                              .start = start_shuffle,
                              .draw = draw_shuffled,
                              .stop = stop_shuffle,
                              .keep = keep_shuffle,
                              .keep_facts = keep_facts};

static void destroy_automatic(void *pointer) {
    automatic *self = pointer;
    coh_object_release(self->index);
    pthread_mutex_destroy(&self->lock);
}

/* Looks at what makes the rows, and gives the size of the buffer. */
static int64_t choose_buffer(automatic *self, const coh_dataset *rows) {
    bool counts_rows = false;
    self->can_index = true;
    const coh_dataset *maker = rows;
    for (; !maker->stage->keep_row; maker = maker->input) {
        const stage *kind = maker->stage;
        self->can_index &= !kind->draw || kind->selects;
        self->varies |= kind->selects == SELECTS_BY_VALUE && maker->walk.is_random;
        counts_rows |= kind->selects == SELECTS_BY_PLACE;
    }
    if (maker->stage->is_indexed && rows->cardinality != COH_ENDLESS)
        return COH_SHUFFLE_ALL;
    if (maker->stage != &records_stage || rows->batch_size)
        return UNMEASURED_ELEMENTS;
    self->source = maker->state;
    self->varies |= counts_rows && self->source->options.shuffle_files;
    for (int64_t i = 0; i < self->source->count; i++)
        self->can_index &= !file_is_remote(self->source->files[i].path);
    return BY_RECORDS;
}

coh_dataset *coh_shuffle_with(coh_dataset *dataset, int64_t buffer,
                              const coh_shuffle_options *options) {
    if (buffer < 1)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "shuffle: the buffer must be at least 1, not %" PRId64,
                         buffer);
    coh_dataset *self = dataset_after(dataset, &shuffle);
    if (!self)
        return NULL;
    if (buffer == COH_SHUFFLE_ALL && dataset->cardinality == COH_ENDLESS)
        return FAIL_NULL(
            COH_ERROR_ARGUMENT,
            "shuffle: no buffer holds all of an endless dataset; shuffle before you repeat");
    if (buffer == COH_SHUFFLE_AUTO) {
        automatic *state = self->state = object_new(sizeof *state, destroy_automatic);
        if (!state)
            return NULL;
        pthread_mutex_init(&state->lock, NULL);
        buffer = choose_buffer(state, dataset);
    }
    self->count = dataset->cardinality < 0 ? buffer : min64(buffer, dataset->cardinality);
    self->waiting = dataset->cardinality == COH_UNKNOWN_CARDINALITY ? 0 : max64(self->count, 0);
    self->flag = shuffle_options(options).same_each_epoch;
    dataset_set_key(self);
    snprintf(self->facts, sizeof self->facts, "%s", describe_shuffle(self, self->count).text);
    return self;
}
