#include "backend/cpu/kernels/generate.h"

#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/replica_tree.h"
#include "base/integers.h"
#include "base/threads.h"

enum { PIECE = 1024, PIECE_BYTES = PIECE * sizeof(int64_t), BLOCK = 8 * PIECE };

typedef struct job job;
struct job {
    /* Gives `count` elements, made in this thread's scratch or found elsewhere. */
    const void *(*make)(const job *self, char *scratch, int64_t first, int64_t count);
    const kernel_context *context;
    size_t thread_scratch;
    coh_dtype dtype;
    int64_t count;
    const epilogue *result;

    uint64_t key;
    int64_t stream_start;

    const summand *summands;
    int terms;
    int64_t result_start;
};

static void run_block(void *context, int64_t block, int thread) {
    const job *self = context;
    char *scratch = (char *)self->context->scratch + thread * self->thread_scratch;
    const int64_t end = min64((block + 1) * BLOCK, self->count);
    for (int64_t first = block * BLOCK; first < end; first += PIECE) {
        const int64_t count = min64(PIECE, end - first);
        epilogue_emit(self->result, thread, self->make(self, scratch, first, count),
                      self->result_start + first, count);
    }
}

static void run(job *self) {
    parallel_for(self->context->threads, ceil_div(self->count, BLOCK), run_block, self);
}

static const void *make_random(const job *self, char *scratch, int64_t first, int64_t count) {
    ISA_PICK(self->context->set, elementwise)
        ->random(scratch, self->dtype, self->key, self->stream_start + first, count);
    return scratch;
}

size_t random_scratch(const kernel_context *context) {
    return (size_t)context->threads * PIECE_BYTES;
}

void random_stream(const kernel_context *context, coh_dtype dtype, uint64_t key, int64_t first,
                   int64_t count, const epilogue *result) {
    run(&(job){make_random, context, PIECE_BYTES, dtype, count, result, .key = key,
               .stream_start = first});
}

static const void *make_sum(const job *self, char *scratch, int64_t first, int64_t count) {
    const elementwise_loop add =
        ISA_PICK(self->context->set, elementwise)->of_op[OP_ADD][self->dtype];
    const size_t item = coh_dtype_size(self->dtype);
    const void *waiting[REPLICA_TREE_DEPTH] = {NULL};
    size_t depth = 0;
    for (int term = 0; term < self->terms; term++) {
        waiting[depth++] = (const char *)self->summands[term].values + first * item;
        for (int joins = self->summands[term].joins; joins > 0 && depth > 1; joins--) {
            depth--;
            char *sum = scratch + (depth - 1) * PIECE_BYTES;
            add(sum, waiting[depth - 1], waiting[depth], NULL, count);
            waiting[depth - 1] = sum;
        }
    }
    return waiting[0];
}

static size_t tree_bytes(int terms) {
    return min64(terms, REPLICA_TREE_DEPTH) * PIECE_BYTES;
}

size_t tree_sum_scratch(const kernel_context *context, int terms) {
    return context->threads * tree_bytes(terms);
}

void tree_sum(const kernel_context *context, coh_dtype dtype, const summand *summands, int terms,
              int64_t first, int64_t count, const epilogue *result) {
    run(&(job){make_sum, context, tree_bytes(terms), dtype, count, result, .summands = summands,
               .terms = terms, .result_start = first});
}
