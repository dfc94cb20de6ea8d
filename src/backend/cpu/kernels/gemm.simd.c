#include "backend/cpu/kernels/gemm.h"

#include <string.h>

/* Narrow panels leave registers for more rows, which they need to keep the multipliers busy. */
enum { NARROW_MR = 8 };

/* One panel of a product, over at most KC terms. */
typedef struct strip {
    const float *a, *b;
    const int64_t *row_at, *depth_at;
    int64_t depth, b_stride;
    const float *next_b; /* the panel to fetch meanwhile, or NULL */
    float *c;
    int64_t c_stride;
    int64_t last_lanes; /* the columns in the panel's last vector */
    /* The matrices to add, from c + (addends - 1) * stack_stride down to c. */
    int64_t addends, stack_stride;
    bool is_paired;
} strip;

typedef vec tile_sums[NARROW_MR][NR_VECTORS];

SPECIALIZED void tile_finish(const strip *s, tile_sums sums, float *c, int rows, int vectors,
                             int64_t last_lanes) {
    const int64_t stride = s->c_stride;
    for (int64_t level = s->addends - 1; level >= 0; level--) {
        const float *addend = c + level * s->stack_stride;
        UNROLLED
        for (int i = 0; i < rows; i++, addend += stride) {
            UNROLLED
            for (int64_t v = 0; v < vectors; v++)
                sums[i][v] +=
                    vec_load_some(addend + v * LANES, v + 1 < vectors ? LANES : last_lanes);
        }
    }
    UNROLLED
    for (int i = 0; i < rows; i++, c += stride) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            vec_store_some(c + v * LANES, sums[i][v], v + 1 < vectors ? LANES : last_lanes);
    }
}

/* A pair read as a float may be a denormal, which arithmetic would flush. */
SPECIALIZED vec splat_bits(const float *word) {
    uint32_t bits = 0;
    memcpy(&bits, word, sizeof bits);
    return (vec)((vec_bits){0} + bits);
}

SPECIALIZED void tile_term(tile_sums sums, const float *const *a, int64_t at, const float *b,
                           int rows, int vectors, bool paired) {
    vec right[NR_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < vectors; v++)
        right[v] = vec_load(b + v * LANES);
    UNROLLED
    for (int i = 0; i < rows; i++) {
        const vec left = paired ? splat_bits(a[i] + at) : vec_splat(a[i][at]);
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[i][v] = paired ? vec_add_pairs(left, right[v], sums[i][v])
                                : vec_fma(left, right[v], sums[i][v]);
    }
}

SPECIALIZED void tile(const strip *s, int64_t first_row, int rows, int vectors, bool paired) {
    tile_sums sums;
    const float *a[NARROW_MR];
    UNROLLED
    for (int i = 0; i < rows; i++) {
        a[i] = s->a + s->row_at[first_row + i];
        /* Hides the common base, or the compiler would add it anew for every term. */
        __asm__("" : "+r"(a[i]));
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[i][v] = (vec){0};
    }
    float *c = s->c + first_row * s->c_stride;
    if (s->addends) {
        UNROLLED
        for (int64_t i = 0; i < rows; i++)
            for (int64_t v = 0; v < vectors * LANES; v += LINE_FLOATS)
                __builtin_prefetch(c + i * s->c_stride + v, 1);
    }
    const float *b = s->b;
    const int64_t *at = s->depth_at, *end = at + s->depth, b_stride = s->b_stride;
#pragma GCC unroll 4
    for (; at != end; at++, b += b_stride)
        tile_term(sums, a, *at, b, rows, vectors, paired);
    if (s->last_lanes == LANES)
        tile_finish(s, sums, c, rows, vectors, LANES);
    else
        tile_finish(s, sums, c, rows, vectors, s->last_lanes);
}

/* Each shape of tile has a micro-kernel of its own, so that it has all the registers to itself. */
typedef void microkernel(const strip *s, int64_t first_row);

#define UP_TO_6_ROWS(each, vectors)                                                      \
    each(1, vectors) each(2, vectors) each(3, vectors) each(4, vectors) each(5, vectors) \
        each(6, vectors)
#define UP_TO_8_ROWS(each, vectors) UP_TO_6_ROWS(each, vectors) each(7, vectors) each(8, vectors)
#if VECTOR_REGISTERS == 16
#define TILE_SHAPES(each) UP_TO_8_ROWS(each, 1) UP_TO_6_ROWS(each, 2)
#else
#define TILE_SHAPES(each) \
    UP_TO_8_ROWS(each, 1) UP_TO_8_ROWS(each, 2) UP_TO_8_ROWS(each, 3) UP_TO_6_ROWS(each, 4)
#endif
#define DEFINE_TILE(rows, vectors)                                           \
    static void tile_##rows##x##vectors(const strip *s, int64_t first_row) { \
        tile(s, first_row, rows, vectors, false);                            \
    }
#define LIST_TILE(rows, vectors) [vectors][rows] = tile_##rows##x##vectors,

TILE_SHAPES(DEFINE_TILE)

static microkernel *const MICROKERNELS[NR_VECTORS + 1][NARROW_MR + 1] = {TILE_SHAPES(LIST_TILE)};

