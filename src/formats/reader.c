#include "formats/reader.h"

#include "base/error.h"
#include "base/file.h"

#include <inttypes.h>
#include <zlib.h>

enum { MAX_PIECE = 1 << 30, PACKED_BUFFER = 1 << 16, GZIP_ONLY = 16 };

typedef struct file_reader {
    reader base;
    FILE *stream;
    bool inflates, inside_member;
    z_stream gzip;
    unsigned char packed[PACKED_BUFFER];
} file_reader;

void *reader_new(size_t size, char *name, coh_status (*read)(reader *, void *, size_t, size_t *),
                 void (*close)(reader *)) {
    reader *self = name ? memory_new(1, size) : NULL;
    if (self)
        *self = (reader){.read = read, .close = close, .name = name};
    else
        memory_free(name);
    return self;
}

static coh_status read_plain(reader *base, void *to, size_t size, size_t *got) {
    file_reader *self = (file_reader *)base;
    *got = fread(to, 1, size, self->stream);
    return ferror(self->stream) ? file_fail(base->name, "read it") : COH_OK;
}

static coh_status fail_gzip(const file_reader *self, const char *state, const char *cause) {
    return coh_fail(COH_ERROR_DATA, "%s: %s at byte %" PRId64 ": %s", self->base.name, state,
                    (int64_t)ftello(self->stream) - self->gzip.avail_in, cause);
}

/* zlib's gzread is not used, because it can miss a cut in the checksum at the end. */
static coh_status read_gzip(reader *base, void *to, size_t size, size_t *got) {
    file_reader *self = (file_reader *)base;
    z_stream *gzip = &self->gzip;
    gzip->next_out = to;
    gzip->avail_out = (uInt)size;
    while (gzip->avail_out == size) {
        if (!gzip->avail_in) {
            size_t packed = 0;
            TRY(read_plain(base, self->packed, sizeof self->packed, &packed));
            gzip->next_in = self->packed;
            gzip->avail_in = (uInt)packed;
        }
        if (!gzip->avail_in && !self->inside_member)
            break;
        const int result = inflate(gzip, Z_NO_FLUSH);
        self->inside_member = result != Z_STREAM_END;
        if (result == Z_STREAM_END)
            inflateReset(gzip);
        else if (result == Z_BUF_ERROR)
            return fail_gzip(self, "cut short", "the gzip stream is not finished");
        else if (result == Z_MEM_ERROR)
            return coh_fail(COH_ERROR_MEMORY, "%s: out of memory while unpacking", base->name);
        else if (result != Z_OK)
            return fail_gzip(self, "damaged gzip data", gzip->msg ? gzip->msg : zError(result));
    }
    *got = size - gzip->avail_out;
    return COH_OK;
}

static void close_file(reader *base) {
    file_reader *self = (file_reader *)base;
    if (self->inflates)
        inflateEnd(&self->gzip);
    if (self->stream)
        fclose(self->stream);
}

static coh_status start_file(file_reader *self) {
    reader *base = &self->base;
    self->stream = file_open(base->name, &base->limit);
    if (!self->stream)
        return error_pending();
    unsigned char magic[2] = {0};
    size_t got = 0;
    TRY(read_plain(base, magic, sizeof magic, &got));
    if (fseeko(self->stream, 0, SEEK_SET) != 0)
        return file_fail(base->name, "read it");
    base->limit_is_size = magic[0] != 0x1f || magic[1] != 0x8b;
    if (base->limit_is_size)
        return COH_OK;
    if (inflateInit2(&self->gzip, MAX_WBITS + GZIP_ONLY) != Z_OK)
        return coh_fail(COH_ERROR_MEMORY, "%s: out of memory while unpacking", base->name);
    self->inflates = true;
    base->read = read_gzip;
    base->limit *= DEFLATE_MAX_RATIO;
    return COH_OK;
}

reader *reader_open(const char *path) {
    if (file_check_path(path) != COH_OK)
        return NULL;
    file_reader *self = reader_new(sizeof *self, memory_copy_text(path), read_plain, close_file);
    if (!self)
        return NULL;
    if (start_file(self) == COH_OK)
        return &self->base;
    reader_close(&self->base);
    return NULL;
}

void reader_close(reader *self) {
    if (!self)
        return;
    self->close(self);
    memory_free(self->name);
    memory_free(self);
}

coh_status reader_some(reader *self, void *to, size_t size, size_t *got) {
    for (*got = 0; *got < size;) {
        const size_t wanted = size - *got < MAX_PIECE ? size - *got : MAX_PIECE;
        size_t piece = 0;
        TRY(self->read(self, (char *)to + *got, wanted, &piece));
        if (!piece)
            break;
        *got += piece;
        self->offset += piece;
    }
    return COH_OK;
}

static const char *unpacked_note(const reader *self) {
    return self->limit_is_size ? "" : " of the unpacked data";
}

static coh_status fail_cut(const reader *self, uint64_t end, const char *what) {
    return coh_fail(COH_ERROR_DATA, "%s: cut short at byte %" PRIu64 "%s, inside %s", self->name,
                    end, unpacked_note(self), what);
}

coh_status reader_exact(reader *self, void *to, size_t size, const char *what) {
    size_t got = 0;
    TRY(reader_some(self, to, size, &got));
    return got == size ? COH_OK : fail_cut(self, self->offset, what);
}

coh_status reader_expect(const reader *self, uint64_t size, const char *what) {
    if (self->offset <= self->limit && size <= self->limit - self->offset)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA,
                    "%s: cut short or damaged: %s needs %" PRIu64 " bytes from byte %" PRIu64
                    " on, but the file %s %" PRIu64,
                    self->name, what, size, self->offset,
                    self->limit_is_size ? "ends at byte" : "cannot unpack to more than",
                    self->limit);
}

coh_status reader_finish(reader *self) {
    const uint64_t end = self->offset;
    size_t got = 0;
    /* Reading on lets a bad checksum be named, which is the likelier cause of a wrong length. */
    do {
        char rest[4096];
        TRY(reader_some(self, rest, sizeof rest, &got));
    } while (got && self->offset - end < PACKED_BUFFER);
    if (self->offset == end)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA,
                    "%s: damaged: it should end at byte %" PRIu64 "%s, but more follows",
                    self->name, end, unpacked_note(self));
}
