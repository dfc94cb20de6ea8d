/* Writing protocol buffers. A message within another is written first, and then wrapped. */
#ifndef COHORT_FORMATS_PROTOBUF_H
#define COHORT_FORMATS_PROTOBUF_H

#include <cohort/core.h>

enum { WIRE_VARINT = 0, WIRE_FIXED_64 = 1, WIRE_DELIMITED = 2, WIRE_FIXED_32 = 5 };

#define PROTOBUF_TAG(field, wire_type) ((field) << 3 | (wire_type))

/* Zero is the empty message; free `bytes` with memory_free. After a lack of memory, `status` says
 * so and further calls do nothing, so one check at the end is enough. */
typedef struct protobuf {
    uint8_t *bytes;
    size_t size, capacity;
    coh_status status;
} protobuf;

/* Each appends a field. */
void protobuf_integer(protobuf *self, unsigned field, int64_t value);
void protobuf_double(protobuf *self, unsigned field, double value);
void protobuf_bytes(protobuf *self, unsigned field, const void *data, size_t size);
void protobuf_text(protobuf *self, unsigned field, const char *text);

/* Appends an item of a packed list, which is then to be wrapped. */
void protobuf_varint(protobuf *self, uint64_t value);
/* Makes all that follows the first `start` bytes the content of one field. */
void protobuf_wrap(protobuf *self, unsigned field, size_t start);

#endif
