/* Training through the command, and what it promises about threads and replicas. */
#include "shell.h"

#include <fcntl.h>
#include <math.h>
#include <sys/ioctl.h>

/* Trains with these arguments and gives the history, which the caller frees. */
static char *history_of(const char *arguments, const char *more) {
    shell_run(0, "cohort train %s %s --history history.jsonl", arguments, more);
    return read_whole("history.jsonl");
}

static bool same_history(const char *arguments, const char *first, const char *second) {
    char *a = history_of(arguments, first), *b = history_of(arguments, second);
    const bool same = strcmp(a, b) == 0;
    free(a);
    free(b);
    return same;
}

static void a_folder_gives_both_splits_and_the_model_learns(void **state) {
    (void)state;
    char *history = history_of("mlp --data mnist", "--epochs 4 --output mlp.keras");
    assert_int_equal(count_lines(history), 4);
    for (int i = 0; i < 4; i++) {
        assert_true(json_number(history, i, "epoch") == i + 1);
        assert_true(json_number(history, i, "step") == 4 * (i + 1));
    }
    assert_true(json_number(history, 3, "loss") < json_number(history, 0, "loss") / 2);
    assert_true(json_number(history, 3, "val_accuracy") > 0.9);
    assert_contains(shell_out, "val_accuracy");
    assert_lacks(shell_err, "warning");

    shell_run(0, "cohort evaluate mlp.keras --data mnist --json");
    assert_int_equal(count_lines(shell_out), 1);
    assert_true(json_number(shell_out, 0, "loss") == json_number(history, 3, "val_loss"));
    shell_run(0, "cohort evaluate mlp.keras --data mnist --json --split train");
    assert_true(json_number(shell_out, 0, "loss") != json_number(history, 3, "val_loss"));
    free(history);
}

static void the_history_holds_the_librarys_numbers_exactly(void **state) {
    (void)state;
    char *history = history_of("net.keras --data rows.npz", "--batch-size 5 --no-shuffle");
    coh_model *model = coh_model_load("net.keras");
    assert_int_equal(coh_fit(model, coh_batch(coh_load("rows.npz", NULL), 5)), COH_OK);
    const coh_logs *logs = coh_history(model, 0);
    assert_true(json_number(history, 0, "loss") == coh_logs_get(logs, "loss"));
    assert_true(json_number(history, 0, "accuracy") == coh_logs_get(logs, "accuracy"));
    free(history);
}

static void a_killed_run_leaves_whole_lines_of_history(void **state) {
    (void)state;
    shell_run(0, "cohort train mlp --data mnist --epochs 2000000000 --quiet --history live.jsonl & "
                 "until [ -s live.jsonl ] || ! kill -0 $!; do sleep 0.01; done; "
                 "kill -9 $!; wait; cat live.jsonl");
    const int lines = count_lines(shell_out);
    assert_true(json_number(shell_out, lines - 1, "epoch") == lines);
    assert_int_equal(shell_out[strlen(shell_out) - 1], '\n');
}

static void threads_change_no_digit(void **state) {
    (void)state;
    static const char *const runs[] = {
        "small-cnn --data mnist --batch-size 48 --epochs 2",
        "small-cnn --data mnist --batch-size 48 --replicas 8",
        "mlp --data mnist --epochs 2 --replicas 3",
        "net.keras --data rows.npz --batch-size 3 --epochs 2 --replicas 8",
    };
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
        char *one = history_of(runs[i], "--threads 1");
        for (int more = 0; more < 2; more++) {
            char *other = history_of(runs[i], more ? "--threads 3" : "--threads 2");
            assert_string_equal(one, other);
            free(other);
        }
        free(one);
    }
}

static void replica_counts_agree_to_rounding(void **state) {
    (void)state;
    static const char *const runs[] = {
        "small-cnn --data mnist --batch-size 20 --steps-per-epoch 1 --epochs 3",
        "small-cnn --data mnist --batch-size 3 --steps-per-epoch 1 --epochs 3",
        "net.keras --data rows.npz --batch-size 10 --epochs 3", /* dropout; a last batch of 3 */
        "net.keras --data rows.npz --batch-size 3 --epochs 3",
    };
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
        char *one = history_of(runs[i], "--replicas 1");
        for (int more = 0; more < 2; more++) {
            char *other = history_of(runs[i], more ? "--replicas 8" : "--replicas 3");
            assert_contains(shell_err, more ? "8 replicas" : "3 replicas");
            for (int epoch = 0; epoch < 3; epoch++) {
                const double loss = json_number(one, epoch, "loss");
                assert_true(fabs(json_number(other, epoch, "loss") - loss) <= 1e-5 * loss);
            }
            free(other);
        }
        free(one);
    }
}

