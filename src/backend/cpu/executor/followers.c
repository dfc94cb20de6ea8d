/* Runs a tiled fusion that has a leader. Its kernel hands over the result in any order, so the
 * elements of each block are counted, and the thread that brings the last one takes the block
 * through the followers while it is in cache. They read stored values, so who does that changes no
 * bit. */
#include "backend/cpu/passes/fused_loop.h"
#include "backend/cpu/passes/tiled_fusion.h"
#include "base/error.h"
#include "base/integers.h"

#include <stdatomic.h>

/* What a thread has brought of one block and not yet counted. An atomic addition waits for all the
 * epilogue's stores, so a thread makes one only when it leaves a block unfinished. */
typedef struct pending {
    _Alignas(BULK_ALIGNMENT) int64_t block;
    int64_t elements;
} pending;

typedef struct job {
    const tiled_fusion *fusion;
    const plan *plan;
    const part *rows;
    char *memory;
    epilogue inner;
    int64_t elements, block_elements;
    pending *pending;
    _Atomic int64_t *counts;
} job;

/* The memory is that of the followers' threads, then these counts, then the leader's. */
static size_t count_bytes(const tiled_fusion *self, const plan *whole) {
    return (size_t)whole->threads * sizeof(pending) +
           (size_t)round_up(self->blocks * (int64_t)sizeof(int64_t), BULK_ALIGNMENT);
}

static size_t fused_loop_bytes(const plan *whole) {
    return whole->fused_loop_bytes + (size_t)whole->threads * whole->register_bytes;
}

size_t leader_bytes(const tiled_fusion *self, const plan *whole) {
    const part *all = &whole->parts[whole->graph->replica_group.range.local];
    return count_bytes(self, whole) + fused_loop_bytes(whole) +
           task_scratch(whole, self->tasks.items, all);
}

static int64_t elements_in(const job *j, int64_t block) {
    return min64(j->block_elements, j->elements - block * j->block_elements);
}

/* No follower can fail. */
static void count_pending(const job *j, int thread) {
    pending *own = &j->pending[thread];
    const int64_t all = elements_in(j, own->block), brought = own->elements;
    own->elements = 0;
    if (brought == all ||
        (brought && atomic_fetch_add(&j->counts[own->block], brought) + brought == all))
        tiled_fusion_run_block(j->fusion, j->plan, j->rows, j->memory, own->block, thread, NULL);
}

/* There are no values if the kernel has stored them. */
static void take_and_count(void *context, int thread, const float *values, int64_t first,
                           int64_t count) {
    const job *j = context;
    pending *own = &j->pending[thread];
    for (int64_t at = first, length; at < first + count; at += length) {
        if ((uint64_t)(at - own->block * j->block_elements) >= (uint64_t)j->block_elements) {
            count_pending(j, thread);
            own->block = at / j->block_elements;
        }
        length = min64(first + count, (own->block + 1) * j->block_elements) - at;
        if (values)
            epilogue_emit(&j->inner, thread, values + (at - first), at, length);
        own->elements += length;
        if (own->elements == elements_in(j, own->block))
            count_pending(j, thread);
    }
}

static void count_stored(void *context, int thread, int64_t first, int64_t count) {
    take_and_count(context, thread, NULL, first, count);
}

/* Lets the kernel prefetch the other arrays that a follower reads. */
static void add_arrays(const job *j, const node *reader, epilogue *to) {
    for (int k = 0; k < reader->input_count; k++) {
        const int input = reader->inputs[k];
        const struct epilogue_array read = {
            part_data(j->plan, input, j->rows),
            (int64_t)coh_dtype_size(plan_node(j->plan, input)->spec.dtype)};
        bool is_new =
            to->array_count < EPILOGUE_ARRAYS && part_count(j->plan, input, j->rows) == j->elements;
        for (int i = 0; i < to->array_count; i++)
            is_new &= to->arrays[i].values != read.values;
        if (is_new)
            to->arrays[to->array_count++] = read;
    }
}

static epilogue counting_epilogue(job *j) {
    for (int thread = 0; thread < j->plan->threads; thread++)
        j->pending[thread] = (pending){0};
    for (int64_t block = 0; block < j->fusion->blocks; block++)
        atomic_init(&j->counts[block], 0);
    epilogue counting = j->inner;
    counting.take = take_and_count;
    counting.context = j;
    counting.stored = count_stored;
    for (size_t i = 1; i < j->fusion->tasks.count; i++)
        add_arrays(j, plan_node(j->plan, j->fusion->tasks.items[i].kernel), &counting);
    return counting;
}

coh_status leader_run(const tiled_fusion *self, const plan *whole, const part *rows, char *memory) {
    if (rows->rows == 0)
        return COH_OK;
    const time_span span = time_span_begin();
    const task *leader = self->tasks.items;
    char *counts = memory + self->thread_bytes * (size_t)tiled_fusion_threads(self, whole);
    part all = *rows;
    all.memory = counts + count_bytes(self, whole);
    job j = {self,
             whole,
             rows,
             memory,
             fused_loop_epilogue(fused_loop_bind(leader->fused_loop, whole, &all)),
             part_count(whole, leader->streamed, rows),
             .pending = (pending *)counts,
             .counts = (_Atomic int64_t *)((pending *)counts + whole->threads)};
    j.block_elements = j.elements / rows->rows / self->units * self->block_units;
    const epilogue result = self->blocks > 1 ? counting_epilogue(&j) : j.inner;
    call c = task_call(whole, leader, &all, whole->arguments);
    c.context.scratch = all.memory + fused_loop_bytes(whole);
    c.epilogue = &result;
    TRY(lowering_of(c.op->type->kind)->run(&c));
    for (int thread = 0; self->blocks > 1 && thread < whole->threads; thread++)
        count_pending(&j, thread);
    if (self->blocks == 1)
        TRY(tiled_fusion_run_block(self, whole, rows, memory, 0, 0, NULL));
    if (span.line)
        task_report(whole, leader, rows, 1, &span);
    return COH_OK;
}
