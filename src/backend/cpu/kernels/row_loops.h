/* The float loops of elementwise.h that go along or across rows. */
#ifndef COHORT_CPU_ROW_LOOPS_H
#define COHORT_CPU_ROW_LOOPS_H

#include "backend/cpu/kernels/vector.h"
#include "base/integers.h"

#include <math.h>

/* The same lanes on every instruction set, so that all add in the same order. */
enum { ROW_LANES = 16, ROW_VECTORS = ROW_LANES / LANES };

typedef float quad __attribute__((vector_size(4 * sizeof(float))));
typedef union row_lanes {
    vec vectors[ROW_VECTORS];
    quad quads[ROW_LANES / 4];
} row_lanes;

static float row_sum(const float *row, int64_t count) {
    float total = 0;
    int64_t at = 0;
    if (count >= ROW_LANES) {
        row_lanes sums;
        UNROLLED
        for (int64_t i = 0; i < ROW_VECTORS; i++)
            sums.vectors[i] = vec_load(row + i * LANES);
        for (at = ROW_LANES; at + ROW_LANES <= count; at += ROW_LANES) {
            UNROLLED
            for (int64_t i = 0; i < ROW_VECTORS; i++)
                sums.vectors[i] += vec_load(row + at + i * LANES);
        }
        const quad four = (sums.quads[0] + sums.quads[2]) + (sums.quads[1] + sums.quads[3]);
        total = (four[0] + four[2]) + (four[1] + four[3]);
    }
    for (; at < count; at++)
        total += row[at];
    return total;
}

/* Looking for NaN apart keeps the chain of dependent instructions short. */
static float row_max(const float *row, int64_t count) {
    float largest = row[0];
    int has_nan = 0;
#pragma omp simd reduction(max : largest) reduction(| : has_nan)
    for (int64_t i = 0; i < count; i++) {
        largest = row[i] > largest ? row[i] : largest;
        has_nan |= isnan(row[i]);
    }
    return has_nan ? NAN : largest;
}

SPECIALIZED void sum_columns(float *out, const float *in, int64_t rows, int64_t stride, int vectors,
                             int64_t last_lanes) {
    vec sums[8];
    UNROLLED
    for (int64_t v = 0; v < vectors; v++)
        sums[v] = vec_load_some(in + v * LANES, last_lanes);
    for (int64_t row = 1; row < rows; row++) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            sums[v] += vec_load_some(in + row * stride + v * LANES, last_lanes);
    }
    UNROLLED
    for (int64_t v = 0; v < vectors; v++)
        vec_store_some(out + v * LANES, sums[v], last_lanes);
}

static void column_sums(float *out, const float *in, int64_t rows, int64_t width, int64_t stride) {
    int64_t at = 0;
    for (; at + 8 * LANES <= width; at += 8 * LANES)
        sum_columns(out + at, in + at, rows, stride, 8, LANES);
    for (; at < width; at += LANES)
        sum_columns(out + at, in + at, rows, stride, 1, width - at);
}

static void repeat_words(int32_t *out, const int32_t *values, int64_t times, int64_t first,
                         int64_t count) {
    values += first / times;
    for (int64_t run = times - first % times; count > 0; out += run, count -= run, run = times) {
        const vec same = (vec)((vec_mask){0} + *values++);
        run = min64(run, count);
        int64_t i = 0;
        for (; i + LANES <= run; i += LANES)
            vec_store((float *)out + i, same);
        vec_store_some((float *)out + i, same, run - i);
    }
}

#endif
