#include "backend/cpu/kernels/gather.h"

#include "backend/cpu/kernels/elementwise.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/threads.h"
#include "graph/failures.h"

#include <string.h>

enum { BLOCK_BYTES = 1 << 17 };

typedef struct job {
    const gather_problem *problem;
    const int64_t *indices;
    char *source, *picked;
    elementwise_loop add;
    int64_t row_bytes, rows, rows_per_block; /* of the result */
} job;

static coh_status check_indices(const gather_problem *problem, const int64_t *indices) {
    for (int64_t i = 0; i < problem->shared * problem->picks; i++)
        if (indices[i] < 0 || indices[i] >= problem->length)
            return fail_index(indices[i], problem->length);
    return COH_OK;
}

static void gather_block(void *context, int64_t block, int thread) {
    (void)thread;
    const job *j = context;
    const gather_problem *p = j->problem;
    const int64_t end = min64((block + 1) * j->rows_per_block, j->rows);
    for (int64_t row = block * j->rows_per_block; row < end; row++) {
        const int64_t slab = row / p->picks;
        const int64_t index = j->indices[slab / p->outer * p->picks + row % p->picks];
        memcpy(j->picked + row * j->row_bytes,
               j->source + (slab * p->length + index) * j->row_bytes, j->row_bytes);
    }
}

/* A block owns a range of the source's rows, and looks through the indices for those. */
static void scatter_block(void *context, int64_t block, int thread) {
    (void)thread;
    const job *j = context;
    const gather_problem *p = j->problem;
    const int64_t first = block * j->rows_per_block,
                  end = min64(first + j->rows_per_block, j->rows);
    memset(j->source + first * j->row_bytes, 0, (end - first) * j->row_bytes);
    for (int64_t slab = first / p->length; slab * p->length < end; slab++) {
        for (int64_t pick = 0; pick < p->picks; pick++) {
            const int64_t row = slab * p->length + j->indices[slab / p->outer * p->picks + pick];
            char *total = j->source + row * j->row_bytes;
            if (row >= first && row < end)
                j->add(total, total, j->picked + (slab * p->picks + pick) * j->row_bytes, NULL,
                       p->inner);
        }
    }
}

static job make_job(const gather_problem *problem, const int64_t *indices, int64_t rows_per_slab) {
    const int64_t row_bytes = problem->inner * (int64_t)coh_dtype_size(problem->dtype);
    return (job){.problem = problem,
                 .indices = indices,
                 .row_bytes = row_bytes,
                 .rows = problem->shared * problem->outer * rows_per_slab,
                 .rows_per_block = ceil_div(BLOCK_BYTES, max64(row_bytes, 1))};
}

coh_status gather(const kernel_context *context, const gather_problem *problem, const void *source,
                  const int64_t *indices, void *picked) {
    TRY(check_indices(problem, indices));
    job j = make_job(problem, indices, problem->picks);
    j.source = (char *)source;
    j.picked = picked;
    parallel_for(context->threads, ceil_div(j.rows, j.rows_per_block), gather_block, &j);
    return COH_OK;
}

coh_status scatter_add(const kernel_context *context, const gather_problem *problem,
                       const void *picked, const int64_t *indices, void *source) {
    TRY(check_indices(problem, indices));
    job j = make_job(problem, indices, problem->length);
    j.source = source;
    j.picked = (char *)picked;
    j.add = ISA_PICK(context->set, elementwise)->of_op[OP_ADD][problem->dtype];
    j.rows_per_block = max64(j.rows_per_block, ceil_div(j.rows, context->threads));
    parallel_for(context->threads, ceil_div(j.rows, j.rows_per_block), scatter_block, &j);
    return COH_OK;
}
