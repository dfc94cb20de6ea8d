/* A task is one block of one result, summed over all of k or over one slice of it. */
#include "backend/cpu/kernels/builds.h"
#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/matvec.h"
#include "backend/cpu/kernels/partial_sums.h"
#include "backend/cpu/kernels/replica_tree.h"
#include "base/threads.h"

enum {
    MAX_ROWS = 40 * MR,
    FEW_ROWS = 64,
    STREAM_FLOATS = 512 * 1024, /* operands beyond this are worth prefetching */
    STEP_DEPTH = 256,           /* the terms of a and b that are copied at a time */
    KEPT_FLOATS = 128 * 1024,   /* the most of b that stays packed from task to task */
    HOT_FLOATS = 12 * 1024,     /* a block of results that reaches the epilogue from a near cache */
};

typedef enum method { BY_TILES, BY_DOTS, BY_ONE_ROW } method;
typedef enum b_access { B_IN_PLACE, B_PACKED_BY_STEP, B_KEPT_PACKED } b_access;

typedef struct job {
    matmul_problem problem; /* always with shares */
    const float *a, *b;
    const epilogue *result;
    int threads;
    method method;
    int64_t step_depth;
    int64_t slice_depth, slices; /* no slices unless some share is deeper than one */
    int64_t rows, columns;       /* of a block */
    int64_t row_blocks, column_blocks, tasks;
    bool shallow; /* all of k fits in one packed block of b */
    bool streams; /* the operands are too large to be in a near cache */
    bool copy_a;
    b_access b_access;
    int64_t row_at[MAX_ROWS], depth_at[STEP_DEPTH];
    int64_t a_copy_stride;
    per_thread a_copy, b_packed, b_kept, stack, bf16;
    float *partials; /* [slices, batch, m, n] */
} job;

typedef struct task {
    int thread;
    const float *a, *b; /* this product's */
    span rows, columns, depth;
    int64_t strip;    /* names the columns of b */
    int64_t first;    /* the block's place in the result, or among the partial sums */
    panels whole_b;   /* unless it is packed by step */
    lookahead *ahead; /* or NULL */
} task;

static region region_of_matrix(const float *values, int64_t stride, span rows, span columns) {
    return (region){values + rows.first * stride + columns.first, rows.count, columns.count,
                    stride};
}

static region region_of_a(const job *j, const task *t, span depth) {
    return j->problem.transpose_a ? region_of_matrix(t->a, j->problem.m, depth, t->rows)
                                  : region_of_matrix(t->a, j->problem.k, t->rows, depth);
}

static region region_of_b(const job *j, const task *t, span depth) {
    return j->problem.transpose_b ? region_of_matrix(t->b, j->problem.k, t->columns, depth)
                                  : region_of_matrix(t->b, j->problem.n, depth, t->columns);
}

static const float *a_of_step(const job *j, const task *t, span depth) {
    const region from = region_of_a(j, t, depth);
    if (!j->copy_a)
        return from.first;
    float *copy = of_thread(j->a_copy, t->thread);
    const int64_t stride = j->a_copy_stride;
    for (int64_t i = 0; i < from.rows; i++)
        floats_copy(copy + i * stride, from.first + i * from.stride, from.length);
    return copy;
}

static panels pack_b(const job *j, const task *t, span depth) {
    const region from = region_of_b(j, t, depth);
    return panels_pack(of_thread(j->b_packed, t->thread), from.first, from.stride,
                       j->problem.transpose_b, depth.count, t->columns.count);
}

/* A thread's consecutive tasks mostly share their columns of b. */
static panels whole_b(const job *j, const task *t) {
    if (j->b_access != B_KEPT_PACKED)
        return panels_in_place(t->b + t->columns.first, j->problem.n);
    int64_t *kept = of_thread(j->b_kept, t->thread);
    if (*kept == t->strip)
        return panels_packed(of_thread(j->b_packed, t->thread), j->problem.k, t->columns.count);
    *kept = t->strip;
    return pack_b(j, t, t->depth);
}

