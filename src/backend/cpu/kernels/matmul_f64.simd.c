#include "backend/cpu/kernels/matmul_f64.h"

#include "backend/cpu/kernels/vector.h"
#include "base/integers.h"
#include "base/threads.h"

#include <string.h>

typedef double doubles __attribute__((vector_size(sizeof(vec)), may_alias));

enum { DOUBLES = sizeof(doubles) / sizeof(double), MR = 4, NR = 2 * DOUBLES };
enum { MC = 64, NC = 64, KC = 128 };

/* One thread's block of the result, and the packed blocks of both operands. */
typedef struct blocks {
    double c[MC][NC], a[KC][MC], b[KC][NC];
} blocks;

typedef struct job {
    const matmul_problem *problem;
    const double *a, *b;
    const epilogue *result;
    blocks *scratch;
} job;

/* Copies `depth` lines of `count` elements, and fills each with zeros to a whole number of tiles.
 */
static void pack(double (*to)[NC], const double *from, int64_t depth, int64_t depth_stride,
                 int64_t count, int64_t stride) {
    _Static_assert(MC == NC && NR % MR == 0, "one routine packs both operands");
    for (int64_t k = 0; k < depth; k++)
        for (int64_t i = 0; i < round_up(count, NR); i++)
            to[k][i] = i < count ? from[k * depth_stride + i * stride] : 0;
}

static void micro_kernel(blocks *own, int64_t row, int64_t column, int64_t depth) {
    doubles sums[MR][2];
    UNROLLED
    for (int i = 0; i < MR; i++)
        memcpy(sums[i], &own->c[row + i][column], sizeof sums[i]);
    for (int64_t k = 0; k < depth; k++) {
        const doubles *b = (const doubles *)&own->b[k][column];
        UNROLLED
        for (int i = 0; i < MR; i++) {
            sums[i][0] += own->a[k][row + i] * b[0];
            sums[i][1] += own->a[k][row + i] * b[1];
        }
    }
    UNROLLED
    for (int i = 0; i < MR; i++)
        memcpy(&own->c[row + i][column], sums[i], sizeof sums[i]);
}

static void run_block(void *context, int64_t block, int thread) {
    const job *j = context;
    const matmul_problem *p = j->problem;
    blocks *own = &j->scratch[thread];
    const int64_t across = ceil_div(p->n, NC), down = ceil_div(p->m, MC);
    const int64_t which = block / across / down;
    const int64_t top = block / across % down * MC, left = block % across * NC;
    const int64_t rows = min64(MC, p->m - top), columns = min64(NC, p->n - left);
    const int64_t a_depth = p->transpose_a ? p->m : 1, a_row = p->transpose_a ? 1 : p->k;
    const int64_t b_depth = p->transpose_b ? 1 : p->n, b_column = p->transpose_b ? p->k : 1;
    memset(own->c, 0, round_up(rows, MR) * sizeof own->c[0]);
    for (int64_t k = 0; k < p->k; k += KC) {
        const int64_t depth = min64(KC, p->k - k);
        pack(own->a, j->a + which * p->m * p->k + k * a_depth + top * a_row, depth, a_depth, rows,
             a_row);
        pack(own->b, j->b + which * p->k * p->n + k * b_depth + left * b_column, depth, b_depth,
             columns, b_column);
        for (int64_t column = 0; column < columns; column += NR)
            for (int64_t row = 0; row < rows; row += MR)
                micro_kernel(own, row, column, depth);
    }
    /* Whole rows lie one after the other in the result, so they go as one run. */
    const int64_t runs = across == 1 ? 1 : rows;
    for (int64_t row = 1; across == 1 && row < rows; row++)
        memmove((char *)own->c + row * columns * sizeof(double), own->c[row],
                columns * sizeof(double));
    for (int64_t run = 0; run < runs; run++)
        epilogue_emit(j->result, thread, (const void *)own->c[run],
                      (which * p->m + top + run) * p->n + left, rows / runs * columns);
}

size_t SIMD_NAME(matmul_f64)(const kernel_context *context, const matmul_problem *problem,
                             const double *a, const double *b, const epilogue *result) {
    if (result)
        parallel_for(context->threads,
                     problem->batch * ceil_div(problem->m, MC) * ceil_div(problem->n, NC),
                     run_block, &(job){problem, a, b, result, context->scratch});
    return context->threads * sizeof(blocks);
}
