/* The vector loops of every instruction set that this CPU runs, against libm in double precision.
 */
#include "backend/cpu/kernels/elementwise.h"
#include "checks.h"

#include <float.h>

enum { COUNT = 60001 };

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double relu(double x) {
    return x < 0 ? 0 : x;
}

static double sign(double x) {
    return x > 0 ? 1 : x < 0 ? -1 : x;
}

static const struct {
    const char *name;
    op_kind kind;
    double (*truth)(double);
    double ulps;
} functions[] = {
    {"exp", OP_EXP, exp, 2},
    {"expm1", OP_EXPM1, expm1, 3},
    {"log", OP_LOG, log, 2},
    {"log1p", OP_LOG1P, log1p, 3},
    {"tanh", OP_TANH, tanh, 4},
    {"erf", OP_ERF, erf, 3},
    {"sigmoid", OP_SIGMOID, sigmoid, 4},
    {"sqrt", OP_SQRT, sqrt, 0.5},
    {"sin", OP_SIN, sin, 1},
    {"cos", OP_COS, cos, 1},
    {"floor", OP_FLOOR, floor, 0},
    {"round", OP_ROUND, rint, 0},
    {"relu", OP_RELU, relu, 0},
    {"abs", OP_ABS, fabs, 0},
    {"sign", OP_SIGN, sign, 0},
};

static float inputs[COUNT], outputs[COUNT];

/* Edge cases, then all exponents, then the range where activations live. */
static void fill_inputs(void) {
    static const float edges[] = {0,       -0.0F,    1,         -1,  0.5F,    2.5F,
                                  -1.5F,   INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX,
                                  FLT_MIN, 88.7F,    88.8F,     -87, -104,    8388607.5F};
    memcpy(inputs, edges, sizeof edges);
    dice d = {1, 0};
    for (size_t i = COUNT_OF(edges); i < COUNT; i++) {
        const double fraction = roll(&d, -(1 << 24), 1 << 24) * 0x1p-24;
        const int exponent = i % 2 ? roll(&d, -100, 127) : roll(&d, -2, 7);
        inputs[i] = (float)ldexp(fraction, exponent);
    }
}

static bool is_close(float got, double wanted, double ulps) {
    if (isnan(wanted) || isinf((float)wanted))
        return isnan(wanted) ? isnan(got) : got == (float)wanted;
    int exponent = 0;
    frexp(wanted, &exponent);
    return fabs(got - wanted) <= fmax(ulps * ldexp(1, exponent - 24), wanted == 0 ? 0 : FLT_MIN);
}

static void for_each_set(void (*check)(const elementwise_loops *loops, const char *name)) {
    fill_inputs();
    for (isa set = ISA_BASELINE; set < ISA_COUNT; set++)
        if (isa_is_supported(set))
            check(ISA_PICK(set, elementwise), isa_name(set));
}

static void check_functions(const elementwise_loops *loops, const char *set) {
    for (size_t f = 0; f < COUNT_OF(functions); f++) {
        const elementwise_loop loop = loops->of_op[functions[f].kind][COH_FLOAT32];
        loop(outputs, inputs, NULL, NULL, COUNT);
        for (int i = 0; i < COUNT; i++) {
            const double wanted = functions[f].truth(inputs[i]);
            if (!is_close(outputs[i], wanted, functions[f].ulps))
                fail_msg("%s: %s(%.9g) is %.9g, not %.9g", set, functions[f].name, inputs[i],
                         outputs[i], wanted);
            /* Blocks end anywhere, so the loop's scalar tail must round as its vector body does. */
            float alone = 0;
            loop(&alone, &inputs[i], NULL, NULL, 1);
            assert_true(alone == outputs[i] || isnan(wanted));
        }
    }
}

TEST(functions_are_accurate) {
    for_each_set(check_functions);
}

static double plain_binary(op_kind kind, double a, double b) {
    switch (kind) {
    case OP_ADD:
        return a + b;
    case OP_SUB:
        return a - b;
    case OP_MUL:
        return a * b;
    case OP_MAXIMUM:
        return fmax(a, b);
    case OP_MINIMUM:
        return fmin(a, b);
    case OP_EQUAL:
        return a == b;
    case OP_LESS:
        return a < b;
    default:
        return a <= b;
    }
}

enum { LONGEST = 150 };

static void check_type(const elementwise_loops *loops, dice *d, coh_dtype dtype) {
    static const op_kind kinds[] = {OP_ADD,     OP_SUB,   OP_MUL,  OP_MAXIMUM,
                                    OP_MINIMUM, OP_EQUAL, OP_LESS, OP_LESS_EQUAL};
    int64_t a[LONGEST], b[LONGEST], out[LONGEST];
    uint8_t choice[LONGEST];
    const int count = roll(d, 1, LONGEST);
    for (int i = 0; i < count; i++) {
        element_store(dtype, a, i, roll(d, dtype == COH_UINT8 ? 8 : -15, 15));
        element_store(dtype, b, i, roll(d, dtype == COH_UINT8 ? 0 : -8, 8));
        choice[i] = (uint8_t)roll(d, 0, 1);
    }
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        loops->of_op[kinds[k]][dtype](out, a, b, NULL, count);
        for (int i = 0; i < count; i++)
            assert_true(
                element_load(kinds[k] >= OP_EQUAL ? COH_BOOL : dtype, out, i) ==
                plain_binary(kinds[k], element_load(dtype, a, i), element_load(dtype, b, i)));
    }
    loops->of_op[OP_WHERE][dtype](out, choice, a, b, count);
    for (int i = 0; i < count; i++)
        assert_true(element_load(dtype, out, i) == element_load(dtype, choice[i] ? a : b, i));
    for (coh_dtype to = COH_FLOAT32; to <= COH_INT64; to++) {
        loops->cast[dtype][to](out, a, NULL, NULL, count);
        for (int i = 0; i < count; i++)
            assert_true(element_load(to, out, i) == element_load(dtype, a, i));
    }
}

static void check_types(const elementwise_loops *loops, const char *set) {
    (void)set;
    dice d = {2, 0};
    for (int round = 0; round < 200; round++)
        check_type(loops, &d, roll(&d, COH_FLOAT32, COH_UINT8));
}

TEST(arithmetic_of_every_type) {
    for_each_set(check_types);
}

static void check_rows_and_random(const elementwise_loops *loops, const char *set) {
    (void)set;
    dice d = {3, 0};
    for (int round = 0; round < 100; round++) {
        const int first = roll(&d, 0, 9), count = roll(&d, 1, 700);
        loops->random(outputs, COH_FLOAT32, round, first, count);
        double sum = 0, largest = 0;
        for (int i = 0; i < count; i++) {
            const uint32_t word = philox(round, (first + i) / 4, 0).word[(first + i) % 4];
            assert_true(outputs[i] == (word >> 8) * 0x1p-24);
            sum += outputs[i];
            largest = fmax(largest, outputs[i]);
        }
        assert_true(fabs(loops->row_sum(outputs, count) - sum) <= 1e-6 * sum);
        assert_true(loops->row_max(outputs, count) == largest);
        outputs[roll(&d, 0, count - 1)] = NAN;
        assert_true(isnan(loops->row_max(outputs, count)));
    }
}

TEST(rows_and_random_streams) {
    for_each_set(check_rows_and_random);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(functions_are_accurate),
                                       SCOPED(arithmetic_of_every_type),
                                       SCOPED(rows_and_random_streams)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
