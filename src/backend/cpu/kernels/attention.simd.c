/* The forward pass. Each query keeps its largest score so far, the sum of its weights and the sum
 * of its weighted values, and scales the two sums down when a block has a larger score. */
#include "backend/cpu/kernels/attention_tiles.h"
#include "backend/cpu/kernels/softmax_rows.h"
#include "base/threads.h"

#include <float.h>
#include <string.h>

typedef struct job {
    tiling tiling;
    int64_t chunk, chunks;
    per_thread value_terms, tops, totals, sums;
    float *result;
} job;

/* Of some queries. The lanes of a total are added up at the end. */
typedef struct running_softmax {
    float *tops, *totals, *sums;
} running_softmax;

static running_softmax softmax_from(const job *j, int thread, int64_t query) {
    return (running_softmax){(float *)of_thread(j->tops, thread) + query,
                             (float *)of_thread(j->totals, thread) + query * LANES,
                             (float *)of_thread(j->sums, thread) +
                                 query * j->tiling.problem->value_width};
}

static void scale_floats(float *to, const float *from, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(to + i, vec_load_some(from + i, count - i) * factor, count - i);
}

/* Turns the scores into weights that are not yet divided by their total. */
static void weigh_tile(const tiling *self, const tile *t, float *scores, running_softmax s) {
    const attention_problem *p = self->problem;
    const int64_t queries = t->queries.count, keys = t->keys.count;
    float shrinks[TILE_QUERIES] = {0}, factors[BLOCK_KEYS];
    for (int64_t i = 0; i < queries; i++) {
        const float top = row_max(scores + i * SCORE_STRIDE, keys, s.tops[i]);
        shrinks[i] = s.tops[i] - top;
        s.tops[i] = top;
    }
    row_exp2(shrinks, queries, 0, self->rate, (vec){0});
    for (int64_t i = 0; i < queries; i++, scores += SCORE_STRIDE) {
        float *total = s.totals + i * LANES, *sums = s.sums + i * p->value_width;
        vec_store(total,
                  row_exp2(scores, keys, s.tops[i], self->rate, vec_load(total) * shrinks[i]));
        if (t->keys.first > 0)
            scale_floats(sums, sums, p->value_width, shrinks[i]);
        if (p->dropout == 0)
            continue;
        tile_dropout(p, t, i, factors);
        for (int64_t k = 0; k < keys; k += LANES)
            vec_store(scores + k, vec_load(scores + k) * vec_load(factors + k));
    }
}

static void attend_to_block(const job *j, const tile *block, int thread) {
    const tiling *self = &j->tiling;
    const attention_problem *p = self->problem;
    const float *queries = of_thread(self->query_rows, thread);
    float *scores = of_thread(self->scores, thread);
    const panels keys = pack_as_columns(self, of_thread(self->key_columns, thread),
                                        at_keys(p, block, p->key, p->width), block->keys.count);
    const panels values =
        pack_as_terms(self, of_thread(j->value_terms, thread),
                      at_keys(p, block, p->value, p->value_width), block->keys.count);
    for (int64_t done = 0; done < block->queries.count; done += self->tile_queries) {
        tile t = *block;
        t.queries =
            (span){t.queries.first + done, min64(self->tile_queries, t.queries.count - done)};
        if (!tile_trim(p, &t))
            continue;
        const running_softmax s = softmax_from(j, thread, done);
        tile_score(self, &t, queries + done * self->width_words, keys, scores);
        weigh_tile(self, &t, scores, s);
        tile_multiply(self, &t, scores, scores, values, p->value_width, s.sums);
    }
}

static float *output_of_row(const job *j, int64_t row) {
    const attention_problem *p = j->tiling.problem;
    return j->result + row * p->queries * p->heads * (p->value_width + 2);
}

