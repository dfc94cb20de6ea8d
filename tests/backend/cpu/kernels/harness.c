#include "harness.h"

#include "base/memory.h"
#include "base/random.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

int64_t draw(int64_t low, int64_t high) {
    static uint64_t drawn;
    return low + (int64_t)random_below(1, drawn++, (uint64_t)(high - low + 1));
}

/* The same tests run in mixed precision, on values that it holds exactly. */
bool is_in_bf16(void) {
    return getenv("COHORT_TEST_BF16") != NULL;
}

float *draw_floats(int64_t count) {
    float *values = malloc(count ? (size_t)count * sizeof(float) : 1);
    assert_non_null(values);
    const int64_t steps = is_in_bf16() ? 1 << 8 : 1 << 23;
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)draw(-steps, steps) / (float)steps;
    return values;
}

window_axis axis_of(int64_t input, int64_t taps, int64_t stride, int64_t dilation, int64_t before,
                    int64_t after) {
    const int64_t output = (before + input + after - (taps - 1) * dilation - 1) / stride + 1;
    return (window_axis){input, output, taps, stride, dilation, before};
}

bool next_isa(isa *set) {
#ifdef SIMD_EMULATE_AVX512
    const bool first = *set <= ISA_AVX512;
    *set = ISA_AVX512;
    return first;
#else
    while (*set < ISA_COUNT && !isa_is_supported(*set))
        ++*set;
    return *set < ISA_COUNT;
#endif
}

typedef struct collector {
    float *values;
    uint8_t *emitted;
    int64_t size;
    int threads;
    plain_store store;
    atomic_bool strayed;
} collector;

static float finished(const plain_store *store, float value, int64_t at) {
    for (int i = 0; i < store->addend_count; i++)
        value += store->addends[i].values[store->addends[i].is_bias ? at % store->row : at];
    value = store->rectifies && value < 0 ? 0 : value;
    return !store->gate || store->gate[at] > 0 ? value : 0;
}

static void collect(void *context, int thread, const float *values, int64_t first, int64_t count) {
    collector *c = context;
    if (first < 0 || count <= 0 || first + count > c->size || thread < 0 || thread >= c->threads) {
        c->strayed = true;
        return;
    }
    for (int64_t i = first; i < first + count; i++) {
        if (values)
            c->values[i] = finished(&c->store, values[i - first], i);
        c->emitted[i]++;
    }
}

static void collect_stored(void *context, int thread, int64_t first, int64_t count) {
    collect(context, thread, NULL, first, count);
}

static float *run_into(const kernel_call *call, isa set, int threads, int dirt, plain_store store) {
    kernel_context context = {.set = set, .threads = threads, .in_bf16 = is_in_bf16()};
    const size_t bytes = call->run(call, &context, NULL);
    assert_int_equal(posix_memalign(&context.scratch, 64, bytes ? bytes : 1), 0);
    memset(context.scratch, dirt, bytes);
    collector c = {.values =
                       store.result ? store.result : calloc((size_t)call->size + 1, sizeof(float)),
                   .emitted = calloc((size_t)call->size + 1, 1),
                   .size = call->size,
                   .threads = threads,
                   .store = store};
    call->run(call, &context, &(epilogue){collect, &c, .plain = store, .stored = collect_stored});
    if (c.strayed)
        fail_msg("%s on %s: a run lies outside the result", call->description, isa_name(set));
    for (int64_t i = 0; i < call->size; i++)
        if (c.emitted[i] != 1)
            fail_msg("%s on %s: element %lld came %d times", call->description, isa_name(set),
                     (long long)i, c.emitted[i]);
    free(c.emitted);
    free(context.scratch);
    return c.values;
}

static float *run_once(const kernel_call *call, isa set, int threads, int dirt) {
    return run_into(call, set, threads, dirt, (plain_store){0});
}

/* The result starts as an addend or a gate, as when it is written over one. */
static void check_plain_store(const kernel_call *call, isa set, const float *raw) {
    float *bias = draw_floats(call->row), *other = draw_floats(call->size);
    float *expected = calloc((size_t)call->size + 1, sizeof(float));
    plain_store store = {draw_floats(call->size), call->row, .rectifies = !draw(0, 3)};
    const float *const arrays[] = {store.result, other, NULL, NULL, NULL};
    if (call->row && draw(0, 1))
        store.addends[store.addend_count++] = (struct plain_addend){bias, true};
    const float *addend = arrays[draw(0, 4)];
    if (addend)
        store.addends[store.addend_count++] = (struct plain_addend){addend, false};
    store.gate = arrays[draw(0, 4)];
    for (int64_t i = 0; i < call->size; i++)
        expected[i] = finished(&store, raw[i], i);
    expect_same_bits(call, set, run_into(call, set, (int)draw(1, 3), 0xFF, store), expected);
    free(store.result);
    free(expected);
    free(other);
    free(bias);
}

static float *narrowed(const float *values, int64_t count) {
    uint16_t *halves = malloc(count ? (size_t)count * sizeof *halves : 1);
    for (int64_t i = 0; i < count; i++)
        memcpy(&halves[i], (const char *)&values[i] + sizeof *halves, sizeof *halves);
    return (float *)(void *)halves;
}

static void check_narrow_operands(const kernel_call *call, isa set, const float *expected) {
    float *a = narrowed(call->a, call->a_count), *b = narrowed(call->b, call->b_count);
    const int64_t which = draw(1, 3);
    kernel_call narrow = *call;
    narrow.a_is_bf16 = which & 1 && call->a_count;
    narrow.b_is_bf16 = which & 2 && call->b_count;
    narrow.a = narrow.a_is_bf16 ? a : call->a;
    narrow.b = narrow.b_is_bf16 ? b : call->b;
    float *result = run_once(&narrow, set, 2, 0xFF);
    expect_same_bits(call, set, result, expected);
    free(result);
    free(a);
    free(b);
}

float *run_kernel(const kernel_call *call, isa set) {
    /* The dirty bytes make NaNs, zeros and huge numbers. */
    float *first = run_once(call, set, 1, 0xFF);
    static const struct { int threads, dirt; } others[] = {{2, 0x00}, {3, 0x7E}, {13, 0xFF}};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        float *again = run_once(call, set, others[i].threads, others[i].dirt);
        expect_same_bits(call, set, again, first);
        free(again);
    }
    check_plain_store(call, set, first);
    if (is_in_bf16() && call->a_count + call->b_count)
        check_narrow_operands(call, set, first);
    return first;
}

void expect_close(const kernel_call *call, isa set, const float *actual, const double *expected,
                  double tolerance) {
    double scale = 1;
    for (int64_t i = 0; i < call->size; i++)
        if (isfinite(expected[i]))
            scale = fmax(scale, fabs(expected[i]));
    for (int64_t i = 0; i < call->size; i++) {
        const bool same = actual[i] == expected[i] || (isnan(actual[i]) && isnan(expected[i]));
        if (!same && !(fabs(actual[i] - expected[i]) <= tolerance * scale))
            fail_msg("%s on %s: element %lld is %.9g, not %.9g", call->description, isa_name(set),
                     (long long)i, actual[i], expected[i]);
    }
}

void expect_same_bits(const kernel_call *call, isa set, const float *actual,
                      const float *expected) {
    if (memcmp(actual, expected, (size_t)call->size * sizeof(float)) != 0)
        fail_msg("%s on %s: the bits differ", call->description, isa_name(set));
}
