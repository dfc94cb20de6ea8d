#include "harness.h"

#include "backend/cpu/kernels/matmul.h"
#include "base/integers.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t run(const kernel_call *call, const kernel_context *context, const epilogue *result) {
    matmul_problem p = *(const matmul_problem *)call->problem;
    p.a_is_bf16 = call->a_is_bf16;
    p.b_is_bf16 = call->b_is_bf16;
    if (result)
        matmul(context, &p, call->a, call->b, result);
    return matmul_scratch(context, &p);
}

static kernel_call call_of(const matmul_problem *p, const float *a, const float *b) {
    kernel_call call = {
        .run = run, .problem = p, .a = a, .b = b, .size = p->batch * p->m * p->n, .row = p->n};
    snprintf(call.description, sizeof call.description,
             "%d of m %d n %d k %d, transposed %d %d, %d shares", (int)p->batch, (int)p->m,
             (int)p->n, (int)p->k, p->transpose_a, p->transpose_b, p->share_count);
    return call;
}

static double *reference(const matmul_problem *p, const float *a, const float *b) {
    double *result = calloc((size_t)(p->batch * p->m * p->n) + 1, sizeof(double)), *c = result;
    for (int64_t item = 0; item < p->batch; item++, a += p->m * p->k, b += p->k * p->n)
        for (int64_t i = 0; i < p->m; i++)
            for (int64_t j = 0; j < p->n; j++, c++)
                for (int64_t k = 0; k < p->k; k++)
                    *c += (double)a[p->transpose_a ? k * p->m + i : i * p->k + k] *
                          b[p->transpose_b ? j * p->k + k : k * p->n + j];
    return result;
}

/* The last product, or its last rows, must come out the same in a call of their own. */
static void check_tail_alone(const kernel_call *whole, isa set, const float *result) {
    matmul_problem p = *(const matmul_problem *)whole->problem;
    const float *a_end = whole->a + p.batch * p.m * p.k, *b = whole->b + (p.batch - 1) * p.k * p.n;
    p.batch = 1;
    if (!p.transpose_a)
        p.m = draw(1, draw(0, 1) ? p.m : min64(p.m, draw(0, 1) ? 8 : 1));
    const kernel_call call = call_of(&p, a_end - p.m * p.k, b);
    float *alone = run_kernel(&call, set);
    expect_same_bits(&call, set, alone, result + whole->size - call.size);
    free(alone);
}

static void check(matmul_problem p) {
    float *a = draw_floats(p.batch * p.m * p.k), *b = draw_floats(p.batch * p.k * p.n);
    double *expected = reference(&p, a, b);
    kernel_call call = call_of(&p, a, b);
    call.a_count = p.batch * p.m * p.k;
    call.b_count = p.batch * p.k * p.n;
    for (isa set = 0; next_isa(&set); set++) {
        float *result = run_kernel(&call, set);
        expect_close(&call, set, result, expected, 2e-6);
        if (call.size)
            check_tail_alone(&call, set, result);
        free(result);
    }
    free(expected);
    free(a);
    free(b);
}

static void check_each_layout(int64_t batch, int64_t m, int64_t n, int64_t k) {
    for (int layout = 0; layout < 4; layout++)
        check(
            (matmul_problem){batch, m, n, k, .transpose_a = layout & 1, .transpose_b = layout & 2});
}

static void random_shapes_match_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < 40; i++)
        check_each_layout(draw(1, 3), draw(1, 40), draw(1, 80), draw(1, 70));
}

static void every_kind_of_blocking_matches_the_reference(void **state) {
    (void)state;
    static const int64_t shapes[][4] = {
        {1, 1, 1, 1},       {1, 1, 320, 300},   {1, 500, 1, 260},   {1, 32, 128, 400},
        {1, 250, 70, 512},  {1, 55, 1100, 9},   {1, 14, 530, 600},  {1, 1152, 144, 20},
        {2, 7, 10, 5000},   {1, 20, 48, 4100},  {40, 16, 16, 8},    {2, 100, 96, 33},
        {1, 2700, 8, 200},  {3, 30, 8, 4700},   {1, 2, 2100, 301},  {1, 2, 75, 2500},
        {1, 300, 1, 3100},  {2, 100, 40, 1100}, {1, 400, 70, 1300}, {1, 1024, 140, 400},
        {1, 1200, 9, 1300},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_each_layout(shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3]);
}

static void any_extent_may_be_zero(void **state) {
    (void)state;
    check_each_layout(0, 3, 4, 5);
    check_each_layout(2, 0, 4, 5);
    check_each_layout(2, 3, 0, 5);
    check_each_layout(2, 3, 4, 0);
    check_each_layout(1, 300, 600, 0);
}

