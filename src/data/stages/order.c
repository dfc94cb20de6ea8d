/* The stages that repeat, group and choose rows. */
#include "base/integers.h"
#include "base/options.h"
#include "data/cursor.h"

#include <inttypes.h>

DEFINE_OPTIONS(repeat, .count = 0);
DEFINE_OPTIONS(batch, .drop_remainder = false);

static coh_dataset *counted_stage(coh_dataset *input, const stage *kind, int64_t count,
                                  int64_t least, const char *what) {
    if (count < least)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "%s must be at least %" PRId64 ", not %" PRId64, what,
                         least, count);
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
    if (dataset->cardinality == 0)
        return FAIL_NULL(COH_ERROR_DATA, "%s is empty%s, so it cannot be repeated",
                         coh_dataset_description(dataset),
                         dataset->batch_size ? " once batched" : "");
    if (count == 0) {
        self->cardinality = COH_ENDLESS;
    } else if (dataset->cardinality > 0 &&
               __builtin_mul_overflow(dataset->cardinality, count, &self->cardinality))
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "repeat: %" PRId64 " passes have too many elements to count", count);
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
    if (dataset->batch_size)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "batch: %s is batched already",
                         coh_dataset_description(dataset));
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

static const stage take = {.name = "take", .selects = SELECTS_BY_PLACE, .draw = draw_taken};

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

static const stage skip = {
    .name = "skip", .selects = SELECTS_BY_PLACE, .draw = draw_after_skipping};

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

static const stage shard = {.name = "shard", .selects = SELECTS_BY_PLACE, .draw = draw_from_shard};

coh_dataset *coh_shard(coh_dataset *dataset, int64_t count, int64_t index) {
    coh_dataset *self = counted_stage(dataset, &shard, count, 1, "shard: the count");
    if (!self)
        return NULL;
    if (index < 0 || index >= count)
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "shard: the index must be 0 to %" PRId64 ", not %" PRId64, count - 1,
                         index);
    self->index = index;
    self->walk.units = 0;
    dataset_set_facts(self, "(%" PRId64 ", %" PRId64 ")", count, index);
    if (dataset->cardinality > 0)
        self->cardinality = dataset->cardinality / count + (index < dataset->cardinality % count);
    return self;
}
