/* Predictions on the caller's arrays. */
#include "base/threads.h"
#include "train/fixtures.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Counts the allocations of the whole process, the dependencies' too. */
static atomic_long allocations;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*) */
#ifdef __has_feature
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__
#endif
#endif

#ifdef __SANITIZE_ADDRESS__
void __sanitizer_malloc_hook(const volatile void *block, size_t bytes);

COH_API void __sanitizer_malloc_hook(const volatile void *block, size_t bytes) {
    (void)block, (void)bytes;
    allocations++;
}
#else
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

COH_API void *malloc(size_t bytes) {
    allocations++;
    return __libc_malloc(bytes);
}

COH_API void *calloc(size_t count, size_t size) {
    allocations++;
    return __libc_calloc(count, size);
}

COH_API void *realloc(void *block, size_t bytes) {
    allocations++;
    return __libc_realloc(block, bytes);
}

COH_API int posix_memalign(void **block, size_t alignment, size_t bytes) {
    allocations++;
    *block = __libc_memalign(alignment, bytes);
    return *block ? 0 : 1;
}
#endif
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-*) */

enum { ROWS = 150, PIXELS = SIDE * SIDE };

static coh_tensor images(void) {
    return coh_random_uniform(coh_random_key(1), COH_SHAPE(ROWS, SIDE, SIDE, 1), -1, 1);
}

TEST(any_number_of_rows_gives_the_models_answer) {
    coh_model *model = picture_model(3, false);
    coh_predictor *predictor = coh_predictor(model, .max_rows = 50);
    const coh_tensor x = images(), wanted = coh_model_call(model, x);
    static double wide[ROWS * PIXELS];
    for (int i = 0; i < ROWS * PIXELS; i++)
        wide[i] = element(x, i);
    for (int rows = 0; rows < ROWS; rows += 7) {
        float narrow_out[ROWS * CLASSES] = {0};
        double wide_out[ROWS * CLASSES] = {0};
        assert_ok(coh_predict_floats(predictor, coh_data(x), narrow_out, rows));
        assert_ok(coh_predict_doubles(predictor, wide, wide_out, rows));
        assert_near(coh_floats(COH_SHAPE(rows, CLASSES), narrow_out), coh_slice(wanted, 0, 0, rows),
                    1e-6);
        for (int i = 0; i < ROWS * CLASSES; i++)
            assert_true(wide_out[i] == narrow_out[i] && (i < rows * CLASSES || wide_out[i] == 0));
    }
}

static void wait_for_all_threads(void *missing, int64_t block, int thread) {
    (void)block, (void)thread;
    for (--*(atomic_int *)missing; *(atomic_int *)missing > 0;)
        continue;
}

TEST(it_follows_training_and_allocates_nothing) {
    for (int threads = 1; threads <= 2; threads++) {
        coh_set_threads(threads);
        /* The sanitizer allocates as a thread starts, which on a busy machine can be late. */
        atomic_int missing = threads;
        parallel_for(threads, threads, wait_for_all_threads, &missing);
        coh_model *model = picture_model(2, false);
        const long at_first = allocations;
        coh_predictor *predictor = coh_predictor(model, .max_rows = 100);
        assert_true(allocations > at_first);
        const coh_tensor x = images();
        const float *input = coh_data(x);
        float output[ROWS * CLASSES];
        for (int round = 0; round < 2; round++) {
            const long before = allocations;
            for (int rows = 0; rows <= ROWS; rows++)
                coh_predict_floats(predictor, input, output, rows);
            assert_int_equal(allocations, before);
            assert_near(coh_floats(COH_SHAPE(ROWS, CLASSES), output), coh_model_call(model, x),
                        1e-6);
            coh_fit(model, coh_batch(pictures(20), 10));
        }
    }
}

TEST(several_inputs_and_outputs_keep_their_types) {
    coh_symbol *id = coh_input(1, .dtype = COH_INT32, .name = "id"), *x = coh_input(2);
    coh_model *model =
        coh_functional(COH_SYMBOLS(id, x),
                       COH_SYMBOLS(coh_apply(coh_rescaling(2), x), coh_apply(coh_flatten(), id)));
    coh_predictor *predictor = coh_predictor(model, .max_rows = 2);
    double ids[] = {16777217, -2, 3}, twice[6], same[3];
    const double *inputs[] = {ids, (double[]){1, 2, 3, 4, 5, 6}};
    assert_ok(coh_predict_doubles_many(predictor, inputs, (double *[]){twice, same}, 3));
    assert_memory_equal(twice, ((double[]){2, 4, 6, 8, 10, 12}), sizeof twice);
    assert_memory_equal(same, ids, sizeof same);
    ids[2] = 0.5;
    coh_predict_doubles_many(predictor, inputs, (double *[]){twice, same}, 3);
    assert_error(COH_ERROR_DATA, "input 'id' is int32, but row 2 holds 0.5");
    coh_predict_doubles(predictor, ids, same, 1);
    assert_error(COH_ERROR_ARGUMENT, "coh_predict_doubles_many");
}

TEST(mistakes_are_named) {
    assert_null(coh_predictor(coh_sequential(coh_input(COH_ANY, 2, .name = "x"), coh_dense(1))));
    assert_error(COH_ERROR_SHAPE, "axis 1 of input 'x' has no fixed length");
    coh_model *model = line_model(1, 0);
    assert_null(coh_predictor(model, .max_rows = 0));
    assert_error(COH_ERROR_ARGUMENT, "max_rows");
    assert_null(coh_predictor(model, .max_rows = INT64_MAX));
    coh_error_clear();
    coh_predictor *predictor = coh_predictor(model);
    assert_ok(coh_predict_floats(predictor, NULL, NULL, 0));
    coh_predict_floats(predictor, NULL, NULL, 1);
    assert_error(COH_ERROR_ARGUMENT, "an array of inputs");
    coh_predict_floats(predictor, NULL, NULL, -1);
    assert_error(COH_ERROR_ARGUMENT, "negative");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(any_number_of_rows_gives_the_models_answer),
        SCOPED(it_follows_training_and_allocates_nothing),
        SCOPED(several_inputs_and_outputs_keep_their_types),
        SCOPED(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
