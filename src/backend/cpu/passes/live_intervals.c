/* In training, most values are alive at once, so to look at each rival of a live interval would
 * take quadratic time. A binary tree over the steps holds their memory as merged stretches. The
 * rivals are those that are alive at its first step, and those that start during its life. */
#include "backend/cpu/passes/live_intervals.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LEVELS = 33 };

typedef struct stretch {
    size_t first, end;
} stretch;

/* In rising order, with gaps between them. */
typedef LIST(stretch) stretches;

typedef struct period {
    stretches lasting;  /* of live intervals that last through it, but not through its parent */
    stretches starting; /* of live intervals that start in it */
} period;

/* Period i consists of 2i and 2i + 1, and the single steps are those from `steps` on. */
typedef struct timetable {
    period *periods;
    size_t steps;
} timetable;

typedef struct period_list {
    period *items[2 * MOST_LEVELS];
    int count;
} period_list;

static period_list periods_around(const timetable *self, int step) {
    period_list found = {.count = 0};
    for (size_t i = self->steps + (size_t)step; i > 0; i /= 2)
        found.items[found.count++] = &self->periods[i];
    return found;
}

/* The fewest periods that make up a live interval's life. */
static period_list periods_within(const timetable *self, const live_interval *life) {
    period_list found = {.count = 0};
    size_t first = self->steps + (size_t)life->first_step;
    for (size_t end = self->steps + (size_t)life->last_step + 1; first < end;
         first /= 2, end /= 2) {
        if (first % 2)
            found.items[found.count++] = &self->periods[first++];
        if (end % 2)
            found.items[found.count++] = &self->periods[--end];
    }
    return found;
}

static size_t first_to_reach(const stretches *list, size_t offset) {
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (list->items[middle].end < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static size_t first_gap(const stretches *list, size_t offset, size_t bytes) {
    for (size_t i = first_to_reach(list, offset);
         i < list->count && list->items[i].first < offset + bytes; i++)
        offset = list->items[i].end;
    return offset;
}

static coh_status occupy(stretches *list, stretch added) {
    TRY(memory_reserve(&list->items, &list->capacity, list->count + 1, sizeof added));
    const size_t first = first_to_reach(list, added.first);
    size_t end = first;
    for (; end < list->count && list->items[end].first <= added.end; end++) {
        added.first = list->items[end].first < added.first ? list->items[end].first : added.first;
        added.end = list->items[end].end > added.end ? list->items[end].end : added.end;
    }
    memmove(&list->items[first + 1], &list->items[end], (list->count - end) * sizeof added);
    list->items[first] = added;
    list->count = list->count + 1 - (end - first);
    return COH_OK;
}

static coh_status place(const timetable *self, const live_interval *wanted, size_t offset) {
    const period_list around = periods_around(self, wanted->first_step);
    const period_list within = periods_within(self, wanted);
    do {
        *wanted->offset = offset;
        for (int i = 0; i < around.count; i++)
            offset = first_gap(&around.items[i]->lasting, offset, wanted->bytes);
        for (int i = 0; i < within.count; i++)
            offset = first_gap(&within.items[i]->starting, offset, wanted->bytes);
    } while (offset != *wanted->offset);
    const stretch taken = {offset, offset + wanted->bytes};
    for (int i = 0; i < around.count; i++)
        TRY(occupy(&around.items[i]->starting, taken));
    for (int i = 0; i < within.count; i++)
        TRY(occupy(&within.items[i]->lasting, taken));
    return COH_OK;
}

static int larger_first(const void *left, const void *right) {
    const live_interval *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? 1 : -1;
    return a->first_step - b->first_step;
}

coh_status live_intervals_place(live_interval *live_intervals, size_t count, size_t *end) {
    if (!count)
        return COH_OK;
    qsort(live_intervals, count, sizeof *live_intervals, larger_first);
    timetable table = {.steps = 1};
    for (size_t i = 0; i < count; i++)
        while (table.steps <= (size_t)live_intervals[i].last_step)
            table.steps *= 2;
    table.periods = memory_new(2 * table.steps, sizeof *table.periods);
    if (!table.periods)
        return COH_ERROR_MEMORY;
    const size_t start = *end;
    coh_status status = COH_OK;
    for (const live_interval *each = live_intervals;
         each < live_intervals + count && status == COH_OK; each++) {
        status = place(&table, each, start);
        if (*end < *each->offset + each->bytes)
            *end = *each->offset + each->bytes;
    }
    for (size_t i = 0; i < 2 * table.steps; i++) {
        memory_free(table.periods[i].lasting.items);
        memory_free(table.periods[i].starting.items);
    }
    memory_free(table.periods);
    return status;
}
