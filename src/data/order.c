/* The stages that choose, order and group positions. */
#include "data/dataset.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/options.h"
#include "base/random.h"

#include <inttypes.h>
#include <string.h>

/* Keeps shuffles apart from the other random streams of a seed. */
#define SHUFFLE_STREAM UINT64_C(0x73687566666c65)
/* Follows the positions of a short batch in a shuffle's buffer. */
#define NO_POSITION (-1)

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
    if (self)
        self->count = count;
    return self;
}

/* `count`, or all of a dataset's elements if they are fewer. */
static int64_t at_most(const coh_dataset *dataset, int64_t count) {
    return dataset->cardinality < 0 ? count : min64(count, dataset->cardinality);
}

static bool fill_slot(cursor *self, int64_t slot) {
    const int64_t width = dataset_width(self->dataset);
    int64_t *positions = self->buffer + slot * width;
    const int64_t rows = cursor_draw(self->input, positions);
    if (rows && rows < width)
        positions[rows] = NO_POSITION;
    return rows > 0;
}

static void start_shuffle(cursor *self) {
    const coh_dataset *dataset = self->dataset;
    if (dataset->same_each_epoch)
        self->epoch = 0;
    cursor_start(self->input, self->epoch);
    self->key = random_fold(dataset->key, self->epoch);
    self->buffered = 0;
    while (self->buffered < dataset->buffer_size && fill_slot(self, self->buffered))
        self->buffered++;
}

static int64_t draw_shuffled(cursor *self, int64_t *positions) {
    if (!self->buffered)
        return 0;
    const int64_t slot = (int64_t)random_below(self->key, self->drawn++, self->buffered);
    const int64_t width = dataset_width(self->dataset);
    int64_t *chosen = self->buffer + slot * width;
    int64_t rows = 0;
    for (; rows < width && chosen[rows] != NO_POSITION; rows++)
        positions[rows] = chosen[rows];
    if (!fill_slot(self, slot))
        memmove(chosen, self->buffer + --self->buffered * width, width * sizeof *chosen);
    return rows;
}

static const stage shuffle = {.name = "shuffle", .start = start_shuffle, .draw = draw_shuffled};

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
    self->buffer_size = at_most(dataset, buffer);
    self->same_each_epoch = shuffle_options(options).same_each_epoch;
    uint64_t stream = SHUFFLE_STREAM;
    for (const coh_dataset *part = dataset; part; part = part->input)
        stream += part->stage == &shuffle;
    self->key = random_fold(coh_seed(), stream);
    return self;
}

/* No two passes of a counted repeat get the same number, in any epoch. */
static void start_pass(cursor *self) {
    const uint64_t passes = max64(self->dataset->count, 1);
    cursor_start(self->input, self->epoch * passes + self->drawn++);
}

static int64_t draw_repeated(cursor *self, int64_t *positions) {
    const int64_t rows = cursor_draw(self->input, positions);
    if (rows || self->drawn == self->dataset->count)
        return rows;
    start_pass(self);
    return cursor_draw(self->input, positions);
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

static int64_t draw_batch(cursor *self, int64_t *positions) {
    const coh_dataset *dataset = self->dataset;
    if (self->drawn == dataset->cardinality)
        return 0;
    self->drawn++;
    int64_t rows = 0;
    while (rows < dataset->batch_size && cursor_draw(self->input, positions + rows))
        rows++;
    return rows;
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
    if (elements > 0)
        self->cardinality =
            elements / rows + (elements % rows && !batch_options(options).drop_remainder);
    return self;
}

static int64_t draw_taken(cursor *self, int64_t *positions) {
    if (self->drawn == self->dataset->count)
        return 0;
    self->drawn++;
    return cursor_draw(self->input, positions);
}

static const stage take = {.name = "take", .draw = draw_taken};

coh_dataset *coh_take(coh_dataset *dataset, int64_t count) {
    coh_dataset *self = counted_stage(dataset, &take, count, 0, "take: the count");
    if (self)
        self->cardinality = at_most(dataset, count);
    return self;
}

static int64_t draw_after_skipping(cursor *self, int64_t *positions) {
    while (self->drawn < self->dataset->count && cursor_draw(self->input, positions))
        self->drawn++;
    return cursor_draw(self->input, positions);
}

static const stage skip = {.name = "skip", .draw = draw_after_skipping};

coh_dataset *coh_skip(coh_dataset *dataset, int64_t count) {
    coh_dataset *self = counted_stage(dataset, &skip, count, 0, "skip: the count");
    if (self && dataset->cardinality > 0)
        self->cardinality -= at_most(dataset, count);
    return self;
}

static int64_t draw_from_shard(cursor *self, int64_t *positions) {
    int64_t rows = cursor_draw(self->input, positions);
    while (rows && self->drawn++ % self->dataset->count != self->dataset->index)
        rows = cursor_draw(self->input, positions);
    return rows;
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
    if (dataset->cardinality > 0)
        self->cardinality = dataset->cardinality / count + (index < dataset->cardinality % count);
    return self;
}
