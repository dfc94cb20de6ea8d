/* Saving and restoring an iterator. The bytes are a version, how the data is shared out, a block
 * for each part of every worker, and a checksum. */
#include "data/iterator.h"
#include "data/iterator_state.h"
#include "formats/tfrecord.h"

#define FORMAT "version 1 of the format"

static coh_status keep_element(iterator_state *positions, const coh_iterator *self,
                               drawn_element *drawn) {
    TRY(iterator_state_number(positions, &drawn->skipped, ITERATOR_STATE_MAX_COUNT));
    TRY(iterator_state_rows(positions, self->dataset, &drawn->rows));
    return drawn->rows.count ? COH_OK : iterator_state_fail();
}

/* The elements that were drawn ahead follow the cursors, last first. */
static coh_status keep_part(iterator_state *positions, coh_iterator *self) {
    const int64_t ahead = self->ahead ? prefetcher_fill(self->ahead) : 0;
    if (self->broken.status != COH_END)
        TRY(failure_raise(&self->broken));
    positions->saved_buffer = &self->saved_buffer;
    TRY(iterator_state_order(positions, self->dataset));
    int64_t skipped = iterator_skipped_in_turn(self), peeked_draws = 0;
    TRY(iterator_state_number(positions, self->peeked_draws.count ? &skipped : &self->skipped,
                              ITERATOR_STATE_MAX_COUNT));
    for (size_t i = 0; i < self->peeked_draws.count; i++)
        peeked_draws += self->peeked_draws.items[i].drawn.rows.count > 0;
    TRY(iterator_state_number(positions, &self->damage.rows, ITERATOR_STATE_MAX_COUNT));
    TRY(cursor_keep(self->cursor, positions));
    int64_t count = (int64_t)self->restored.count + ahead + peeked_draws;
    TRY(iterator_state_number(positions, &count, ITERATOR_STATE_MAX_COUNT));
    for (int64_t i = 0; i < count - ahead - peeked_draws; i++) {
        if (positions->restores)
            TRY(LIST_PUSH(self->restored, (drawn_element){0}));
        TRY(keep_element(positions, self, &self->restored.items[i]));
    }
    for (int64_t i = ahead; i-- > 0;)
        TRY(keep_element(positions, self, prefetcher_waiting(self->ahead, i)));
    for (size_t i = self->peeked_draws.count; i-- > 0;)
        if (self->peeked_draws.items[i].drawn.rows.count)
            TRY(keep_element(positions, self, &self->peeked_draws.items[i].drawn));
    return COH_OK;
}

static coh_status keep_header(iterator_state *positions, const coh_dataset *dataset) {
    char sharing[100] = "one series of batches";
    if (dataset->stage->gather)
        snprintf(sharing, sizeof sharing, "%d %s", dataset->all_parts, dataset->stage->name);
    TRY(iterator_state_fact(positions, FORMAT));
    return iterator_state_fact(positions, sharing);
}

static coh_status save_part(iterator_state *all, coh_iterator *part) {
    iterator_state own = {0};
    coh_status status = keep_part(&own, part);
    if (status == COH_OK)
        status = iterator_state_block(all, &(const void *){own.bytes.items}, &own.bytes.count);
    iterator_state_free(&own);
    return status;
}

static coh_status save(coh_iterator *self, iterator_state *parts, iterator_state *whole) {
    const coh_dataset *dataset = self->dataset;
    for (int i = 0; i < (self->parts ? dataset->part_count : 1); i++)
        TRY(save_part(parts, self->parts ? self->parts[i] : self));
    if (dataset->stage->gather)
        TRY(dataset->stage->gather(dataset, parts));
    TRY(keep_header(whole, dataset));
    TRY(bytes_append(&whole->bytes, parts->bytes.items, parts->bytes.count));
    const uint32_t checksum = masked_crc(whole->bytes.items, whole->bytes.count);
    return bytes_append(&whole->bytes, &checksum, sizeof checksum);
}

coh_tensor coh_iterator_save(coh_iterator *iterator) {
    if (!check_given(iterator, "an iterator"))
        return INVALID_TENSOR;
    iterator_state parts = {0}, whole = {0};
    coh_tensor saved = INVALID_TENSOR;
    if (save(iterator, &parts, &whole) == COH_OK)
        saved =
            coh_tensor_from(COH_UINT8, COH_SHAPE((int64_t)whole.bytes.count), whole.bytes.items);
    iterator_state_free(&parts);
    iterator_state_free(&whole);
    iterator_all_reduce_status(iterator, saved.id ? COH_OK : error_pending());
    return saved;
}

static coh_status restore_part(coh_iterator *part, const void *bytes, size_t size) {
    iterator_state own = iterator_state_over(bytes, size);
    part->saved_buffer = 0;
    coh_status status = keep_part(&own, part);
    if (status == COH_OK)
        status = own.at == own.end ? iterator_state_read_records(&own) : iterator_state_fail();
    iterator_state_free(&own);
    part->told_of = part->damage.rows;
    if (status != COH_OK)
        part->saved_buffer = 0;
    return status;
}

static coh_status restore(coh_iterator *self, coh_tensor position) {
    const uint8_t *bytes = coh_data(position);
    if (!bytes)
        return error_pending();
    const int64_t size = coh_size(position) - (int64_t)sizeof(uint32_t);
    if (coh_dtype_of(position) != COH_UINT8 || size < 0 || !masked_crc_follows(bytes, size))
        return iterator_state_fail();
    const coh_dataset *dataset = self->dataset;
    iterator_state whole = iterator_state_over(bytes, size);
    TRY(keep_header(&whole, dataset));
    for (int i = -dataset->first_part; i < (self->parts ? dataset->part_count : 1); i++) {
        const void *block = NULL;
        size_t block_size = 0;
        TRY(iterator_state_block(&whole, &block, &block_size));
        if (i >= 0)
            TRY(restore_part(self->parts ? self->parts[i] : self, block, block_size));
    }
    return COH_OK;
}

coh_status coh_iterator_restore(coh_iterator *iterator, coh_tensor position) {
    TRY(coh_iterator_restart(iterator, 0));
    const error_mark mark = error_mark_now();
    const coh_status status = restore(iterator, position);
    if (status != COH_OK) {
        if (status != COH_ERROR_MEMORY)
            error_add_context(mark, "%s", coh_dataset_description(iterator->dataset));
        iterator_start(iterator, 0);
    }
    return iterator_all_reduce_status(iterator, status);
}
