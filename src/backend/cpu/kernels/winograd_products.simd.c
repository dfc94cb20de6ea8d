/* The products of Winograd's method. The macro-kernel of gemm.h needs rows that are whole in
 * memory, and here each vector of a row lies by itself, among those of the other points. */
#include "backend/cpu/kernels/winograd.h"

typedef vec tile_sums[STRIP_ROWS][NR_VECTORS];

SPECIALIZED void begin_tile(const strip_product *p, tile_sums sums, int64_t first_row, int rows,
                            int vectors) {
    const float *c = p->c.values + first_row * p->c.row_stride;
    UNROLLED
    for (int i = 0; i < rows; i++, c += p->c.row_stride) {
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            sums[i][v] = (vec){0};
            if (p->is_far)
                __builtin_prefetch(c + v * p->c.vector_stride, 1);
        }
    }
}

SPECIALIZED void finish_tile(const strip_product *p, tile_sums sums, int64_t first_row, int rows,
                             int vectors) {
    const int64_t row_stride = p->c.row_stride, vector_stride = p->c.vector_stride;
    float *c = p->c.values + first_row * row_stride;
    if (p->accumulate) {
        UNROLLED
        for (int i = 0; i < rows; i++) {
            UNROLLED
            for (int v = 0; v < vectors; v++)
                sums[i][v] += vec_load(c + i * row_stride + v * vector_stride);
        }
    }
    UNROLLED
    for (int i = 0; i < rows; i++, c += row_stride) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            vec_store(c + v * vector_stride, sums[i][v]);
    }
}

/* b is packed. `fetch` is the start of `lines` cache lines to prefetch for each vector of terms. */
SPECIALIZED void tile(const strip_product *p, int64_t first_row, const float *fetch, int64_t lines,
                      int rows, int vectors) {
    tile_sums sums;
    const float *a[STRIP_ROWS], *b = p->b.values;
    begin_tile(p, sums, first_row, rows, vectors);
    UNROLLED
    for (int i = 0; i < rows; i++)
        a[i] = p->a.values + (first_row + i) * p->a.row_stride;
    for (int64_t k = LANES; k <= p->depth; k += LANES) {
        for (int64_t i = 0; i < lines; i++, fetch += LINE_FLOATS)
            __builtin_prefetch(fetch, 0, 2);
        UNROLLED
        for (int i = 0; i < rows; i++) {
            /* Hides the common base, or the compiler would add it anew for every term. */
            __asm__("" : "+r"(a[i]));
            if (lines)
                __builtin_prefetch(a[i] + LINE_FLOATS, 0, 2);
        }
        UNROLLED
        for (int lane = 0; lane < LANES; lane++, b += (int64_t)vectors * LANES)
            add_term(sums, a, lane, b, LANES, rows, vectors, false);
        UNROLLED
        for (int i = 0; i < rows; i++)
            a[i] += p->a.vector_stride;
    }
    for (int64_t lane = 0; lane < (p->depth & (LANES - 1)); lane++, b += (int64_t)vectors * LANES)
        add_term(sums, a, lane, b, LANES, rows, vectors, false);
    finish_tile(p, sums, first_row, rows, vectors);
}

/* `fetch` is the start of a column of lines to prefetch, `stride` apart, one for each term. */
SPECIALIZED void transposed_tile(const strip_product *p, int64_t first_row, const float *fetch,
                                 int64_t stride, int rows, int vectors) {
    tile_sums sums;
    const float *a[STRIP_ROWS], *b = p->b.values;
    begin_tile(p, sums, first_row, rows, vectors);
    UNROLLED
    for (int i = 0; i < rows; i++) {
        /* Where tiles divide vectors, a tile's rows lie side by side. */
        const int64_t row = first_row + i;
        a[i] = i && LANES % STRIP_ROWS == 0
                   ? a[0] + i
                   : p->a.values + row / LANES * p->a.vector_stride + row % LANES;
    }
    const int64_t a_stride = p->a.row_stride, b_stride = p->b.row_stride;
#pragma GCC unroll 2
    for (int64_t at = 0, end = p->depth * a_stride; at != end; at += a_stride, b += b_stride) {
        if (vectors > 1)
            __builtin_prefetch(fetch, 0, 2);
        fetch += stride;
        add_term(sums, a, at, b, p->b.vector_stride, rows, vectors, false);
    }
    finish_tile(p, sums, first_row, rows, vectors);
}

