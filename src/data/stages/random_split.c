/* The stage that keeps a random share of the rows, or all the others, without a list of either. */
#include "base/random.h"
#include "data/cursor.h"

#include <inttypes.h>
#include <math.h>

#define SPLIT_STREAM UINT64_C(0x73706c6974)

/* A random order of 0 to `count` - 1: a Feistel network, applied until it lands in range. */
static uint64_t permute(uint64_t key, uint64_t index, uint64_t count) {
    enum { ROUNDS = 6 };
    const int half = (65 - __builtin_clzll(count)) / 2;
    const uint64_t mask = (UINT64_C(1) << half) - 1;
    do {
        uint64_t left = index >> half, right = index & mask;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            const uint64_t mixed = left ^ (random_fold(key + round, right) & mask);
            left = right;
            right = mixed;
        }
        index = left << half | right;
    } while (index >= count);
    return index;
}

/* A row is known by its place, so the input must keep one order. */
static void start_share(cursor *self) {
    cursor_start(self->input, 0);
}

static coh_status draw_share(cursor *self, row_list *rows) {
    const coh_dataset *share = self->dataset;
    for (const size_t first = rows->count; self->drawn < share->count; rows_cut(rows, first)) {
        TRY(cursor_draw(self->input, rows));
        const uint64_t rank = permute(share->key, self->drawn++, share->count);
        if ((rank < (uint64_t)share->index) == share->flag) {
            rows->items[first].pass = self->epoch;
            return COH_OK;
        }
    }
    return COH_END;
}

static const stage share_stage = {.name = "random_split", .start = start_share, .draw = draw_share};

static coh_dataset *share_of(coh_dataset *dataset, int64_t rows, int64_t held, bool is_held_out) {
    coh_dataset *self = dataset_after(dataset, &share_stage);
    if (!self)
        return NULL;
    self->count = rows;
    self->index = held;
    self->flag = is_held_out;
    self->key = random_fold(coh_seed(), SPLIT_STREAM);
    self->cardinality = is_held_out ? held : rows - held;
    self->walk.units = 0;
    dataset_set_facts(self, "(%s %" PRId64 " of %" PRId64 " rows, by the key %016" PRIx64 ")",
                      is_held_out ? "only" : "all but", held, rows, self->key);
    return self;
}

coh_status coh_random_split(coh_dataset *dataset, double share, coh_dataset **rest,
                            coh_dataset **held_out) {
    if (!dataset || !rest || !held_out)
        return error_invalid(dataset ? "the place for a dataset" : "a dataset");
    *rest = *held_out = NULL;
    if (!(share > 0 && share < 1))
        return coh_fail(COH_ERROR_ARGUMENT, "random_split: the share must lie between 0 and 1");
    if (dataset->batch_size || dataset->cardinality == COH_ENDLESS)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "random_split: it must come before coh_batch and an endless coh_repeat");
    const int64_t rows = coh_dataset_count(dataset);
    if (rows < 0)
        return error_pending();
    const int64_t held = llround(share * (double)rows);
    if (held == 0 || held == rows)
        return coh_fail(COH_ERROR_DATA, "%s: a share of %g of its %" PRId64 " rows leaves %s",
                        coh_dataset_description(dataset), share, rows,
                        held ? "none to train on" : "none held out");
    *rest = share_of(dataset, rows, held, false);
    *held_out = share_of(dataset, rows, held, true);
    return *rest && *held_out ? COH_OK : error_pending();
}
