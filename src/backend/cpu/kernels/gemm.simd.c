#include "backend/cpu/kernels/gemm.h"

#include "backend/cpu/kernels/replica_tree.h"

/* Narrow panels leave registers for more rows, which they need to keep the multipliers busy. */
enum { NARROW_MR = 8 };

/* A micro-kernel prefetches a line for every two terms. That is too few for a shallow product whose
 * epilogue reads several arrays, so the full tile has a second form that prefetches three. */
enum { TERMS_FOR_A_FETCH = 2, MOST_LINES_IN_A_FETCH = 3 };

typedef struct addend {
    const float *values;
    int64_t stride;
} addend;

/* One panel of a product, over at most KC terms. */
typedef struct strip {
    const float *a, *b;
    const int64_t *row_at, *depth_at;
    int64_t depth, b_stride;
    const float *next_b;        /* the panel to fetch meanwhile, or NULL */
    int64_t column, last_lanes; /* its first, and how many its last vector has */
    /* A tile adds these matrices to its sums in turn, and stores those in c. */
    addend addends[REPLICA_TREE_DEPTH + 1 + PLAIN_ADDENDS];
    int addend_count;
    bool rectifies;
    const float *gate; /* laid out like c */
    float *c;
    int64_t c_stride;
    bool is_paired;
    /* Lines for the micro-kernel to prefetch among its first terms. In a burst they would fill the
     * CPU's queue of cache misses, and stall the arithmetic. */
    line_cursor *fetches;
    int64_t fetch_count;
} strip;

typedef vec tile_sums[NARROW_MR][NR_VECTORS];

SPECIALIZED void tile_finish(const strip *s, tile_sums sums, int64_t first_row, int rows,
                             int vectors, int64_t last_lanes) {
    for (const addend *next = s->addends; next < s->addends + s->addend_count; next++) {
        const float *row = next->values + first_row * next->stride + s->column;
        UNROLLED
        for (int i = 0; i < rows; i++, row += next->stride) {
            UNROLLED
            for (int64_t v = 0; v < vectors; v++)
                sums[i][v] += vec_load_some(row + v * LANES, v + 1 < vectors ? LANES : last_lanes);
        }
    }
    if (s->rectifies) {
        UNROLLED
        for (int i = 0; i < rows; i++) {
            UNROLLED
            for (int v = 0; v < vectors; v++)
                sums[i][v] = vec_max((vec){0}, sums[i][v]);
        }
    }
    const int64_t stride = s->c_stride;
    if (s->gate) {
        const float *row = s->gate + first_row * stride + s->column;
        UNROLLED
        for (int i = 0; i < rows; i++, row += stride) {
            UNROLLED
            for (int64_t v = 0; v < vectors; v++) {
                const vec x = vec_load_some(row + v * LANES, v + 1 < vectors ? LANES : last_lanes);
                sums[i][v] = vec_select(x > 0, sums[i][v], (vec){0});
            }
        }
    }
    float *c = s->c + first_row * stride + s->column;
    UNROLLED
    for (int i = 0; i < rows; i++, c += stride) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            vec_store_some(c + v * LANES, sums[i][v], v + 1 < vectors ? LANES : last_lanes);
    }
}

SPECIALIZED void tile(const strip *s, int64_t first_row, int rows, int vectors, bool paired,
                      int lines_in_a_fetch) {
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
    const float *b = s->b;
    const int64_t *at = s->depth_at, *end = at + s->depth, b_stride = s->b_stride;
    if (vectors > 1 && s->fetch_count) {
        line_cursor lines = *s->fetches;
        const int64_t *stop = at + TERMS_FOR_A_FETCH * (s->fetch_count / lines_in_a_fetch);
        do {
            UNROLLED
            for (int i = 0; i < lines_in_a_fetch; i++)
                line_cursor_fetch(&lines);
            UNROLLED
            for (int i = 0; i < TERMS_FOR_A_FETCH; i++)
                add_term(sums, a, at[i], b + i * b_stride, LANES, rows, vectors, paired);
            at += TERMS_FOR_A_FETCH;
            b += TERMS_FOR_A_FETCH * b_stride;
        } while (at != stop);
        s->fetches->line = lines.line;
        s->fetches->left_in_row = lines.left_in_row;
    }
#pragma GCC unroll 4
    for (; at != end; at++, b += b_stride)
        add_term(sums, a, *at, b, LANES, rows, vectors, paired);
    if (s->last_lanes == LANES)
        tile_finish(s, sums, first_row, rows, vectors, LANES);
    else
        tile_finish(s, sums, first_row, rows, vectors, s->last_lanes);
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
        tile(s, first_row, rows, vectors, false, 1);                         \
    }
#define LIST_TILE(rows, vectors) [vectors][rows] = tile_##rows##x##vectors,

TILE_SHAPES(DEFINE_TILE)

static microkernel *const MICROKERNELS[NR_VECTORS + 1][NARROW_MR + 1] = {TILE_SHAPES(LIST_TILE)};

#if LANES == 16
#define DEFINE_PAIRED_TILE(rows, vectors)                                      \
    static void paired_##rows##x##vectors(const strip *s, int64_t first_row) { \
        tile(s, first_row, rows, vectors, true, 1);                            \
    }
#define LIST_PAIRED_TILE(rows, vectors) [vectors][rows] = paired_##rows##x##vectors,

TILE_SHAPES(DEFINE_PAIRED_TILE)

