#include "formats/text_reader.h"

#include "base/error.h"
#include "base/file.h"
#include "base/memory.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { RAW_BYTES = 1 << 16, MOST_GROWTH = 4 };

typedef struct text_reader {
    reader base;
    reader *file;
    char *encoding;
    bool converts, is_misencoded;
    iconv_t converter;
    int64_t lines;    /* that have been converted whole */
    size_t raw_size;  /* of the bytes that wait to be converted */
    size_t at, ready; /* in `text` */
    bool has_moved;
    size_t mark_size; /* of a byte order mark in UTF-8 */
    char raw[RAW_BYTES], text[MOST_GROWTH * RAW_BYTES];
} text_reader;

/* NULL unless the text starts with the byte order mark of a wide encoding. */
static const char *wide_encoding(const unsigned char *start, size_t size) {
    if (size < 4)
        return NULL;
    if (memcmp(start, "\xff\xfe\0\0", 4) == 0 || memcmp(start, "\0\0\xfe\xff", 4) == 0)
        return "UTF-32";
    if (memcmp(start, "\xff\xfe", 2) == 0 || memcmp(start, "\xfe\xff", 2) == 0)
        return "UTF-16";
    return NULL;
}

bool text_has_wide_mark(const void *start, size_t size) {
    return wide_encoding(start, size) != NULL;
}

bool text_recognise(const void *start, size_t size) {
    const unsigned char *bytes = start;
    if (wide_encoding(bytes, size))
        return true;
    for (size_t i = 0; i < size; i++)
        if (bytes[i] < ' ' && (!bytes[i] || !strchr("\t\n\r\f\x1a\x1b", bytes[i])))
            return false;
    return size > 0;
}

static coh_status fill(text_reader *self) {
    size_t got = 0;
    TRY(reader_some(self->file, self->raw + self->raw_size, RAW_BYTES - self->raw_size, &got));
    self->raw_size += got;
    return COH_OK;
}

static coh_status convert(text_reader *self) {
    TRY(fill(self));
    const bool is_last = self->raw_size < RAW_BYTES;
    char *from = self->raw, *to = self->text;
    size_t room = sizeof self->text;
    const bool stopped = iconv(self->converter, &from, &self->raw_size, &to, &room) == (size_t)-1;
    const bool is_wrong = stopped && (errno == EILSEQ || (errno == EINVAL && is_last));
    memmove(self->raw, from, self->raw_size);
    self->at = 0;
    self->ready = to - self->text;

    const size_t clean = strnlen(self->text, self->ready);
    for (size_t i = 0; i < clean; i++)
        self->lines += self->text[i] == '\n';
    self->is_misencoded = is_wrong || clean < self->ready;
    if (self->is_misencoded)
        return coh_fail(COH_ERROR_DATA,
                        "%s: line %" PRId64 " is not in the encoding %s; save the file as UTF-8, "
                        "or name its encoding, as in --encoding %s",
                        self->base.name, self->lines + 1, self->encoding,
                        is_wrong ? "windows-1252" : "UTF-16LE");
    return COH_OK;
}

static coh_status read_text(reader *base, void *to, size_t size, size_t *got) {
    text_reader *self = (text_reader *)base;
    if (self->has_moved)
        return reader_some(self->file, to, size, got);
    if (self->at == self->ready) {
        const bool is_first = base->offset == 0 && !self->mark_size;
        TRY(convert(self));
        if (is_first && self->ready >= 3 && memcmp(self->text, "\xef\xbb\xbf", 3) == 0)
            self->at = self->mark_size = 3;
    }
    *got = size < self->ready - self->at ? size : self->ready - self->at;
    memcpy(to, self->text + self->at, *got);
    self->at += *got;
    return COH_OK;
}

static void close_text(reader *base) {
    text_reader *self = (text_reader *)base;
    if (self->converts)
        iconv_close(self->converter);
    memory_free(self->encoding);
    reader_close(self->file);
}

static coh_status start(text_reader *self, const char *encoding) {
    self->file = reader_open(self->base.name);
    if (!self->file)
        return error_pending();
    TRY(fill(self));
    if (!encoding)
        encoding = wide_encoding((unsigned char *)self->raw, self->raw_size);
    self->encoding = memory_copy_text(encoding ? encoding : "UTF-8");
    if (!self->encoding)
        return COH_ERROR_MEMORY;
    self->converter = iconv_open("UTF-8", self->encoding);
    self->converts = (intptr_t)self->converter != -1;
    if (self->converts)
        return COH_OK;
    if (errno == ENOMEM)
        return file_fail(self->base.name, "read it");
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "%s: cannot read the encoding \"%s\"; `iconv --list` shows the known ones",
                    self->base.name, self->encoding);
}

reader *text_reader_open(const char *path, const char *encoding) {
    text_reader *self = reader_new(sizeof *self, memory_copy_text(path), read_text, close_text);
    if (!self)
        return NULL;
    if (start(self, encoding) == COH_OK)
        return &self->base;
    reader_close(&self->base);
    return NULL;
}

bool text_reader_is_misencoded(const reader *base) {
    return ((const text_reader *)base)->is_misencoded;
}

bool text_reader_can_seek(const reader *base) {
    const text_reader *self = (const text_reader *)base;
    return self->file->limit_is_size && strcasecmp(self->encoding, "UTF-8") == 0;
}

coh_status text_reader_seek(reader *base, uint64_t offset) {
    text_reader *self = (text_reader *)base;
    self->has_moved = true;
    base->offset = offset;
    return reader_seek(self->file, offset + self->mark_size);
}
