/* The backward pass computes each tile's weights again from the statistics.
 *
 * Queries and keys are cut into the same number of chunks, which the shape fixes. In round r, the
 * query chunk i meets the key chunk i - r, modulo that number. No two tasks of a round add to the
 * same gradient, so there are no partial sums to keep, and the order of the sums is fixed. */
#include "backend/cpu/kernels/attention_tiles.h"
#include "backend/cpu/kernels/softmax_rows.h"
#include "base/threads.h"

#include <string.h>

typedef struct job {
    tiling tiling;
    int64_t chunks, query_chunk, key_chunk, round;
    /* Of a chunk of queries. A baseline is the weighted mean of the weights' gradients. */
    per_thread query_terms, upstream_rows, upstream_terms, baselines, query_sums;
    /* Of a block of keys. */
    per_thread key_terms, value_columns, key_sums, value_sums;
    /* Of a tile: the gradients of its weights and then of its scores, and the latter as words. */
    per_thread slopes, words;
    float *result;
} job;

typedef struct task {
    const job *job;
    int thread;
    tile chunk, next_chunk;
    panels query_terms, upstream_terms, key_columns, key_terms, value_columns;
} task;

static float *own(const task *w, per_thread part) {
    return of_thread(part, w->thread);
}

static float dot_of(reals a, reals b, int64_t count) {
    vec sums = {0};
    for (int64_t i = 0; i < count; i += LANES)
        sums = vec_fma(reals_load(a, i, count - i), reals_load(b, i, count - i), sums);
    return lanes_sum(sums);
}

static void pack_chunk(task *w) {
    const job *j = w->job;
    const tiling *self = &j->tiling;
    const attention_problem *p = self->problem;
    const int64_t count = w->chunk.queries.count;
    const head_matrix query = at_queries(p, &w->chunk, p->query, p->width);
    const head_matrix output = at_queries(p, &w->chunk, p->output, p->value_width);
    const head_matrix upstream = at_queries(p, &w->chunk, p->upstream, p->value_width);
    pack_as_rows(self, own(w, self->query_rows), query, count);
    w->query_terms =
        rows_as_terms(self, own(w, j->query_terms), own(w, self->query_rows), query, count);
    pack_as_rows(self, own(w, j->upstream_rows), upstream, count);
    w->upstream_terms =
        rows_as_terms(self, own(w, j->upstream_terms), own(w, j->upstream_rows), upstream, count);
    for (int64_t i = 0; i < count; i++)
        own(w, j->baselines)[i] =
            dot_of(reals_from(output.first, i * output.stride),
                   reals_from(upstream.first, i * output.stride), output.width);
}

static void pack_block(task *w, const tile *block) {
    const job *j = w->job;
    const tiling *self = &j->tiling;
    const attention_problem *p = self->problem;
    const head_matrix key = at_keys(p, block, p->key, p->width);
    w->key_columns = pack_as_columns(self, own(w, self->key_columns), key, block->keys.count);
    w->key_terms = pack_as_terms(self, own(w, j->key_terms), key, block->keys.count);
    w->value_columns =
        pack_as_columns(self, own(w, j->value_columns), at_keys(p, block, p->value, p->value_width),
                        block->keys.count);
}

/* Turns a query's scores into its weights after dropout, and their gradients into the scores'. */
SPECIALIZED void differentiate_row(float *scores, float *slopes, int64_t count, float rate,
                                   const float *statistics, float baseline, const float *factors) {
    const float top = statistics[0], share = statistics[1];
    for (int64_t k = 0; k < count; k += LANES) {
        const vec weights = vec_exp2((vec_load(scores + k) - top) * rate) * share;
        const vec slope = vec_load(slopes + k), kept = factors ? vec_load(factors + k) : slope;
        vec_store(scores + k, factors ? weights * kept : weights);
        vec_store(slopes + k, weights * ((factors ? slope * kept : slope) - baseline));
    }
}

static void differentiate_tile(const task *w, const tile *t, float *scores, float *slopes) {
    const tiling *self = &w->job->tiling;
    const attention_problem *p = self->problem;
    const float *baselines =
        own(w, w->job->baselines) + (t->queries.first - w->chunk.queries.first);
    const head_matrix statistics = at_queries(p, t, (reals){p->statistics, false}, 2);
    float factors[BLOCK_KEYS];
    for (int64_t i = 0; i < t->queries.count; i++, scores += SCORE_STRIDE, slopes += SCORE_STRIDE) {
        const float *pair = (const float *)statistics.first.values + i * statistics.stride;
        if (p->dropout > 0) {
            tile_dropout(p, t, i, factors);
            differentiate_row(scores, slopes, t->keys.count, self->rate, pair, baselines[i],
                              factors);
        } else {
            differentiate_row(scores, slopes, t->keys.count, self->rate, pair, baselines[i], NULL);
        }
    }
}