static microkernel *const PAIRED_MICROKERNELS[NR_VECTORS + 1][NARROW_MR + 1] = {
    TILE_SHAPES(LIST_PAIRED_TILE)};
#else
#define PAIRED_MICROKERNELS MICROKERNELS
#endif

static __attribute__((noinline)) void fetching_tile(const strip *s, int64_t first_row) {
    line_cursor_fetch_burst(s->fetches, s->fetch_count % MOST_LINES_IN_A_FETCH);
    if (LANES == 16 && s->is_paired)
        tile(s, first_row, MR, NR_VECTORS, true, MOST_LINES_IN_A_FETCH);
    else
        tile(s, first_row, MR, NR_VECTORS, false, MOST_LINES_IN_A_FETCH);
}

static void fetch_panel_rows(const strip *s, span rows) {
    for (int64_t k = rows.first; k < span_end(rows); k++)
        for (int64_t column = 0; column < NR; column += LINE_FLOATS)
            __builtin_prefetch(s->next_b + k * s->b_stride + column, 0, 2);
}

/* Rows are shared evenly among the tiles, since a very low tile waits on its own sums. */
static void multiply_strip(strip *s, int64_t rows, int64_t width, lookahead *ahead) {
    const int64_t vectors = ceil_div(width, LANES);
    const int64_t tiles = vectors == NR_VECTORS ? ceil_div(rows, MR) : ceil_div(rows, NARROW_MR);
    microkernel *const *of_height = MICROKERNELS[vectors];
    if (s->is_paired)
        of_height = PAIRED_MICROKERNELS[vectors];
    const int64_t fetches = vectors > 1 ? s->depth / TERMS_FOR_A_FETCH : 0;
    const int64_t least = tiles ? rows / tiles : 0, taller = rows - least * tiles;
    for (int64_t i = 0, row = 0; i < tiles; i++) {
        const int64_t height = least + (i < taller);
        const bool has_forms = height == MR && vectors == NR_VECTORS && fetches > 1;
        if (ahead)
            s->fetch_count = lookahead_advance(
                ahead, height * width * s->depth,
                has_forms ? MOST_LINES_IN_A_FETCH * fetches : fetches, &s->fetches);
        if (s->next_b)
            fetch_panel_rows(s, span_of_block(i, ceil_div(s->depth, tiles), s->depth));
        (s->fetch_count > fetches ? fetching_tile : of_height[height])(s, row);
        row += height;
    }
}

/* Says what becomes of the sums of the chain that starts at term k. */
static void route_sums(strip *s, const gemm_block *p, int64_t k) {
    const bool is_last = k + KC >= p->depth;
    const int joins = is_last ? p->joins : 0;
    s->addend_count = 0;
    for (int level = !(k > 0 || p->accumulate); level <= joins; level++)
        s->addends[s->addend_count++] = (addend){p->c - level * p->stack_stride, p->c_stride};
    const plain_store *store = is_last ? p->store : NULL;
    for (int i = 0; store && i < store->addend_count; i++)
        s->addends[s->addend_count++] =
            (addend){store->addends[i].values, store->addends[i].is_bias ? 0 : store->row};
    s->rectifies = store && store->rectifies;
    s->gate = store ? store->gate : NULL;
    s->c = store ? store->result : p->c - joins * p->stack_stride;
    s->c_stride = store ? store->row : p->c_stride;
}

void macrokernel(const gemm_block *p) {
    strip s; /* not zeroed: its list is long beside a small product */
    s.a = p->a;
    s.row_at = p->row_at;
    s.b_stride = p->b.stride;
    s.is_paired = p->is_paired;
    s.fetch_count = 0;
    int64_t k = 0;
    do {
        s.depth_at = p->depth_at + k;
        s.depth = min64(p->depth - k, KC);
        route_sums(&s, p, k);
        for (int64_t column = 0; column < p->columns; column += NR) {
            const int64_t width = min64(p->columns - column, NR);
            s.b = p->b.values + panels_offset(&p->b, k, column);
            s.next_b = p->b_is_far && column + NR < p->columns ? s.b + p->b.panel_stride : NULL;
            s.column = column;
            s.last_lanes = (width - 1) % LANES + 1;
            multiply_strip(&s, p->rows, width, p->ahead);
        }
        k += KC;
    } while (k < p->depth);
}

void macrokernel_into(gemm_block p, const region *next, destination to) {
    const int64_t rows = p.rows;
    const int64_t height = to.epilogue ? even_block(rows, hot_rows_for(p.columns), MR) : rows;
    lookahead ahead;
    p.ahead = next ? &ahead : NULL;
    for (int64_t part = 0, parts = ceil_div(rows, height); part < parts; part++) {
        p.rows = span_of_block(part, height, rows).count;
        lookahead_begin(&ahead, p.rows * p.columns * p.depth);
        for (int i = 0; next && i < 2; i++)
            lookahead_add(&ahead, region_part(next[i], part, parts));
        if (next && to.epilogue)
            lookahead_add_epilogue(&ahead, to.epilogue, to.first, p.rows, p.columns, to.stride);
        macrokernel(&p);
        if (to.epilogue)
            epilogue_emit_block(to.epilogue, to.thread, p.c - p.joins * p.stack_stride, to.first,
                                p.rows, p.columns, to.stride);
        p.row_at += p.rows;
        p.c += p.rows * p.c_stride;
        to.first += p.rows * to.stride;
    }
}
