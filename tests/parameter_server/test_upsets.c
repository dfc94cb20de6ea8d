/* Tasks as processes that are stopped, killed, restarted and cut off. The program runs itself as
 * each task. Workers stop themselves in the middle of a step, so no test depends on timing. */
#include "harness.h"
#include "scratch.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEY_SETTING \
    "COHORT_CLUSTER_KEY=00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"

enum { EPOCHS = 5, NEVER = -1, CHIEF = 0, FIRST_WORKER = 1, SECOND_WORKER = 2, SERVER = 3 };
/* In the second epoch, between two checkpoints. */
enum { STOP_AT_ROW = COUNTED_ROWS + 30, CHECKPOINT_EVERY = 5 };

/* A task */

static long rows_until_stop;

static void count_down(void) {
    if (rows_until_stop-- == 0)
        raise(SIGSTOP);
}

static coh_status leave_mark(coh_run *run, void *name) {
    FILE *mark = fopen(name, "we");
    if (mark) {
        fprintf(mark, "%lld", (long long)coh_run_global_step(run));
        fclose(mark);
    }
    return COH_OK;
}

static coh_status train(void *user) {
    (void)user;
    coh_strategy *strategy = coh_cluster_strategy(coh_tf_config_cluster(NULL), .timeout = PATIENCE);
    TRY(coh_strategy_enter(strategy));
    coh_model *model = counting_model();
    const bool is_chief = coh_is_chief(strategy);
    TRY(coh_fit(model, counting_data(count_down, true), .epochs = EPOCHS,
                .checkpoints = coh_checkpoints_in("saved", .every_steps = CHECKPOINT_EVERY),
                .callbacks = COH_CALLBACKS(
                    coh_callback(.on_resume = is_chief ? leave_mark : NULL, .user = "resumed"),
                    coh_callback(.on_train_end = is_chief ? leave_mark : NULL, .user = "ended"))));
    return is_chief ? check_counts(model, EPOCHS) : COH_OK;
}

static int be_task(const char *stop_at) {
    rows_until_stop = strtol(stop_at, NULL, 10);
    coh_set_threads(1);
    coh_interrupt_on_signals();
    if (coh_run_restartable(train, NULL) == COH_OK)
        return 0;
    if (coh_error_status() == COH_ERROR_INTERRUPTED)
        return 3;
    fprintf(stderr, "%s\n", coh_error_message());
    return 1;
}

/* The tests */

static char program[4096];
static roster cluster;
static pid_t processes[MOST_TASKS];
static char spaces[2][32]; /* network namespaces, if there are any */
static double cut_seconds = 1;

static void start(int number, int stop_at) {
    char variable[600], count[16];
    snprintf(variable, sizeof variable, "TF_CONFIG=%s", config_of(&cluster, number).text);
    snprintf(count, sizeof count, "%d", stop_at);
    char *words[] = {"ip",     "netns",  "exec",      spaces[number == FIRST_WORKER],
                     "env",    variable, KEY_SETTING, program,
                     "--task", count,    NULL};
    char **command = words + (*spaces[0] ? 0 : 4);
    processes[number] = fork();
    if (processes[number] == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvp(command[0], command);
        _exit(127);
    }
}

static void await_stop(int number) {
    int status = 0;
    assert_int_equal(waitpid(processes[number], &status, WUNTRACED), processes[number]);
    assert_true(WIFSTOPPED(status));
}

static void await_exit(int number, int wanted) {
    int status = 0;
    waitpid(processes[number], &status, 0);
    processes[number] = 0;
    if (!WIFEXITED(status) || WEXITSTATUS(status) != wanted)
        fail_msg("task %d ended with the status %#x", number, status);
}

static void kill_task(int number) {
    if (processes[number] > 0 && kill(processes[number], SIGKILL) == 0)
        waitpid(processes[number], NULL, 0);
    processes[number] = 0;
}

