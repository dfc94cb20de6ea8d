#include "backend/cpu/kernels/embedding_rows.h"

#include "backend/cpu/kernels/row_prefetcher.h"
#include "backend/cpu/kernels/vector.h"
#include "base/integers.h"
#include "base/threads.h"

#include <math.h>
#include <string.h>

enum { BLOCK_FLOATS = 1 << 15 };

static inline void add_row(float *restrict sum, const float *restrict row, float weight,
                           int64_t width, bool is_first) {
    if (is_first)
        for (int64_t i = 0; i < width; i++)
            sum[i] = row[i] * weight;
    else
        for (int64_t i = 0; i < width; i++)
            sum[i] += row[i] * weight;
}

typedef struct sum_job {
    const embedding_shard *embedding;
    const id_lists *lists;
    float *sums;
    int64_t per_block;
} sum_job;

static void sum_block(void *context, int64_t block, int thread) {
    (void)thread;
    const sum_job *job = context;
    const id_lists lists = *job->lists;
    const float *embedding = job->embedding->arrays[0];
    const uint64_t rows = (uint64_t)job->embedding->rows;
    const int64_t width = job->embedding->width;
    const int64_t first = block * job->per_block, end = min64(first + job->per_block, lists.count);
    row_prefetcher prefetcher =
        row_prefetcher_for(job->embedding, 1, lists.ids + first * lists.length, sizeof *lists.ids,
                           (end - first) * lists.length);
    for (int64_t list = first; list < end; list++) {
        float *sum = job->sums + list * width;
        bool is_first = true;
        for (int64_t at = list * lists.length; at < (list + 1) * lists.length; at++) {
            if ((uint64_t)lists.ids[at] >= rows)
                continue;
            row_prefetcher_advance(&prefetcher);
            add_row(sum, embedding + lists.ids[at] * width, lists.weights ? lists.weights[at] : 1,
                    width, is_first);
            is_first = false;
        }
        if (is_first)
            memset(sum, 0, (size_t)width * sizeof *sum);
    }
}

static void sum_rows(const kernel_context *context, const embedding_shard *embedding,
                     const id_lists *lists, float *sums) {
    sum_job job = {embedding, lists, NULL,
                   ceil_div(BLOCK_FLOATS, max64(embedding->width * lists->length, 1))};
    job.sums = sums;
    parallel_for(context->threads, ceil_div(lists->count, job.per_block), sum_block, &job);
}

/* The rules round as the ops in nn/optimizers/rules.c do. */

static inline void sgd(float *restrict weight, const float *restrict gradient, int64_t count,
                       float rate) {
    for (int64_t i = 0; i < count; i++)
        weight[i] -= gradient[i] * rate;
}

static inline void adagrad(float *restrict weight, float *restrict power,
                           const float *restrict gradient, int64_t count, float rate,
                           float epsilon) {
    for (int64_t i = 0; i < count; i++) {
        power[i] += gradient[i] * gradient[i];
        weight[i] -= gradient[i] * rate / sqrtf(power[i] + epsilon);
    }
}

static inline void adam(float *restrict weight, float *restrict mean, float *restrict power,
                        const float *restrict gradient, int64_t count, float step_size,
                        row_rule rule) {
    for (int64_t i = 0; i < count; i++) {
        mean[i] += (gradient[i] - mean[i]) * rule.mean_rate;
        power[i] += (gradient[i] * gradient[i] - power[i]) * rule.power_rate;
        weight[i] -= mean[i] * step_size / (sqrtf(power[i]) + rule.epsilon);
    }
}

static inline bool is_zero(const float *row, int64_t width) {
    for (int64_t i = 0; i < width; i++)
        if (row[i] != 0)
            return false;
    return true;
}

static inline void update_row(const row_update *update, const touched_row *row, float *gradient) {
    const int64_t width = update->embedding.width;
    const row_rule rule = update->rule;
    for (int32_t at = row->first_use; at >= 0; at = update->uses[at].next)
        add_row(gradient, update->uses[at].gradient, update->uses[at].weight, width,
                at == row->first_use);
    for (int64_t i = 0; rule.limit > 0 && i < width; i++)
        gradient[i] = gradient[i] > rule.limit    ? rule.limit
                      : gradient[i] < -rule.limit ? -rule.limit
                                                  : gradient[i];
    const row_part own = shard_row_part(&update->embedding, row->id);
    float *const *arrays = update->embedding.arrays;
    if (rule.kind == ROW_RULE_SGD)
        sgd(arrays[0] + own.place, gradient + own.column, own.count, update->step_size);
    else if (rule.kind == ROW_RULE_ADAGRAD)
        adagrad(arrays[0] + own.place, arrays[1] + own.place, gradient + own.column, own.count,
                update->step_size, rule.epsilon);
    else if (!is_zero(gradient, width))
        adam(arrays[0] + own.place, arrays[1] + own.place, arrays[2] + own.place,
             gradient + own.column, own.count, update->step_size, rule);
}

typedef struct update_job {
    const row_update *update;
    float *scratch;
    int64_t per_block;
    _Atomic bool is_finite;
} update_job;

static void update_block(void *context, int64_t block, int thread) {
    update_job *job = context;
    const row_update *update = job->update;
    const int64_t first = block * job->per_block;
    const int64_t end = min64(first + job->per_block, update->row_count);
    float *gradient = job->scratch + thread * row_update_floats(update->embedding.width);
    const int arrays = update->rule.kind == ROW_RULE_SGD       ? 1
                       : update->rule.kind == ROW_RULE_ADAGRAD ? 2
                                                               : 3;
    row_prefetcher prefetcher = row_prefetcher_for(
        &update->embedding, arrays, &update->rows[first].id, sizeof *update->rows, end - first);
    vec probe = {0};
    for (int64_t at = first; at < end; at++) {
        row_prefetcher_advance(&prefetcher);
        update_row(update, &update->rows[at], gradient);
        const row_part own = shard_row_part(&update->embedding, update->rows[at].id);
        for (int k = 0; k < arrays; k++)
            probe = floats_probe_finite(update->embedding.arrays[k] + own.place, own.count, probe);
    }
    if (!probe_is_finite(probe))
        job->is_finite = false;
}

static bool update_rows(const kernel_context *context, const row_update *update) {
    update_job job = {update, context->scratch, ceil_div(BLOCK_FLOATS, update->embedding.width),
                      true};
    parallel_for(context->threads, ceil_div(update->row_count, job.per_block), update_block, &job);
    return job.is_finite;
}

const embedding_kernels SIMD_NAME(embedding_rows) = {sum_rows, update_rows};
