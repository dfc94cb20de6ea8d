#include "backend/cpu/kernels/partial_sums.h"

#include "backend/cpu/kernels/replica_tree.h"
#include "backend/cpu/kernels/vector.h"
#include "base/threads.h"

enum { RUN = 2048 };

typedef struct job {
    const partial_sums *sums;
    const epilogue *result;
} job;

static void emit_run(void *context, int64_t block, int thread) {
    const job *j = context;
    const partial_sums *sums = j->sums;
    const span run = span_of_block(block, RUN, sums->size);
    float *stack[REPLICA_TREE_DEPTH + 1] = {0};
    int top = -1;
    int64_t slice = 0;
    for (int share = 0; share < sums->share_count; share++) {
        const int64_t end = slice + slices_of_share(sums->shares[share], sums->slice_terms);
        stack[++top] = sums->values + slice * sums->size + run.first;
        while (++slice < end)
            floats_add(stack[top], sums->values + slice * sums->size + run.first, run.count);
        for (int joins = replica_tree_joins(share, sums->share_count); joins && top; joins--, top--)
            floats_add(stack[top - 1], stack[top], run.count);
    }
    epilogue_emit(j->result, thread, stack[0], run.first, run.count);
}

void partial_sums_emit(int threads, const partial_sums *sums, const epilogue *result) {
    parallel_for(threads, ceil_div(sums->size, RUN), emit_run, &(job){sums, result});
}
