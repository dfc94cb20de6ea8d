#include "data/peek.h"

#include <string.h>

static size_t columns_of(const coh_iterator *self) {
    return self->dataset->schema->count;
}

static void set_peeking(coh_iterator *self, bool is_peeking) {
    for (int i = 0; i < self->dataset->part_count; i++)
        self->parts[i]->is_peeking = is_peeking;
}

/* Workers share their status after each element, so that all defer a failure at the same place. */
static coh_status read_one_more(coh_iterator *self) {
    const size_t count = self->peeked.count, columns = columns_of(self);
    coh_status status = LIST_RESERVE(self->peeked, count + columns);
    set_peeking(self, true);
    if (status == COH_OK)
        status = iterator_read_next(self, self->peeked.items + count);
    set_peeking(self, false);
    TRY(self->dataset->stage->settle(self->dataset->strategy, status == COH_END ? COH_OK : status));
    for (size_t i = 0; status == COH_OK && i < columns; i++)
        coh_keep(self->peeked.items[self->peeked.count++]);
    return status;
}

const coh_tensor *iterator_peek(coh_iterator *self, int64_t ahead) {
    const size_t first = ahead * columns_of(self);
    while (self->peeked.count <= first && self->peek_ending.status == COH_OK) {
        const error_mark mark = error_mark_now();
        const coh_status status = IN_SCOPE(read_one_more(self));
        failure_take(&self->peek_ending, status, mark);
    }
    return self->peeked.count > first ? self->peeked.items + first : NULL;
}

static void drop_draws(coh_iterator *part, size_t count) {
    count = count < part->peeked_draws.count ? count : part->peeked_draws.count;
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        rows_free(&part->peeked_draws.items[i].drawn.rows);
    part->peeked_draws.count -= count;
    memmove(part->peeked_draws.items, part->peeked_draws.items + count,
            part->peeked_draws.count * sizeof(peeked_draw));
}

static void drop(coh_iterator *self, size_t tensors, size_t draws) {
    for (size_t i = 0; i < tensors; i++)
        coh_release(self->peeked.items[i]);
    self->peeked.count -= tensors;
    if (tensors)
        memmove(self->peeked.items, self->peeked.items + tensors,
                self->peeked.count * sizeof(coh_tensor));
    for (int i = 0; self->parts && i < self->dataset->part_count; i++)
        if (self->parts[i])
            drop_draws(self->parts[i], draws);
}

void iterator_drop_peeked(coh_iterator *self, int64_t count) {
    drop(self, count * columns_of(self), count);
}

void peeked_forget(coh_iterator *self) {
    drop(self, self->peeked.count, SIZE_MAX);
    self->peek_ending.status = COH_OK;
}

coh_status peeked_next(coh_iterator *self, coh_tensor *element) {
    coh_status status = self->peeked.count ? COH_OK : failure_raise(&self->peek_ending);
    if (status != COH_OK) {
        peeked_forget(self);
        return status;
    }
    for (size_t i = 0; i < columns_of(self); i++) {
        element[i] = coh_keep(self->peeked.items[i]);
        status = scope_adopt(tensor_get(element[i])) ? status : COH_ERROR_MEMORY;
    }
    iterator_drop_peeked(self, 1);
    return status;
}
