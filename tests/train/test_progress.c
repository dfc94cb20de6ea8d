/* What a verbose run prints, to a file and to a terminal. */
#include "train/fixtures.h"

#include <fcntl.h>
#include <regex.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

static char output[1 << 14];

/* Long enough that the next step redraws the bar. */
static coh_status dawdle(coh_run *run, void *user) {
    (void)user;
    if (coh_run_epoch(run) == 0 && coh_run_step(run) == 1)
        nanosleep(&(struct timespec){.tv_nsec = 120000000}, NULL);
    return COH_OK;
}

/* Fits with standard error on `sink`, and reads what arrives at `source`. Closes both. */
static void capture(int source, int sink, bool verbose) {
    coh_model *model = line_model(1, 0);
    coh_dataset *data = coh_batch(counting(4), 1);
    coh_recompile(model, .metrics = "mean_absolute_error");
    const int saved = dup(STDERR_FILENO);
    dup2(sink, STDERR_FILENO);
    coh_fit(model, data, .epochs = 2, .validation_data = data, .verbose = verbose,
            .callbacks = COH_CALLBACKS(coh_callback(.on_train_batch_end = dawdle)));
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(sink);
    size_t length = 0;
    for (ssize_t got; (got = read(source, output + length, sizeof output - 1 - length)) > 0;)
        length += got;
    output[length] = '\0';
    close(source);
}

static void capture_log(bool verbose) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    capture(ends[0], ends[1], verbose);
}

static void capture_terminal(unsigned short columns) {
    const int source = posix_openpt(O_RDWR | O_NOCTTY);
    if (source < 0 || grantpt(source) || unlockpt(source))
        skip();
    ioctl(source, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = columns});
    setenv("TERM", "xterm", 1);
    setenv("LC_ALL", "C", 1);
    setenv("NO_COLOR", "1", 1);
    capture(source, open(ptsname(source), O_WRONLY | O_NOCTTY), true);
}

static void assert_output_matches(const char *pattern) {
    regex_t compiled;
    assert_int_equal(regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB), 0);
    const int missing = regexec(&compiled, output, 0, NULL, 0);
    regfree(&compiled);
    if (missing)
        fail_msg("no %s in:\n%s", pattern, output);
}

TEST(nothing_is_printed_unasked) {
    capture_log(false);
    assert_string_equal(output, "");
}

TEST(a_log_gets_one_line_for_each_epoch) {
    capture_log(true);
    assert_output_matches("^(Epoch [12]/2 - 4/4 - [0-9]+s - [0-9.]+[um]?s/step - loss: 3.5000 - "
                          "mean_absolute_error: 1.5000 - val_loss: 3.5000 - "
                          "val_mean_absolute_error: 1.5000\n){2}$");
}

TEST(a_terminal_gets_a_bar_with_the_time_left) {
    capture_terminal(120);
    assert_output_matches("\r2/4 ={10}\\.{10} [0-9]+s left, [0-9.]+m?s/step - loss: 0.5000");
    assert_output_matches("Epoch 2/2.*\r4/4 ={20} .*\n - val_loss: 3.5000 - val_mean_abs");
}

TEST(the_bar_fits_a_narrow_terminal) {
    enum { COLUMNS = 40 };
    capture_terminal(COLUMNS);
    assert_output_matches("val_mean_absolute_error: 1.5000");
    for (const char *line = output; *line; line += strcspn(line, "\r\n") + 1)
        assert_in_range(strcspn(line, "\r\n\033"), 0, COLUMNS - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(nothing_is_printed_unasked),
        SCOPED(a_log_gets_one_line_for_each_epoch),
        SCOPED(a_terminal_gets_a_bar_with_the_time_left),
        SCOPED(the_bar_fits_a_narrow_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
