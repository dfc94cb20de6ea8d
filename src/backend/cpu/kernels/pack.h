/* Copies operands into the form that the micro-kernels read. Those see 32-bit words, typed float.
 */
#ifndef COHORT_CPU_PACK_H
#define COHORT_CPU_PACK_H

#include "backend/cpu/kernels/bf16.h"
#include "backend/cpu/kernels/gemm.h"

typedef enum word_kind {
    WORD_FLOAT,
    WORD_ROUNDED, /* a float32 that is rounded to bfloat16, for CPUs that cannot multiply pairs */
    WORD_PAIR,    /* two terms in bfloat16, the earlier in the low half; a missing last one is 0 */
} word_kind;

static inline word_kind word_kind_for(const kernel_context *context) {
    return !context->in_bf16 ? WORD_FLOAT : has_bf16_instructions() ? WORD_PAIR : WORD_ROUNDED;
}

static inline int64_t terms_in_word(word_kind kind) {
    return kind == WORD_PAIR ? 2 : 1;
}

static inline int64_t words_for(word_kind kind, int64_t terms) {
    return kind == WORD_PAIR ? (terms + 1) / 2 : terms;
}

/* True if runs of that many consecutive terms are words as they lie. */
static inline bool lies_as_words(word_kind kind, reals values, int64_t terms) {
    return values.is_bf16 ? kind == WORD_PAIR && terms % 2 == 0 : kind == WORD_FLOAT;
}

/* Makes a run of consecutive terms a run of words. */
#define pack_along SIMD_NAME(pack_along)
void pack_along(float *to, word_kind kind, reals terms, int64_t count);

/* Makes a word of each element of `line`. A pair has its second term from `next`, which is zeros if
 * its values are NULL. */
#define pack_across SIMD_NAME(pack_across)
void pack_across(float *to, word_kind kind, reals line, reals next, int64_t count);

/* Packs a matrix whose (k, j) is from[k * stride + j], or from[j * stride + k] if transposed, with
 * the strides of `layout`. It may be some whole panels of a wider one. */
#define panels_pack_part SIMD_NAME(panels_pack_part)
void panels_pack_part(float *to, panels layout, word_kind kind, reals from, int64_t stride,
                      bool transposed, int64_t depth, int64_t columns);

static inline panels panels_pack_as(float *to, word_kind kind, reals from, int64_t stride,
                                    bool transposed, int64_t depth, int64_t columns) {
    const panels packed = panels_packed(to, words_for(kind, depth), columns);
    panels_pack_part(to, packed, kind, from, stride, transposed, depth, columns);
    return packed;
}

static inline panels panels_pack(float *to, const float *from, int64_t stride, bool transposed,
                                 int64_t depth, int64_t columns) {
    return panels_pack_as(to, WORD_FLOAT, (reals){from, false}, stride, transposed, depth, columns);
}

#endif