static void await_mark(const char *name) {
    for (int i = 0; i < 100 * PATIENCE && access(name, F_OK) != 0; i++)
        sleep_seconds(0.01);
    assert_int_equal(access(name, F_OK), 0);
}

/* The chief has checked the step count, and that each row was used once in each epoch. */
static void assert_all_end_well(void) {
    for (int number = 0; number < cluster.total; number++)
        await_exit(number, 0);
}

static void assert_resumed_midway(void) {
    file_bytes mark = read_file("resumed");
    char text[16] = "";
    memcpy(text, mark.data, mark.size < 15 ? mark.size : 15);
    assert_in_range(strtol(text, NULL, 10), CHECKPOINT_EVERY, EPOCHS * COUNTED_STEPS - 1);
}

/* Leaves the second worker to be started. */
static void train_until_stop(void) {
    for (int number = cluster.total - 1; number >= 0; number--)
        if (number != SECOND_WORKER)
            start(number, number == FIRST_WORKER ? STOP_AT_ROW : NEVER);
    await_stop(FIRST_WORKER);
}

static void let_both_work(void) {
    kill(processes[FIRST_WORKER], SIGCONT);
    start(SECOND_WORKER, NEVER);
    assert_all_end_well();
}

static int set_up(void **state) {
    cluster = roster_of(1, 2, 2, 0);
    return scratch_enter(state);
}

static int ip(const char *format, ...) COH_PRINTF(1, 2);
static int ip(const char *format, ...) {
    char line[256] = "ip ";
    va_list values;
    va_start(values, format);
    vsnprintf(line + 3, sizeof line - 3, format, values);
    va_end(values);
    return system(line); // NOLINT(cert-env33-c)
}

static int tear_down(void **state) {
    for (int number = 0; number < MOST_TASKS; number++)
        kill_task(number);
    for (int i = 0; i < 2 && *spaces[i]; i++) {
        ip("netns delete %s 2>/dev/null", spaces[i]);
        *spaces[i] = '\0';
    }
    return scratch_leave(state);
}

TEST(a_stopped_workers_steps_go_to_another_and_it_may_continue) {
    train_until_stop();
    start(SECOND_WORKER, NEVER);
    await_mark("ended");
    kill(processes[FIRST_WORKER], SIGCONT);
    assert_all_end_well();
}

TEST(a_killed_worker_joins_again) {
    train_until_stop();
    start(SECOND_WORKER, 10);
    await_stop(SECOND_WORKER);
    kill_task(FIRST_WORKER);
    start(FIRST_WORKER, NEVER);
    await_mark("ended");
    kill_task(SECOND_WORKER);
    start(SECOND_WORKER, NEVER);
    assert_all_end_well();
}

TEST(a_killed_server_gets_its_state_back) {
    train_until_stop();
    kill_task(SERVER);
    kill(processes[FIRST_WORKER], SIGCONT);
    sleep_seconds(0.1);
    start(SERVER, NEVER);
    let_both_work();
}

TEST(a_killed_chief_resumes_from_its_checkpoint) {
    train_until_stop();
    kill_task(CHIEF);
    start(CHIEF, NEVER);
    let_both_work();
    assert_resumed_midway();
}

TEST(a_job_that_is_preempted_as_a_whole_resumes) {
    train_until_stop();
    for (int number = 0; number < cluster.total; number++)
        if (number != SECOND_WORKER)
            kill(processes[number], SIGTERM);
    kill(processes[FIRST_WORKER], SIGCONT);
    for (int number = 0; number < cluster.total; number++)
        if (number != SECOND_WORKER)
            await_exit(number, 3);
    for (int number = 0; number < cluster.total; number++)
        start(number, NEVER);
    assert_all_end_well();
    assert_resumed_midway();
}

