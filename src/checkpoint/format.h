/* One checkpoint file: safetensors, with our metadata and a last tensor of checksums.
 * docs/checkpoints.md defines it. Damage of any kind is COH_ERROR_DATA. */
#ifndef COHORT_CHECKPOINT_FORMAT_H
#define COHORT_CHECKPOINT_FORMAT_H

#include "base/file.h"
#include "base/object.h"
#include "formats/safetensors.h"

enum { FORMAT_VERSION = 1, CHECKSUM_BYTES = 4, BLOCK_BYTES = 1 << 20 };

/* One for the header, and one for each block of data. */
static inline uint64_t checksum_count(uint64_t data_bytes) {
    return 1 + (data_bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

/* The JSON objects in the metadata. */
typedef enum section { SECTION_WRITER, SECTION_SETTINGS, SECTION_STATE, SECTIONS } section;

typedef struct header {
    object base;
    json_object *json;
    int64_t version, step;
    json_object *sections[SECTIONS];
    stored_tensors tensors; /* in the order of their data, without the checksums */
    uint64_t data_bytes;
} header;

/* The bytes in front of the data, which the scope owns; NULL on failure. `tensors` need no offsets,
 * but room for one more. */
const char *header_encode(int64_t step, json_object *const *sections, stored_tensor *tensors,
                          size_t count, size_t *size);
/* The scope owns the result. */
header *header_decode(const char *bytes, size_t size);
/* Whether a file that starts with these bytes is, or was to become, a checkpoint. */
enum { HEADER_SIGNATURE_BYTES = 64 };
bool header_recognise(const char *start, size_t size);

typedef struct format_writer {
    file_output *output;
    LIST(uint32_t) checksums;
    size_t filled; /* of the last block */
} format_writer;

coh_status format_writer_open(format_writer *self, const char *path, const char *start,
                              size_t size);
/* The tensors' bytes in order, in pieces of any size. */
coh_status format_write(format_writer *self, const void *data, size_t size);
/* Makes the file appear if `status` is COH_OK, and frees the writer either way. */
coh_status format_writer_close(format_writer *self, coh_status status);

typedef struct format_reader {
    object base;
    file_input *input;
    char *start; /* the bytes in front of the data */
    size_t start_size;
    const header *header;
    uint32_t *checksums;
    char *block;
    uint64_t block_index; /* of what `block` holds */
} format_reader;

/* Checks the header and the file's size. The scope owns the result. */
format_reader *format_reader_open(const char *path);
/* Gives only bytes whose checksum is right. */
coh_status format_read(format_reader *self, uint64_t offset, void *to, size_t size);

#endif
