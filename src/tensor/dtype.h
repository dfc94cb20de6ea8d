/* The table of element types. Code asks it about a type, so that a new type is a new row. */
#ifndef COHORT_TENSOR_DTYPE_H
#define COHORT_TENSOR_DTYPE_H

#include <cohort/tensor.h>

enum { DTYPE_COUNT = COH_UINT32 + 1 };

typedef enum dtype_kind { DTYPE_BOOL = 1, DTYPE_SIGNED, DTYPE_UNSIGNED, DTYPE_FLOAT } dtype_kind;

/* Who names a type: for float32 they say "float32", "f4", "F32" and "f32". */
typedef enum dtype_naming {
    NAMED_BY_KERAS,
    NAMED_BY_NUMPY,
    NAMED_BY_SAFETENSORS,
    NAMED_BY_STABLEHLO,
    DTYPE_NAMINGS
} dtype_naming;

typedef struct dtype_info {
    const char *names[DTYPE_NAMINGS]; /* NULL where the type has none */
    size_t size;
    dtype_kind kind;
    double (*load)(const void *data, int64_t index);
    void (*store)(void *data, int64_t index, double value);
    coh_dtype wide; /* set for a type that is only stored: ops compute in this one */
} dtype_info;

/* Strings, lists and numbers that are no type get the row of COH_NO_DTYPE, whose kind is 0. */
const dtype_info *dtype_info_of(coh_dtype dtype);
/* COH_NO_DTYPE, with no error, for NULL or an unknown name. */
coh_dtype dtype_named(dtype_naming naming, const char *name);

static inline bool dtype_is_float(coh_dtype dtype) {
    return dtype_info_of(dtype)->kind == DTYPE_FLOAT;
}

static inline bool dtype_is_integer(coh_dtype dtype) {
    const dtype_kind kind = dtype_info_of(dtype)->kind;
    return kind == DTYPE_SIGNED || kind == DTYPE_UNSIGNED;
}

static inline coh_dtype dtype_widened(coh_dtype dtype) {
    return dtype_info_of(dtype)->wide ? dtype_info_of(dtype)->wide : dtype;
}

/* True for strings and lists, whose elements are coh_span. */
static inline bool dtype_is_span(coh_dtype dtype) {
    return dtype >= COH_STRING && dtype <= COH_RAGGED_STRING;
}

/* Fails unless it is a type that ops compute with. */
coh_status dtype_check(coh_dtype dtype);
/* The ends of an integer type's range, or 0 and 1 for bool. */
int64_t dtype_lowest(coh_dtype dtype);
int64_t dtype_highest(coh_dtype dtype);
/* True if the type can hold the value. A float type may round it. */
bool dtype_holds(coh_dtype dtype, double value);

/* Single elements, for code off the hot path. A stored value must be one that the type holds. */
static inline double element_load(coh_dtype dtype, const void *data, int64_t index) {
    return dtype_info_of(dtype)->load(data, index);
}

static inline void element_store(coh_dtype dtype, void *data, int64_t index, double value) {
    dtype_info_of(dtype)->store(data, index, value);
}

/* False if any element is NaN or infinite. */
bool elements_are_finite(coh_dtype dtype, const void *data, size_t count);

/* The shortest text that reads back as the element. */
typedef struct element_text {
    char text[32];
} element_text;
element_text describe_element(coh_dtype dtype, const void *data, int64_t index);

#endif