static void sum_by_tiles(const job *j, const task *t, span depth, float *c, int64_t c_stride,
                         int joins) {
    gemm_block p = {.rows = t->rows.count,
                    .columns = t->columns.count,
                    .row_at = j->row_at,
                    .depth_at = j->depth_at,
                    .c = c,
                    .c_stride = c_stride,
                    .stack_stride = j->rows * j->columns,
                    .ahead = t->ahead,
                    .in_bf16 = bf16_of_thread(j->bf16, t->thread)};
    int64_t k = depth.first;
    do {
        const span step = span_clip(k, k + j->step_depth, depth);
        p.depth = step.count;
        p.a = a_of_step(j, t, step);
        p.b = t->whole_b;
        if (j->b_access == B_PACKED_BY_STEP)
            p.b = pack_b(j, t, step);
        else
            p.b.values += k * p.b.stride;
        if (t->ahead && !j->shallow) {
            const span next = span_clip(span_end(step), span_end(step) + step.count, t->depth);
            lookahead_begin(t->ahead, p.rows * p.columns * p.depth);
            lookahead_add(t->ahead, region_of_a(j, t, next));
            lookahead_add(t->ahead, region_of_b(j, t, next));
        }
        p.accumulate = k > depth.first;
        k += j->step_depth;
        p.joins = k >= span_end(depth) ? joins : 0;
        macrokernel(&p);
    } while (k < span_end(depth));
}

static void sum_over(const job *j, const task *t, span depth, float *c, int64_t c_stride,
                     int joins) {
    const matmul_problem *p = &j->problem;
    const float *a = region_of_a(j, t, depth).first, *b = region_of_b(j, t, depth).first;
    if (j->method == BY_DOTS) {
        for (int64_t i = 0; i < t->rows.count; i++)
            c[i] = dot(a + i * p->k, b, depth.count);
    } else if (j->method == BY_ONE_ROW) {
        row_times_matrix(a, b, p->n, depth.count, min64(j->step_depth, KC), t->columns.count, c);
    } else {
        sum_by_tiles(j, t, depth, c, c_stride, joins);
    }
}

static span slice_at(const job *j, int64_t slice) {
    span share = {0, 0};
    for (int i = 0;; i++) {
        share = (span){span_end(share), j->problem.shares[i]};
        const int64_t slices = slices_of_share(share.count, j->slice_depth);
        if (slice < slices) {
            const int64_t first = share.first + slice * j->slice_depth;
            return span_clip(first, first + j->slice_depth, share);
        }
        slice -= slices;
    }
}

static task task_at(const job *j, int64_t index) {
    const matmul_problem *p = &j->problem;
    const int64_t strip = index / j->row_blocks, matrix = strip / j->column_blocks;
    const int64_t item = matrix % p->batch;
    task t = {.a = j->a + item * p->m * p->k,
              .b = j->b + item * p->k * p->n,
              .rows = span_of_block(index % j->row_blocks, j->rows, p->m),
              .columns = span_of_block(strip % j->column_blocks, j->columns, p->n),
              .depth = j->slices ? slice_at(j, matrix / p->batch) : (span){0, p->k},
              .strip = strip};
    t.first = (matrix * p->m + t.rows.first) * p->n + t.columns.first;
    return t;
}

/* A shallow task fetches the next one's rows of a, and its share of the next columns of b. */
static void look_past_task(const job *j, const task *t, int64_t index) {
    lookahead_begin(t->ahead, t->rows.count * t->columns.count * t->depth.count);
    if (index + 1 < j->tasks) {
        const task next = task_at(j, index + 1);
        lookahead_add(t->ahead, region_of_a(j, &next, next.depth));
    }
    if (index + j->row_blocks < j->tasks) {
        const task later = task_at(j, index + j->row_blocks);
        const region b = region_of_b(j, &later, later.depth);
        lookahead_add(t->ahead, region_part(b, index % j->row_blocks, j->row_blocks));
    }
}

