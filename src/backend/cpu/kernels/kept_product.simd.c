#include "backend/cpu/kernels/kept_product.h"

#include "backend/cpu/kernels/blocking.h"
#include "backend/cpu/kernels/pack.h"
#include "base/threads.h"

/* The memory holds the macro-kernel's `depth_at`, and then the panels. */
static size_t offset_bytes(const kept_matrix *b) {
    return round_up(b->depth * (int64_t)sizeof(int64_t), CACHE_LINE);
}

static float *packed_values(const kept_matrix *b) {
    return (float *)((char *)b->memory + offset_bytes(b));
}

static size_t bytes_of(const kept_matrix *b) {
    return offset_bytes(b) +
           round_up(panels_packed_floats(b->depth, b->columns) * (int64_t)sizeof(float),
                    CACHE_LINE);
}

static void pack(const kept_matrix *b, const float *values, bool transposed) {
    fill_offsets(b->memory, b->depth, 1);
    panels_pack(packed_values(b), values, transposed ? b->depth : b->columns, transposed, b->depth,
                b->columns);
}

typedef struct job {
    gemm_block whole;
    int64_t columns; /* of a block */
} job;

static void run_block(void *context, int64_t block, int thread) {
    (void)thread;
    const job *j = context;
    const span columns = span_of_block(block, j->columns, j->whole.columns);
    gemm_block part = j->whole;
    part.columns = columns.count;
    part.b.values += panels_offset(&part.b, 0, columns.first);
    part.c += columns.first;
    macrokernel(&part);
}

static void run(int threads, int64_t rows, const float *a, int64_t stride, const kept_matrix *b,
                float *c) { /* NOLINT(readability-non-const-parameter) */
    int64_t row_at[KEPT_PRODUCT_MAX_ROWS];
    fill_offsets(row_at, rows, stride);
    job j = {{.rows = rows,
              .columns = b->columns,
              .depth = b->depth,
              .a = a,
              .row_at = row_at,
              .depth_at = b->memory,
              .b = panels_packed(packed_values(b), b->depth, b->columns),
              .b_is_far = outgrows_l2(b->depth * b->columns / threads),
              .c = c,
              .c_stride = b->columns},
             round_up(ceil_div(b->columns, threads), NR)};
    if (threads == 1)
        macrokernel(&j.whole);
    else
        parallel_for(threads, ceil_div(b->columns, j.columns), run_block, &j);
}

const kept_products SIMD_NAME(kept_product) = {bytes_of, pack, run};
