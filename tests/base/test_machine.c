/* Control groups, in made-up copies of /proc and /sys. */
#include "base/file.h"
#include "base/machine.h"
#include "scratch.h"

#include <limits.h>

static void put(const char *folder, const char *name, const char *text) {
    assert_int_equal(file_make_folder(folder), COH_OK);
    const char *const files[][2] = {{"cgroup.procs", ""}, {name, text}};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char *path = file_join(folder, files[i][0]);
        write_file(path, files[i][1], strlen(files[i][1]));
        memory_free(path);
    }
}

static void assert_memory(size_t total, size_t available) {
    machine_root = ".";
    const machine_memory memory = machine_memory_now();
    machine_root = "";
    assert_int_equal(memory.total, total);
    assert_int_equal(memory.available, available);
}

static void assert_cores(int wanted) {
    machine_root = ".";
    const int cores = machine_core_quota();
    machine_root = "";
    assert_int_equal(cores, wanted);
}

static void version_2_leaves_what_the_fullest_group_does(void **state) {
    (void)state;
    put("proc", "meminfo", "MemTotal: 100 kB\nMemAvailable: 50 kB\n");
    put("proc/self", "cgroup", "0::/pod/task\n");
    put("sys/fs/cgroup/pod/task", "memory.max", "max\n");
    put("sys/fs/cgroup/pod/task", "cpu.max", "max 100000\n");
    assert_memory(102400, 51200);
    assert_cores(INT_MAX);

    put("sys/fs/cgroup/pod/task", "memory.max", "8000\n");
    put("sys/fs/cgroup/pod", "memory.max", "9000\n");
    put("sys/fs/cgroup/pod", "memory.current", "8900\n");
    put("sys/fs/cgroup/pod", "memory.stat", "anon 6000\ninactive_file 2000\nactive_file 900\n");
    put("sys/fs/cgroup/pod", "cpu.max", "250000 100000\n");
    assert_memory(8000, 3000);
    assert_cores(3);
}

static void version_1_counts_nested_groups(void **state) {
    (void)state;
    put("proc", "meminfo", "MemTotal: 100 kB\nMemAvailable: 50 kB\n");
    put("sys/fs/cgroup/memory", "memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/fs/cgroup/memory/job/step", "memory.limit_in_bytes", "9000\n");
    put("sys/fs/cgroup/memory/job/step", "memory.usage_in_bytes", "8000\n");
    put("sys/fs/cgroup/memory/job/step", "memory.stat",
        "cache 1\ninactive_file 1\ntotal_inactive_file 500\ntotal_active_file 500\n");
    put("sys/fs/cgroup/cpu/job/step", "cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/job", "cpu.cfs_quota_us", "100000\n");
    put("sys/fs/cgroup/cpu/job", "cpu.cfs_period_us", "50000\n");
    /* On the host, and in a container that is told the host's paths. */
    const char *const lines[] = {"5:cpuset:/\n4:memory:/job/step\n3:cpu,cpuacct:/job/step\n0::/\n",
                                 "4:memory:/docker/1/job/step\n3:cpuacct,cpu:/docker/1/job/step\n"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        put("proc/self", "cgroup", lines[i]);
        assert_memory(9000, 2000);
        assert_cores(2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(version_2_leaves_what_the_fullest_group_does),
                                       scratch_test(version_1_counts_nested_groups)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
