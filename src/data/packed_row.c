#include "data/packed_row.h"

#include "base/error.h"
#include "formats/varint.h"
#include "tensor/spans.h"

#include <string.h>

static coh_dtype items_of(coh_dtype dtype) {
    return dtype == COH_STRING ? COH_UINT8 : coh_item_dtype(dtype);
}

static coh_status pack(byte_list *bytes, coh_dtype dtype, const void *values, int64_t count) {
    if (!dtype_is_span(dtype))
        return bytes_append(bytes, values, count * coh_dtype_size(dtype));
    for (const coh_span *span = values; count-- > 0; span++) {
        uint8_t length[VARINT_MAX_BYTES];
        TRY(bytes_append(bytes, length, varint_write(length, span->count) - length));
        TRY(pack(bytes, items_of(dtype), span->data, span->count));
    }
    return COH_OK;
}

coh_status row_pack(byte_list *bytes, const schema *columns, const coh_tensor *batch, int64_t row) {
    bytes->count = 0;
    for (int i = 0; i < columns->count; i++) {
        const column *from = &columns->columns[i];
        const char *values = coh_data(batch[i]);
        if (!values)
            return error_pending();
        TRY(pack(bytes, from->row.dtype, values + row * column_row_bytes(from),
                 shape_count(&from->row.shape)));
    }
    return COH_OK;
}

typedef struct unpacker {
    const uint8_t *at, *end;
    tensor *owner;
} unpacker;

static coh_status fail_short(void) {
    return coh_fail(COH_ERROR_DATA, "a cached row is shorter than its columns");
}

static coh_status unpack(unpacker *self, coh_dtype dtype, void *values, int64_t count) {
    if (!dtype_is_span(dtype)) {
        const size_t size = count * coh_dtype_size(dtype);
        if (size > (size_t)(self->end - self->at))
            return fail_short();
        memcpy(values, self->at, size);
        self->at += size;
        return COH_OK;
    }
    for (coh_span *span = values; count-- > 0; span++) {
        uint64_t length = 0;
        if (!varint_read(&self->at, self->end, &length) || length > (size_t)(self->end - self->at))
            return fail_short();
        void *items = spans_allocate(self->owner, length * span_item_size(dtype));
        TRY(items ? unpack(self, items_of(dtype), items, (int64_t)length) : COH_ERROR_MEMORY);
        *span = (coh_span){items, (int64_t)length};
    }
    return COH_OK;
}

coh_status row_unpack(coh_span bytes, const schema *columns, const coh_tensor *batch, int64_t row) {
    unpacker from = {bytes.data, (const uint8_t *)bytes.data + bytes.count, NULL};
    for (int i = 0; i < columns->count; i++) {
        const column *to = &columns->columns[i];
        from.owner = tensor_get(batch[i]);
        TRY(unpack(&from, to->row.dtype,
                   (char *)from.owner->storage->data + row * column_row_bytes(to),
                   shape_count(&to->row.shape)));
    }
    return COH_OK;
}
