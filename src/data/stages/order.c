/* The stages that choose, order and group rows. */
#include "base/integers.h"
#include "base/options.h"
#include "base/random.h"
#include "data/cursor.h"
#include "data/iterator_state.h"

#include <inttypes.h>

DEFINE_OPTIONS(shuffle, .same_each_epoch = false);
DEFINE_OPTIONS(repeat, .count = 0);
DEFINE_OPTIONS(batch, .drop_remainder = false);

static coh_dataset *counted_stage(coh_dataset *input, const stage *kind, int64_t count,
                                  int64_t least, const char *what) {
    if (count < least) {
        coh_fail(COH_ERROR_ARGUMENT, "%s must be at least %" PRId64 ", not %" PRId64, what, least,
                 count);
        return NULL;
    }
    coh_dataset *self = dataset_after(input, kind);
    if (self) {
        self->count = count;
        if (count)
            dataset_set_facts(self, "(%" PRId64 ")", count);
    }
    return self;
}

/* `count`, or all of a dataset's elements if they are fewer. */
static int64_t at_most(const coh_dataset *dataset, int64_t count) {
    return dataset->cardinality < 0 ? count : min64(count, dataset->cardinality);
}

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

typedef struct shuffle_work {
    row_list buffer;
    uint64_t key; /* of this epoch, or 0 until the first draw */
} shuffle_work;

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
    rows_free(&((shuffle_work *)self->work)->buffer);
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

static coh_status draw_shuffled(cursor *self, row_list *rows) {
    const coh_dataset *dataset = self->dataset;
    shuffle_work *work = self->work;
    row_list *buffer = &work->buffer;
    if (!work->key) {
        work->key = random_fold(dataset->key, dataset->flag ? 0 : self->epoch);
        if (self->setup.shards > 1)
            work->key = random_fold(work->key, ~(uint64_t)self->setup.shard);
    }
    coh_status status = COH_OK;
    while (status == COH_OK && !self->drawn && (int64_t)buffer->count < dataset->count)
        status = add_to_buffer(self, buffer);
    const size_t waiting = buffer->count;
    if (status == COH_OK)
        status = add_to_buffer(self, buffer);
    if (status != COH_OK && (status != COH_END || !waiting))
        return status;
    /* The newcomer takes the chosen one's place, or at the end the last in the buffer does. */
    row_ref *slot = &buffer->items[random_below(work->key, self->drawn++, waiting)];
    const row_ref chosen = *slot;
    *slot = buffer->items[--buffer->count];
    return give_shuffled(self, chosen, rows);
}

static coh_status keep_shuffle(cursor *self, iterator_state *positions) {
    row_list *buffer = &((shuffle_work *)self->work)->buffer;
    if (!self->dataset->batch_size)
        return iterator_state_rows(positions, self->dataset, buffer);
    int64_t count = (int64_t)buffer->count;
    TRY(iterator_state_number(positions, &count, self->dataset->count));
    for (int64_t i = 0; i < count; i++) {
        bundle *batch = positions->restores ? add_bundle(buffer) : buffer->items[i].held;
        TRY(batch ? iterator_state_rows(positions, self->dataset, &batch->rows) : COH_ERROR_MEMORY);
    }
    return COH_OK;
}

static const stage shuffle = {.name = "shuffle",
                              .work_size = sizeof(shuffle_work),
                              .start = start_shuffle,
                              .draw = draw_shuffled,
                              .stop = stop_shuffle,
                              .keep = keep_shuffle};

coh_dataset *coh_shuffle_with(coh_dataset *dataset, int64_t buffer,
                              const coh_shuffle_options *options) {
    coh_dataset *self = counted_stage(dataset, &shuffle, buffer, 1, "shuffle: the buffer");
    if (!self)
        return NULL;
    if (buffer == COH_SHUFFLE_ALL && dataset->cardinality == COH_ENDLESS) {
        coh_fail(COH_ERROR_ARGUMENT,
                 "shuffle: no buffer holds all of an endless dataset; shuffle before you repeat");
        return NULL;
    }
    self->count = at_most(dataset, buffer);
    self->waiting = dataset->cardinality == COH_UNKNOWN_CARDINALITY ? 0 : self->count;
    self->flag = shuffle_options(options).same_each_epoch;
    dataset_set_key(self);
    dataset_set_facts(self, "(%" PRId64 "%s) with the key %016" PRIx64 " from coh_seed",
                      self->count, self->flag ? ", same_each_epoch" : "", self->key);
    return self;
}

/* No two passes of a counted repeat get the same number, in any epoch. */
static void start_pass(cursor *self) {
    const uint64_t passes = max64(self->dataset->count, 1);
    cursor_start(self->input, self->epoch * passes + self->drawn++);
}

/* How many passes in a row may be empty, as a filter or a replica's files can make some. */
enum { MAX_EMPTY_PASSES = 16 };

static coh_status draw_repeated(cursor *self, row_list *rows) {
    coh_status status = cursor_draw(self->input, rows);
    for (int empty = 0; status == COH_END && self->drawn != self->dataset->count; empty++) {
        if (empty == MAX_EMPTY_PASSES && self->setup.shards > 1)
            break;
        if (empty == MAX_EMPTY_PASSES)
            return coh_fail(COH_ERROR_DATA, "%s is empty, so it cannot be repeated",
                            coh_dataset_description(self->dataset));
        start_pass(self);
        status = cursor_draw(self->input, rows);
    }
    return status;
}

