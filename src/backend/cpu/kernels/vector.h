/* The vector of the instruction set that a *.simd.c file is being built for. */
#ifndef COHORT_CPU_VECTOR_H
#define COHORT_CPU_VECTOR_H

#include "backend/cpu/kernels/simd.h"

#include <stdbool.h>
#include <stdint.h>

/* SIMD_EMULATE_AVX512 lets the tests run the 16-lane logic on CPUs that lack it. */
#if defined(__AVX512F__) || defined(SIMD_EMULATE_AVX512)
#define LANES 16
#define VECTOR_REGISTERS 32
#elif defined(__AVX2__)
#define LANES 8
#define VECTOR_REGISTERS 16
#elif defined(__aarch64__)
#define LANES 4
#define VECTOR_REGISTERS 32
#else
#define LANES 4
#define VECTOR_REGISTERS 16
#endif

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* For code that is fast only once a caller's constants have been folded into it. */
#define SPECIALIZED static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
/* What comparing vectors gives: all ones in the lanes where the comparison holds. */
typedef int32_t vec_mask __attribute__((vector_size(sizeof(vec))));
typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
typedef float unaligned_vec __attribute__((vector_size(sizeof(vec)), aligned(sizeof(float))));

SPECIALIZED vec vec_load(const float *from) {
    return *(const unaligned_vec *)from;
}

SPECIALIZED void vec_store(float *to, vec value) {
    *(unaligned_vec *)to = value;
}

SPECIALIZED vec vec_splat(float value) {
    return value - (vec){0};
}

SPECIALIZED vec vec_select(vec_mask mask, vec chosen, vec other) {
#if LANES == 8
    return _mm256_blendv_ps(other, chosen, (vec)mask);
#else
    return (vec)((mask & (vec_mask)chosen) | (~mask & (vec_mask)other));
#endif
}

/* If either is NaN, these give b. */
SPECIALIZED vec vec_max(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif LANES == 8
    return _mm256_max_ps(a, b);
#else
    return vec_select(a > b, a, b);
#endif
}

SPECIALIZED vec vec_min(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_min_ps(a, b);
#elif LANES == 8
    return _mm256_min_ps(a, b);
#else
    return vec_select(a < b, a, b);
#endif
}

/* a * b + c, rounded once where the instruction set can. */
SPECIALIZED vec vec_fma(vec a, vec b, vec c) {
#if defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, c);
#elif LANES == 8
    return _mm256_fmadd_ps(a, b, c);
#elif LANES == 4 && defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

/* vec_fma for a sum that stays in its register. Left to choose among the instruction's forms, gcc
 * moves a micro-kernel's sums about and spills some. */
SPECIALIZED vec vec_add_product(vec a, vec b, vec c) {
#if defined(__AVX512F__)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    return vec_fma(a, b, c);
#endif
}

/* Each lane of a and b is two bfloat16. Adds both products to c. */
SPECIALIZED vec vec_add_pairs(vec a, vec b, vec c) {
#if defined(__AVX512F__)
    /* The intrinsic would need a build of its own, for this one instruction. */
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    c += (vec)((vec_bits)a & 0xFFFF0000) * (vec)((vec_bits)b & 0xFFFF0000);
    return c + (vec)((vec_bits)a << 16) * (vec)((vec_bits)b << 16);
#endif
}

/* Reads `count` floats, or a whole vector if there are more. The other lanes are zero. */
SPECIALIZED vec vec_load_some(const float *from, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return vec_load(from);
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif LANES == 8
    return _mm256_maskload_ps(from, (__m256i)((vec_mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count));
#else
    vec value = {0};
    for (int lane = 0; lane < count; lane++)
        value[lane] = from[lane];
    return value;
#endif
}

SPECIALIZED void vec_store_some(float *to, vec value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        vec_store(to, value);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#elif LANES == 8
    _mm256_maskstore_ps(to, (__m256i)((vec_mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count), value);
#else
    for (int lane = 0; lane < count; lane++)
        to[lane] = value[lane];
#endif
}

/* x * 0 is NaN just if x is not finite, so a sum of such products tests many vectors at once. */
SPECIALIZED vec vec_probe_finite(vec x, vec probe) {
    return vec_fma(x, (vec){0}, probe);
}

SPECIALIZED bool probe_is_finite(vec probe) {
    const vec_bits exponents = (vec_bits)probe << 1;
    uint32_t any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= exponents[lane];
    return !any;
}

SPECIALIZED vec floats_probe_finite(const float *values, int64_t count, vec probe) {
    for (int64_t i = 0; i < count; i += LANES)
        probe += vec_load_some(values + i, count - i) * 0;
    return probe;
}

/* For runs too short to be worth a call of memcpy. */
SPECIALIZED void floats_copy(float *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(to + i, vec_load_some(from + i, count - i), count - i);
}

SPECIALIZED void floats_add(float *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        const vec sum = vec_load_some(to + i, count - i) + vec_load_some(from + i, count - i);
        vec_store_some(to + i, sum, count - i);
    }
}

#endif
