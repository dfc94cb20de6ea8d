/* The resolver for a job step of Slurm. */
#include "base/error.h"
#include "base/file.h"
#include "base/options.h"
#include "comm/resolvers/cluster.h"

#include <stdlib.h>
#include <string.h>

DEFINE_OPTIONS(slurm, .servers = 0);

enum { MAX_DIGITS = 9 };

/* Moves past a number, and gives it or else -1. */
static long take_number(const char **at) {
    const size_t digits = strspn(*at, "0123456789");
    const long number = digits && digits <= MAX_DIGITS ? strtol(*at, NULL, 10) : -1;
    *at += digits;
    return number;
}

static bool take(const char **at, const char *word) {
    const bool is_there = strncmp(*at, word, strlen(word)) == 0;
    *at += is_there ? strlen(word) : 0;
    return is_there;
}

static coh_status refuse(const char *variable, const char *form) {
    return coh_fail(COH_ERROR_ARGUMENT, "%s must be like %s, not '%.200s'", variable, form,
                    getenv(variable));
}

static coh_status refuse_nodes(void) {
    return refuse("SLURM_STEP_NODELIST", "login,nodes[006-008,011]");
}

/* Adds every host that starts with `prefix` and goes on as the pattern up to `end` says. A name may
 * have several brackets. */
static coh_status expand(file_names *hosts, const char *prefix, const char *at, const char *end) {
    const char *bracket = memchr(at, '[', end - at);
    char name[MAX_HOST];
    const int length =
        snprintf(name, sizeof name, "%s%.*s", prefix, (int)((bracket ? bracket : end) - at), at);
    if (length >= MAX_HOST - MAX_DIGITS || hosts->count == MAX_TASKS)
        return refuse_nodes();
    if (!bracket)
        return length ? file_names_add(hosts, name, length) : refuse_nodes();
    const char *closing = memchr(bracket, ']', end - bracket);
    for (at = bracket; closing && (*at == ',' || at == bracket);) {
        const char *start = ++at;
        const long first = take_number(&at);
        const int width = (int)(at - start);
        const long last = take(&at, "-") ? take_number(&at) : first;
        if (first < 0 || last < first)
            return refuse_nodes();
        for (long number = first; number <= last; number++) {
            snprintf(name + length, sizeof name - length, "%0*ld", width, number);
            TRY(expand(hosts, name, closing + 1, end));
        }
    }
    return closing && at == closing ? COH_OK : refuse_nodes();
}

static coh_status read_hosts(file_names *hosts, const char *list) {
    for (const char *at = list;; at++) {
        const char *start = at;
        for (bool is_inside = false; *at && (is_inside || *at != ','); at++)
            is_inside = *at == '[' || (is_inside && *at != ']');
        TRY(expand(hosts, "", start, at));
        if (!*at)
            return COH_OK;
    }
}

/* "2(x3),1" is three nodes with two tasks each, and one with one. */
static coh_status read_counts(int *counts, size_t nodes, const char *at, long *total) {
    size_t node = 0;
    long left_over = 0;
    bool is_valid = true;
    do {
        const long tasks = take_number(&at);
        long repeats = 1;
        if (take(&at, "(x")) {
            repeats = take_number(&at);
            is_valid = take(&at, ")");
        }
        is_valid &= tasks > 0 && repeats > 0;
        for (; is_valid && repeats > 0 && node < nodes; repeats--, *total += tasks)
            counts[node++] = (int)tasks;
        left_over += repeats;
    } while (is_valid && take(&at, ","));
    if (!is_valid || *at)
        return refuse("SLURM_STEP_TASKS_PER_NODE", "2(x3),1");
    if (node < nodes || left_over)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "SLURM_STEP_TASKS_PER_NODE does not fit the %zu nodes of "
                        "SLURM_STEP_NODELIST",
                        nodes);
    return COH_OK;
}

static coh_status read_number(const char *variable, long limit, long *number) {
    const char *given = getenv(variable), *text = given ? given : "", *at = text;
    *number = take_number(&at);
    if (*number < 0 || *number >= limit || *at)
        return coh_fail(COH_ERROR_ARGUMENT, "%s must be a number below %ld, not '%.100s'", variable,
                        limit, text);
    return COH_OK;
}

