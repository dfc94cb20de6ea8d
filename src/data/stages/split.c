/* The stage that keeps a random or the last share of the rows, or all others, without a list. */
#include "base/random.h"
#include "data/cursor.h"

#include <inttypes.h>
#include <math.h>

#define SPLIT_STREAM UINT64_C(0x73706c6974)

/* A slower form of permutation.h. It stays, because a resumed run must hold out the same rows. */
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
    const int64_t end = share->key || share->flag ? share->count : share->cardinality;
    for (const size_t first = rows->count; self->drawn < end; rows_cut(rows, first)) {
        TRY(cursor_draw(self->input, rows));
        const int64_t place = self->drawn++;
        const uint64_t rank = share->key ? permute(share->key, place, share->count)
                                         : (uint64_t)(share->count - 1 - place);
        if ((rank < (uint64_t)share->index) == share->flag) {
            rows->items[first].pass = self->epoch;
            return COH_OK;
        }
    }
    return COH_END;
}

static const stage share_stage = {
    .selects = SELECTS_ALIKE, .start = start_share, .draw = draw_share};

/* A key of 0 holds out the last rows. */
static coh_dataset *share_of(coh_dataset *dataset, const char *name, uint64_t key, int64_t rows,
                             int64_t held, bool is_held_out) {
    coh_dataset *self = dataset_after(dataset, &share_stage);
    if (!self)
        return NULL;
    self->name = name;
    self->count = rows;
    self->index = held;
    self->flag = is_held_out;
    self->key = key;
    self->cardinality = is_held_out ? held : rows - held;
    self->walk.units = 0;
    char choice[40] = "the last";
    if (key)
        snprintf(choice, sizeof choice, "by the key %016" PRIx64, key);
    dataset_set_facts(self, "(%s %" PRId64 " of %" PRId64 " rows, %s)",
                      is_held_out ? "only" : "all but", held, rows, choice);
    return self;
}

static coh_status split(coh_dataset *dataset, const char *name, uint64_t key, double share,
                        coh_dataset **rest, coh_dataset **held_out) {
    if (!dataset || !rest || !held_out)
        return error_invalid(dataset ? "the place for a dataset" : "a dataset");
    *rest = *held_out = NULL;
    if (!(share > 0 && share < 1))
        return coh_fail(COH_ERROR_ARGUMENT, "%s: the share must lie between 0 and 1", name);
    if (dataset->batch_size || dataset->cardinality == COH_ENDLESS)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "%s: it must come before coh_batch and an endless coh_repeat", name);
    const int64_t rows = coh_dataset_count(dataset);
    if (rows < 0)
        return error_pending();
    /* The last rows are counted as Keras counts them. */
    const int64_t held =
        key ? llround(share * (double)rows) : rows - (int64_t)((double)rows * (1 - share));
    if (held == 0 || held == rows)
        return coh_fail(COH_ERROR_DATA, "%s: a share of %g of its %" PRId64 " rows leaves %s",
                        coh_dataset_description(dataset), share, rows,
                        held ? "none to train on" : "none held out");
    *rest = share_of(dataset, name, key, rows, held, false);
    *held_out = share_of(dataset, name, key, rows, held, true);
    return *rest && *held_out ? COH_OK : error_pending();
}

coh_status coh_random_split(coh_dataset *dataset, double share, coh_dataset **rest,
                            coh_dataset **held_out) {
    return split(dataset, "random_split", random_fold(coh_seed(), SPLIT_STREAM), share, rest,
                 held_out);
}

coh_status coh_ordered_split(coh_dataset *dataset, double share, coh_dataset **rest,
                             coh_dataset **held_out) {
    return split(dataset, "ordered_split", 0, share, rest, held_out);
}
