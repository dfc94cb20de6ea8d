/* Reading single records by their places, for a shuffle by position or a restored iterator. */
#include "data/iterator_state.h"
#include "data/sources/record_source.h"

#include <stdlib.h>
#include <string.h>

coh_status record_fetcher_pause(record_fetcher *self) {
    record_input *input = self->current;
    if (!input)
        return COH_OK;
    self->current = NULL;
    if (self->source->format->pause) {
        self->source->format->pause(input);
    } else {
        byte_stream_close(input->stream);
        input->stream = NULL;
    }
    return record_check_file(self->source, input - self->inputs, error_mark_now());
}

void record_fetcher_free(record_fetcher *self) {
    for (int64_t i = 0; self->inputs && i < self->source->count; i++)
        byte_stream_close(self->inputs[i].stream);
    memory_free(self->inputs);
    *self = (record_fetcher){0};
}

static coh_status turn_to(record_fetcher *self, int64_t file) {
    TRY(record_fetcher_pause(self));
    if (!self->inputs)
        self->inputs = memory_new(self->source->count, sizeof *self->inputs);
    if (!self->inputs)
        return COH_ERROR_MEMORY;
    if (!self->inputs[file].stream)
        TRY(record_open(self->source, file, &self->inputs[file]));
    self->current = &self->inputs[file];
    return COH_OK;
}

static coh_status read_at(const record_format *format, record_input *input, record_place place,
                          coh_span *bytes) {
    if (place.offset >= RECORD_LOCATED && format->fetch) {
        place.offset -= RECORD_LOCATED;
        return format->fetch(input, &place, bytes);
    }
    input->line = place.line;
    TRY(byte_stream_seek(input->stream, place.offset));
    return format->next(input, bytes);
}

coh_status record_fetch(record_fetcher *self, const record_place *place, coh_span *bytes) {
    if (!self->current || self->current - self->inputs != place->file)
        TRY(turn_to(self, place->file));
    const error_mark mark = error_mark_now();
    const coh_status status = read_at(self->source->format, self->current, *place, bytes);
    if (status != COH_OK)
        TRY(record_check_file(self->source, place->file, mark));
    return status == COH_END ? iterator_state_fail() : status;
}

/* Saved positions */

coh_status record_keep(const coh_dataset *self, iterator_state *positions, row_ref *row) {
    const record_source *source = self->state;
    record *held = row->held;
    int64_t size = held ? held->size : 0;
    TRY(iterator_state_number(positions, &size, source->options.max_record_bytes));
    if (!held) {
        row->held = held = object_new(sizeof *held + size, NULL);
        if (!held)
            return COH_ERROR_MEMORY;
        held->size = size;
        TRY(LIST_PUSH(positions->unread, (unread_record){self, held}));
    }
    record_place *place = &held->place;
    TRY(iterator_state_number(positions, &place->file, source->count - 1));
    TRY(iterator_state_number(positions, &place->offset, ITERATOR_STATE_MAX_COUNT));
    if (place->offset >= RECORD_LOCATED)
        TRY(iterator_state_number(positions, &place->number, ITERATOR_STATE_MAX_COUNT));
    return iterator_state_number(positions, &place->line, ITERATOR_STATE_MAX_COUNT);
}

static int compare_unread(const void *first, const void *second) {
    const unread_record *a = first, *b = second;
    const record_place *x = &((record *)a->record)->place, *y = &((record *)b->record)->place;
    if (a->source != b->source)
        return (uintptr_t)a->source < (uintptr_t)b->source ? -1 : 1;
    if (x->file != y->file)
        return x->file < y->file ? -1 : 1;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

/* `before` is the record that was read last, or NULL. */
static coh_status read_again(const unread_record *wanted, const unread_record *before,
                             record_fetcher *fetcher) {
    record *held = wanted->record;
    if (!before || before->source != wanted->source) {
        record_fetcher_free(fetcher);
        fetcher->source = wanted->source->state;
    }
    coh_span bytes = {0};
    if (before && compare_unread(before, wanted) == 0) { /* a repeat has put it in a buffer twice */
        const record *twin = before->record;
        bytes = (coh_span){twin->bytes, twin->size};
    } else {
        TRY(record_fetch(fetcher, &held->place, &bytes));
    }
    if (bytes.count != held->size)
        return iterator_state_fail();
    const record_input *input = fetcher->current;
    held->is_packed = input && input->stream->is_packed && held->place.offset < RECORD_LOCATED;
    memcpy(held->bytes, bytes.data, bytes.count);
    return COH_OK;
}

coh_status iterator_state_read_records(iterator_state *self) {
    unread_record *all = self->unread.items;
    if (all)
        qsort(all, self->unread.count, sizeof *all, compare_unread);
    record_fetcher fetcher = {0};
    coh_status status = COH_OK;
    for (size_t i = 0; all && status == COH_OK && i < self->unread.count; i++)
        status = read_again(&all[i], i ? &all[i - 1] : NULL, &fetcher);
    record_fetcher_free(&fetcher);
    self->unread.count = 0;
    return status;
}
