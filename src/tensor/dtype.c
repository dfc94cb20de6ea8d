#include "tensor/dtype.h"

#include "base/text.h"
#include "tensor/half.h"

#include <cohort/ragged.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define DEFINE_ELEMENT(name, type, from_stored, to_stored)              \
    static double load_##name(const void *data, int64_t index) {        \
        return (double)from_stored(((const type *)data)[index]);        \
    }                                                                   \
    static void store_##name(void *data, int64_t index, double value) { \
        ((type *)data)[index] = (type)to_stored(value);                 \
    }
#define AS_IT_IS(value) (value)
#define AS_FLOAT16(value) float16_of((float)(value))
#define AS_BFLOAT16(value) bfloat16_of((float)(value))
#define DEFINE_NATIVE(name, type) DEFINE_ELEMENT(name, type, AS_IT_IS, AS_IT_IS)

DEFINE_ELEMENT(f16, uint16_t, float16_value, AS_FLOAT16)
DEFINE_ELEMENT(bf16, uint16_t, bfloat16_value, AS_BFLOAT16)
DEFINE_NATIVE(f32, float)
DEFINE_NATIVE(f64, double)
DEFINE_NATIVE(i8, int8_t)
DEFINE_NATIVE(i16, int16_t)
DEFINE_NATIVE(i32, int32_t)
DEFINE_NATIVE(i64, int64_t)
DEFINE_NATIVE(u8, uint8_t)
DEFINE_NATIVE(u16, uint16_t)
DEFINE_NATIVE(u32, uint32_t)

#define ACCESS(name) .load = load_##name, .store = store_##name

static const dtype_info types[DTYPE_COUNT] = {
    [COH_NO_DTYPE] = {{"invalid"}, 0, 0, ACCESS(u8)},
    [COH_FLOAT32] = {{"float32", "f4", "F32", "f32"}, 4, DTYPE_FLOAT, ACCESS(f32)},
    [COH_INT32] = {{"int32", "i4", "I32", "i32"}, 4, DTYPE_SIGNED, ACCESS(i32)},
    [COH_INT64] = {{"int64", "i8", "I64", "i64"}, 8, DTYPE_SIGNED, ACCESS(i64)},
    [COH_UINT8] = {{"uint8", "u1", "U8", "ui8"}, 1, DTYPE_UNSIGNED, ACCESS(u8)},
    [COH_BOOL] = {{"bool", "b1", "BOOL", "i1"}, 1, DTYPE_BOOL, ACCESS(u8)},
    [COH_FLOAT64] = {{"float64", "f8", "F64", "f64"}, 8, DTYPE_FLOAT, ACCESS(f64)},
    [COH_FLOAT16] = {{"float16", "f2", "F16", "f16"}, 2, DTYPE_FLOAT, ACCESS(f16), COH_FLOAT32},
    [COH_BFLOAT16] = {{"bfloat16", 0, "BF16", "bf16"}, 2, DTYPE_FLOAT, ACCESS(bf16), COH_FLOAT32},
    [COH_INT8] = {{"int8", "i1", "I8", "i8"}, 1, DTYPE_SIGNED, ACCESS(i8), COH_INT32},
    [COH_INT16] = {{"int16", "i2", "I16", "i16"}, 2, DTYPE_SIGNED, ACCESS(i16), COH_INT32},
    [COH_UINT16] = {{"uint16", "u2", "U16", "ui16"}, 2, DTYPE_UNSIGNED, ACCESS(u16), COH_INT32},
    [COH_UINT32] = {{"uint32", "u4", "U32", "ui32"}, 4, DTYPE_UNSIGNED, ACCESS(u32), COH_INT64},
};

const dtype_info *dtype_info_of(coh_dtype dtype) {
    return &types[(unsigned)dtype < DTYPE_COUNT ? dtype : COH_NO_DTYPE];
}

coh_dtype dtype_named(dtype_naming naming, const char *name) {
    for (int dtype = 0; name && dtype < DTYPE_COUNT; dtype++)
        if (types[dtype].names[naming] && strcmp(types[dtype].names[naming], name) == 0)
            return (coh_dtype)dtype;
    return COH_NO_DTYPE;
}

const char *coh_dtype_name(coh_dtype dtype) {
    static const char *const spans[] = {"string", "ragged float32", "ragged int32", "ragged int64",
                                        "ragged string"};
    return dtype_is_span(dtype) ? spans[dtype - COH_STRING]
                                : dtype_info_of(dtype)->names[NAMED_BY_KERAS];
}

size_t coh_dtype_size(coh_dtype dtype) {
    return dtype_is_span(dtype) ? sizeof(coh_span) : dtype_info_of(dtype)->size;
}

coh_status dtype_check(coh_dtype dtype) {
    if (dtype_is_span(dtype))
        return coh_fail(COH_ERROR_SHAPE, "numbers are needed here, not %s values; %s them first",
                        coh_dtype_name(dtype), dtype == COH_STRING ? "decode" : "pad");
    if (!dtype_info_of(dtype)->kind)
        return coh_fail(COH_ERROR_ARGUMENT, "%d is not an element type", (int)dtype);
    return COH_OK;
}

int64_t dtype_lowest(coh_dtype dtype) {
    return types[dtype].kind == DTYPE_SIGNED ? -dtype_highest(dtype) - 1 : 0;
}

int64_t dtype_highest(coh_dtype dtype) {
    const size_t bits = 8 * types[dtype].size - (types[dtype].kind == DTYPE_SIGNED);
    return dtype == COH_BOOL ? 1 : (int64_t)((UINT64_C(1) << bits) - 1);
}

bool dtype_holds(coh_dtype dtype, double value) {
    return dtype_is_float(dtype) ||
           (dtype_info_of(dtype)->kind && value == floor(value) &&
            value >= (double)dtype_lowest(dtype) && value < (double)dtype_highest(dtype) + 1);
}

bool elements_are_finite(coh_dtype dtype, const void *data, size_t count) {
    int is_finite = true;
    if (dtype == COH_FLOAT32) { /* Whole models pass through here, and this loop vectorizes. */
        for (size_t i = 0; i < count; i++)
            is_finite &= fabsf(((const float *)data)[i]) < INFINITY;
    } else if (dtype_is_float(dtype)) {
        for (size_t i = 0; i < count; i++)
            is_finite &= fabs(element_load(dtype, data, (int64_t)i)) < INFINITY;
    }
    return is_finite;
}

element_text describe_element(coh_dtype dtype, const void *data, int64_t index) {
    element_text result;
    const double value = element_load(dtype, data, index);
    if (dtype == COH_INT64) {
        snprintf(result.text, sizeof result.text, "%" PRId64, ((const int64_t *)data)[index]);
    } else if (dtype == COH_BOOL) {
        snprintf(result.text, sizeof result.text, "%s", value != 0 ? "true" : "false");
    } else if (!dtype_is_float(dtype) || isnan(value)) {
        snprintf(result.text, sizeof result.text, "%.0f", isnan(value) ? NAN : value);
    } else {
        /* %g drops trailing zeros, so six digits also cover the values that need fewer. */
        for (int digits = 6; digits <= 17; digits++) {
            text_print(result.text, sizeof result.text, "%.*g", digits, value);
            if ((dtype == COH_FLOAT64 ? text_to_double(result.text) : text_to_float(result.text)) ==
                value)
                break;
        }
    }
    return result;
}
