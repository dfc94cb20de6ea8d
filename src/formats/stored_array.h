/* An array as a file stores it, and its conversion to a tensor. */
#ifndef COHORT_FORMATS_STORED_ARRAY_H
#define COHORT_FORMATS_STORED_ARRAY_H

#include "formats/reader.h"
#include "tensor/tensor.h"

typedef enum number_kind {
    NUMBER_BOOL,
    NUMBER_UNSIGNED,
    NUMBER_SIGNED,
    NUMBER_FLOAT,
    NUMBER_BFLOAT,
} number_kind;

typedef struct number_type {
    number_kind kind;
    int size; /* 1, 2, 4 or 8 bytes; a bool has 1, and a float at least 2 */
} number_type;

typedef struct stored_array {
    number_type type;
    bool big_endian, column_major;
    coh_shape shape;
} stored_array;

#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

uint64_t number_bits(const unsigned char *bytes, int size, bool big_endian);

/* Turns little-endian floats into float32, and other numbers into int64. Gives false if one is too
 * large for that. */
bool numbers_convert(number_type type, const void *from, int64_t count, void *to);

typedef coh_status (*stored_header_reader)(reader *from, stored_array *array);

/* Reads a header and then elements up to the end, and closes the reader, which may be NULL after a
 * failure. Floats become float32, and integers the smallest of uint8, int32 and int64 that holds
 * their type. The scope owns the tensor. */
tensor *stored_array_load(reader *from, stored_header_reader read_header);

#endif
