/* The library is a guest: whatever its host does, it neither disturbs it nor gives other results.
 */
#include "checks.h"
#include "scratch.h"

#include <fenv.h>
#include <float.h>
#include <locale.h>
#include <omp.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define S COH_SHAPE

TEST(the_callers_denormal_mode_is_kept) {
    assert_prints(coh_mul(coh_scalar(FLT_MIN), coh_scalar(0.5)), "0 float32 ()");
    volatile float tiny = FLT_MIN;
    tiny /= 2;
    assert_true(tiny > 0);
}

/* Large enough for several threads, and inexact. */
static double some_work(void) {
    const coh_scope scope = coh_scope_begin();
    coh_set_threads(3);
    const coh_tensor x = coh_random_normal(coh_random_key(1), S(2000, 60), 0, 1);
    const double result = coh_item(coh_sum(coh_matmul_transposed(x, x, true, false), COH_ALL_AXES));
    coh_scope_end(scope);
    return result;
}

TEST(the_callers_rounding_and_traps_do_not_reach_kernels) {
    const coh_tensor x = coh_cast(coh_range(1 << 18), COH_FLOAT32);
    const coh_tensor expected = coh_div(coh_scalar(1), x);
    coh_set_threads(3);
    fesetround(FE_UPWARD);
    feenableexcept(FE_DIVBYZERO);
    const coh_tensor actual = coh_div(coh_scalar(1), x);
    const int rounding = fegetround();
    fesetenv(FE_DFL_ENV);
    assert_int_equal(rounding, FE_UPWARD);
    assert_same_bits(actual, expected);
}

TEST(it_works_inside_the_hosts_parallel_region) {
    const double expected = some_work();
    omp_set_num_threads(5);
    int faults = 0;
#pragma omp parallel num_threads(2) reduction(+ : faults)
    faults += some_work() != expected || omp_get_max_threads() != 5;
    assert_int_equal(faults, 0);
}

TEST(a_forked_child_can_compute) {
    const double expected = some_work();
    const pid_t child = fork();
    if (child == 0) {
        alarm(60); /* ends it if it hangs */
        _exit(some_work() != expected);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

/* Few machines have one installed, so it is compiled here. */
static bool use_decimal_comma(void) {
    const char source[] = "LC_NUMERIC\ndecimal_point \",\"\ngrouping -1\nEND LC_NUMERIC\n";
    write_file("source", source, strlen(source));
    char *const command[] = {"localedef", "--quiet", "-c", "-i", "source", "./comma", NULL};
    pid_t child = 0;
    char folder[256];
    return posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0 &&
           waitpid(child, NULL, 0) == child && getcwd(folder, sizeof folder) &&
           setenv("LOCPATH", folder, 1) == 0 && setlocale(LC_NUMERIC, "comma");
}

TEST(numbers_have_a_decimal_point_in_any_locale) {
    if (!use_decimal_comma())
        skip();
    const coh_tensor x = FLOATS(S(1, 2), 0.1F, 2.5F);
    assert_prints(x, "[[0.1, 2.5]] float32 (1, 2)");
    coh_full(COH_INT32, S(1), 0.5);
    assert_error(COH_ERROR_SHAPE, "0.5 is not");
    assert_int_equal(coh_save_csv("x.csv", NULL, &x, 1), COH_OK);
    assert_string_equal(read_file("x.csv").data, "0.1,2.5\n");
    assert_string_equal(localeconv()->decimal_point, ",");
    setlocale(LC_NUMERIC, "C");
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(the_callers_denormal_mode_is_kept),
                                       SCOPED(the_callers_rounding_and_traps_do_not_reach_kernels),
                                       SCOPED(it_works_inside_the_hosts_parallel_region),
                                       SCOPED(a_forked_child_can_compute),
                                       scratch_test(numbers_have_a_decimal_point_in_any_locale)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
