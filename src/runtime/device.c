#include "runtime/device.h"

#include "base/error.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 16 };

static atomic_int own_task;
static _Thread_local int outer_placements[MAX_NESTING], nesting;

void device_set_task(int task) {
    own_task = task;
}

int device_task(void) {
    return own_task;
}

const char *device_full_name(int task, int device) {
    return scope_adopt_text(memory_format("/job:worker/replica:0/task:%d/device:%s:%d", task,
                                          device_type_label(device_type_of(device)),
                                          device_index_of(device)));
}

int coh_device_count_of(const char *type_name) {
    device_type type;
    int count = 0;
    if (device_type_find(type_name, &type) == COH_OK)
        device_type_count(type, &count);
    return count;
}

const char *coh_device_name_of(const char *type_name, int index) {
    device_type type;
    int count = 0;
    if (device_type_find(type_name, &type) != COH_OK || device_type_count(type, &count) != COH_OK)
        return NULL;
    if (index >= 0 && index < count)
        return device_full_name(own_task, device_number(type, index));
    return FAIL_NULL(COH_ERROR_ARGUMENT, "there is no device %d among %d", index, count);
}

static const char *name_of_type_in_use(void) {
    device_type type;
    return device_type_in_use(&type) == COH_OK ? device_type_name(type) : NULL;
}

int coh_device_count(void) {
    return coh_device_count_of(name_of_type_in_use());
}

const char *coh_device_name(int index) {
    return coh_device_name_of(name_of_type_in_use(), index);
}

/* Passes over a word and the slash before it, if they are next. */
static bool skip(const char **at, const char *word) {
    const char *start = *at + (**at == '/');
    const bool is_next = strncasecmp(start, word, strlen(word)) == 0;
    *at = is_next ? start + strlen(word) : *at;
    return is_next;
}

static long number(const char **at) {
    char *end = (char *)*at;
    const long value = isdigit((unsigned char)**at) ? strtol(*at, &end, 10) : -1;
    *at = end;
    return value;
}

typedef struct device_name {
    long task, index; /* negative where the text is wrong */
    device_type type;
    const char *end;
} device_name;

static device_name parse(const char *text) {
    device_name name = {.type = DEVICE_CPU};
    const char *at = text + strspn(text, " ");
    if (!skip(&at, "job:worker"))
        skip(&at, "job:localhost");
    skip(&at, "replica:0");
    name.task = skip(&at, "task:") ? number(&at) : own_task;
    skip(&at, "device:");
    at += *at == '/';
    name.index = !device_type_read(&at, &name.type) ? -1 : skip(&at, ":") ? number(&at) : 0;
    name.end = at;
    return name;
}

device_type device_type_in_name(const char *name) {
    return parse(name).type;
}

coh_status device_find(const char *text, size_t length, int *device) {
    const device_name name = parse(text);
    int count = 0;
    TRY(device_type_count(name.type, &count));
    /* A strategy with more replicas than that has had more devices made. */
    const pjrt_client *client =
        device_type_is_virtual(name.type) ? device_type_open(name.type, 1) : NULL;
    count = client ? client->devices : count;
    if (name.end == text + length && name.task == own_task && name.index >= 0 &&
        name.index < count) {
        *device = device_number(name.type, (int)name.index);
        return COH_OK;
    }
    const char *label = device_type_label(name.type);
    return coh_fail(COH_ERROR_ARGUMENT, "there is no device '%.*s': task %d has /%s:0 to /%s:%d%s",
                    (int)length, text, (int)own_task, label, label, count - 1,
                    name.type == DEVICE_CPU || client ? ", and coh_split_cpu makes more" : "");
}

const coh_device_info *coh_device_info_of(const char *name) {
    int device = 0;
    if ((name ? device_find(name, strlen(name), &device) : error_invalid("the device's name")) !=
        COH_OK)
        return NULL;
    const device_type type = device_type_of(device);
    coh_device_info *self = scoped_memory(1, sizeof *self);
    if (!self)
        return NULL;
    *self = (coh_device_info){.type = device_type_name(type), .kind = "cpu"};
    if (type == DEVICE_CPU)
        return self;
    const pjrt_client *client = device_type_open(type, 1);
    if (!client)
        return NULL;
    const pjrt_device *facts = &client->described[device_index_of(device)];
    *self = (coh_device_info){self->type, facts->kind, client->plugin_path, client->version,
                              facts->memory_size};
    return self;
}

coh_status coh_device_enter(const char *device) {
    int index = 0;
    TRY(device ? device_find(device, strlen(device), &index) : error_invalid("the device's name"));
    if (nesting == MAX_NESTING)
        return coh_fail(COH_ERROR_ARGUMENT, "%d devices are entered and not exited", MAX_NESTING);
    outer_placements[nesting++] = tensor_placement();
    tensor_set_placement(index);
    return COH_OK;
}

coh_status coh_device_exit(void) {
    if (nesting == 0)
        return coh_fail(COH_ERROR_ARGUMENT, "device_exit: no device has been entered");
    tensor_set_placement(outer_placements[--nesting]);
    return COH_OK;
}

const char *coh_device_of(coh_tensor x) {
    const tensor *self = tensor_get(x);
    if (self && self->range.replicas > 1)
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "a per-replica tensor is on several devices: ask for a local result's");
    return self ? device_full_name(own_task, self->device) : NULL;
}

coh_tensor coh_copy_to(coh_tensor x, const char *device) {
    static const op_type copy_op = {OP_RESHAPE, "copy_to", op_pass_gradient};
    const tensor *operand = op_operand(x);
    if (!operand || coh_device_enter(device) != COH_OK)
        return INVALID_TENSOR;
    const coh_tensor copy = op_apply(&(op){.type = &copy_op}, &operand->spec, &operand, 1);
    coh_device_exit();
    return copy;
}