typedef void microkernel(const strip_product *p, int64_t first_row, const float *fetch,
                         int64_t amount);

#define UP_TO_6_ROWS(each, name, vectors)                                                       \
    each(name, 1, vectors) each(name, 2, vectors) each(name, 3, vectors) each(name, 4, vectors) \
        each(name, 5, vectors) each(name, 6, vectors)
#if VECTOR_REGISTERS == 32
#define HEIGHTS(each, name, vectors) \
    UP_TO_6_ROWS(each, name, vectors) each(name, 7, vectors) each(name, 8, vectors)
#define WIDE_SHAPES(each, name) HEIGHTS(each, name, 3) UP_TO_6_ROWS(each, name, 4)
#else
#define HEIGHTS UP_TO_6_ROWS
#define WIDE_SHAPES(each, name)
#endif
#define NARROW_SHAPES(each, name) HEIGHTS(each, name, 1) HEIGHTS(each, name, 2)
#define DEFINE_TILE(name, rows, vectors)                                             \
    static void name##_##rows##x##vectors(const strip_product *p, int64_t first_row, \
                                          const float *fetch, int64_t amount) {      \
        name(p, first_row, fetch, amount, rows, vectors);                            \
    }
#define LIST_TILE(name, rows, vectors) [vectors][rows] = name##_##rows##x##vectors,

NARROW_SHAPES(DEFINE_TILE, tile)
WIDE_SHAPES(DEFINE_TILE, tile)
NARROW_SHAPES(DEFINE_TILE, transposed_tile)

static microkernel *const TILES[NR_VECTORS + 1][STRIP_ROWS + 1] = {
    NARROW_SHAPES(LIST_TILE, tile) WIDE_SHAPES(LIST_TILE, tile)};
static microkernel *const TRANSPOSED_TILES[STRIP_VECTORS + 1][STRIP_ROWS + 1] = {
    NARROW_SHAPES(LIST_TILE, transposed_tile)};

/* Rows are shared evenly among the tiles, since a very low tile waits on its own sums. */
void multiply_points(const strip_product *p) {
    const int vectors = (int)ceil_div(p->columns, LANES);
    const int tiles =
        (int)(vectors == NR_VECTORS ? ceil_div(p->rows, MR) : ceil_div(p->rows, STRIP_ROWS));
    const int least = (int)p->rows / tiles, taller = (int)p->rows % tiles;
    const int64_t lines = p->is_far ? ceil_div(p->columns * LANES / LINE_FLOATS, tiles) : 0;
    const float *fetch = p->b.values + p->depth * p->b.row_stride;
    for (int i = 0, row = 0; i < tiles; i++, fetch += p->depth / LANES * lines * LINE_FLOATS) {
        const int height = least + (i < taller);
        TILES[vectors][height](p, row, fetch, lines);
        row += height;
    }
}

/* Each tile prefetches one vector of columns of the operands' next point. */
void multiply_points_transposed(const strip_product *p) {
    for (int64_t row = 0, i = 0; row < p->rows; row += STRIP_ROWS, i++) {
        const points *operand = i < STRIP_VECTORS ? &p->b : &p->a;
        const int64_t vector = i < STRIP_VECTORS ? i : i - STRIP_VECTORS;
        const bool fetches = p->is_far && (operand == &p->b || vector * LANES < p->rows);
        TRANSPOSED_TILES[ceil_div(p->columns, LANES)][min64(p->rows - row, STRIP_ROWS)](
            p, row,
            fetches ? operand->values + vector * operand->vector_stride + LINE_FLOATS : p->b.values,
            fetches ? operand->row_stride : 0);
    }
}
