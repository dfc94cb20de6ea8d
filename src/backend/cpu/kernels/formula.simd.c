#include "backend/cpu/kernels/formula.h"

#include "backend/cpu/kernels/vector.h"

#include <math.h>

enum { VECTORS = FORMULA_BLOCK / LANES < 8 ? FORMULA_BLOCK / LANES : 8 };

SPECIALIZED vec vec_sqrt(vec x) {
    vec roots = x;
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++)
        roots[lane] = sqrtf(x[lane]);
    return roots;
}

/* Sets each vector `a` of the accumulator to an expression, which reads `used` arrays by ARRAY(n).
 */
#define ARRAY(n) vec_load(next[n] + at + (int64_t)i * LANES)
#define EACH(used, expression)          \
    UNROLLED                            \
    for (int i = 0; i < VECTORS; i++) { \
        const vec a = accumulator[i];   \
        (void)a;                        \
        accumulator[i] = (expression);  \
    }                                   \
    next += (used);                     \
    continue

void SIMD_NAME(formula_run)(const instruction *code, float *const *arrays, int64_t count) {
    const vec zero = {0};
    vec accumulator[VECTORS] = {zero};
    for (int64_t at = 0; at < count; at += (int64_t)VECTORS * LANES) {
        float *const *next = arrays;
        for (const instruction *now = code;; now++) {
            switch (*now) {
            case DO_LOAD:
                EACH(1, ARRAY(0));
            case DO_STORE: {
                float *to = next[0] + at;
                EACH(1, (vec_store(to + (int64_t)i * LANES, a), a));
            }
            case DO_ADD:
                EACH(1, a + ARRAY(0));
            case DO_SUB:
                EACH(1, a - ARRAY(0));
            case DO_SUB_FROM:
                EACH(1, ARRAY(0) - a);
            case DO_MUL:
                EACH(1, a * ARRAY(0));
            case DO_DIV:
                EACH(1, a / ARRAY(0));
            case DO_DIV_INTO:
                EACH(1, ARRAY(0) / a);
            case DO_NEG:
                EACH(0, -a);
            case DO_SQRT:
                EACH(0, vec_sqrt(a));
            case DO_RELU:
                EACH(0, vec_select(a < zero, zero, a));
            case DO_KEEP_IF_LESS:
                EACH(3, vec_select(ARRAY(0) < ARRAY(1), a, ARRAY(2)));
            case DO_END:
                break;
            }
            break;
        }
    }
}