/* Adds the product of the tile's transpose and its queries' terms. It rounds the tile in place. */
static void multiply_transposed(const task *w, const tile *t, float *weights, panels b,
                                int64_t width, float *sums) {
    const tiling *self = &w->job->tiling;
    const int64_t queries = t->queries.count, depth = words_for(self->kind, queries);
    for (int64_t word = 0; self->kind != WORD_FLOAT && word < depth; word++) {
        const int64_t i = word * terms_in_word(self->kind);
        const float *line = weights + i * SCORE_STRIDE;
        pack_across(weights + word * SCORE_STRIDE, self->kind, (reals){line, false},
                    (reals){i + 1 < queries ? line + SCORE_STRIDE : NULL, false}, t->keys.count);
    }
    b.values += words_for(self->kind, t->queries.first - w->chunk.queries.first) * b.stride;
    macrokernel(&(gemm_block){.rows = t->keys.count,
                              .columns = width,
                              .depth = depth,
                              .a = weights,
                              .row_at = self->by_one,
                              .depth_at = self->by_score_row,
                              .b = b,
                              .c = sums,
                              .c_stride = width,
                              .accumulate = true,
                              .ahead = t->ahead,
                              .is_paired = self->kind == WORD_PAIR});
}

static void run_tile(const task *w, const tile *t) {
    const job *j = w->job;
    const tiling *self = &j->tiling;
    const attention_problem *p = self->problem;
    const int64_t done = t->queries.first - w->chunk.queries.first;
    float *scores = own(w, self->scores), *slopes = own(w, j->slopes);
    tile_score(self, t, own(w, self->query_rows) + done * self->width_words, w->key_columns,
               scores);
    macrokernel(&(gemm_block){.rows = t->queries.count,
                              .columns = round_up(t->keys.count, LANES),
                              .depth = self->value_words,
                              .a = own(w, j->upstream_rows) + done * self->value_words,
                              .row_at = self->by_value_width,
                              .depth_at = self->by_one,
                              .b = w->value_columns,
                              .c = slopes,
                              .c_stride = SCORE_STRIDE,
                              .ahead = t->ahead,
                              .is_paired = self->kind == WORD_PAIR});
    differentiate_tile(w, t, scores, slopes);
    if (p->wants_query)
        tile_multiply(self, t, slopes, own(w, j->words), w->key_terms, p->width,
                      own(w, j->query_sums) + done * p->width);
    if (p->wants_key)
        multiply_transposed(w, t, slopes, w->query_terms, p->width, own(w, j->key_sums));
    if (p->wants_value)
        multiply_transposed(w, t, scores, w->upstream_terms, p->value_width, own(w, j->value_sums));
}

/* Moves `sums` times a factor into the result, or adds them to it. */
static void hand_over(head_matrix to, int64_t places, const float *sums, double factor, bool adds) {
    float *line = (float *)to.first.values;
    for (int64_t i = 0; i < places; i++, line += to.stride, sums += to.width)
        for (int64_t k = 0; k < to.width; k += LANES) {
            const vec part = vec_load_some(sums + k, to.width - k) * (float)factor;
            vec_store_some(line + k, adds ? vec_load_some(line + k, to.width - k) + part : part,
                           to.width - k);
        }
}

/* The tile's part of the gradient of the query (0), the key (1) or the value (2). */
static head_matrix gradient_at(const job *j, tile t, int which) {
    const attention_problem *p = j->tiling.problem;
    const int64_t sizes[] = {p->queries * p->heads * p->width, p->keys * p->groups * p->width,
                             p->keys * p->groups * p->value_width};
    const reals first = {j->result + t.row * sum_of(sizes, 3) + sum_of(sizes, which), false};
    t.row = 0;
    return which == 0 ? at_queries(p, &t, first, p->width)
                      : at_keys(p, &t, first, which == 1 ? p->width : p->value_width);
}

/* A block fetches its gradients and the next block. After the last one comes the next chunk. */
static void plan_fetches(const task *w, const tile *block) {
    const attention_problem *p = w->job->tiling.problem;
    lookahead *ahead = block->ahead;
    tile next = *block;
    next.keys = span_clip(span_end(block->keys), p->keys, w->chunk.keys);
    look_past_block(&w->job->tiling, block, 5);
    const bool is_last = !tile_is_in_reach(p, &next);
    next = is_last ? w->next_chunk : next;
    if (tile_is_in_reach(p, &next))
        look_at_keys(ahead, p, &next);
    if (is_last && tile_is_in_reach(p, &next)) {
        look_at_head(ahead, at_queries(p, &next, p->query, p->width), next.queries.count);
        look_at_head(ahead, at_queries(p, &next, p->output, p->value_width), next.queries.count);
        look_at_head(ahead, at_queries(p, &next, p->upstream, p->value_width), next.queries.count);
    }
    for (int which = is_last ? 0 : 1; which < 3; which++)
        look_at_head(ahead, gradient_at(w->job, *block, which),
                     which ? block->keys.count : block->queries.count);
}

