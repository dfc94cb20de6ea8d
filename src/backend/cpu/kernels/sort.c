#include "backend/cpu/kernels/sort.h"

#include "base/integers.h"
#include "base/threads.h"

#include <math.h>
#include <string.h>

enum { BLOCK_ELEMENTS = 4096 };

typedef struct item {
    int64_t key, place;
} item;

typedef struct job {
    const kernel_context *context;
    const reduce_problem *problem;
    const void *in;
    int32_t *out;
    int64_t lines_per_block;
} job;

/* An integer that sorts as the element does. */
static int64_t key_of(coh_dtype dtype, const void *in, int64_t at) {
    if (dtype == COH_INT64)
        return ((const int64_t *)in)[at];
    const double value = element_load(dtype, in, at), size = fabs(value);
    int64_t bits = 0;
    memcpy(&bits, &size, sizeof bits);
    return isnan(value) ? INT64_MAX : value < 0 ? -bits : bits;
}

/* Gives whichever of the two arrays has the result. */
static const item *merge_sort(item *from, item *to, int64_t count) {
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t at = 0; at < count;) {
            const int64_t middle = min64(at + run, count), end = min64(at + 2 * run, count);
            for (int64_t left = at, right = middle; at < end; at++) {
                const bool takes_right =
                    left == middle || (right < end && from[right].key < from[left].key);
                to[at] = from[takes_right ? right : left];
                right += takes_right;
                left += !takes_right;
            }
        }
        item *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

static void sort_block(void *context, int64_t block, int thread) {
    const job *j = context;
    const int64_t length = j->problem->length, inner = j->problem->inner;
    const int64_t end = min64((block + 1) * j->lines_per_block, j->problem->outer * inner);
    item *items = (item *)j->context->scratch + 2 * length * thread;
    for (int64_t line = block * j->lines_per_block; line < end; line++) {
        const int64_t first = line / inner * length * inner + line % inner;
        for (int64_t i = 0; i < length; i++)
            items[i] = (item){key_of(j->problem->dtype, j->in, first + i * inner), i};
        const item *sorted = merge_sort(items, items + length, length);
        for (int64_t i = 0; i < length; i++)
            j->out[first + i * inner] = (int32_t)sorted[i].place;
    }
}

static int threads_for(const kernel_context *context, const reduce_problem *problem) {
    return (int)min64(context->threads, problem->outer * problem->inner);
}

size_t argsort_scratch(const kernel_context *context, const reduce_problem *problem) {
    return 2 * sizeof(item) * problem->length * threads_for(context, problem);
}

void argsort(const kernel_context *context, const reduce_problem *problem, const void *in,
             int32_t *out) {
    job j = {context, problem, in, out, ceil_div(BLOCK_ELEMENTS, problem->length)};
    parallel_for(threads_for(context, problem),
                 ceil_div(problem->outer * problem->inner, j.lines_per_block), sort_block, &j);
}
