#include "formats/reader.h"

#include "base/error.h"
#include "base/file.h"

#include <inttypes.h>
#include <isa-l/igzip_lib.h>
#include <string.h>

enum { MAX_PIECE = 1 << 30, FIRST_PACKED_PIECE = 1 << 12, PACKED_BUFFER = 1 << 17 };

typedef struct file_reader {
    reader base;
    file_input *file;
} file_reader;

typedef struct memory_reader {
    reader base;
    const char *bytes;
} memory_reader;

typedef struct gzip_reader {
    reader base;
    reader *packed;
    struct inflate_state state;
    int wrapper;
    bool inside_member;
    const char *damage; /* reported once the bytes before it have been given */
    uint8_t buffer[PACKED_BUFFER];
} gzip_reader;

void *reader_new(size_t size, char *name, coh_status (*read)(reader *, void *, size_t, size_t *),
                 void (*close)(reader *)) {
    reader *self = name ? memory_new(1, size) : NULL;
    if (self)
        *self = (reader){.read = read, .close = close, .name = name};
    else
        memory_free(name);
    return self;
}

static coh_status read_file(reader *base, void *to, size_t size, size_t *got) {
    return file_input_read(((file_reader *)base)->file, to, size, got);
}

static void close_file(reader *base) {
    file_input_close(((file_reader *)base)->file);
}

reader *reader_open_plain(const char *path) {
    file_input *file = file_input_open(path);
    file_reader *self =
        file ? reader_new(sizeof *self, memory_copy_text(path), read_file, close_file) : NULL;
    if (!self) {
        file_input_close(file);
        return NULL;
    }
    self->file = file;
    self->base.limit = file_input_size(file);
    self->base.limit_is_size = true;
    return &self->base;
}

coh_status reader_seek(reader *self, uint64_t offset) {
    if (self->read != read_file)
        return coh_fail(COH_ERROR_UNSUPPORTED, "%s: can only be read in order", self->name);
    file_input_seek(((file_reader *)self)->file, offset);
    self->offset = offset;
    return COH_OK;
}

static coh_status read_memory(reader *base, void *to, size_t size, size_t *got) {
    *got = size < base->limit - base->offset ? size : base->limit - base->offset;
    memcpy(to, ((memory_reader *)base)->bytes + base->offset, *got);
    return COH_OK;
}

reader *reader_over(const char *name, const void *bytes, size_t size) {
    memory_reader *self = reader_new(sizeof *self, memory_copy_text(name), read_memory, NULL);
    if (!self)
        return NULL;
    self->bytes = bytes;
    self->base.limit = size;
    return &self->base;
}

static const char *explain(int result) {
    switch (result) {
    case ISAL_INCORRECT_CHECKSUM:
        return "its checksum is wrong";
    case ISAL_INVALID_WRAPPER:
    case ISAL_UNSUPPORTED_METHOD:
    case ISAL_NEED_DICT:
        return "its header is not valid";
    default:
        return "it cannot be unpacked";
    }
}

/* ISA-L stops after each member, and takes a cut for a pause in the input. */
static coh_status read_gzip(reader *base, void *to, size_t size, size_t *got) {
    gzip_reader *self = (gzip_reader *)base;
    struct inflate_state *state = &self->state;
    for (*got = 0; !*got && !self->damage;) {
        if (!state->avail_in) {
            /* Files are often opened just to recognise them. */
            const size_t wanted = self->packed->offset ? PACKED_BUFFER : FIRST_PACKED_PIECE;
            size_t filled = 0;
            TRY(reader_some(self->packed, self->buffer, wanted, &filled));
            state->next_in = self->buffer;
            state->avail_in = (uint32_t)filled;
        }
        const bool input_has_ended = !state->avail_in;
        if (input_has_ended && !self->inside_member)
            return COH_OK;
        if (!self->inside_member) {
            isal_inflate_reset(state);
            state->crc_flag = self->wrapper;
        }
        state->next_out = to;
        state->avail_out = (uint32_t)size;
        const int result = isal_inflate(state);
        *got = size - state->avail_out;
        self->inside_member = state->block_state != ISAL_BLOCK_FINISH;
        if (result != ISAL_DECOMP_OK)
            self->damage = explain(result);
        else if (input_has_ended && !*got && self->inside_member)
            self->damage = "the file is cut short";
    }
    if (*got)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA, "%s: damaged %s data at byte %" PRIu64 ": %s", base->name,
                    self->wrapper == ISAL_GZIP ? "gzip" : "zlib",
                    self->packed->offset - state->avail_in, self->damage);
}

static void close_gzip(reader *base) {
    reader_close(((gzip_reader *)base)->packed);
}

reader *reader_unpacking(reader *packed, coh_compression compression) {
    gzip_reader *self =
        packed ? reader_new(sizeof *self, memory_copy_text(packed->name), read_gzip, close_gzip)
               : NULL;
    if (!self) {
        reader_close(packed);
        return NULL;
    }
    self->base.limit = packed->limit * DEFLATE_MAX_RATIO;
    self->packed = packed;
    self->wrapper = compression == COH_COMPRESSION_GZIP ? ISAL_GZIP : ISAL_ZLIB;
    isal_inflate_init(&self->state);
    return &self->base;
}

reader *reader_open(const char *path) {
    reader *file = reader_open_plain(path);
    uint8_t magic[2] = {0};
    size_t got = 0;
    if (file && reader_some(file, magic, sizeof magic, &got) == COH_OK &&
        reader_seek(file, 0) == COH_OK)
        return magic[0] == 0x1f && magic[1] == 0x8b ? reader_unpacking(file, COH_COMPRESSION_GZIP)
                                                    : file;
    reader_close(file);
    return NULL;
}

void reader_close(reader *self) {
    if (!self)
        return;
    if (self->close)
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
