/* A product in mixed precision. Blocks of both operands are rounded to bfloat16 on their way to the
 * ordinary tiles. Where the CPU can multiply pairs of those, a word holds two terms: in its low
 * half term k, and in its high half term k + LANES, so that packing moves nothing between lanes. */
#include "backend/cpu/kernels/gemm.h"

enum { MOST_ROWS = 40 * MR, MOST_TERMS = 2 * KC };

/* The spare lines keep rows from sharing cache sets. */
enum { ROW_STRIDE = KC + LINE_FLOATS, WORD_STRIDE = MOST_ROWS + 2 * LINE_FLOATS };

struct bf16_memory {
    float a[KC * (WORD_STRIDE + LINE_FLOATS)], b[KC * NR];
    int64_t row_at[MOST_ROWS], word_at[KC];
};

_Static_assert(sizeof(((bf16_memory *)0)->a) >= sizeof(float) * MOST_ROWS * ROW_STRIDE, "room");

per_thread bf16_memory_for(const kernel_context *context, int threads, arena *from) {
    return arena_per_thread(from, threads, context->in_bf16, sizeof(bf16_memory));
}

/* To the nearest, with ties to even. */
SPECIALIZED vec_bits rounded(vec x) {
    const vec_bits bits = (vec_bits)x, nearest = bits + 0x7FFF + (bits >> 16 & 1);
    const vec_mask is_nan = x != x; /* NOLINT(misc-redundant-expression) */
    return (vec_bits)vec_select(is_nan, (vec)(bits | 0x400000), (vec)nearest) & 0xFFFF0000;
}

SPECIALIZED vec packed(vec low, vec high, bool paired) {
    return (vec)(paired ? rounded(low) >> 16 | rounded(high) : rounded(low));
}

/* Some of a product's rows and terms. */
typedef struct block {
    const gemm_block *whole;
    bool paired;
    span rows, terms;
    int64_t words;
} block;

/* Of the word's low half, within the block. */
static int64_t term_of(const block *b, int64_t word) {
    return b->paired ? word + word / LANES * LANES : word;
}

/* Offsets that fill one vector. */
typedef struct run {
    const int64_t *at;
    int64_t count;
    bool is_contiguous;
} run;

static run run_at(const int64_t *table, span part, int64_t first) {
    run r = {table, min64(part.count - first, LANES), true};
    r.at += r.count > 0 ? part.first + first : 0;
    for (int64_t i = 1; i < r.count; i++)
        r.is_contiguous &= r.at[i] == r.at[0] + i;
    return r;
}

SPECIALIZED vec fetch(const float *values, const run *r) {
    if (r->count > 0 && r->is_contiguous)
        return vec_load_some(values + r->at[0], r->count);
    float lanes[LANES] = {0};
    for (int64_t i = 0; i < r->count; i++)
        lanes[i] = values[r->at[i]];
    return vec_load(lanes);
}

static void pack_by_rows(const block *b, bf16_memory *to) {
    const gemm_block *p = b->whole;
    fill_offsets(to->row_at, b->rows.count, ROW_STRIDE);
    fill_offsets(to->word_at, b->words, 1);
    for (int64_t word = 0; word < b->words; word += LANES) {
        const run low = run_at(p->depth_at, b->terms, term_of(b, word));
        const run high =
            b->paired ? run_at(p->depth_at, b->terms, term_of(b, word) + LANES) : (run){0};
        for (int64_t i = 0; i < b->rows.count; i++) {
            const float *row = p->a + p->row_at[b->rows.first + i];
            vec_store(to->a + i * ROW_STRIDE + word,
                      packed(fetch(row, &low), fetch(row, &high), b->paired));
        }
    }
}

static void pack_by_terms(const block *b, bf16_memory *to) {
    const gemm_block *p = b->whole;
    fill_offsets(to->row_at, b->rows.count, 1);
    fill_offsets(to->word_at, b->words, WORD_STRIDE);
    const int64_t *depth_at = p->depth_at + b->terms.first;
    for (int64_t i = 0; i < b->rows.count; i += LANES) {
        const run rows = run_at(p->row_at, b->rows, i);
        for (int64_t word = 0; word < b->words; word++) {
            const int64_t k = term_of(b, word);
            const bool has_high = b->paired && k + LANES < b->terms.count;
            const vec high = has_high ? fetch(p->a + depth_at[k + LANES], &rows) : (vec){0};
            vec_store(to->a + word * WORD_STRIDE + i,
                      packed(fetch(p->a + depth_at[k], &rows), high, b->paired));
        }
    }
}

static void pack_panel(const block *b, span columns, bf16_memory *to) {
    const panels *from = &b->whole->b;
    for (int64_t word = 0; word < b->words; word++) {
        const int64_t k = term_of(b, word);
        const bool has_high = b->paired && k + LANES < b->terms.count;
        const float *low = from->values + panels_offset(from, b->terms.first + k, columns.first);
        for (int64_t j = 0; j < columns.count; j += LANES) {
            const vec high = has_high ? vec_load(low + LANES * from->stride + j) : (vec){0};
            vec_store(to->b + word * NR + j, packed(vec_load(low + j), high, b->paired));
        }
    }
}

static void multiply_block(const block *b) {
    const gemm_block *p = b->whole;
    bf16_memory *memory = p->in_bf16;
    if (b->terms.count > 1 && p->depth_at[1] == p->depth_at[0] + 1 &&
        (b->rows.count == 1 || p->row_at[1] != p->row_at[0] + 1))
        pack_by_rows(b, memory);
    else
        pack_by_terms(b, memory);
    gemm_block part = {.rows = b->rows.count,
                       .depth = b->words,
                       .a = memory->a,
                       .row_at = memory->row_at,
                       .depth_at = memory->word_at,
                       .b = panels_in_place(memory->b, NR),
                       .c_stride = p->c_stride,
                       .accumulate = p->accumulate || b->terms.first > 0,
                       .joins = span_end(b->terms) == p->depth ? p->joins : 0,
                       .stack_stride = p->stack_stride,
                       .ahead = p->ahead,
                       .is_paired = b->paired};
    for (int64_t panel = 0; panel * NR < p->columns; panel++) {
        const span columns = span_of_block(panel, NR, p->columns);
        pack_panel(b, columns, memory);
        part.columns = columns.count;
        part.c = p->c + b->rows.first * p->c_stride + columns.first;
        macrokernel(&part);
    }
}

void macrokernel_in_bf16(const gemm_block *p) {
    block b = {.whole = p, .paired = can_multiply_pairs()};
    const int64_t most_terms = b.paired ? MOST_TERMS : KC;
    const int64_t most_rows = even_block(p->rows, MOST_ROWS, MR);
    for (int64_t i = 0; i * most_rows < p->rows; i++)
        for (int64_t k = 0; k == 0 || k * most_terms < p->depth; k++) {
            b.rows = span_of_block(i, most_rows, p->rows);
            b.terms = span_of_block(k, most_terms, p->depth);
            const int64_t rest = b.terms.count % (2 * (int64_t)LANES);
            b.words = b.paired ? (b.terms.count - rest) / 2 + min64(rest, LANES) : b.terms.count;
            multiply_block(&b);
        }
}
