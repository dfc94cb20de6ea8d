/* The resolver for a TPU slice. */
#include "base/error.h"
#include "comm/resolvers/cluster.h"

#include <cohort/tpu.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Beyond the ports that libtpu uses itself. */
enum { DEFAULT_PORT = 8490 };

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static coh_status check_name(const char *name) {
    if (strncmp(name, "grpc://", strlen("grpc://")) == 0)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "'%.200s' is a TPU node, which only TensorFlow could drive from afar: "
                        "create a TPU VM, and run the program on each of its hosts with the name "
                        "\"local\": gcloud compute tpus tpu-vm ssh NAME --worker=all --command=...",
                        name);
    if (!*name || strcmp(name, "local") == 0 || strcmp(name, variable("TPU_NAME")) == 0)
        return COH_OK;
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "the TPU '%.200s' cannot be driven from another machine: run the program on "
                    "each of its hosts with the name \"local\": gcloud compute tpus tpu-vm ssh "
                    "%.200s --worker=all --command=...",
                    name, name);
}

static coh_status add_host(coh_cluster *self, const char *host, size_t length) {
    char address[MAX_HOST + 16];
    if (length >= MAX_HOST)
        return coh_fail(COH_ERROR_ARGUMENT, "the host '%.40s...' has too long a name", host);
    snprintf(address, sizeof address, "%.*s", (int)length, host);
    /* libtpu also takes NAME:PORT:ADDRESS, where the port is its own. */
    char *colon = strchr(address, ':');
    if (*address != '[' && colon && strchr(colon + 1, ':')) {
        *colon = '\0';
        length = strlen(address);
    }
    task_address parts = {0};
    TRY(address_parse(address, &parts));
    if (!parts.port)
        snprintf(address + length, sizeof address - length, ":%d", DEFAULT_PORT);
    return cluster_add(self, COH_TASK_WORKER, address, strlen(address));
}

static coh_status add_hosts(coh_cluster *self, const char *hosts) {
    for (bool has_more = true; has_more;) {
        const size_t length = strcspn(hosts, ",");
        TRY(add_host(self, hosts, length));
        has_more = hosts[length] == ',';
        hosts += length + has_more;
    }
    return COH_OK;
}

static coh_status find_own_place(coh_cluster *self) {
    const char *number = variable("TPU_WORKER_ID");
    const int hosts = coh_cluster_task_count(self, COH_TASK_WORKER);
    if (!*number && hosts == 1)
        return cluster_finish(self, COH_TASK_WORKER, 0);
    const long index = strtol(number, NULL, 10);
    if (*number && !number[strspn(number, "0123456789")] && index < hosts)
        return cluster_finish(self, COH_TASK_WORKER, index);
    return coh_fail(COH_ERROR_ARGUMENT,
                    "TPU_WORKER_ID is '%.40s', but must be this host's place, counting from 0, "
                    "among the %d in TPU_WORKER_HOSTNAMES",
                    number, hosts);
}

coh_cluster *coh_tpu_cluster(const char *name) {
    coh_cluster *self = check_name(name ? name : "") == COH_OK ? cluster_new() : NULL;
    if (!self)
        return NULL;
    const char *hosts = variable("TPU_WORKER_HOSTNAMES");
    const error_mark mark = error_mark_now();
    if (add_hosts(self, *hosts ? hosts : "localhost") != COH_OK) {
        error_add_context(mark, "TPU_WORKER_HOSTNAMES");
        return NULL;
    }
    /* Under a launcher, a host may know its number and no names. */
    const coh_status status =
        *hosts ? find_own_place(self) : cluster_finish(self, COH_TASK_WORKER, 0);
    return status == COH_OK ? self : NULL;
}
