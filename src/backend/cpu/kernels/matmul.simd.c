/* Runs a product in the blocks that matmul_blocking.h describes. */
#include "backend/cpu/kernels/builds.h"
#include "backend/cpu/kernels/matmul_blocking.h"
#include "backend/cpu/kernels/matvec.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "backend/cpu/kernels/replica_tree.h"
#include "base/threads.h"

typedef struct task {
    int thread;
    reals a, b; /* this product's */
    span rows, columns, depth;
    int64_t strip;           /* names the columns of b */
    int64_t first;           /* the block's place in the result, or among the partial sums */
    panels whole_b;          /* unless it is packed by step */
    region later_a, later_b; /* what the thread's next tasks will read first */
    int64_t later_first, later_rows; /* the next task's first group, in the result */
} task;

static reals a_at(const job *j, const task *t, int64_t row, int64_t k) {
    const matmul_problem *p = &j->problem;
    return reals_from(t->a, p->transpose_a ? k * p->m + row : row * p->k + k);
}

static reals b_at(const job *j, const task *t, int64_t k) {
    const matmul_problem *p = &j->problem;
    return reals_from(t->b,
                      p->transpose_b ? t->columns.first * p->k + k : k * p->n + t->columns.first);
}

static span first_of(span whole, int64_t most) {
    return (span){whole.first, min64(whole.count, most)};
}

static span next_of(span whole, span present, int64_t most) {
    return span_clip(span_end(present), span_end(present) + most, whole);
}

static region region_of_a(const job *j, const task *t, span rows, span depth) {
    const reals first = a_at(j, t, rows.first, depth.first);
    return j->problem.transpose_a ? region_of_rows(first, depth.count, rows.count, j->problem.m)
                                  : region_of_rows(first, rows.count, depth.count, j->problem.k);
}

static region region_of_b(const job *j, const task *t, span depth) {
    const reals first = b_at(j, t, depth.first);
    return j->problem.transpose_b
               ? region_of_rows(first, t->columns.count, depth.count, j->problem.k)
               : region_of_rows(first, depth.count, t->columns.count, j->problem.n);
}

static const float *a_of_group(const job *j, const task *t, span rows, span depth) {
    const matmul_problem *p = &j->problem;
    const reals from = a_at(j, t, rows.first, depth.first);
    if (!j->copy_a)
        return from.values;
    float *copy = of_thread(j->a_copy, t->thread);
    if (p->transpose_a)
        panels_pack_part(copy, j->a_layout, j->kind, from, p->m, false, depth.count, rows.count);
    for (int64_t i = 0; !p->transpose_a && i < rows.count; i++)
        pack_along(copy + j->row_at[i], j->kind, reals_from(from, i * p->k), depth.count);
    return copy;
}

static panels pack_b(const job *j, const task *t, span depth) {
    const matmul_problem *p = &j->problem;
    return panels_pack_as(of_thread(j->b_packed, t->thread), j->kind, b_at(j, t, depth.first),
                          p->transpose_b ? p->k : p->n, p->transpose_b, depth.count,
                          t->columns.count);
}

/* A thread's consecutive tasks mostly share their columns of b. */
static panels whole_b(const job *j, const task *t) {
    if (j->b_access != B_KEPT_PACKED)
        return panels_in_place(b_at(j, t, 0).values, j->problem.n);
    int64_t *kept = of_thread(j->b_kept, t->thread);
    if (*kept == t->strip)
        return panels_packed(of_thread(j->b_packed, t->thread), words_for(j->kind, j->problem.k),
                             t->columns.count);
    *kept = t->strip;
    return pack_b(j, t, t->depth);
}

static panels b_of_step(const job *j, const task *t, span step) {
    if (j->b_access == B_PACKED_BY_STEP)
        return pack_b(j, t, step);
    panels b = t->whole_b;
    b.values += words_for(j->kind, step.first) * b.stride;
    return b;
}

/* Lists what a group is to fetch: its share of the next step's b, and the next group's a. */
static void look_past_group(const job *j, const task *t, span rows, span step, lookahead *ahead) {
    const span later = next_of(t->depth, step, j->step_depth);
    const span next_rows = next_of(t->rows, rows, j->group_rows);
    if (!j->shallow)
        lookahead_add(ahead, region_between(later.count ? region_of_b(j, t, later) : t->later_b,
                                            rows.first - t->rows.first,
                                            span_end(rows) - t->rows.first, t->rows.count));
    else if (step.count)
        lookahead_add(ahead, region_between(t->later_b, step.first, span_end(step), j->problem.k));
    lookahead_add(ahead, next_rows.count ? region_of_a(j, t, next_rows, step)
                         : later.count ? region_of_a(j, t, first_of(t->rows, j->group_rows), later)
                                       : t->later_a);
}

/* Lists what a group's epilogue will touch. Micro-kernels that store do so at once, so their lines
 * are fetched by the group before. */