static void run_task(void *context, int64_t index, int thread) {
    const job *j = context;
    const matmul_problem *p = &j->problem;
    task t = task_at(j, index);
    t.thread = thread;
    t.whole_b = whole_b(j, &t);
    lookahead ahead;
    t.ahead = j->streams ? &ahead : NULL;
    if (j->streams && j->shallow)
        look_past_task(j, &t, index);
    if (j->slices) {
        sum_over(j, &t, t.depth, j->partials + t.first, p->n, 0);
        return;
    }
    float *stack = of_thread(j->stack, thread);
    const int64_t width = t.columns.count;
    span share = {0, 0};
    for (int i = 0, level = 0; i < p->share_count; i++) {
        const int joins = replica_tree_joins(i, p->share_count);
        share = (span){span_end(share), p->shares[i]};
        sum_over(j, &t, share, stack + level * j->rows * j->columns, width, joins);
        level += 1 - joins;
    }
    const int64_t run_rows = width == p->n ? t.rows.count : 1;
    for (int64_t row = 0; row < t.rows.count; row += run_rows)
        epilogue_emit(j->result, thread, stack + row * width, t.first + row * p->n,
                      run_rows * width);
}

static method choose_method(const kernel_context *context, const matmul_problem *p) {
    if (!p->transpose_a && p->n == 1)
        return BY_DOTS;
    if (context->in_bf16)
        return BY_TILES;
    if (!p->transpose_a && !p->transpose_b && p->m == 1 && p->n > NR)
        return BY_ONE_ROW;
    return BY_TILES;
}

/* Slices decide bits, so they must not depend on threads, nor on m unless a is transposed.
 * They are deep enough for their results to be small beside the operands. */
static void choose_slices(job *j) {
    const matmul_problem *p = &j->problem;
    const int64_t side = p->transpose_a ? min64(p->m, p->n) : p->n;
    j->slice_depth = round_up(max64(16 * side, 2048), STEP_DEPTH);
    j->slices = 0;
    for (int i = 0; i < p->share_count; i++)
        j->slices += slices_of_share(p->shares[i], j->slice_depth);
    if (j->slices == p->share_count)
        j->slices = 0;
}

/* A dense layer's sum is an even number of equal blocks of terms. For a few rows each block can
 * then be a slice, which changes no bit. That way a thread reads the rows of the weight that it
 * also updates, and they stay in its own cache. */
static void choose_steps(job *j) {
    const matmul_problem *p = &j->problem;
    j->step_depth = STEP_DEPTH;
    if (j->method == BY_DOTS || j->slices || p->transpose_a || p->transpose_b || p->k <= KC)
        return;
    j->step_depth = round_up(ceil_div(p->k, round_up(ceil_div(p->k, KC), 2)), 4);
    if (j->threads > 1 && p->batch == 1 && p->m <= FEW_ROWS && p->k >= p->n) {
        j->slice_depth = j->step_depth;
        j->slices = ceil_div(p->k, j->step_depth);
    }
}

/* Shrinks the blocks until every thread gets one, and the same number if there are few. */
static void share_among_threads(job *j, int64_t matrices) {
    const matmul_problem *p = &j->problem;
    for (;;) {
        const int64_t tasks = matrices * ceil_div(p->m, j->rows) * ceil_div(p->n, j->columns);
        if (tasks % j->threads == 0 || tasks >= 4 * (int64_t)j->threads)
            return;
        if (j->columns > NR && (j->columns > 2 * j->rows || j->rows <= 2 * MR))
            j->columns = even_block(p->n, j->columns - NR, NR);
        else if (j->rows > 2 * MR)
            j->rows = even_block(p->m, j->rows - MR, MR);
        else
            return;
    }
}

static void choose_blocks(job *j) {
    const matmul_problem *p = &j->problem;
    const int64_t matrices = p->batch * max64(j->slices, 1);
    const int64_t wide = even_block(p->n, j->method == BY_ONE_ROW ? MATVEC_COLUMNS : 512, NR);
    j->shallow = j->method == BY_TILES && !j->slices && p->k * wide <= KEPT_FLOATS;
    j->columns = j->shallow || j->method == BY_ONE_ROW ? wide : even_block(p->n, 256, NR);
    const int64_t hot_rows = max64(HOT_FLOATS / j->columns, p->k < 128 ? 48 : 96);
    j->rows = even_block(p->m, j->shallow ? min64(hot_rows, MAX_ROWS) : MAX_ROWS, MR);
    share_among_threads(j, matrices);
    j->row_blocks = ceil_div(p->m, j->rows);
    j->column_blocks = ceil_div(p->n, j->columns);
    j->tasks = matrices * j->row_blocks * j->column_blocks;
    j->streams = p->batch * (p->m + p->n) * p->k > STREAM_FLOATS;
}

