#include "checks.h"

enum { LETTERS = 5, OPERANDS = 3 };

/* A random equation over the letters from 'a' on, with its operands. */
typedef struct problem {
    int64_t extents[LETTERS];
    int count;
    char terms[OPERANDS + 1][LETTERS + 1]; /* the last is the result's */
    char equation[64];
    coh_tensor operands[OPERANDS];
} problem;

static problem roll_problem(dice *d) {
    problem p = {.count = roll(d, 1, OPERANDS)};
    for (int i = 0; i < LETTERS; i++)
        p.extents[i] = roll(d, 1, 4);
    int used = 0;
    for (int i = 0; i < p.count; i++) {
        coh_shape shape = {.rank = roll(d, 0, 4)};
        for (int axis = 0; axis < shape.rank; axis++) {
            const int letter = roll(d, 0, LETTERS - 1);
            p.terms[i][axis] = (char)('a' + letter);
            shape.dims[axis] = p.extents[letter];
        }
        p.operands[i] = roll_floats(d, shape, -1, 1);
        used +=
            snprintf(p.equation + used, sizeof p.equation - used, "%s%s", i ? "," : "", p.terms[i]);
    }
    char *result = p.terms[OPERANDS];
    for (int tries = roll(d, 0, 2 * LETTERS); tries > 0; tries--) {
        const char letter = (char)('a' + roll(d, 0, LETTERS - 1));
        if (strchr(p.equation, letter) && !strchr(result, letter))
            result[strlen(result)] = letter;
    }
    snprintf(p.equation + used, sizeof p.equation - used, "->%s", result);
    return p;
}

static int64_t offset(const problem *p, const char *term, const int64_t *place) {
    int64_t index = 0;
    for (; *term; term++)
        index = index * p->extents[*term - 'a'] + place[*term - 'a'];
    return index;
}

static coh_tensor by_loops(const problem *p) {
    float sums[1024] = {0};
    int64_t place[LETTERS] = {0};
    for (int letter = 0; letter < LETTERS;) {
        double product = 1;
        for (int i = 0; i < p->count; i++)
            product *= element(p->operands[i], offset(p, p->terms[i], place));
        sums[offset(p, p->terms[OPERANDS], place)] += (float)product;
        for (letter = 0; letter < LETTERS; letter++) {
            if (strchr(p->equation, 'a' + letter) && ++place[letter] < p->extents[letter])
                break;
            place[letter] = 0;
        }
    }
    coh_shape shape = {0};
    for (const char *at = p->terms[OPERANDS]; *at; at++)
        shape.dims[shape.rank++] = p->extents[*at - 'a'];
    return coh_floats(shape, sums);
}

TEST(random_equations_equal_plain_loops) {
    dice d = {.seed = 1};
    for (int turn = 0; turn < 1000; turn++) {
        const problem p = roll_problem(&d);
        assert_near(coh_einsum(p.equation, p.operands, p.count), by_loops(&p), 1e-5);
    }
}

static coh_tensor of_two(const char *equation, coh_tensor a, coh_tensor b) {
    return coh_einsum(equation, (coh_tensor[]){a, b}, 2);
}

TEST(elided_axes_broadcast_and_a_result_may_be_implied) {
    dice d = {.seed = 2};
    const coh_tensor a = roll_floats(&d, COH_SHAPE(2, 1, 3, 4), -1, 1);
    const coh_tensor b = roll_floats(&d, COH_SHAPE(5, 4, 2), -1, 1);
    assert_near(of_two("...ij,...jk->...ik", a, b), coh_matmul(a, b), 1e-6);
    assert_near(of_two("...ij, ...jk", a, b), coh_matmul(a, b), 1e-6);
    assert_near(coh_einsum("c...A", &b, 1), coh_transpose(b, COH_AXES(1, 2, 0)), 0);
}

static void contract_rows(const coh_tensor *inputs, coh_tensor *outputs, void *weights) {
    const coh_tensor moved = coh_move_axis(inputs[0], 0, 1);
    outputs[0] = of_two("tbi,ij->bjt", moved, *(coh_tensor *)weights);
    outputs[1] = coh_all_reduce(COH_REDUCE_SUM, of_two("tbi,btj->ij", moved, inputs[0]));
}

TEST(the_batch_axis_may_be_anywhere_and_may_be_summed) {
    dice d = {.seed = 3};
    const coh_tensor x = roll_floats(&d, COH_SHAPE(3, 2, 4), -1, 1);
    coh_tensor weights = roll_floats(&d, COH_SHAPE(4, 5), -1, 1), wanted[2], got[2];
    contract_rows(&x, wanted, &weights);
    coh_strategy *strategy = coh_mirrored_strategy(.replicas = 4);
    const coh_tensor shares = coh_strategy_split(strategy, x);
    coh_strategy_run(strategy, coh_trace(contract_rows, 1, 2, &weights), &shares, got);
    assert_near(coh_strategy_gather(strategy, got[0], 0), wanted[0], 1e-6);
    assert_near(coh_strategy_local_result(strategy, got[1], 3), wanted[1], 1e-6);
}

TEST(bad_equations_are_errors) {
    static const struct {
        const char *equation, *message;
        coh_status status;
    } cases[] = {
        {"ij,jk->ik", "einsum \"ij,jk->ik\": shapes (2, 3) and (2, 3) differ along 'j'",
         COH_ERROR_SHAPE},
        {"ijk,ij->i", "operand 0 has 2 axes", COH_ERROR_SHAPE},
        {"ii,ij->i", "'i' has two lengths", COH_ERROR_SHAPE},
        {"ij->i", "not an equation for 2 operands", COH_ERROR_ARGUMENT},
        {"ij,ij->k", "'k' comes twice, or in no operand", COH_ERROR_ARGUMENT},
        {"ij,ij->ii", "'i' comes twice", COH_ERROR_ARGUMENT},
        {"...j,...j->j", "lacks the operands' \"...\"", COH_ERROR_ARGUMENT},
        {"i1,ij->i", "cannot read it from \"1,ij->i\" on", COH_ERROR_ARGUMENT},
        {"ij,ij->i,j", "more than one result", COH_ERROR_ARGUMENT},
        {NULL, "needs an equation", COH_ERROR_ARGUMENT},
    };
    const coh_tensor x = coh_ones(COH_FLOAT32, COH_SHAPE(2, 3));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(coh_is_valid(of_two(cases[i].equation, x, x)));
        assert_error(cases[i].status, cases[i].message);
    }
    assert_false(coh_is_valid(of_two("ij,ij", x, coh_cast(x, COH_INT32))));
    assert_error(COH_ERROR_SHAPE, "floats");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(random_equations_equal_plain_loops),
        SCOPED(elided_axes_broadcast_and_a_result_may_be_implied),
        SCOPED(the_batch_axis_may_be_anywhere_and_may_be_summed),
        SCOPED(bad_equations_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
