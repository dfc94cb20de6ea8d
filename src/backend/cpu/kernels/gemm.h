/* The macro-kernel and micro-kernels that matrix products, convolutions and Winograd's method
 * share. The names are those of BLIS. */
#ifndef COHORT_CPU_GEMM_H
#define COHORT_CPU_GEMM_H

#include "backend/cpu/kernels/lookahead.h"
#include "backend/cpu/kernels/vector.h"

enum {
    /* A micro-kernel keeps a tile of MR rows and NR columns of the result in registers. */
    MR = 6,
    NR_VECTORS = VECTOR_REGISTERS / 8,
    NR = NR_VECTORS * LANES,
    /* The terms that it adds up at a time, few enough for a panel of b to stay in the L1 cache. */
    KC = NR > 16 ? 128 : 256,
};

/* A matrix read in panels of NR columns: (k, j) is at
 * values[j / NR * panel_stride + k * stride + j % NR]. Rows are read in whole vectors. */
typedef struct panels {
    const float *values;
    int64_t stride, panel_stride;
} panels;

/* A row-major matrix as it lies. */
static inline panels panels_in_place(const float *values, int64_t stride) {
    return (panels){values, stride, NR};
}

/* The layout in which each panel is contiguous. */
static inline panels panels_packed(const float *values, int64_t depth, int64_t columns) {
    const int64_t stride = min64(round_up(columns, LANES), NR);
    return (panels){values, stride, depth * stride};
}

static inline int64_t panels_packed_floats(int64_t depth, int64_t columns) {
    return ceil_div(columns, NR) * panels_packed(NULL, depth, columns).panel_stride;
}

static inline int64_t panels_offset(const panels *matrix, int64_t k, int64_t column) {
    return column / NR * matrix->panel_stride + k * matrix->stride + column % NR;
}

/* Packs a matrix whose (k, j) is from[k * stride + j], or from[j * stride + k] if transposed. */
#define panels_pack SIMD_NAME(panels_pack)
panels panels_pack(float *to, const float *from, int64_t stride, bool transposed, int64_t depth,
                   int64_t columns);

typedef struct bf16_memory bf16_memory;

/* c(i, j) is the sum over k of a[row_at[i] + depth_at[k]] * b(k, j). The two tables let `a` be a
 * matrix, its transpose or the windows of an image, without a copy.
 *
 * Each element is a chain of multiply-adds over KC terms at a time, and the chains
 * are added in order. So its bits do not depend on how a caller cuts up rows and columns. */
typedef struct gemm_block {
    int64_t rows, columns, depth;
    const float *a;
    const int64_t *row_at, *depth_at;
    panels b;
    bool b_is_far; /* not in the L2 cache, so each panel is fetched during the one before */
    float *c;
    int64_t c_stride;
    bool accumulate; /* add to what c holds */
    /* c may be the top of a stack of matrices, `stack_stride` apart. This many beneath it are then
     * added in turn, and the sum replaces the last of them. */
    int joins;
    int64_t stack_stride;
    lookahead *ahead; /* or NULL */
    /* If set, the operands are rounded to bfloat16. It is this thread's of bf16_memory_for. */
    bf16_memory *in_bf16;
    bool is_paired; /* a term is two of bfloat16, as gemm_bf16.simd.c packs them */
} gemm_block;

#define macrokernel SIMD_NAME(macrokernel)
void macrokernel(const gemm_block *p);

#define macrokernel_in_bf16 SIMD_NAME(macrokernel_in_bf16)
void macrokernel_in_bf16(const gemm_block *p);

/* It takes no memory unless the context allows bfloat16, and then bf16_of_thread gives NULL. */
#define bf16_memory_for SIMD_NAME(bf16_memory_for)
per_thread bf16_memory_for(const kernel_context *context, int threads, arena *from);

static inline bf16_memory *bf16_of_thread(per_thread memory, int thread) {
    return memory.stride ? of_thread(memory, thread) : NULL;
}

static inline bool can_multiply_pairs(void) {
#ifdef SIMD_EMULATE_AVX512
    return true;
#else
    return LANES == 16 && isa_has_bf16(ISA_AVX512);
#endif
}

static inline void fill_offsets(int64_t *table, int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; i++)
        table[i] = i * step;
}

#endif
