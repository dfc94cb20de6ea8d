#include "formats/stored_array.h"

#include "base/error.h"
#include "base/integers.h"
#include "tensor/half.h"

#include <inttypes.h>
#include <string.h>

enum { CHUNK_ELEMENTS = 2048, WIDEST_NUMBER = 8 };

/* Walks a column-major array, and says where each element belongs in row-major order. */
typedef struct transposer {
    int64_t index[COH_MAX_RANK], stride[COH_MAX_RANK];
    int64_t place;
} transposer;

uint64_t number_bits(const unsigned char *bytes, int size, bool big_endian) {
    uint64_t bits = 0;
    for (int i = 0; i < size; i++)
        bits = bits << 8 | bytes[big_endian ? i : size - 1 - i];
    return bits;
}

static coh_dtype converted_type(number_type type) {
    switch (type.kind) {
    case NUMBER_BOOL:
        return COH_BOOL;
    case NUMBER_UNSIGNED:
        return type.size == 1 ? COH_UINT8 : type.size == 2 ? COH_INT32 : COH_INT64;
    case NUMBER_SIGNED:
        return type.size == 8 ? COH_INT64 : COH_INT32;
    default:
        return COH_FLOAT32;
    }
}

static inline float float_value(uint64_t bits, int size) {
    if (size == 2)
        return float16_value((uint16_t)bits);
    if (size == 4)
        return (single){.bits = (uint32_t)bits}.value;
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

/* One load and perhaps a swap, where number_bits would go byte by byte. `bytes` has room for the
 * widest number. */
static inline uint64_t load_bits(const unsigned char *bytes, int size, bool big_endian) {
    uint64_t word = 0;
    memcpy(&word, bytes, sizeof word);
    if (big_endian != HOST_IS_BIG_ENDIAN)
        word = __builtin_bswap64(word);
    const int unused = 64 - 8 * size;
    return big_endian ? word >> unused : word << unused >> unused;
}

/* False for a value that the tensor cannot hold. */
static inline bool store(number_type type, uint64_t bits, coh_dtype dtype, void *data,
                         int64_t place) {
    const uint64_t sign = type.kind == NUMBER_SIGNED ? UINT64_C(1) << (8 * type.size - 1) : 0;
    const int64_t whole = (int64_t)((bits ^ sign) - sign);
    if (dtype == COH_FLOAT32)
        ((float *)data)[place] = float_value(bits, type.size);
    else if (dtype == COH_INT64)
        ((int64_t *)data)[place] = whole;
    else if (dtype == COH_INT32)
        ((int32_t *)data)[place] = (int32_t)whole;
    else
        ((uint8_t *)data)[place] = dtype == COH_BOOL ? bits != 0 : (uint8_t)bits;
    return type.kind != NUMBER_UNSIGNED || bits <= INT64_MAX;
}

bool numbers_convert(number_type type, const void *from, int64_t count, void *to) {
    const coh_dtype dtype = type.kind >= NUMBER_FLOAT ? COH_FLOAT32 : COH_INT64;
    bool fits = true;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = number_bits((const uint8_t *)from + i * type.size, type.size, false);
        fits &= type.kind == NUMBER_BFLOAT
                    ? store((number_type){NUMBER_FLOAT, 4}, bits << 16, dtype, to, i)
                    : store(type, type.kind == NUMBER_BOOL ? bits != 0 : bits, dtype, to, i);
    }
    return fits;
}

static inline int64_t next_place(transposer *walk, const coh_shape *shape) {
    const int64_t place = walk->place;
    for (int axis = 0; axis < shape->rank; axis++) {
        walk->place += walk->stride[axis];
        if (++walk->index[axis] < shape->dims[axis])
            break;
        walk->place -= walk->index[axis] * walk->stride[axis];
        walk->index[axis] = 0;
    }
    return place;
}

static coh_status read_converting(reader *from, stored_array array, const char *what, tensor *to) {
    transposer walk = {0};
    for (int axis = 0; axis < array.shape.rank; axis++)
        walk.stride[axis] = shape_span(&array.shape, axis + 1, array.shape.rank);
    const int size = array.type.size;
    const coh_dtype dtype = to->spec.dtype;
    void *data = to->storage->data;
    unsigned char chunk[CHUNK_ELEMENTS * WIDEST_NUMBER] = {0};
    const int64_t count = shape_count(&array.shape);
    for (int64_t first = 0; first < count; first += CHUNK_ELEMENTS) {
        const int64_t length = min64(CHUNK_ELEMENTS, count - first);
        TRY(reader_exact(from, chunk, length * size, what));
        for (int64_t i = 0; i < length; i++) {
            const uint64_t bits = load_bits(chunk + i * size, size, array.big_endian);
            const int64_t place = array.column_major ? next_place(&walk, &array.shape) : first + i;
            if (!store(array.type, bits, dtype, data, place))
                return coh_fail(COH_ERROR_DATA,
                                "%s: element %" PRId64 " is %" PRIu64 ", too large for int64",
                                from->name, place, bits);
        }
    }
    return COH_OK;
}

static bool needs_converting(const stored_array *array, coh_dtype dtype) {
    const number_type type = array->type;
    return (size_t)type.size != coh_dtype_size(dtype) || dtype == COH_BOOL ||
           (type.size > 1 && type.kind == NUMBER_UNSIGNED) ||
           (type.size > 1 && array->big_endian != HOST_IS_BIG_ENDIAN) ||
           (array->column_major && array->shape.rank > 1);
}

static coh_status check_size(const reader *from, const stored_array *array, const char *what) {
    const error_mark mark = error_mark_now();
    if (shape_check(&array->shape, false) == COH_OK)
        return reader_expect(from, (uint64_t)shape_count(&array->shape) * array->type.size, what);
    error_rewind(mark);
    return coh_fail(COH_ERROR_DATA, "%s: damaged header: no file can hold %s", from->name, what);
}

static tensor *read_elements(reader *from, const stored_array *array) {
    char what[sizeof(shape_text) + 32];
    snprintf(what, sizeof what, "an array of shape %s", describe_shape(&array->shape).text);
    if (check_size(from, array, what) != COH_OK)
        return NULL;
    const error_mark mark = error_mark_now();
    const coh_dtype dtype = converted_type(array->type);
    tensor *result = tensor_new(dtype, &array->shape);
    if (!result) {
        error_add_context(mark, "%s", from->name);
        return NULL;
    }
    const coh_status status =
        needs_converting(array, dtype)
            ? read_converting(from, *array, what, result)
            : reader_exact(from, result->storage->data, result->storage->bytes, what);
    return status == COH_OK && reader_finish(from) == COH_OK ? result : NULL;
}

tensor *stored_array_load(reader *from, stored_header_reader read_header) {
    stored_array array = {0};
    tensor *result =
        from && read_header(from, &array) == COH_OK ? read_elements(from, &array) : NULL;
    reader_close(from);
    return result;
}
