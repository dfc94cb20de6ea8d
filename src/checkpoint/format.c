/* A checkpoint's bytes on their way to and from the file, with their checksums. */
#include "checkpoint/format.h"

#include "base/error.h"
#include "base/integers.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <string.h>

coh_status format_writer_open(format_writer *self, const char *path, const char *start,
                              size_t size) {
    *self = (format_writer){.output = file_output_open(path), .filled = BLOCK_BYTES};
    if (!self->output)
        return error_pending();
    TRY(LIST_PUSH(self->checksums, crc32_gzip_refl(0, (const void *)start, size)));
    return file_output_write(self->output, start, size);
}

coh_status format_write(format_writer *self, const void *data, size_t size) {
    for (const char *at = data; size;) {
        if (self->filled == BLOCK_BYTES) {
            TRY(LIST_PUSH(self->checksums, 0));
            self->filled = 0;
        }
        const size_t piece = (size_t)min64((int64_t)size, BLOCK_BYTES - (int64_t)self->filled);
        uint32_t *sum = &self->checksums.items[self->checksums.count - 1];
        *sum = crc32_gzip_refl(*sum, (const void *)at, piece);
        TRY(file_output_write_once(self->output, at, piece));
        self->filled += piece;
        at += piece;
        size -= piece;
    }
    return COH_OK;
}

coh_status format_writer_close(format_writer *self, coh_status status) {
    if (status == COH_OK)
        status = file_output_write(self->output, self->checksums.items,
                                   self->checksums.count * CHECKSUM_BYTES);
    if (status == COH_OK)
        status = file_output_commit(self->output);
    else
        file_output_abandon(self->output);
    memory_free(self->checksums.items);
    *self = (format_writer){0};
    return status;
}

static void destroy_reader(void *released) {
    format_reader *self = released;
    file_input_close(self->input);
    memory_free(self->start);
    memory_free(self->checksums);
    memory_free(self->block);
}

static coh_status read_exactly(format_reader *self, uint64_t offset, void *to, size_t size) {
    size_t read = 0;
    TRY(file_input_read_at(self->input, offset, to, size, &read));
    return read == size
               ? COH_OK
               : coh_fail(COH_ERROR_DATA, "it ends early, at byte %" PRIu64, offset + read);
}

static coh_status read_start(format_reader *self) {
    uint64_t length = 0;
    TRY(read_exactly(self, 0, &length, SAFETENSORS_LENGTH_BYTES));
    if (length > SAFETENSORS_MAX_HEADER ||
        length + SAFETENSORS_LENGTH_BYTES > file_input_size(self->input))
        return coh_fail(COH_ERROR_DATA, "it does not start with a whole header");
    self->start_size = SAFETENSORS_LENGTH_BYTES + length;
    self->start = memory_new(self->start_size, 1);
    if (!self->start)
        return COH_ERROR_MEMORY;
    memcpy(self->start, &length, SAFETENSORS_LENGTH_BYTES);
    TRY(read_exactly(self, SAFETENSORS_LENGTH_BYTES, self->start + SAFETENSORS_LENGTH_BYTES,
                     length));
    self->header = header_decode(self->start, self->start_size);
    return self->header ? COH_OK : error_pending();
}

static coh_status read_checksums(format_reader *self) {
    const uint64_t offset = self->start_size + self->header->data_bytes;
    const uint64_t bytes = checksum_count(self->header->data_bytes) * CHECKSUM_BYTES;
    if (offset + bytes != file_input_size(self->input))
        return coh_fail(COH_ERROR_DATA, "it has %" PRIu64 " bytes, but should have %" PRIu64,
                        file_input_size(self->input), offset + bytes);
    self->checksums = memory_new(bytes, 1);
    if (!self->checksums)
        return COH_ERROR_MEMORY;
    TRY(read_exactly(self, offset, self->checksums, bytes));
    if (self->checksums[0] != crc32_gzip_refl(0, (const void *)self->start, self->start_size))
        return coh_fail(COH_ERROR_DATA, "the checksum of its header is wrong");
    if (self->header->version != FORMAT_VERSION)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "it has format version %" PRId64 ", and cohort %s reads only version %d",
                        self->header->version, coh_version(), FORMAT_VERSION);
    return COH_OK;
}

format_reader *format_reader_open(const char *path) {
    format_reader *self = scope_adopt(object_new(sizeof *self, destroy_reader));
    if (!self)
        return NULL;
    self->block_index = UINT64_MAX;
    self->input = file_input_open(path);
    return self->input && read_start(self) == COH_OK && read_checksums(self) == COH_OK ? self
                                                                                       : NULL;
}

static coh_status read_block(format_reader *self, uint64_t index, void *to, size_t size) {
    const uint64_t offset = self->start_size + index * BLOCK_BYTES;
    TRY(read_exactly(self, offset, to, size));
    if (crc32_gzip_refl(0, to, size) == self->checksums[1 + index])
        return COH_OK;
    return coh_fail(COH_ERROR_DATA, "the checksum of bytes %" PRIu64 " to %" PRIu64 " is wrong",
                    offset, offset + size - 1);
}

static coh_status hold_block(format_reader *self, uint64_t index, size_t size) {
    if (self->block_index == index)
        return COH_OK;
    if (!self->block && !(self->block = memory_new(BLOCK_BYTES, 1)))
        return COH_ERROR_MEMORY;
    self->block_index = UINT64_MAX;
    TRY(read_block(self, index, self->block, size));
    self->block_index = index;
    return COH_OK;
}

coh_status format_read(format_reader *self, uint64_t offset, void *to, size_t size) {
    for (char *at = to; size;) {
        const uint64_t index = offset / BLOCK_BYTES, skipped = offset % BLOCK_BYTES;
        const size_t whole =
            (size_t)min64(BLOCK_BYTES, (int64_t)(self->header->data_bytes - index * BLOCK_BYTES));
        const size_t piece = (size_t)min64((int64_t)size, (int64_t)(whole - skipped));
        if (piece == whole) {
            TRY(read_block(self, index, at, whole));
        } else {
            TRY(hold_block(self, index, whole));
            memcpy(at, self->block + skipped, piece);
        }
        offset += piece;
        at += piece;
        size -= piece;
    }
    return COH_OK;
}
