/* With the replica count fixed, neither processes nor threads change a bit. */
#include "launch.h"

/* The last batch has 5 rows, so three of the 8 replicas get none. */
enum { SIDE = 8, CHANNELS = 16, BATCH = 20, ROWS = 2 * BATCH + 5 };

static coh_tensor whole_numbers(uint64_t seed, coh_shape shape, int limit) {
    return coh_cast(coh_random_uniform(coh_random_key(seed), shape, 0, limit), COH_INT32);
}

/* A direct convolution of small whole numbers is exact. Winograd's fractions leave a trace. */
static void the_models_convolution_is_winograds(void **state) {
    (void)state;
    const coh_tensor x = whole_numbers(1, COH_SHAPE(1, SIDE, SIDE, CHANNELS), 9);
    const coh_tensor w = whole_numbers(2, COH_SHAPE(3, 3, CHANNELS, CHANNELS), 9);
    const float *y =
        coh_data(coh_conv(coh_cast(x, COH_FLOAT32), coh_cast(w, COH_FLOAT32), .padding = COH_SAME));
    assert_non_null(y);
    int inexact = 0;
    for (int i = 0; i < SIDE * SIDE * CHANNELS; i++)
        inexact += y[i] != (float)(int)y[i];
    assert_true(inexact > 0);
}

static void write_job(double clipnorm) {
    const char *const names[] = {"x", "y"};
    const coh_tensor arrays[] = {
        coh_random_uniform(coh_random_key(3), COH_SHAPE(ROWS, SIDE, SIDE, 3), -1, 1),
        whole_numbers(4, COH_SHAPE(ROWS), 10)};
    coh_save_npz("images.npz", names, arrays, 2);
    coh_model *model =
        coh_sequential(coh_input(SIDE, SIDE, 3), coh_conv2d(CHANNELS, 3, .padding = COH_SAME),
                       coh_batch_normalization(),
                       coh_conv2d(CHANNELS, 3, .padding = COH_SAME, .activation = COH_RELU),
                       coh_dropout(0.25), coh_flatten(), coh_dense(10));
    coh_compile(model, .optimizer = coh_adam(.global_clipnorm = clipnorm), .metrics = "accuracy",
                .loss = coh_sparse_categorical_crossentropy(.from_logits = true));
    assert_int_equal(coh_model_save(model, "start.keras"), COH_OK);
}

static coh_model *trained_on(int processes, int threads) {
    shell_run(0,
              MPIRUN "-n %d cohort train start.keras --data images.npz --batch-size %d --epochs 2 "
                     "--replicas 8 --threads %d --output end.keras --history %d-%d.jsonl && "
                     "cmp 1-1.jsonl %d-%d.jsonl",
              processes, BATCH, threads, processes, threads, processes, threads);
    char announced[64];
    snprintf(announced, sizeof announced, "8 replicas, %d process", processes);
    assert_contains(shell_err, announced);
    return coh_model_load("end.keras");
}

static bool same_bits(coh_tensor a, coh_tensor b) {
    assert_true(coh_size(a) == coh_size(b) && coh_error_status() == COH_OK);
    return memcmp(coh_data(a), coh_data(b), coh_size(a) * coh_dtype_size(coh_dtype_of(a))) == 0;
}

static bool same_state(coh_model *a, coh_model *b) {
    const coh_weights first = coh_model_weights(a), second = coh_model_weights(b);
    const coh_optimizer *ours = coh_model_optimizer(a), *theirs = coh_model_optimizer(b);
    assert_int_equal(coh_optimizer_iterations(ours), 6);
    assert_int_equal(coh_optimizer_variable_count(ours), 2 + 2 * 8);
    bool same = true;
    for (int i = 0; i < first.count; i++)
        same &= same_bits(first.items[i], second.items[i]);
    for (int i = 0; i < coh_optimizer_variable_count(ours); i++)
        same &= same_bits(coh_optimizer_variable(ours, i), coh_optimizer_variable(theirs, i));
    return same;
}

static coh_model *trained_alike_everywhere(double clipnorm) {
    static const int layouts[][2] = {{1, 2}, {2, 1}, {2, 2}, {3, 1}, {3, 2}, {8, 1}, {8, 2}};
    write_job(clipnorm);
    coh_model *reference = trained_on(1, 1);
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        if (!same_state(trained_on(layouts[i][0], layouts[i][1]), reference))
            fail_msg("%d processes of %d threads give other bits", layouts[i][0], layouts[i][1]);
    return reference;
}

static void weights_and_optimizer_state_are_identical(void **state) {
    (void)state;
    coh_model *plain = trained_alike_everywhere(0), *clipped = trained_alike_everywhere(0.1);
    assert_false(same_state(plain, clipped)); /* or the limit was never reached */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_models_convolution_is_winograds),
        cmocka_unit_test(weights_and_optimizer_state_are_identical),
    };
    return cmocka_run_group_tests(tests, launch_enter, scratch_leave);
}