static void look_at_result(const job *j, const task *t, span rows, bool stores, lookahead *ahead) {
    const int64_t n = j->problem.n;
    rows = stores ? next_of(t->rows, rows, j->group_rows) : rows;
    lookahead_add_epilogue(
        ahead, j->result, rows.count ? t->first + (rows.first - t->rows.first) * n : t->later_first,
        rows.count ? rows.count : t->later_rows, t->columns.count, n);
}

static void multiply_chains(const job *j, gemm_block p, int64_t words, const plain_store *store) {
    const int64_t chain = words_for(j->kind, j->chain_depth);
    const int joins = p.joins;
    do {
        p.depth = min64(words, chain);
        words -= p.depth;
        p.joins = words ? 0 : joins;
        p.store = words ? NULL : store;
        macrokernel(&p);
        p.a += p.depth * j->a_word_stride;
        p.b.values += p.depth * p.b.stride;
        p.accumulate = true;
    } while (words);
}

static void multiply_step(const job *j, const task *t, span step, gemm_block p, bool emits) {
    const int64_t words = words_for(j->kind, step.count), n = j->problem.n;
    lookahead ahead;
    p.ahead = j->streams ? &ahead : NULL;
    p.b = b_of_step(j, t, step);
    for (span rows = first_of(t->rows, j->group_rows); rows.count;
         rows = next_of(t->rows, rows, j->group_rows)) {
        const int64_t first = t->first + (rows.first - t->rows.first) * n;
        p.rows = rows.count;
        p.a = a_of_group(j, t, rows, step);
        plain_store store;
        const bool stores = emits && epilogue_plain_store(j->result, first, n, &store);
        if (j->streams) {
            lookahead_begin(&ahead, p.rows * p.columns * words);
            look_past_group(j, t, rows, step, &ahead);
        }
        if (j->streams && emits)
            look_at_result(j, t, rows, stores, &ahead);
        multiply_chains(j, p, words, stores ? &store : NULL);
        if (stores)
            epilogue_note_stored(j->result, t->thread, first, p.rows, p.columns, n);
        else if (emits)
            epilogue_emit_block(j->result, t->thread, p.c - p.joins * p.stack_stride, first, p.rows,
                                p.columns, n);
        p.c += p.rows * p.c_stride;
    }
}

static void sum_by_tiles(const job *j, const task *t, span depth, gemm_block p, bool emits) {
    const int joins = p.joins;
    p.columns = t->columns.count;
    p.row_at = j->row_at;
    p.depth_at = j->depth_at;
    p.stack_stride = j->rows * j->columns;
    p.is_paired = j->kind == WORD_PAIR;
    span step = first_of(depth, j->step_depth);
    do {
        const bool is_last = span_end(step) == span_end(depth);
        p.accumulate = step.first > depth.first;
        p.joins = is_last ? joins : 0;
        multiply_step(j, t, step, p, emits && is_last);
        step = next_of(depth, step, j->step_depth);
    } while (step.count);
}

/* `to` says where the sum goes. With `emits` it finishes the block. */
static void sum_over(const job *j, const task *t, span depth, gemm_block to, bool emits) {
    const matmul_problem *p = &j->problem;
    if (j->method == BY_TILES) {
        sum_by_tiles(j, t, depth, to, emits);
        return;
    }
    const reals a = a_at(j, t, t->rows.first, depth.first), b = b_at(j, t, depth.first);
    if (j->method == BY_FEW_ROWS)
        multiply_flat(&(flat_product){t->rows.count, t->columns.count, depth.count, j->chain_depth,
                                      a, b, p->k, p->n, to.c_stride, to.c, j->kind == WORD_PAIR});
    if (j->method == BY_ONE_COLUMN)
        multiply_flat(
            &(flat_product){1, t->rows.count, depth.count, KC, b, a, .b_stride = p->m, .c = to.c});
    for (int64_t i = 0; j->method == BY_DOTS && i < t->rows.count; i++)
        to.c[i] = dot(reals_from(a, i * p->k), b, depth.count);
    for (const int64_t level = j->rows * j->columns; to.joins > 0; to.joins--, to.c -= level)
        floats_add(to.c - level, to.c, t->rows.count);
    if (emits)
        epilogue_emit_block(j->result, t->thread, to.c, t->first, t->rows.count, t->columns.count,
                            p->n);
}

static span slice_at(const job *j, int64_t slice) {
    span share = {0, 0};
    for (int i = 0;; i++) {
        share = (span){span_end(share), j->problem.shares[i]};
        const int64_t slices = slices_of_share(share.count, j->slice_depth);
        if (slice < slices) {
            /* Equal slices keep the threads equally busy. Those that are chains are so already. */
            const int64_t depth = j->slice_depth == j->chain_depth
                                      ? j->chain_depth
                                      : even_block(share.count, j->slice_depth, 64);
            return span_clip(share.first + slice * depth, share.first + (slice + 1) * depth, share);
        }
        slice -= slices;
    }
}

