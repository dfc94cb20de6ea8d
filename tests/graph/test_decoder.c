/* The ops of decoder.h, against their definitions. */
#include "checks.h"

#define S COH_SHAPE

TEST(gelu_and_rms_follow_their_formulas) {
    dice d = {1, 0};
    const coh_tensor x = roll_floats(&d, S(3, 8), -6, 6), scale = roll_floats(&d, S(8), 0, 2);
    const coh_tensor gelu = coh_gelu_tanh(x), normal = coh_rms_normalize(x, scale, 0.5);
    for (int64_t i = 0; i < 24; i++) {
        const double v = element(x, i);
        double power = 0.5;
        for (int64_t k = 0; k < 8; k++)
            power += pow(element(x, i / 8 * 8 + k), 2) / 8;
        assert_float_equal(element(gelu, i),
                           v / 2 * (1 + tanh(sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))), 1e-6);
        assert_float_equal(element(normal, i), v / sqrt(power) * element(scale, i % 8), 1e-6);
    }
}

TEST(gelu_and_its_slope_are_accurate_far_into_the_tail) {
    dice d = {4, 0};
    const coh_tensor x = coh_concatenate(
        (coh_tensor[]){roll_floats(&d, S(4000), -16, 16), FLOATS(S(3), 0, 1e30F, -1e30F)}, 2, 0);
    coh_tape *tape = coh_tape_begin();
    const coh_tensor y = coh_gelu(x), slope = coh_gradient(tape, y, x);
    for (int64_t i = 0; i < coh_size(x); i++) {
        const double v = element(x, i), below = erfc(-v / sqrt(2)) / 2;
        const double density = exp(-v * v / 2) / sqrt(2 * M_PI);
        assert_true(fabs(element(y, i) - v * below) <=
                    fabs(v * below) * (v < -3 ? 1e-5 : 1e-6) + 1e-35);
        assert_true(fabs(element(slope, i) - below - v * density) < 5e-7);
    }
    assert_true(isnan(coh_item(coh_gelu(FLOATS(S(1), NAN)))));
}

TEST(rotary_turns_each_pair_by_its_position) {
    dice d = {2, 0};
    const coh_tensor x = roll_floats(&d, S(2, 3, 2, 6), -1, 1);
    const coh_tensor positions = INTS(S(2, 3), 0, 1, 2, 7, 8, 40),
                     y = coh_rotary(x, positions, 100);
    for (int64_t head = 0; head < 12; head++) {
        for (int64_t i = 0; i < 3; i++) {
            const double angle = element(positions, head / 2) * pow(100, (double)i / -3);
            const double a = element(x, head * 6 + i), b = element(x, head * 6 + i + 3);
            assert_float_equal(element(y, head * 6 + i), a * cos(angle) - b * sin(angle), 1e-5);
            assert_float_equal(element(y, head * 6 + i + 3), b * cos(angle) + a * sin(angle), 1e-5);
        }
    }
}

static void attend(const coh_tensor *in, coh_tensor *out, void *user) {
    const coh_tensor *caches = user;
    out[0] = coh_cached_attention(in[0], in[1], in[2], caches[0], caches[1], in[3]);
}

TEST(a_cache_gives_full_causal_attention_from_two_programs) {
    enum { STEPS = 7, PROMPT = 3 };
    dice d = {3, 0};
    const coh_tensor all[] = {roll_floats(&d, S(2, STEPS, 4, 8), -2, 2),
                              roll_floats(&d, S(2, STEPS, 2, 8), -2, 2),
                              roll_floats(&d, S(2, STEPS, 2, 5), -2, 2)};
    const coh_tensor group = INTS(S(4), 0, 0, 1, 1), places = coh_range(STEPS);
    const coh_tensor scores =
        coh_einsum("bqhw,bkhw->bhqk", (coh_tensor[]){all[0], coh_gather(all[1], group, 2)}, 2);
    const coh_tensor masked = coh_where(coh_less_equal(places, coh_expand_dims(places, 1)),
                                        coh_div(scores, coh_scalar(sqrt(8))), coh_scalar(-1e9));
    const coh_tensor wanted =
        coh_einsum("bhqk,bkhw->bqhw",
                   (coh_tensor[]){coh_softmax(masked, -1), coh_gather(all[2], group, 2)}, 2);

    coh_tensor caches[] = {coh_variable(coh_zeros(COH_FLOAT32, S(2, 2, STEPS, 8))),
                           coh_variable(coh_zeros(COH_FLOAT32, S(2, 2, STEPS, 5)))};
    coh_function *step = coh_trace(attend, .inputs = 4, .outputs = 1, .user = caches);
    coh_tensor inputs[4], got;
    for (int text = 0; text < 2; text++) {
        for (int at = 0, end = PROMPT; at < STEPS; at = end++) {
            for (int i = 0; i < 3; i++)
                inputs[i] = coh_slice(all[i], 1, at, end);
            inputs[3] = INTS(COH_SCALAR_SHAPE, at);
            coh_call(step, inputs, &got);
            assert_near(got, coh_slice(wanted, 1, at, end), 1e-5);
        }
    }
    assert_int_equal(coh_function_trace_count(step), 2);
    inputs[3] = INTS(COH_SCALAR_SHAPE, STEPS);
    coh_call(step, inputs, &got);
    assert_error(COH_ERROR_DATA, "from position 7 on do not fit");
}

static coh_tensor shares_of(coh_tensor classes) {
    return coh_mean(coh_one_hot(classes, 4), COH_AXES(0));
}

TEST(samples_follow_the_odds) {
    const coh_tensor logits = coh_broadcast_to(coh_log(FLOATS(S(4), 2, 0, 5, 3)), S(20000, 4));
    const coh_tensor any = shares_of(coh_random_categorical(coh_random_key(1), logits));
    const coh_tensor best = shares_of(coh_random_top_k(coh_random_key(2), logits, 2));
    assert_near(any, FLOATS(S(4), 0.2F, 0, 0.5F, 0.3F), 0.012);
    assert_near(best, FLOATS(S(4), 0, 0, 0.625F, 0.375F), 0.012);
    assert_true(element(any, 1) + element(best, 0) + element(best, 1) == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(gelu_and_rms_follow_their_formulas),
        SCOPED(gelu_and_its_slope_are_accurate_far_into_the_tail),
        SCOPED(rotary_turns_each_pair_by_its_position),
        SCOPED(a_cache_gives_full_causal_attention_from_two_programs),
        SCOPED(samples_follow_the_odds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
