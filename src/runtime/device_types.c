#include "runtime/device_types.h"

#include "backend/pjrt/group.h"
#include "base/error.h"

#include <cohort/device.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* XLA starts threads for each device, and aborts if it cannot. */
enum { MAX_XLA_CPUS = 256, UNCHOSEN = -1 };

static const struct {
    const char *name, *label;
    pjrt_platform platform;
} types[DEVICE_TYPES] = {
    [DEVICE_CPU] = {.name = "cpu", .label = "CPU"},
    [DEVICE_XLA_CPU] = {"xla-cpu", "XLA_CPU", PLATFORM_XLA_CPU},
    [DEVICE_GPU] = {"gpu", "GPU", PLATFORM_GPU},
    [DEVICE_TPU] = {"tpu", "TPU", PLATFORM_TPU},
};

static atomic_int type_in_use = UNCHOSEN, native_cpus = 1, xla_cpus = 8;
static atomic_bool rehearses_tpu;

const char *device_type_name(device_type type) {
    return types[type].name;
}

const char *device_type_label(device_type type) {
    return types[type].label;
}

bool device_type_read(const char **text, device_type *type) {
    for (int each = 0; each < DEVICE_TYPES; each++) {
        const size_t length = strlen(types[each].name);
        if (strncasecmp(*text, types[each].name, length) == 0 ||
            strncasecmp(*text, types[each].label, length) == 0) {
            *text += length;
            *type = (device_type)each;
            return true;
        }
    }
    return false;
}

bool device_type_is_named(const char *name, device_type *type) {
    return device_type_read(&name, type) && !*name;
}

coh_status device_type_find(const char *name, device_type *type) {
    *type = DEVICE_CPU;
    if (!name)
        return error_invalid("the type of device");
    if (device_type_is_named(name, type))
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT,
                    "'%.100s' is no type of device: use cpu, xla-cpu, gpu or tpu", name);
}

coh_status device_type_in_use(device_type *type) {
    const int chosen = type_in_use;
    const char *name = chosen == UNCHOSEN ? getenv("COHORT_DEVICE") : types[chosen].name;
    const error_mark mark = error_mark_now();
    const coh_status status = device_type_find(name && *name ? name : "cpu", type);
    error_add_context(mark, "COHORT_DEVICE");
    return status;
}

bool device_type_is_virtual(device_type type) {
    return type == DEVICE_XLA_CPU || (type == DEVICE_TPU && rehearses_tpu);
}

void device_type_rehearse_tpu(bool rehearse) {
    rehearses_tpu = rehearse;
}

coh_status device_group_of(int device, const device_group **found) {
    *found = NULL;
    if (device == NO_DEVICE || device_type_of(device) == DEVICE_CPU)
        return COH_OK;
    const int index = device_index_of(device);
    pjrt_client *client = device_type_open(device_type_of(device), index + 1);
    *found = client ? pjrt_group(client, &index, 1, NULL, 1) : NULL;
    return *found ? COH_OK : error_pending();
}

pjrt_client *device_type_open(device_type type, int devices) {
    op_set_device_group_finder(device_group_of);
    if (!device_type_is_virtual(type))
        return pjrt_open(types[type].platform, devices);
    const int listed = xla_cpus, wanted = devices > listed ? devices : listed;
    if (wanted <= MAX_XLA_CPUS)
        return pjrt_open(PLATFORM_XLA_CPU, wanted);
    return FAIL_NULL(
        COH_ERROR_DEVICE,
        "xla-cpu has at most %d devices in a process, not %d: use fewer replicas, or cpu",
        MAX_XLA_CPUS, wanted);
}

coh_status device_type_count(device_type type, int *count) {
    *count = type == DEVICE_CPU ? native_cpus : 0;
    if (type == DEVICE_CPU)
        return COH_OK;
    const pjrt_client *client = device_type_open(type, 1);
    if (!client)
        return error_pending();
    *count = device_type_is_virtual(type) ? xla_cpus : client->devices;
    return COH_OK;
}

coh_status coh_use_devices(const char *name) {
    device_type type;
    int count = 0;
    TRY(device_type_find(name, &type));
    TRY(device_type_count(type, &count));
    type_in_use = (int)type;
    return COH_OK;
}

coh_status coh_set_plugin(const char *name, const char *path) {
    device_type type;
    TRY(device_type_find(name, &type));
    if (type == DEVICE_CPU)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "the device cpu has no plugin: choose xla-cpu, gpu or tpu");
    if (!path || !*path)
        return error_invalid("the plugin's path");
    return pjrt_choose_plugin(types[type].platform, path);
}

coh_status coh_split_cpu(int devices) {
    if (devices < 1 || devices > COH_MAX_REPLICAS)
        return coh_fail(COH_ERROR_ARGUMENT, "the CPU can be 1 to %d devices, not %d",
                        COH_MAX_REPLICAS, devices);
    native_cpus = devices;
    xla_cpus = devices;
    return COH_OK;
}
