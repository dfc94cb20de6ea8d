#include "data/iterator_state.h"

#include "data/cursor.h"
#include "formats/varint.h"

#include <string.h>

iterator_state iterator_state_over(const void *bytes, size_t size) {
    return (iterator_state){.restores = true, .at = bytes, .end = (const uint8_t *)bytes + size};
}

void iterator_state_free(iterator_state *self) {
    for (size_t i = 0; i < self->shared.count; i++)
        coh_object_release(self->shared.items[i]);
    memory_free(self->bytes.items);
    memory_free(self->shared.items);
    memory_free(self->unread.items);
    *self = (iterator_state){0};
}

coh_status iterator_state_fail(void) {
    return coh_fail(COH_ERROR_DATA, "the saved position is damaged, or is of other data");
}

coh_status iterator_state_bits(iterator_state *self, uint64_t *value) {
    if (self->restores)
        return varint_read(&self->at, self->end, value) ? COH_OK : iterator_state_fail();
    uint8_t bytes[VARINT_MAX_BYTES];
    return bytes_append(&self->bytes, bytes, varint_write(bytes, *value) - bytes);
}

coh_status iterator_state_number(iterator_state *self, int64_t *value, int64_t most) {
    uint64_t bits = *value;
    TRY(iterator_state_bits(self, &bits));
    if (!self->restores)
        return COH_OK;
    if (most < 0 || bits > (uint64_t)most)
        return iterator_state_fail();
    *value = (int64_t)bits;
    return COH_OK;
}

coh_status iterator_state_block(iterator_state *self, const void **bytes, size_t *size) {
    uint64_t length = *size;
    TRY(iterator_state_bits(self, &length));
    if (!self->restores)
        return bytes_append(&self->bytes, *bytes, length);
    if (length > (uint64_t)(self->end - self->at))
        return iterator_state_fail();
    *bytes = self->at;
    *size = length;
    self->at += length;
    return COH_OK;
}

coh_status iterator_state_fact(iterator_state *self, const char *text) {
    const void *saved = text;
    size_t size = strlen(text);
    TRY(iterator_state_block(self, &saved, &size));
    if (size == strlen(text) && memcmp(saved, text, size) == 0)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA, "the position was saved with %.*s, but now there is %s",
                    (int)(size < 500 ? size : 500), (const char *)saved, text);
}

/* The source comes first, since a change in it is the likeliest, and shows in later stages too. */
static coh_status keep_stages(iterator_state *self, const coh_dataset *dataset, bool order_only) {
    if (dataset->input)
        TRY(keep_stages(self, dataset->input, order_only));
    const column_text facts = describe_stage(dataset);
    if (dataset->stage->keep_facts)
        TRY(dataset->stage->keep_facts(dataset, self));
    else if (*facts.text && (!order_only || dataset->stage->draw))
        TRY(iterator_state_fact(self, facts.text));
    for (int i = 0; i < dataset->part_count; i++)
        TRY((order_only ? iterator_state_order : iterator_state_dataset)(self, dataset->parts[i]));
    return COH_OK;
}

static const char NO_MORE[] = "no further transformation";

coh_status iterator_state_dataset(iterator_state *self, const coh_dataset *dataset) {
    TRY(keep_stages(self, dataset, false));
    return iterator_state_fact(self, NO_MORE);
}

coh_status iterator_state_order(iterator_state *self, const coh_dataset *dataset) {
    TRY(keep_stages(self, dataset, true));
    return iterator_state_fact(self, NO_MORE);
}

coh_status iterator_state_row(iterator_state *self, const coh_dataset *dataset, row_ref *row) {
    while (!dataset->stage->keep_row)
        dataset = dataset->input;
    TRY(iterator_state_number(self, &row->position, INT64_MAX));
    TRY(iterator_state_bits(self, &row->pass));
    return dataset->stage->keep_row(dataset, self, row);
}

coh_status iterator_state_rows(iterator_state *self, const coh_dataset *dataset, row_list *rows) {
    int64_t count = (int64_t)rows->count;
    TRY(iterator_state_number(self, &count, INT64_MAX));
    for (int64_t i = 0; i < count; i++) {
        if (self->restores)
            TRY(rows_push(rows, (row_ref){0}));
        TRY(iterator_state_row(self, dataset, &rows->items[i]));
    }
    return COH_OK;
}