static void each_flag_changes_what_it_should(void **state) {
    (void)state;
    const char *run = "net.keras --data rows.npz --batch-size 4 --epochs 2";
    assert_true(same_history(run, "", "--seed 0 --strategy one-device"));
    assert_true(same_history(run, "", "--steps-per-execution 4"));
    assert_true(same_history(run, "", "--learning-rate=1/10 --rescale 1"));
    assert_true(same_history(run, "--learning-rate 0.01", "--optimizer sgd"));
    static const char *const changes[] = {
        "--seed 1",
        "--no-shuffle",
        "--learning-rate 0.2",
        "--optimizer adam",
        "--rescale 1/2",
        "--metrics ''",
        "--loss sparse_categorical_focal_crossentropy --from-logits",
    };
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++)
        assert_false(same_history(run, "", changes[i]));
}

static void steps_are_counted_exactly(void **state) {
    (void)state;
    char *history = history_of("mlp --data mnist --batch-size 7 --epochs 2 --output a.keras",
                               "--steps-per-epoch 20 --steps-per-execution 6 --validation-steps 1");
    assert_true(json_number(history, 0, "step") == 20);
    assert_true(json_number(history, 1, "step") == 40);
    coh_model *model = coh_model_load("a.keras");
    assert_int_equal(coh_optimizer_iterations(coh_model_optimizer(model)), 40);
    const coh_logs *first_batch =
        coh_evaluate(model, coh_batch(coh_take(coh_load("mnist", "test"), 7), 7));
    assert_true(json_number(history, 1, "val_loss") == coh_logs_get(first_batch, "loss"));
    free(history);
}

static void doubtful_runs_get_a_warning(void **state) {
    (void)state;
    shell_run(0, "cohort train mlp --data mnist --rescale 1/255");
    assert_contains(shell_err, "so --rescale does not do it again");

    const char *run = "cohort train net.json --data rows.npz --output a.keras";
    assert_refused(1, run, "--loss");
    shell_run(1, "%s --loss sparse_categorical_crossentropy", run);
    assert_contains(shell_err, "--from-logits");
    shell_run(0, "%s --loss sparse_categorical_crossentropy --from-logits --quiet", run);
    assert_string_equal(shell_err, "");
}

static void a_log_gets_one_line_for_each_epoch(void **state) {
    (void)state;
    shell_run(0, "cohort train mlp --data mnist --epochs 3 2>log >/dev/null; grep 'loss' log");
    assert_int_equal(count_lines(shell_out), 3);
    assert_contains(shell_out, "3/3");
    shell_run(0, "cat log");
    assert_null(strpbrk(shell_out, "\r\033"));
}

static void assert_bar_is_drawn(const char *locale, const char *bar) {
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
    assert_true(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    assert_int_equal(ioctl(terminal, TIOCSWINSZ, &(struct winsize){24, 120, 0, 0}), 0);
    shell_run(0, "LC_ALL=%s TERM=xterm cohort train mlp --data mnist 2>%s", locale,
              ptsname(terminal));
    char screen[8192] = "";
    size_t length = 0;
    for (ssize_t got; (got = read(terminal, screen + length, sizeof screen - 1 - length)) > 0;)
        length += (size_t)got;
    close(terminal);
    const char *const parts[] = {"0/4", "4/4", bar, "s/step", "loss", "val_accuracy"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        assert_contains(screen, parts[i]);
    assert_null(strpbrk(shell_out, "\r\033"));
}

static void a_terminal_gets_a_progress_bar(void **state) {
    (void)state;
    assert_bar_is_drawn("C.UTF-8", "━━━━");
    assert_bar_is_drawn("C", "====");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_gives_both_splits_and_the_model_learns),
        cmocka_unit_test(the_history_holds_the_librarys_numbers_exactly),
        cmocka_unit_test(a_killed_run_leaves_whole_lines_of_history),
        cmocka_unit_test(threads_change_no_digit),
        cmocka_unit_test(replica_counts_agree_to_rounding),
        cmocka_unit_test(each_flag_changes_what_it_should),
        cmocka_unit_test(steps_are_counted_exactly),
        cmocka_unit_test(doubtful_runs_get_a_warning),
        cmocka_unit_test(a_log_gets_one_line_for_each_epoch),
        cmocka_unit_test(a_terminal_gets_a_progress_bar),
    };
    return cmocka_run_group_tests(tests, shell_enter, scratch_leave);
}