static void run_block(task *w, const tile *block, bool adds) {
    const job *j = w->job;
    const attention_problem *p = j->tiling.problem;
    const int64_t keys = block->keys.count, step = j->tiling.tile_queries;
    float *key_sums = own(w, j->key_sums), *value_sums = own(w, j->value_sums);
    memset(key_sums, 0, keys * p->width * sizeof(float));
    memset(value_sums, 0, keys * p->value_width * sizeof(float));
    pack_block(w, block);
    plan_fetches(w, block);
    for (int64_t first = block->queries.first; first < span_end(block->queries); first += step) {
        tile t = *block;
        t.queries = span_clip(first, first + step, block->queries);
        if (tile_trim(p, &t))
            run_tile(w, &t);
    }
    hand_over(gradient_at(j, *block, 1), keys, key_sums, p->scale, adds);
    hand_over(gradient_at(j, *block, 2), keys, value_sums, 1, adds);
}

static void run_head(task *w, bool is_first_of_group) {
    const job *j = w->job;
    const attention_problem *p = j->tiling.problem;
    const tile *chunk = &w->chunk;
    float *query_sums = own(w, j->query_sums);
    memset(query_sums, 0, chunk->queries.count * p->width * sizeof(float));
    pack_chunk(w);
    const bool adds = j->round > 0 || !is_first_of_group;
    for (int64_t first = chunk->keys.first; first < span_end(chunk->keys); first += BLOCK_KEYS) {
        tile block = *chunk;
        block.keys = span_clip(first, first + BLOCK_KEYS, chunk->keys);
        if (!adds || tile_is_in_reach(p, &block))
            run_block(w, &block, adds);
    }
    hand_over(gradient_at(j, *chunk, 0), chunk->queries.count, query_sums, p->scale, j->round > 0);
}

static span chunk_at(int64_t index, int64_t size, int64_t extent) {
    return span_clip(index * size, (index + 1) * size, (span){0, extent});
}

/* A task's chunks, for the first head of its group. Past the last task they are empty. */
static tile chunks_of_task(const job *j, int64_t index) {
    const attention_problem *p = j->tiling.problem;
    const int64_t group = index / j->chunks, chunk = index % j->chunks;
    if (group == p->rows * p->groups)
        return (tile){0};
    return (tile){.row = group / p->groups,
                  .head = group % p->groups * (p->heads / p->groups),
                  .queries = chunk_at(chunk, j->query_chunk, p->queries),
                  .keys =
                      chunk_at((chunk + j->chunks - j->round) % j->chunks, j->key_chunk, p->keys)};
}

static void run_task(void *context, int64_t index, int thread) {
    const job *j = context;
    const attention_problem *p = j->tiling.problem;
    task w = {.job = j, .thread = thread, .chunk = chunks_of_task(j, index)};
    /* The first round sets every gradient, if only to zero. */
    if (j->round > 0 && !tile_is_in_reach(p, &w.chunk))
        return;
    lookahead ahead;
    w.chunk.ahead = &ahead;
    for (int64_t i = 0, heads = p->heads / p->groups; i < heads; i++, w.chunk.head++) {
        w.next_chunk = w.chunk;
        w.next_chunk.head++;
        if (i + 1 == heads)
            w.next_chunk = chunks_of_task(j, index + 1);
        run_head(&w, i == 0);
    }
}

static void lay_out(job *j, arena *memory) {
    const tiling *self = &j->tiling;
    const attention_problem *p = self->problem;
    const int64_t queries = min64(j->query_chunk, p->queries), keys = min64(BLOCK_KEYS, p->keys);
    j->query_terms = floats_per_thread(self, memory, panels_packed_floats(queries, p->width));
    j->upstream_rows = floats_per_thread(self, memory, queries * self->value_words);
    j->upstream_terms =
        floats_per_thread(self, memory, panels_packed_floats(queries, p->value_width));
    j->baselines = floats_per_thread(self, memory, queries);
    j->query_sums = floats_per_thread(self, memory, queries * p->width);
    j->key_terms = floats_per_thread(self, memory, panels_packed_floats(keys, p->width));
    j->value_columns = floats_per_thread(self, memory, panels_packed_floats(p->value_width, keys));
    j->key_sums = floats_per_thread(self, memory, keys * p->width);
    j->value_sums = floats_per_thread(self, memory, keys * p->value_width);
    j->slopes = floats_per_thread(self, memory, (int64_t)TILE_QUERIES * SCORE_STRIDE);
    j->words = floats_per_thread(self, memory, (int64_t)TILE_QUERIES * SCORE_STRIDE);
}

size_t SIMD_NAME(attention_backward)(const kernel_context *context,
                                     const attention_problem *problem, float *result) {
    const attention_problem *p = problem;
    arena memory = {.base = result ? context->scratch : NULL};
    job j = {tiling_of(context, p, &memory), .chunks = ceil_div(max64(p->queries, p->keys), CHUNK)};
    j.query_chunk = round_up(ceil_div(p->queries, j.chunks), TILE_QUERIES);
    j.key_chunk = round_up(ceil_div(p->keys, j.chunks), TILE_QUERIES);
    j.result = result;
    lay_out(&j, &memory);
    for (; result && j.round < j.chunks; j.round++)
        parallel_for(j.tiling.threads, p->rows * p->groups * j.chunks, run_task, &j);
    return memory.used;
}
