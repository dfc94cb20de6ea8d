#include "formats/byte_stream.h"

#include "base/error.h"
#include "base/file.h"
#include "formats/reader.h"
#include "formats/text_reader.h"
#include "formats/tfrecord.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

/* A piece stays in the cache between the read and its use. Reads after a seek start small and
 * double, since a restored iterator wants single records from all over a file. */
enum { PIECE = 1 << 17, FIRST_PIECE = 1 << 12, REMOTE_GAP = 1 << 22 };

typedef struct stream {
    byte_stream public;
    uint8_t *window;
    size_t capacity, piece;
    bool has_ended;
} stream;

static coh_status read_piece(stream *self) {
    byte_stream *at = &self->public;
    if (at->data != self->window)
        at->data = memmove(self->window, at->data, at->size);
    const size_t end = at->size;
    TRY(memory_reserve(&self->window, &self->capacity, end + self->piece, 1));
    at->data = self->window;
    size_t got = 0;
    TRY(at->source->read(at->source, self->window + end, self->piece, &got));
    at->size += got;
    self->has_ended = !got;
    self->piece *= self->piece < PIECE ? 2 : 1;
    return COH_OK;
}

coh_status byte_stream_fill(byte_stream *self, size_t wanted) {
    while (self->size < wanted && !((stream *)self)->has_ended)
        TRY(read_piece((stream *)self));
    return COH_OK;
}

/* Drops the bytes at hand, after the source has been moved to what is `offset` in this stream. */
static void restart(byte_stream *self, uint64_t offset) {
    self->offset = offset;
    self->size = 0;
    ((stream *)self)->piece = FIRST_PIECE;
    ((stream *)self)->has_ended = false;
}

coh_status byte_stream_seek(byte_stream *self, uint64_t offset) {
    stream *whole = (stream *)self;
    if (offset < self->offset)
        return coh_fail(COH_ERROR_DATA, "%s: no record starts at byte %" PRIu64, self->path,
                        offset);
    /* A new request costs more than reading on for a while. */
    const uint64_t near = self->size + (file_is_remote(self->path) ? REMOTE_GAP : 0);
    if (!self->is_packed && offset <= self->source->limit && offset - self->offset > near) {
        TRY(reader_seek(self->source, offset));
        restart(self, offset);
    }
    while (offset - self->offset > self->size && !whole->has_ended) {
        byte_stream_advance(self, self->size);
        TRY(byte_stream_fill(self, 1));
    }
    if (offset - self->offset > self->size)
        return coh_fail(COH_ERROR_DATA, "%s: cut short at byte %" PRIu64 "%s, before byte %" PRIu64,
                        self->path, self->offset + self->size, byte_stream_note(self), offset);
    byte_stream_advance(self, offset - self->offset);
    return COH_OK;
}

/* zlib's header is two bytes that a text may start with too, so what follows must make sense. */
static coh_status recognise_zlib(const uint8_t *start, size_t size, coh_compression *found) {
    uint8_t header[TFRECORD_HEADER];
    z_stream trial = {.next_in = (Bytef *)start,
                      .avail_in = (uInt)size,
                      .next_out = header,
                      .avail_out = sizeof header};
    const int result = inflateInit(&trial) == Z_OK ? inflate(&trial, Z_NO_FLUSH) : Z_MEM_ERROR;
    inflateEnd(&trial);
    if (result == Z_MEM_ERROR)
        return coh_fail(COH_ERROR_MEMORY, "out of memory while unpacking");
    if (result == Z_STREAM_END || tfrecord_starts(header, sizeof header - trial.avail_out))
        *found = COH_COMPRESSION_ZLIB;
    return COH_OK;
}

static coh_status recognise(const uint8_t *start, size_t size, coh_compression *found) {
    *found = COH_COMPRESSION_NONE;
    if (size < 2 || tfrecord_starts(start, size))
        return COH_OK;
    if (size >= 3 && memcmp(start, "\x1F\x8B\x08", 3) == 0)
        *found = COH_COMPRESSION_GZIP;
    return (start[0] & 0xF) == Z_DEFLATED ? recognise_zlib(start, size, found) : COH_OK;
}

byte_stream *byte_stream_over(reader *source) {
    stream *self = source ? memory_new(1, sizeof *self) : NULL;
    if (!self || memory_reserve(&self->window, &self->capacity, FIRST_PIECE, 1) != COH_OK) {
        memory_free(self);
        reader_close(source);
        return NULL;
    }
    self->public = (byte_stream){source, source->name, self->window, .is_packed = true};
    self->piece = FIRST_PIECE;
    return &self->public;
}

static coh_status start(byte_stream *self, coh_compression compression) {
    if ((unsigned)compression > COH_COMPRESSION_ZLIB)
        return coh_fail(COH_ERROR_ARGUMENT, "%d is not a kind of compression", (int)compression);
    if (compression == COH_COMPRESSION_AUTO) {
        TRY(byte_stream_fill(self, 1));
        TRY(recognise(self->data, self->size, &compression));
    }
    self->is_packed = compression != COH_COMPRESSION_NONE;
    if (!self->is_packed)
        return COH_OK;
    TRY(reader_seek(self->source, 0));
    restart(self, 0);
    self->source = reader_unpacking(self->source, compression);
    self->path = self->source ? self->source->name : NULL;
    return self->source ? COH_OK : COH_ERROR_MEMORY;
}

byte_stream *byte_stream_open(const char *path, coh_compression compression) {
    byte_stream *self = byte_stream_over(reader_open_plain(path));
    if (!self || start(self, compression) == COH_OK)
        return self;
    byte_stream_close(self);
    return NULL;
}

byte_stream *byte_stream_narrow(byte_stream *self) {
    const coh_status status = byte_stream_fill(self, 4);
    if (status == COH_OK && !text_has_wide_mark(self->data, self->size))
        return self;
    byte_stream *narrow =
        status == COH_OK ? byte_stream_over(text_reader_open(self->path, NULL)) : NULL;
    byte_stream_close(self);
    return narrow;
}

void byte_stream_close(byte_stream *self) {
    if (!self)
        return;
    reader_close(self->source);
    memory_free(((stream *)self)->window);
    memory_free(self);
}