/* Packing b pays unless its rows are short or few tiles read it. */
static b_access choose_b_access(const job *j, bool is_copied_anyway) {
    const matmul_problem *p = &j->problem;
    const bool readable = !p->transpose_b && p->n % LANES == 0;
    const int64_t few_rows = (p->n <= 256 ? 8 : 2) * (int64_t)MR;
    if (j->method == BY_ONE_ROW ||
        (readable && (is_copied_anyway || p->n <= 2 * NR || p->m <= few_rows)))
        return B_IN_PLACE;
    return j->shallow && j->row_blocks > 1 ? B_KEPT_PACKED : B_PACKED_BY_STEP;
}

/* Lines of a that are far apart, or a multiple of a large power of two apart, evict each other
 * from the caches. A copy pays if several panels then read it. */
static void choose_a_layout(job *j, bool is_copied_anyway) {
    const matmul_problem *p = &j->problem;
    int64_t stride = p->transpose_a ? p->m : p->k;
    j->copy_a = !is_copied_anyway && j->columns > 2 * NR &&
                (p->transpose_a ? stride > 1024 || stride % 128 == 0 : stride % 512 == 0);
    j->a_copy_stride = round_up(p->transpose_a ? j->rows : STEP_DEPTH, LINE_FLOATS) | LINE_FLOATS;
    if (j->copy_a)
        stride = j->a_copy_stride;
    fill_offsets(j->row_at, j->rows, p->transpose_a ? 1 : stride);
    fill_offsets(j->depth_at, min64(p->k, STEP_DEPTH), p->transpose_a ? stride : 1);
}

static void lay_out(job *j, arena *memory) {
    const matmul_problem *p = &j->problem;
    const int64_t a_lines = p->transpose_a ? min64(p->k, STEP_DEPTH) : j->rows;
    const int64_t b_depth = j->b_access == B_IN_PLACE      ? 0
                            : j->b_access == B_KEPT_PACKED ? p->k
                                                           : min64(p->k, STEP_DEPTH);
    const int64_t levels = j->slices ? 0 : 32 - __builtin_clz((unsigned)p->share_count);
    j->a_copy = arena_per_thread(memory, j->threads, j->copy_a ? a_lines * j->a_copy_stride : 0,
                                 sizeof(float));
    j->b_packed = arena_per_thread(memory, j->threads, panels_packed_floats(b_depth, j->columns),
                                   sizeof(float));
    j->b_kept = arena_per_thread(memory, j->threads, 1, sizeof(int64_t));
    j->stack = arena_per_thread(memory, j->threads, levels * j->rows * j->columns, sizeof(float));
    j->partials = arena_take(memory, j->slices * p->batch * p->m * p->n, sizeof(float));
}

size_t SIMD_NAME(matmul)(const kernel_context *context, const matmul_problem *problem,
                         const float *a, const float *b, const epilogue *result) {
    const int64_t size = problem->batch * problem->m * problem->n;
    if (size == 0)
        return 0;
    job j; /* not zeroed: its tables are large beside a small product */
    j.problem = *problem;
    j.a = a;
    j.b = b;
    j.result = result;
    if (!problem->shares || problem->share_count == 0) {
        j.problem.shares = &problem->k;
        j.problem.share_count = 1;
    }
    /* The epilogue's work on an element counts as a few terms more. */
    j.threads = threads_worth(context->threads, size * (problem->k + 8));
    j.method = choose_method(context, &j.problem);
    choose_slices(&j);
    choose_steps(&j);
    choose_blocks(&j);
    j.b_access = choose_b_access(&j, context->in_bf16);
    choose_a_layout(&j, context->in_bf16);
    arena memory = arena_of(context, result);
    lay_out(&j, &memory);
    j.bf16 = bf16_memory_for(context, j.threads, &memory);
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
