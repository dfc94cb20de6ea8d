/* The programs in examples/, and those in the README and the docs. */
#include "samples.h"
#include "shell.h"

#include <glob.h>
#include <math.h>

static void the_mnist_example_trains(void **state) {
    (void)state;
    write_images("few", 10, 3);
    shell_run(0, "'%s/examples/mnist' few", BUILD_DIR);
    assert_contains(shell_err, "val_accuracy");
    shell_run(1, "'%s/examples/mnist' nowhere", BUILD_DIR);
    assert_contains(shell_err, "nowhere");
}

static void the_custom_loop_trains_as_fit_does(void **state) {
    (void)state;
    shell_run(0, "cohort train mlp --data mnist --epochs 3 --batch-size 64 --history /dev/stderr "
                 "--quiet --output a.keras");
    const double want = json_number(shell_err, 2, "loss");
    shell_run(0, "'%s/examples/custom_loop' mnist", BUILD_DIR);
    const char *label = "epoch 3: loss ";
    assert_contains(shell_out, label);
    assert_true(fabs(strtod(strstr(shell_out, label) + strlen(label), NULL) - want) < 1e-4);
    shell_run(1, "'%s/examples/custom_loop' nowhere", BUILD_DIR);
    assert_contains(shell_err, "nowhere");
}

/* Each block is a whole program. It runs beside the folder mnist/, which is also its argument. */
static void run_blocks_of(const char *page) {
    static const char opening[] = "\n```c\n";
    char *text = read_whole(page);
    for (const char *start = text; (start = strstr(start, opening));) {
        start += strlen(opening);
        const char *end = strstr(start, "\n```");
        assert_non_null(end);
        const int line = count_lines(text) - count_lines(start) + 1;
        print_message("%s:%d\n", page, line);
        FILE *file = fopen("block.c", "w");
        assert_non_null(file);
        fprintf(file, "#line %d \"%s\"\n%.*s\n", line, page, (int)(end - start), start);
        assert_int_equal(fclose(file), 0);
        shell_run(0,
                  "%s -std=c11 -Werror -I'%s/include' block.c -o block -L'%s' -lcohort -lm && "
                  "LD_LIBRARY_PATH='%s':$LD_LIBRARY_PATH ./block mnist",
                  COMPILER, SOURCE_DIR, BUILD_DIR, BUILD_DIR);
    }
    free(text);
}

static void every_c_block_in_the_docs_runs(void **state) {
    (void)state;
    glob_t pages;
    assert_int_equal(glob(SOURCE_DIR "/{README,docs/*}.md", GLOB_BRACE, NULL, &pages), 0);
    for (size_t i = 0; i < pages.gl_pathc; i++)
        run_blocks_of(pages.gl_pathv[i]);
    globfree(&pages);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_mnist_example_trains),
        cmocka_unit_test(the_custom_loop_trains_as_fit_does),
        cmocka_unit_test(every_c_block_in_the_docs_runs),
    };
    return cmocka_run_group_tests(tests, shell_enter, scratch_leave);
}