static void store_chunk(const job *j, const tile *chunk, running_softmax s) {
    const attention_problem *p = j->tiling.problem;
    const int64_t places = p->queries * p->heads, width = p->value_width;
    float *output = output_of_row(j, chunk->row);
    float *statistics = output + places * width;
    for (int64_t i = 0; i < chunk->queries.count; i++) {
        const int64_t place = (chunk->queries.first + i) * p->heads + chunk->head;
        const float total = lanes_sum(vec_load(s.totals + i * LANES));
        const float share = total == 0 ? 0 : 1 / total;
        scale_floats(output + place * width, s.sums + i * width, width, share);
        statistics[2 * place] = s.tops[i];
        statistics[2 * place + 1] = share;
    }
}

/* Under a causal mask the last chunks take longest, so they start first. */
static tile chunk_at(const job *j, int64_t index) {
    const attention_problem *p = j->tiling.problem;
    const int64_t head = index / j->chunks, chunk = j->chunks - 1 - index % j->chunks;
    return (tile){.row = head / p->heads,
                  .head = head % p->heads,
                  .queries = span_of_block(chunk, j->chunk, p->queries),
                  .keys = {0, p->keys}};
}

/* A block fetches the next one. The last fetches its chunk's output, and the next chunk. */
static void plan_fetches(const job *j, const tile *block, int64_t index) {
    const attention_problem *p = j->tiling.problem;
    tile next = *block;
    next.keys = (span){span_end(block->keys), p->keys - span_end(block->keys)};
    look_past_block(&j->tiling, block, 2);
    if (tile_is_in_reach(p, &next)) {
        look_at_keys(block->ahead, p, &next);
        return;
    }
    if (index + 1 < p->rows * p->heads * j->chunks) {
        next = chunk_at(j, index + 1);
        look_at_keys(block->ahead, p, &next);
        look_at_head(block->ahead, at_queries(p, &next, p->query, p->width), next.queries.count);
    }
    next = *block;
    next.row = 0;
    look_at_head(block->ahead,
                 at_queries(p, &next, (reals){output_of_row(j, block->row), false}, p->value_width),
                 next.queries.count);
}

static void run_chunk(void *context, int64_t index, int thread) {
    const job *j = context;
    const tiling *self = &j->tiling;
    const attention_problem *p = self->problem;
    lookahead ahead;
    tile t = chunk_at(j, index);
    t.ahead = &ahead;
    const running_softmax s = softmax_from(j, thread, 0);
    for (int64_t i = 0; i < t.queries.count; i++)
        s.tops[i] = -FLT_MAX;
    memset(s.totals, 0, t.queries.count * sizeof(vec));
    memset(s.sums, 0, t.queries.count * p->value_width * sizeof(float));
    pack_as_rows(self, of_thread(self->query_rows, thread), at_queries(p, &t, p->query, p->width),
                 t.queries.count);
    for (int64_t block = 0; block * BLOCK_KEYS < p->keys; block++) {
        t.keys = span_of_block(block, BLOCK_KEYS, p->keys);
        if (!tile_is_in_reach(p, &t))
            continue;
        plan_fetches(j, &t, index);
        attend_to_block(j, &t, thread);
    }
    store_chunk(j, &t, s);
}

size_t SIMD_NAME(attention_forward)(const kernel_context *context, const attention_problem *problem,
                                    float *result) {
    const attention_problem *p = problem;
    arena memory = {.base = result ? context->scratch : NULL};
    job j = {tiling_of(context, p, &memory), .chunk = CHUNK};
    const tiling *self = &j.tiling;
    /* A chunk is whole tiles, so its size changes no bit. */
    const int64_t heads = p->rows * p->heads, wanted = 4 * ((int64_t)self->threads - 1);
    while (j.chunk > TILE_QUERIES && heads * ceil_div(p->queries, j.chunk) < wanted)
        j.chunk /= 2;
    j.chunks = ceil_div(p->queries, j.chunk);
    const int64_t queries = min64(j.chunk, p->queries);
    j.value_terms =
        floats_per_thread(self, &memory, panels_packed_floats(BLOCK_KEYS, p->value_width));
    j.tops = floats_per_thread(self, &memory, queries);
    j.totals = floats_per_thread(self, &memory, queries * LANES);
    j.sums = floats_per_thread(self, &memory, queries * p->value_width);
    j.result = result;
    if (result)
        parallel_for(self->threads, heads * j.chunks, run_chunk, &j);
    return memory.used;
}
