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

/* Each instruction jumps straight to the next. With a switch's extra jumps, fetching instructions
 * would take longer than the arithmetic. */
#define GO_ON __extension__({ goto *labels[*now++]; })
#define LABEL(name) __extension__ &&name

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
    GO_ON

bool SIMD_NAME(floats_are_finite)(const float *values, int64_t count) {
    return probe_is_finite(floats_probe_finite(values, count, (vec){0}));
}

bool SIMD_NAME(formula_run)(const instruction *code, float *const *arrays, int64_t count) {
    static const void *const labels[] = {[DO_LOAD] = LABEL(load),
                                         [DO_STORE] = LABEL(store),
                                         [DO_ADD] = LABEL(add),
                                         [DO_SUB] = LABEL(sub),
                                         [DO_SUB_FROM] = LABEL(sub_from),
                                         [DO_MUL] = LABEL(mul),
                                         [DO_DIV] = LABEL(div),
                                         [DO_DIV_INTO] = LABEL(div_into),
                                         [DO_ADD_SCALAR] = LABEL(add_scalar),
                                         [DO_MUL_SCALAR] = LABEL(mul_scalar),
                                         [DO_NEG] = LABEL(neg),
                                         [DO_SQRT] = LABEL(sqrt),
                                         [DO_RELU] = LABEL(relu),
                                         [DO_KEEP_IF_LESS] = LABEL(keep_if_less),
                                         [DO_END] = LABEL(end)};
    const vec zero = {0};
    vec accumulator[VECTORS] = {zero}, probes[2] = {zero};
    int64_t at = 0;
    const instruction *now = code;
    float *const *next = arrays, *to = NULL;
    GO_ON;
load:
    EACH(1, ARRAY(0));
store:
    to = next[0] + at;
    EACH(1, (vec_store(to + (int64_t)i * LANES, a),
             probes[i % 2] = vec_probe_finite(a, probes[i % 2]), a));
add:
    EACH(1, a + ARRAY(0));
sub:
    EACH(1, a - ARRAY(0));
sub_from:
    EACH(1, ARRAY(0) - a);
mul:
    EACH(1, a * ARRAY(0));
div:
    EACH(1, a / ARRAY(0));
div_into:
    EACH(1, ARRAY(0) / a);
add_scalar:
    EACH(1, a + next[0][0]);
mul_scalar:
    EACH(1, a * next[0][0]);
neg:
    EACH(0, -a);
sqrt:
    EACH(0, vec_sqrt(a));
relu:
    EACH(0, vec_select(a < zero, zero, a));
keep_if_less:
    EACH(3, vec_select(ARRAY(0) < ARRAY(1), a, ARRAY(2)));
end:
    at += (int64_t)VECTORS * LANES;
    if (at == count)
        return probe_is_finite(probes[0] + probes[1]);
    now = code;
    next = arrays;
    GO_ON;
}