#if LANES == 16
#define DEFINE_PAIRED_TILE(rows, vectors)                                      \
    static void paired_##rows##x##vectors(const strip *s, int64_t first_row) { \
        tile(s, first_row, rows, vectors, true);                               \
    }
#define LIST_PAIRED_TILE(rows, vectors) [vectors][rows] = paired_##rows##x##vectors,

TILE_SHAPES(DEFINE_PAIRED_TILE)

static microkernel *const PAIRED_MICROKERNELS[NR_VECTORS + 1][NARROW_MR + 1] = {
    TILE_SHAPES(LIST_PAIRED_TILE)};
#else
#define PAIRED_MICROKERNELS MICROKERNELS
#endif

static void fetch_panel_rows(const strip *s, span rows) {
    for (int64_t k = rows.first; k < span_end(rows); k++)
        for (int64_t column = 0; column < NR; column += LINE_FLOATS)
            __builtin_prefetch(s->next_b + k * s->b_stride + column, 0, 2);
}

/* Rows are shared evenly among the tiles, since a very low tile waits on its own sums. */
static void multiply_strip(const strip *s, int64_t rows, int64_t width, lookahead *ahead) {
    const int64_t vectors = ceil_div(width, LANES);
    const int64_t tiles = vectors == NR_VECTORS ? ceil_div(rows, MR) : ceil_div(rows, NARROW_MR);
    microkernel *const *of_height = MICROKERNELS[vectors];
    if (s->is_paired)
        of_height = PAIRED_MICROKERNELS[vectors];
    for (int64_t i = 0, row = 0; i < tiles; i++) {
        const int64_t height = rows / tiles + (i < rows % tiles);
        if (ahead)
            lookahead_advance(ahead, height * width * s->depth);
        if (s->next_b)
            fetch_panel_rows(s, span_of_block(i, ceil_div(s->depth, tiles), s->depth));
        of_height[height](s, row);
        row += height;
    }
}

void macrokernel(const gemm_block *p) {
    if (p->in_bf16) {
        macrokernel_in_bf16(p);
        return;
    }
    int64_t k = 0;
    do {
        const int joins = k + KC >= p->depth ? p->joins : 0;
        strip s = {.a = p->a,
                   .row_at = p->row_at,
                   .depth_at = p->depth_at + k,
                   .depth = min64(p->depth - k, KC),
                   .b_stride = p->b.stride,
                   .c_stride = p->c_stride,
                   .addends = joins + (k > 0 || p->accumulate),
                   .stack_stride = p->stack_stride,
                   .is_paired = p->is_paired};
        for (int64_t column = 0; column < p->columns; column += NR) {
            const int64_t width = min64(p->columns - column, NR);
            s.b = p->b.values + panels_offset(&p->b, k, column);
            s.next_b = p->b_is_far && column + NR < p->columns ? s.b + p->b.panel_stride : NULL;
            s.c = p->c - joins * p->stack_stride + column;
            s.last_lanes = (width - 1) % LANES + 1;
            multiply_strip(&s, p->rows, width, p->ahead);
        }
        k += KC;
    } while (k < p->depth);
}

#if LANES == 4
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#elif LANES == 8
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#endif

/* Reads up to LANES rows of up to LANES floats, and writes each column as a whole vector. */
SPECIALIZED void transpose_square(float *to, int64_t to_stride, const float *from, int64_t stride,
                                  int64_t rows, int64_t columns) {
    vec square[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        square[i] = i < rows ? vec_load_some(from + i * stride, columns) : (vec){0};
    UNROLLED
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec zipped[LANES];
        UNROLLED
        for (int64_t i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP_HIGH);
        }
        UNROLLED
        for (int i = 0; i < LANES; i++)
            square[i] = zipped[i];
    }
    UNROLLED
    for (int i = 0; i < LANES; i++) {
        if (i < columns)
            vec_store(to + i * to_stride, square[i]);
    }
}

panels panels_pack(float *to, const float *from, int64_t stride, bool transposed, int64_t depth,
                   int64_t columns) {
    const panels packed = panels_packed(to, depth, columns);
    if (transposed) {
        for (int64_t j = 0; j < columns; j += LANES)
            for (int64_t k = 0; k < depth; k += LANES) {
                float *target = to + panels_offset(&packed, k, j);
                const float *source = from + j * stride + k;
                if (j + LANES <= columns && k + LANES <= depth)
                    transpose_square(target, packed.stride, source, stride, LANES, LANES);
                else
                    transpose_square(target, packed.stride, source, stride, columns - j, depth - k);
            }
        return packed;
    }
    /* A few rows at a time: reads stay sequential, and writes do not crowd one cache set. */
    for (int64_t first = 0; first < depth; first += 8)
        for (int64_t j = 0; j < columns; j += LANES) {
            float *target = to + panels_offset(&packed, 0, j);
            for (int64_t k = first; k < min64(first + 8, depth); k++)
                vec_store(target + k * packed.stride,
                          vec_load_some(from + k * stride + j, columns - j));
        }
    return packed;
}