static void lose_synchronous_task(int victim) {
    cluster = roster_of(1, 3, 0, 0);
    for (int number = 0; number < cluster.total; number++)
        start(number, number == victim ? STOP_AT_ROW / COUNTED_BATCH : NEVER);
    await_stop(victim);
    kill_task(victim);
    start(victim, NEVER);
    assert_all_end_well();
    assert_resumed_midway();
}

TEST(synchronous_workers_go_back_to_the_checkpoint_with_a_restarted_one) {
    lose_synchronous_task(SECOND_WORKER);
}

TEST(so_they_do_with_a_restarted_chief) {
    lose_synchronous_task(CHIEF);
}

/* The first worker gets a made-up host of its own, with nothing but a cable to the others'. */
static void make_two_hosts(void) {
    for (int i = 0; i < 2; i++) {
        snprintf(spaces[i], sizeof spaces[i], "cohort-test-%d-%d", (int)getpid(), i);
        if (ip("netns add %s 2>/dev/null", spaces[i]) != 0)
            skip();
    }
    if (ip("-n %s link add cable type veth peer name cable netns %s", spaces[0], spaces[1]) != 0)
        skip();
    for (int i = 0; i < 2; i++)
        assert_int_equal(ip("-n %s address add 10.77.0.%d/24 dev cable", spaces[i], i + 1) ||
                             ip("-n %s link set cable up", spaces[i]) ||
                             ip("-n %s link set lo up", spaces[i]),
                         0);
    for (int number = 0; number < cluster.total; number++)
        strcpy(cluster.hosts[number], number == FIRST_WORKER ? "10.77.0.2" : "10.77.0.1");
}

static void cut_the_cable_for_a_while(void) {
    assert_int_equal(ip("-n %s link set cable down", spaces[1]), 0);
    kill(processes[FIRST_WORKER], SIGCONT);
    sleep_seconds(cut_seconds);
    assert_int_not_equal(access("ended", F_OK), 0);
    assert_int_equal(ip("-n %s link set cable up", spaces[1]), 0);
}

TEST(the_only_worker_is_cut_off_for_a_while) {
    cluster = roster_of(1, 1, 2, 0);
    make_two_hosts();
    for (int number = 0; number < cluster.total; number++)
        start(number, number == FIRST_WORKER ? STOP_AT_ROW : NEVER);
    await_stop(FIRST_WORKER);
    cut_the_cable_for_a_while();
    assert_all_end_well();
}

TEST(a_synchronous_worker_is_cut_off_for_a_while) {
    cluster = roster_of(1, 1, 0, 0);
    make_two_hosts();
    start(CHIEF, NEVER);
    start(FIRST_WORKER, STOP_AT_ROW / 2);
    await_stop(FIRST_WORKER);
    cut_the_cable_for_a_while();
    assert_all_end_well();
}

#define UPSET(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* With a number of seconds, only cuts the cable, for so long. */
int main(int count, char **words) {
    if (count == 3)
        return be_task(words[2]);
    if (count == 2) {
        cut_seconds = strtod(words[1], NULL);
        cmocka_set_test_filter("*cut_off*");
    }
    char path[4096];
    snprintf(path, sizeof path, "%s:/usr/sbin:/sbin", getenv("PATH"));
    if (setenv("PATH", path, 1) != 0 || !realpath("/proc/self/exe", program))
        return 1;
    const struct CMUnitTest tests[] = {
        UPSET(a_stopped_workers_steps_go_to_another_and_it_may_continue),
        UPSET(a_killed_worker_joins_again),
        UPSET(a_killed_server_gets_its_state_back),
        UPSET(a_killed_chief_resumes_from_its_checkpoint),
        UPSET(a_job_that_is_preempted_as_a_whole_resumes),
        UPSET(synchronous_workers_go_back_to_the_checkpoint_with_a_restarted_one),
        UPSET(so_they_do_with_a_restarted_chief),
        UPSET(the_only_worker_is_cut_off_for_a_while),
        UPSET(a_synchronous_worker_is_cut_off_for_a_while),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
