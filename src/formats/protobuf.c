#include "formats/protobuf.h"

#include "base/memory.h"
#include "formats/varint.h"

#include <string.h>

/* Makes room for `size` more bytes, and for a tag and a length. */
static bool reserve(protobuf *self, size_t size) {
    const size_t needed = self->size + size + (size_t)2 * VARINT_MAX_BYTES;
    if (self->status == COH_OK && needed > self->capacity)
        self->status = memory_reserve(&self->bytes, &self->capacity, needed, 1);
    return self->status == COH_OK;
}

static void append(protobuf *self, const void *data, size_t size) {
    if (size && reserve(self, size)) {
        memcpy(self->bytes + self->size, data, size);
        self->size += size;
    }
}

void protobuf_varint(protobuf *self, uint64_t value) {
    if (reserve(self, 0))
        self->size = varint_write(self->bytes + self->size, value) - self->bytes;
}

void protobuf_integer(protobuf *self, unsigned field, int64_t value) {
    protobuf_varint(self, PROTOBUF_TAG(field, WIRE_VARINT));
    protobuf_varint(self, value);
}

void protobuf_double(protobuf *self, unsigned field, double value) {
    protobuf_varint(self, PROTOBUF_TAG(field, WIRE_FIXED_64));
    append(self, &value, sizeof value);
}

void protobuf_bytes(protobuf *self, unsigned field, const void *data, size_t size) {
    protobuf_varint(self, PROTOBUF_TAG(field, WIRE_DELIMITED));
    protobuf_varint(self, size);
    append(self, data, size);
}

void protobuf_text(protobuf *self, unsigned field, const char *text) {
    protobuf_bytes(self, field, text, strlen(text));
}

void protobuf_wrap(protobuf *self, unsigned field, size_t start) {
    if (!reserve(self, 0))
        return;
    const size_t tag = PROTOBUF_TAG(field, WIRE_DELIMITED), size = self->size - start;
    const size_t header = varint_size(tag) + varint_size(size);
    memmove(self->bytes + start + header, self->bytes + start, size);
    varint_write(varint_write(self->bytes + start, tag), size);
    self->size += header;
}