static const stage repeat = {.name = "repeat", .start = start_pass, .draw = draw_repeated};

coh_dataset *coh_repeat_with(coh_dataset *dataset, const coh_repeat_options *options) {
    const int64_t count = repeat_options(options).count;
    coh_dataset *self = counted_stage(dataset, &repeat, count, 0, "repeat: the count");
    if (!self)
        return NULL;
    if (dataset->cardinality == 0) {
        coh_fail(COH_ERROR_DATA, "%s is empty%s, so it cannot be repeated",
                 coh_dataset_description(dataset), dataset->batch_size ? " once batched" : "");
        return NULL;
    }
    if (count == 0) {
        self->cardinality = COH_ENDLESS;
    } else if (dataset->cardinality > 0 &&
               __builtin_mul_overflow(dataset->cardinality, count, &self->cardinality)) {
        coh_fail(COH_ERROR_ARGUMENT, "repeat: %" PRId64 " passes have too many elements to count",
                 count);
        return NULL;
    }
    return self;
}

static coh_status draw_batch(cursor *self, row_list *rows) {
    const int64_t all = self->dataset->count, shards = self->setup.shards;
    const size_t first = rows->count, wanted = all / shards + (self->setup.shard < all % shards);
    coh_status status = COH_OK;
    while (status == COH_OK && rows->count - first < wanted)
        status = cursor_draw(self->input, rows);
    if (status != COH_END)
        return status;
    if (self->dataset->flag)
        rows_cut(rows, first);
    return rows->count > first ? COH_OK : COH_END;
}

static const stage batch = {.name = "batch", .draw = draw_batch};

coh_dataset *coh_batch_with(coh_dataset *dataset, int64_t rows, const coh_batch_options *options) {
    coh_dataset *self = counted_stage(dataset, &batch, rows, 1, "batch: the number of rows");
    if (!self)
        return NULL;
    if (dataset->batch_size) {
        coh_fail(COH_ERROR_ARGUMENT, "batch: %s is batched already",
                 coh_dataset_description(dataset));
        return NULL;
    }
    const int64_t elements = dataset->cardinality;
    self->batch_size = max64(at_most(dataset, rows), 1);
    self->flag = batch_options(options).drop_remainder;
    if (elements > 0)
        self->cardinality = elements / rows + (elements % rows && !self->flag);
    if (self->flag)
        dataset_set_facts(self, "(%" PRId64 ", drop_remainder)", rows);
    return self;
}

static coh_status draw_taken(cursor *self, row_list *rows) {
    if (self->drawn >= self->dataset->count)
        return COH_END;
    self->drawn++;
    return cursor_draw(self->input, rows);
}

static const stage take = {.name = "take", .draw = draw_taken};

coh_dataset *coh_take(coh_dataset *dataset, int64_t count) {
    coh_dataset *self = counted_stage(dataset, &take, count, 0, "take: the count");
    if (!self)
        return NULL;
    if (dataset->cardinality != COH_UNKNOWN_CARDINALITY || count == 0)
        self->cardinality = at_most(dataset, count);
    if (!dataset->batch_size)
        self->walk.units = 0;
    return self;
}

static coh_status pass_over(cursor *self, row_list *rows) {
    const size_t first = rows->count;
    TRY(cursor_draw(self->input, rows));
    rows_cut(rows, first);
    self->drawn++;
    return COH_OK;
}

static coh_status draw_after_skipping(cursor *self, row_list *rows) {
    while (self->drawn < self->dataset->count)
        TRY(pass_over(self, rows));
    return cursor_draw(self->input, rows);
}

static const stage skip = {.name = "skip", .draw = draw_after_skipping};

coh_dataset *coh_skip(coh_dataset *dataset, int64_t count) {
    coh_dataset *self = counted_stage(dataset, &skip, count, 0, "skip: the count");
    if (!self)
        return NULL;
    if (dataset->cardinality > 0)
        self->cardinality -= at_most(dataset, count);
    self->walk.units = 0;
    return self;
}

static coh_status draw_from_shard(cursor *self, row_list *rows) {
    while (self->drawn % self->dataset->count != self->dataset->index)
        TRY(pass_over(self, rows));
    self->drawn++;
    return cursor_draw(self->input, rows);
}

static const stage shard = {.name = "shard", .draw = draw_from_shard};

coh_dataset *coh_shard(coh_dataset *dataset, int64_t count, int64_t index) {
    coh_dataset *self = counted_stage(dataset, &shard, count, 1, "shard: the count");
    if (!self)
        return NULL;
    if (index < 0 || index >= count) {
        coh_fail(COH_ERROR_ARGUMENT, "shard: the index must be 0 to %" PRId64 ", not %" PRId64,
                 count - 1, index);
        return NULL;
    }
    self->index = index;
    self->walk.units = 0;
    dataset_set_facts(self, "(%" PRId64 ", %" PRId64 ")", count, index);
    if (dataset->cardinality > 0)
        self->cardinality = dataset->cardinality / count + (index < dataset->cardinality % count);
    return self;
}
