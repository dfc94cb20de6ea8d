/* The fuzzer of short texts: TF_CONFIG, the variables of Slurm and of TPUs, addresses, the names of
 * devices and metrics, and equations. The first part names the reader. */
#include "fuzz.h"

#include "comm/resolvers/cluster.h"
#include "runtime/device.h"

static const char *const variables[] = {
    "TF_CONFIG",     "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_PROCID",  "SLURM_NODEID",        "SLURM_LOCALID",
    "TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES"};

static bool is_sound(const coh_cluster *cluster) {
    if (!cluster)
        return false;
    const char *own =
        coh_cluster_address(cluster, coh_cluster_role(cluster), coh_cluster_index(cluster));
    task_address parts;
    REQUIRE(own && address_parse(own, &parts) == COH_OK && parts.port);
    return *describe_task(cluster, cluster->own).text;
}

/* The first line has a digit for each operand, which is its rank. */
static bool contracts(const char *text) {
    coh_tensor operands[4];
    int count = 0;
    for (; count < 4 && *text >= '0' && *text <= '5'; text++)
        operands[count++] = coh_ones(COH_FLOAT32, (coh_shape){*text - '0', {2, 2, 2, 1, 2}});
    return coh_is_valid(coh_einsum(text + (*text == '\n'), operands, count));
}

static bool is_accepted(const char *reader, const char *text) {
    if (strcmp(reader, "TF_CONFIG") == 0)
        return !coh_has_tf_config() || is_sound(coh_tf_config_cluster(NULL));
    if (strcmp(reader, "SLURM_STEP_NODELIST") == 0)
        return is_sound(coh_slurm_cluster(.servers = 1, .evaluator = true));
    if (strcmp(reader, "TPU_WORKER_HOSTNAMES") == 0)
        return is_sound(coh_tpu_cluster(NULL));
    if (strcmp(reader, "workers") == 0)
        return is_sound(coh_explicit_cluster(.workers = text, .role = COH_TASK_WORKER));
    /* Any other device would load its plugin. */
    if (strcmp(reader, "device") == 0)
        return device_type_in_name(text) != DEVICE_CPU || coh_device_info_of(text);
    if (strcmp(reader, "metrics") == 0)
        return coh_compile(coh_sequential(coh_input(1), coh_flatten()), .metrics = text) == COH_OK;
    return strcmp(reader, "einsum") != 0 || contracts(text);
}

static coh_status run_names(const input *given) {
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const part value = input_part(given, variables[i]);
        REQUIRE((value.size ? setenv(variables[i], value.data, 1) : unsetenv(variables[i])) == 0);
    }
    return given->count ? outcome(is_accepted(given->parts[0].name, given->parts[0].data)) : COH_OK;
}

static void sow_names(void) {
    static const char *const seeds[][8] = {
        {"TF_CONFIG", "{`cluster`:{`chief`:[`a:1`],`worker`:[`b.c:2`,`[::1]:3`],`ps`:[`d:4`]},"
                      "`task`:{`type`:`worker`,`index`:1}}"},
        {"TF_CONFIG", "{`cluster`:{`master`:[`a:1`]},`task`:{`type`:`evaluator`,`index`:`0`}}"},
        {"SLURM_STEP_NODELIST", "a,n[08-10,12]x[1]", "SLURM_STEP_TASKS_PER_NODE", "2(x4),1",
         "SLURM_PROCID", "3"},
        {"SLURM_STEP_NODELIST", "n[1-2]", "SLURM_STEP_TASKS_PER_NODE", "3,2", "SLURM_NODEID", "1",
         "SLURM_LOCALID", "1"},
        {"TPU_WORKER_HOSTNAMES", "a,b:9,c:1:10.0.0.1", "TPU_WORKER_ID", "2"},
        {"workers", "a:1,[fe80::1%eth0]:2"},
        {"device", "/job:worker/replica:0/task:0/device:CPU:0"},
        {"metrics", "accuracy, mae,auc"},
        {"einsum", "32\n...ij,jk->...ik"},
        {"einsum", "214\nii,j, abcd"},
    };
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        for (int k = 0; k < 8 && seeds[i][k]; k += 2)
            seed_text(seeds[i][k], "%s", seeds[i][k + 1]);
        seed_end();
    }
}

const fuzzer names_fuzzer = {"names", run_names, sow_names};
