/* The command's checkpoints and profile under a launcher. */
#include "checkpoint/jobs.h"
#include "launch.h"

#define TRAIN "cohort train mlp --data mnist --quiet "
#define ENDLESS TRAIN "--replicas 4 --epochs 1000000 --checkpoint-seconds 0.05 --checkpoint-dir "

enum { STEPS = 4 }; /* in an epoch */

TEST(saved_by_three_processes_and_resumed_by_four) {
    shell_run(0, TRAIN "--replicas 8 --epochs 3 --output whole.keras --history whole.jsonl");
    shell_run(0, MPIRUN "-n 3 " TRAIN "--replicas 8 --epochs 2 --checkpoint-dir a "
                        "--checkpoint-every 5 && rm a/*-step-8.safetensors");
    shell_run(0, MPIRUN "-n 4 " TRAIN "--epochs 3 --checkpoint-dir a --output a.keras --history "
                        "a.jsonl && cmp a.jsonl whole.jsonl");
    assert_int_equal(count_of(shell_err, "after step 5"), 1);
    assert_same_run(coh_model_load("a.keras"), coh_model_load("whole.keras"));
}

TEST(more_processes_than_replicas_go_on_to_rounding) {
    shell_run(0, TRAIN "--checkpoint-dir b");
    shell_run(0, MPIRUN "-n 2 " TRAIN "--epochs 2 --checkpoint-dir b");
    assert_contains(shell_err, "the replica count was 1 and is now 2");
}

/* The newest checkpoint is the one that the signal caused, and it leads to the right bits. */
static void assert_saved_for_signal(const char *path, const char *signal_name) {
    char message[64];
    const long step = strtol(saved_steps(path), NULL, 10), epochs = step / STEPS + 1;
    snprintf(message, sizeof message, "interrupted by %s after step %ld,", signal_name, step);
    assert_int_equal(count_of(shell_err, message), 1);
    shell_run(0,
              TRAIN "--epochs %ld --checkpoint-dir %s --output resumed.keras && " TRAIN
                    "--epochs %ld --replicas 4 --output whole.keras",
              epochs, path, epochs);
    assert_same_run(coh_model_load("resumed.keras"), coh_model_load("whole.keras"));
}

static void skip_unless_open_mpi(void) {
    shell_run(0, "'" MPIEXEC "' --version");
    if (!strstr(shell_out, "Open"))
        skip();
}

TEST(sigusr1_to_the_launcher_gives_status_75) {
    skip_unless_open_mpi();
    shell_run(75, "'" MPIEXEC "' -n 2 " ENDLESS "c" UNTIL_SAVED("c") "kill -USR1 $job; wait $job");
    assert_saved_for_signal("c", "SIGUSR1");
}

/* The launcher's default is one second; a test cannot count on getting any CPU time in that. */
TEST(sigterm_to_the_launcher_saves_before_it_kills) {
    skip_unless_open_mpi();
    shell_run(1, "'" MPIEXEC "' --mca odls_base_sigkill_timeout 2 -n 2 " ENDLESS
                 "d" UNTIL_SAVED("d") "kill -TERM $job; wait $job");
    assert_saved_for_signal("d", "SIGTERM");
}

TEST(a_signal_to_one_worker_stops_all) {
    shell_run(75, MPIRUN "-n 1 " ENDLESS "e : -n 1 sh -c 'echo $$ > pid; exec " ENDLESS
                         "e'" UNTIL_SAVED("e") "kill -TERM $(cat pid); wait $job");
    assert_saved_for_signal("e", "SIGTERM");
}

TEST(the_chief_shows_communication_and_the_summed_update) {
    shell_run(0, MPIRUN "-n 2 " TRAIN "--trace t.json && cat t.json");
    assert_int_equal(count_of(shell_err, "whole step"), 1);
    assert_contains(shell_err, "\ncommunication ");
    assert_contains(shell_out, "\"optimizer\",\"args\":{\"work\":\"reduce_scatter (784, 128)");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_by_three_processes_and_resumed_by_four),
        cmocka_unit_test(more_processes_than_replicas_go_on_to_rounding),
        cmocka_unit_test(sigusr1_to_the_launcher_gives_status_75),
        cmocka_unit_test(sigterm_to_the_launcher_saves_before_it_kills),
        cmocka_unit_test(a_signal_to_one_worker_stops_all),
        cmocka_unit_test(the_chief_shows_communication_and_the_summed_update),
    };
    return cmocka_run_group_tests(tests, launch_enter, scratch_leave);
}