static void alignment_does_not_change_the_bits(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {{40, 1, 1500}, {24, 24, 1500}, {1, 100, 70}, {50, 64, 70}};
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        const int64_t *shape = shapes[i / 2];
        const matmul_problem p = {1, shape[0], shape[1], shape[2], .transpose_a = i % 2};
        const int64_t a_size = p.m * p.k, size = a_size + p.k * p.n;
        for (isa set = 0; next_isa(&set); set++) {
            float *a = draw_floats(size + 1);
            const kernel_call call = call_of(&p, a, a + a_size),
                              moved = call_of(&p, a + 1, a + 1 + a_size);
            float *before = run_kernel(&call, set);
            memmove(a + 1, a, (size_t)size * sizeof(float));
            float *after = run_kernel(&moved, set);
            expect_same_bits(&call, set, after, before);
            free(a);
            free(before);
            free(after);
        }
    }
}

/* Joins neighbours level by level, which does not rely on replica_tree.h. */
static float *join_products(matmul_problem p, const float *a, const float *b, isa set) {
    float *sums[16] = {0};
    const int64_t *shares = p.shares;
    const int count = p.share_count;
    p.shares = NULL;
    p.share_count = 0;
    for (int i = 0; i < count; i++, a += p.k * p.m, b += p.k * p.n) {
        p.k = shares[i];
        const kernel_call call = call_of(&p, a, b);
        sums[i] = run_kernel(&call, set);
    }
    for (int gap = 1; gap < count; gap *= 2)
        for (int i = 0; i + gap < count; i += 2 * gap) {
            for (int64_t e = 0; e < p.m * p.n; e++)
                sums[i][e] += sums[i + gap][e];
            free(sums[i + gap]);
        }
    return sums[0];
}

static void check_shares(int64_t m, int64_t n, int count, int64_t longest) {
    int64_t shares[16];
    matmul_problem p = {1, m, n, 0, .transpose_a = true, .shares = shares, .share_count = count};
    for (int i = 0; i < count; i++) {
        shares[i] = draw(0, 4) ? draw(0, longest) : 0;
        p.k += shares[i];
    }
    float *a = draw_floats(p.k * m), *b = draw_floats(p.k * n);
    const kernel_call call = call_of(&p, a, b);
    for (isa set = 0; next_isa(&set); set++) {
        float *result = run_kernel(&call, set), *joined = join_products(p, a, b, set);
        expect_same_bits(&call, set, result, joined);
        free(result);
        free(joined);
    }
    free(a);
    free(b);
}

static void shares_have_the_bits_of_products_joined_by_the_tree(void **state) {
    (void)state;
    for (int count = 1; count <= 16; count++)
        check_shares(draw(1, 70), draw(1, 70), count, 30);
    check_shares(1100, 80, 8, 25);
    check_shares(20, 300, 5, 600);
    check_shares(9, 20, 7, 5000);
    check_shares(9, 70, 7, 5000);
    check_shares(30, 20, 8, 2000);
    check_shares(260, 1, 5, 2000);
}

static void only_mixed_precision_rounds_and_to_the_nearest_even(void **state) {
    (void)state;
    enum { SIDE = 40 };
    const float step = 0x1p-7F; /* between neighbours above one */
    const float given[] = {1 + step / 2, 1 + 3 * step / 2, -1 - 0.51F * step, 1 + 0.49F * step};
    const float nearest[] = {1, 1 + 2 * step, -1 - step, 1};
    float values[SIDE * SIDE], identity[SIDE * SIDE] = {0};
    double expected[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) {
        values[i] = given[(i + i / SIDE) % 4];
        expected[i] = is_in_bf16() ? nearest[(i + i / SIDE) % 4] : values[i];
        identity[i] = (float)(i % SIDE == i / SIDE);
    }
    for (int layout = 0; layout < 8; layout++) { /* both matrices are symmetric */
        const matmul_problem p = {
            1, SIDE, SIDE, SIDE, .transpose_a = layout & 1, .transpose_b = layout & 2};
        const kernel_call call =
            call_of(&p, layout & 4 ? values : identity, layout & 4 ? identity : values);
        for (isa set = 0; next_isa(&set); set++) {
            float *result = run_kernel(&call, set);
            expect_close(&call, set, result, expected, 0);
            free(result);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_shapes_match_the_reference),
        cmocka_unit_test(every_kind_of_blocking_matches_the_reference),
        cmocka_unit_test(only_mixed_precision_rounds_and_to_the_nearest_even),
        cmocka_unit_test(any_extent_may_be_zero),
        cmocka_unit_test(alignment_does_not_change_the_bits),
        cmocka_unit_test(shares_have_the_bits_of_products_joined_by_the_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
