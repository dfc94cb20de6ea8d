/* The command under a launcher, when all goes well. */
#include "launch.h"

#include <sched.h>

static void only_the_chief_prints_and_writes(void **state) {
    (void)state;
    const char *job = "cohort train ../net.keras --data ../rows.npz --batch-size 10 --epochs 2 "
                      "--replicas 8 --threads 1 --output a.keras --history a.jsonl";
    shell_run(0, "mkdir alone chief other && cd alone && %s", job);
    char *results = strdup(shell_out);
    shell_run(0, MPIRUN "-n 1 -wdir \"$PWD/chief\" %s : -n 2 -wdir \"$PWD/other\" %s", job, job);
    assert_string_equal(shell_out, results);
    assert_contains(shell_err, ": 8 replicas, 3 processes, 1 thread each\n");
    assert_int_equal(count_lines(shell_err), 4); /* with two epochs, and "Saved" */
    shell_run(0, "cmp alone/a.jsonl chief/a.jsonl && test -s chief/a.keras && rmdir other");
    free(results);
}

static void evaluate_and_predict_give_what_one_process_does(void **state) {
    (void)state;
    const char *job = "net.keras --data rows.npz --batch-size 10 --replicas 8";
    shell_run(0, "cohort evaluate %s --json && cohort predict %s --output one.npy", job, job);
    char *results = strdup(shell_out);
    shell_run(0, MPIRUN "-n 3 cohort evaluate %s --json --strategy multi-worker-mirrored", job);
    assert_string_equal(shell_out, results);
    assert_int_equal(count_of(shell_err, "8 replicas, 3 processes"), 1);
    shell_run(0, MPIRUN "-n 3 cohort predict %s --output three.npy && cmp one.npy three.npy", job);
    assert_int_equal(count_of(shell_err, "Saved"), 1);
    free(results);
}

static void bench_counts_the_bytes_that_it_sends(void **state) {
    (void)state;
    shell_run(0, MPIRUN "-n 2 cohort bench --model mlp --steps 4 --steps-per-execution 2");
    assert_int_equal(count_lines(shell_out), 1);
    assert_true(json_number(shell_out, 0, "processes") == 2);
    assert_true(json_number(shell_out, 0, "replicas") == 2);
    /* Half of the gradients, and half of the new weights. */
    const double sent = json_number(shell_out, 0, "bytes_sent_per_step") / (4 * 101770);
    assert_true(sent >= 1 && sent < 1.01);
}

static void devices_shows_every_worker(void **state) {
    (void)state;
    shell_run(0, MPIRUN "-n 1 cohort devices --replicas 5 --threads 2 : "
                        "-n 1 cohort devices --replicas 5 --threads 3");
    assert_int_equal(count_of(shell_out, "/job:worker/replica:0/task:1/device:CPU:0\n"), 1);
    assert_contains(shell_out, "Topology: 5 replicas, 2 processes, 2 to 3 threads each\n");
    shell_run(0, MPIRUN "-n 3 cohort devices --json");
    assert_true(json_number(shell_out, 0, "/workers/2/first_replica") == 2);
    assert_true(json_number(shell_out, 0, "/topology/processes") == 3);
    assert_true(json_number(shell_out, 0, "/topology/hosts") == 1);
    const double threads = json_number(shell_out, 0, "/workers/0/threads");
    assert_true(threads == 1 || 3 * threads <= json_number(shell_out, 0, "/workers/0/cores"));
}

static void help_and_summary_come_once(void **state) {
    (void)state;
    shell_run(0, MPIRUN "-n 3 cohort summary mlp");
    assert_int_equal(count_of(shell_out, "Rescaling"), 1);
    shell_run(0, MPIRUN "-n 3 cohort --help");
    assert_int_equal(count_of(shell_out, "Usage:"), 1);
    shell_run(0, MPIRUN "-n 3 cohort train --help");
    assert_int_equal(count_of(shell_out, "Usage:"), 1);
}

static void independent_runs_must_be_asked_for_and_say_so(void **state) {
    (void)state;
    shell_run(0,
              MPIRUN "-n 2 cohort evaluate net.keras --data rows.npz --json --strategy=mirrored");
    assert_int_equal(count_lines(shell_out), 2);
    assert_contains(shell_err, "each of the 2 processes does the whole job on its own");
}

/* The inner shell stands for a launcher that binds its processes to one core. */
static void idle_cores_name_the_launchers_flag(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"OMPI_COMM_WORLD_SIZE=1", "mpirun --bind-to none"},
        {"PMI_SIZE=1 MPI_LOCALNRANKS=1", "mpiexec -bind-to none"},
        {"PMI_SIZE=1 SLURM_STEP_NUM_TASKS=1", "srun --cpus-per-task"},
    };
    if (coh_threads() < 2)
        skip();
    const int core = sched_getcpu();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        shell_run(0, "%s taskset -c %d cohort devices; exit", cases[i][0], core);
        assert_contains(shell_err, cases[i][1]);
    }
    shell_run(0, MPIRUN "-n 2 taskset -c %d cohort devices", core);
    assert_int_equal(count_of(shell_err, "binding leaves"), 1);
    shell_run(0, "taskset -c %d cohort devices && " MPIRUN "-n 1 cohort devices", core);
    assert_string_equal(shell_err, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_chief_prints_and_writes),
        cmocka_unit_test(evaluate_and_predict_give_what_one_process_does),
        cmocka_unit_test(bench_counts_the_bytes_that_it_sends),
        cmocka_unit_test(devices_shows_every_worker),
        cmocka_unit_test(help_and_summary_come_once),
        cmocka_unit_test(independent_runs_must_be_asked_for_and_say_so),
        cmocka_unit_test(idle_cores_name_the_launchers_flag),
    };
    return cmocka_run_group_tests(tests, launch_enter, scratch_leave);
}
