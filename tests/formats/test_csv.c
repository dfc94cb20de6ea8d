#include "scratch.h"

#include <locale.h>

static void tensors_stand_side_by_side(void **state) {
    (void)state;
    const coh_tensor tensors[] = {
        coh_floats(COH_SHAPE(2, 1, 2), (float[]){0.1F, -2, 1e-30F, 16777216}),
        coh_tensor_from(COH_INT64, COH_SHAPE(2), (int64_t[]){INT64_MAX, -1}),
        coh_tensor_from(COH_BOOL, COH_SHAPE(2, 1), (bool[]){true, false}),
    };
    const char *const names[] = {"p", "a,\"b\"", "=sum"};
    assert_int_equal(coh_save_csv("out.csv", names, tensors, 3), COH_OK);
    assert_string_equal(read_file("out.csv").data, "p_0,p_1,\"a,\"\"b\"\"\",'=sum\n"
                                                   "0.1,-2,9223372036854775807,1\n"
                                                   "1e-30,16777216,-1,0\n");
    assert_int_equal(coh_save_csv("out.csv", NULL, &tensors[2], 1), COH_OK);
    assert_string_equal(read_file("out.csv").data, "1\n0\n");
}

static void row_counts_must_agree(void **state) {
    (void)state;
    const coh_tensor tensors[] = {coh_ints(COH_SHAPE(2), (int32_t[]){1, 2}), coh_scalar(1)};
    coh_save_csv("out.csv", NULL, tensors, 2);
    assert_error(COH_ERROR_SHAPE, "has 1 rows", "has 2");
    assert_int_not_equal(access("out.csv", F_OK), 0);
}

/* Few machines have such a locale installed, so one is compiled here. */
static bool enter_locale_with_decimal_comma(void) {
    static const char charmap[] = "CHARMAP\n<U002C> \\x2c\nEND CHARMAP\n";
    static const char source[] = "LC_NUMERIC\ndecimal_point \"<U002C>\"\nthousands_sep \"\"\n"
                                 "grouping -1\nEND LC_NUMERIC\n";
    write_file("charmap", charmap, strlen(charmap));
    write_file("source", source, strlen(source));
    /* NOLINTNEXTLINE(cert-env33-c): a fixed command */
    return system("localedef -c -f ./charmap -i ./source ./comma >log 2>&1") != -1 &&
           setenv("LOCPATH", ".", 1) == 0 && setlocale(LC_NUMERIC, "comma");
}

static void the_callers_decimal_comma_is_neither_used_nor_changed(void **state) {
    (void)state;
    if (!enter_locale_with_decimal_comma())
        skip();
    const coh_tensor x = coh_scalar(1.5);
    assert_int_equal(coh_save_csv("out.csv", NULL, &x, 1), COH_OK);
    assert_string_equal(localeconv()->decimal_point, ",");
    setlocale(LC_NUMERIC, "C");
    assert_string_equal(read_file("out.csv").data, "1.5\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(tensors_stand_side_by_side),
        scratch_test(row_counts_must_agree),
        scratch_test(the_callers_decimal_comma_is_neither_used_nor_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
