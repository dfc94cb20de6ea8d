/* The two 16-bit floats. Conversions round to the nearest even value and have no branches, so loops
 * over them vectorize. None depends on whether the CPU flushes denormals. */
#ifndef COHORT_TENSOR_HALF_H
#define COHORT_TENSOR_HALF_H

#include <stdint.h>

typedef union single {
    float value;
    uint32_t bits;
} single;

static inline float bfloat16_value(uint16_t half) {
    return (single){.bits = (uint32_t)half << 16}.value;
}

static inline uint16_t bfloat16_of(float value) {
    const uint32_t bits = (single){value}.bits, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) >> 16);
}

static inline float float16_value(uint16_t half) {
    const uint32_t size = half & 0x7fffU;
    const uint32_t denormal = (single){(float)(int32_t)size * 0x1p-24F}.bits;
    const uint32_t normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    return (single){.bits = (half & 0x8000U) << 16 | (size < 0x400 ? denormal : normal)}.value;
}

static inline uint16_t float16_of(float value) {
    const uint32_t bits = (single){value}.bits, size = bits & 0x7fffffff;
    /* The last place of 0.5 is float16's smallest step, so adding that rounds to such steps. */
    const uint32_t denormal = (single){(single){.bits = size}.value + 0.5F}.bits - 0x3f000000;
    const uint32_t normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    const uint32_t beyond = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    const uint32_t finite = size < 0x38800000 ? denormal : normal;
    return (uint16_t)((bits >> 16 & 0x8000) | (size >= 0x47800000 ? beyond : finite));
}

#endif
