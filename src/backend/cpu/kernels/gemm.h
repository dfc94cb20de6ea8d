/* The macro-kernel and micro-kernels that matrix products, direct convolutions and attention share.
 * The names are those of BLIS. */
#ifndef COHORT_CPU_GEMM_H
#define COHORT_CPU_GEMM_H

#include "backend/cpu/kernels/blocking.h"
#include "backend/cpu/kernels/vector.h"

enum {
    /* A micro-kernel keeps a tile of MR rows and NR columns of the result in registers. */
    MR = 6,
    NR_VECTORS = VECTOR_REGISTERS / 8,
    NR = NR_VECTORS * LANES,
    KC = 256, /* the words that it adds up at a time */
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

/* The layout in which each panel is contiguous. A spare line keeps them from sharing cache sets. */
static inline panels panels_packed(const float *values, int64_t depth, int64_t columns) {
    const int64_t stride = min64(round_up(columns, LANES), NR);
    return (panels){values, stride, depth * stride + LINE_FLOATS};
}

static inline int64_t panels_packed_floats(int64_t depth, int64_t columns) {
    return ceil_div(columns, NR) * panels_packed(NULL, depth, columns).panel_stride;
}

static inline int64_t panels_offset(const panels *matrix, int64_t k, int64_t column) {
    return column / NR * matrix->panel_stride + k * matrix->stride + column % NR;
}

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
    /* If set, the finished sums go there, and c holds only those of earlier chains. */
    const plain_store *store;
    lookahead *ahead; /* or NULL */
    bool is_paired;   /* a and b hold pairs of bfloat16, and `depth` counts those: see pack.h */
} gemm_block;

#define macrokernel SIMD_NAME(macrokernel)
void macrokernel(const gemm_block *p);

/* Where a finished block goes: its rows lie `stride` apart in the result, from element `first`. */
typedef struct destination {
    const epilogue *epilogue; /* NULL while more terms are to come */
    int thread;
    int64_t first, stride;
} destination;

/* Multiplies while it fetches the two regions of `next`, unless that is NULL. A block that this
 * finishes must have dense rows. It goes a few of them at a time, fetches what the epilogue will
 * touch, and hands them over while they are in cache. */
#define macrokernel_into SIMD_NAME(macrokernel_into)
void macrokernel_into(gemm_block p, const region *next, destination to);

/* The rows of a block that are few enough for that. */
static inline int64_t hot_rows_for(int64_t columns) {
    enum { HOT_FLOATS = 12 * 1024 };
    return max64(HOT_FLOATS / columns / MR, 8) * MR;
}

/* A pair read as a float may be a denormal, which arithmetic would flush. */
SPECIALIZED vec splat_bits(const float *word) {
    uint32_t bits = 0;
    __builtin_memcpy(&bits, word, sizeof bits);
    return (vec)((vec_bits){0} + bits);
}

/* A micro-kernel's step: adds a[i][at] times the vectors at b to row i of its sums. Only wide tiles
 * are short of registers. */
SPECIALIZED void add_term(vec sums[][NR_VECTORS], const float *const *a, int64_t at, const float *b,
                          int64_t vector_stride, int rows, int vectors, bool paired) {
    vec right[NR_VECTORS];
    UNROLLED
    for (int v = 0; v < vectors; v++)
        right[v] = vec_load(b + v * vector_stride);
    UNROLLED
    for (int i = 0; i < rows; i++) {
        const vec left = paired ? splat_bits(a[i] + at) : vec_splat(a[i][at]);
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[i][v] = paired        ? vec_add_pairs(left, right[v], sums[i][v])
                         : vectors > 2 ? vec_add_product(left, right[v], sums[i][v])
                                       : vec_fma(left, right[v], sums[i][v]);
    }
}

static inline void fill_offsets(int64_t *table, int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; i++)
        table[i] = i * step;
}

#endif
