#include "formats/idx.h"

#include "base/error.h"
#include "base/memory.h"
#include "formats/stored_array.h"

enum { MAGIC_SIZE = 4, EXTENT_SIZE = 4 };

static const number_type types[] = {
    [0x08] = {NUMBER_UNSIGNED, 1}, [0x09] = {NUMBER_SIGNED, 1}, [0x0b] = {NUMBER_SIGNED, 2},
    [0x0c] = {NUMBER_SIGNED, 4},   [0x0d] = {NUMBER_FLOAT, 4},  [0x0e] = {NUMBER_FLOAT, 8},
};

bool idx_recognise(const void *start, size_t size) {
    const unsigned char *magic = start;
    return size >= MAGIC_SIZE && !magic[0] && !magic[1] && magic[2] < COUNT_OF(types) &&
           types[magic[2]].size;
}

static coh_status read_header(reader *from, stored_array *array) {
    unsigned char magic[MAGIC_SIZE];
    TRY(reader_exact(from, magic, sizeof magic, "the IDX header"));
    if (!idx_recognise(magic, sizeof magic))
        return coh_fail(COH_ERROR_DATA,
                        "%s: not an IDX file: it starts with the bytes %02x %02x %02x %02x",
                        from->name, magic[0], magic[1], magic[2], magic[3]);
    const int rank = magic[3];
    if (rank > COH_MAX_RANK)
        return coh_fail(COH_ERROR_DATA, "%s: byte 3 gives the array %d axes, but the limit is %d",
                        from->name, rank, COH_MAX_RANK);
    *array = (stored_array){.type = types[magic[2]], .big_endian = true, .shape.rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        unsigned char extent[EXTENT_SIZE];
        TRY(reader_exact(from, extent, sizeof extent, "the IDX header"));
        array->shape.dims[axis] = (int64_t)number_bits(extent, EXTENT_SIZE, true);
    }
    return COH_OK;
}

tensor *idx_load(const char *path) {
    return stored_array_load(reader_open(path), read_header);
}