/* Tasks count node by node. That is SLURM_PROCID only under srun's default distribution. */
static coh_status find_own(const int *counts, size_t nodes, long total, long *own) {
    if (!getenv("SLURM_NODEID") || !getenv("SLURM_LOCALID"))
        return read_number("SLURM_PROCID", total, own);
    long node = 0;
    TRY(read_number("SLURM_NODEID", (long)nodes, &node));
    TRY(read_number("SLURM_LOCALID", counts[node], own));
    while (node--)
        *own += counts[node];
    return COH_OK;
}

/* Each step gets one of a hundred blocks, so that two jobs on one node seldom want the same ports.
 * They lie below those that Linux picks for outgoing connections. */
static int default_first_port(void) {
    enum { LOWEST_PORT = 20000, BLOCKS = 100, BLOCK_PORTS = 64, BLOCKS_PER_STEP = 37 };
    const char *job = getenv("SLURM_JOB_ID"), *step = getenv("SLURM_STEP_ID");
    const unsigned long block =
        strtoul(job ? job : "", NULL, 10) + BLOCKS_PER_STEP * strtoul(step ? step : "", NULL, 10);
    return LOWEST_PORT + BLOCK_PORTS * (int)(block % BLOCKS);
}

static coh_task_role role_of(long task, long total, const coh_slurm_options *options) {
    if (options->servers && task <= options->servers)
        return task ? COH_TASK_SERVER : COH_TASK_CHIEF;
    return options->evaluator && task == total - 1 ? COH_TASK_EVALUATOR : COH_TASK_WORKER;
}

static coh_status add_tasks(coh_cluster *cluster, const file_names *hosts, const char *per_node,
                            int *counts, const coh_slurm_options *options) {
    long total = 0, own = 0, own_index = 0;
    TRY(read_counts(counts, hosts->count, per_node, &total));
    if (total > MAX_TASKS)
        return coh_fail(COH_ERROR_ARGUMENT, "a cluster has at most %d tasks, not %ld", MAX_TASKS,
                        total);
    TRY(find_own(counts, hosts->count, total, &own));
    const long others = (options->servers ? options->servers + 1L : 0) + options->evaluator;
    if (options->servers < 0 || others >= total)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "with %d servers, none of the %ld tasks of this Slurm step is left to be a "
                        "worker",
                        options->servers, total);
    for (coh_task_role role = 0; role < (coh_task_role)ROLE_COUNT; role++) {
        long task = 0;
        for (size_t node = 0; node < hosts->count; node++) {
            for (int local = 0; local < counts[node]; local++, task++) {
                if (role_of(task, total, options) != role)
                    continue;
                own_index = task == own ? coh_cluster_task_count(cluster, role) : own_index;
                char address[MAX_HOST + 24];
                snprintf(address, sizeof address, "%s:%ld", hosts->items[node],
                         (long)options->first_port + local);
                TRY(cluster_add(cluster, role, address, strlen(address)));
            }
        }
    }
    return cluster_finish(cluster, role_of(own, total, options), own_index);
}

coh_cluster *coh_slurm_cluster_with(const coh_slurm_options *given) {
    coh_slurm_options options = slurm_options(given);
    options.first_port = options.first_port ? options.first_port : default_first_port();
    const char *nodes = getenv("SLURM_STEP_NODELIST");
    const char *per_node = getenv("SLURM_STEP_TASKS_PER_NODE");
    if (!nodes || !per_node)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "%s is not set: start the tasks with srun",
                         nodes ? "SLURM_STEP_TASKS_PER_NODE" : "SLURM_STEP_NODELIST");
    file_names hosts = {0};
    coh_cluster *cluster = cluster_new();
    int *counts = cluster && read_hosts(&hosts, nodes) == COH_OK
                      ? memory_new(hosts.count, sizeof(int))
                      : NULL;
    const bool is_whole =
        counts && add_tasks(cluster, &hosts, per_node, counts, &options) == COH_OK;
    memory_free(counts);
    file_names_free(&hosts);
    return is_whole ? cluster : NULL;
}
