/* A window that moves over a file's bytes, after decompression, for readers of records. */
#ifndef COHORT_FORMATS_BYTE_STREAM_H
#define COHORT_FORMATS_BYTE_STREAM_H

#include <cohort/records.h>

struct reader;

typedef struct byte_stream {
    struct reader *source;
    const char *path;
    const uint8_t *data; /* the bytes at hand, */
    size_t size;         /* how many, */
    uint64_t offset;     /* and where the first of them is */
    bool is_packed;
} byte_stream;

/* With COH_COMPRESSION_AUTO, a file that starts with a valid TFRecord header is plain. */
byte_stream *byte_stream_open(const char *path, coh_compression compression);
/* Over what a reader gives, which counts as packed. Takes over `source`, which may be NULL. */
byte_stream *byte_stream_over(struct reader *source);
/* Takes over a new stream. If that is marked as UTF-16 or UTF-32, gives one of UTF-8 in its place.
 */
byte_stream *byte_stream_narrow(byte_stream *self);
/* Accepts NULL. */
void byte_stream_close(byte_stream *self);

/* Brings at least `wanted` bytes to hand, or all that are left. This may move `data`. Memory grows
 * with the bytes that are really there, not with `wanted`. */
coh_status byte_stream_fill(byte_stream *self, size_t wanted);

/* Passes over bytes at hand. They stay where they are until the next fill or seek. */
static inline void byte_stream_advance(byte_stream *self, size_t count) {
    self->data += count;
    self->size -= count;
    self->offset += count;
}

/* Goes forward, and fails if the file ends first. Packed bytes are unpacked on the way. */
coh_status byte_stream_seek(byte_stream *self, uint64_t offset);

/* " of the unpacked data" or "", to follow an offset in a message. */
static inline const char *byte_stream_note(const byte_stream *self) {
    return self->is_packed ? " of the unpacked data" : "";
}

#endif