static task task_at(const job *j, int64_t index) {
    const matmul_problem *p = &j->problem;
    const int64_t strip = index / j->row_blocks, matrix = strip / j->column_blocks;
    const int64_t item = matrix % p->batch;
    task t = {.a = reals_from(j->a, item * p->m * p->k),
              .b = reals_from(j->b, item * p->k * p->n),
              .rows = span_of_block(index % j->row_blocks, j->rows, p->m),
              .columns = span_of_block(strip % j->column_blocks, j->columns, p->n),
              .depth = j->slices ? slice_at(j, matrix / p->batch) : (span){0, p->k},
              .strip = strip};
    t.first = (matrix * p->m + t.rows.first) * p->n + t.columns.first;
    return t;
}

/* A task fetches the next one's first step. If b is kept, it takes a share of b's next columns. */
static void look_past_task(const job *j, task *t, int64_t index) {
    if (index + 1 < j->tasks) {
        const task next = task_at(j, index + 1);
        const span step = first_of(next.depth, j->step_depth);
        t->later_a = region_of_a(j, &next, first_of(next.rows, j->group_rows), step);
        t->later_first = next.first;
        t->later_rows = min64(next.rows.count, j->group_rows);
        if (!j->shallow)
            t->later_b = region_of_b(j, &next, step);
    }
    if (j->shallow && index + j->row_blocks < j->tasks) {
        const task later = task_at(j, index + j->row_blocks);
        t->later_b =
            region_part(region_of_b(j, &later, later.depth), index % j->row_blocks, j->row_blocks);
    }
}

static void run_task(void *context, int64_t index, int thread) {
    const job *j = context;
    const matmul_problem *p = &j->problem;
    task t = task_at(j, index);
    t.thread = thread;
    t.whole_b = whole_b(j, &t);
    if (j->streams)
        look_past_task(j, &t, index);
    if (j->slices) {
        sum_over(j, &t, t.depth, (gemm_block){.c = j->partials + t.first, .c_stride = p->n}, false);
        return;
    }
    gemm_block to = {.c = of_thread(j->stack, thread), .c_stride = t.columns.count};
    span share = {0, 0};
    for (int i = 0; i < p->share_count; i++) {
        to.joins = replica_tree_joins(i, p->share_count);
        share = (span){span_end(share), p->shares[i]};
        sum_over(j, &t, share, to, i + 1 == p->share_count);
        to.c += (1 - to.joins) * j->rows * j->columns;
    }
}

static void lay_out(job *j, arena *memory) {
    const matmul_problem *p = &j->problem;
    const int64_t a_floats = p->transpose_a ? panels_packed_floats(step_words(j), j->group_rows)
                                            : j->row_at[j->group_rows - 1] + step_words(j);
    const int64_t b_depth = j->b_access == B_IN_PLACE ? 0 : step_words(j);
    const int64_t levels = j->slices ? 0 : 32 - __builtin_clz((unsigned)p->share_count);
    const int64_t b_floats = panels_packed_floats(b_depth, j->columns);
    const int64_t copy_floats = j->copy_a ? a_floats : 0, sums = levels * j->rows * j->columns;
    /* Some are large, and would each get a slab of their own. */
    arena_add_slabs(memory, j->threads,
                    (size_t)(copy_floats + b_floats + sums + 4 * (int64_t)LINE_FLOATS) *
                        sizeof(float));
    j->a_copy = arena_per_thread(memory, j->threads, copy_floats, sizeof(float));
    j->b_packed = arena_per_thread(memory, j->threads, b_floats, sizeof(float));
    j->b_kept = arena_per_thread(memory, j->threads, 1, sizeof(int64_t));
    j->stack = arena_per_thread(memory, j->threads, sums, sizeof(float));
    j->partials = arena_take(memory, j->slices * p->batch * p->m * p->n, sizeof(float));
}

size_t SIMD_NAME(matmul)(const kernel_context *context, const matmul_problem *problem,
                         const void *a, const void *b, const epilogue *result) {
    const int64_t size = problem->batch * problem->m * problem->n;
    if (size == 0)
        return 0;
    job j; /* not zeroed: its tables are large beside a small product */
    j.problem = *problem;
    j.a = (reals){a, problem->a_is_bf16};
    j.b = (reals){b, problem->b_is_bf16};
    j.kind = word_kind_for(context);
    j.result = result;
    if (!problem->shares || problem->share_count == 0) {
        j.problem.shares = &problem->k;
        j.problem.share_count = 1;
    }
    matmul_choose_blocking(&j, context->threads);
    arena memory = arena_of(context, result);
    lay_out(&j, &memory);
    if (!result)
        return memory.used;

    if (j.b_access == B_KEPT_PACKED)
        for (int thread = 0; thread < j.threads; thread++)
            *(int64_t *)of_thread(j.b_kept, thread) = -1;
    parallel_for(j.threads, j.tasks, run_task, &j);
    if (j.slices) {
        const partial_sums sums = {j.partials, size, j.slice_depth, j.problem.shares,
                                   j.problem.share_count};
        partial_sums_emit(threads_worth(j.threads, size * (j.slices + 8)), &sums, result);
    }
    return memory.used;
}
